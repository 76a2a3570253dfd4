"""Platt scaling: sigmoids fitted to the decision values of held-out rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from engine.learners.base import TrainingSet
from engine.learners.logistic.platt import fit_sigmoid
from engine.learners.svm.limits import CALIBRATION_ROW_COUNT
from engine.learners.svm.machines import KernelMachines, LinearMachines, SvmKernel, list_class_pairs
from engine.learners.svm.training import DistinctRows, MachineSetting, train_machines
from engine.resampling.holdouts import iter_holdouts
from engine.runtime.arrays import Floats, Ints
from engine.runtime.parallel import map_threads


def build_calibration_folds(training: TrainingSet, rows: Ints, y: Ints) -> list[tuple[Ints, Ints]]:
    """Return each fold's training and held-out indices into `rows`, the distinct training rows."""
    folds, held_out_counts = [], np.zeros(y.max() + 1)
    for fold_rows in iter_holdouts(training.data, rows, training.job_seed):
        train_indices, held_out_indices = (np.searchsorted(rows, rows_of_side) for rows_of_side in fold_rows)
        if np.ptp(y[train_indices]):
            folds.append((train_indices, held_out_indices))
            held_out_counts += np.bincount(y[held_out_indices], minlength=len(held_out_counts))
        if (
            held_out_counts.sum() >= CALIBRATION_ROW_COUNT
            and 10 * held_out_counts.min() >= CALIBRATION_ROW_COUNT
        ):
            break
    return folds


def fit_sigmoids(
    sample: DistinctRows,
    kernel: SvmKernel,
    settings: Sequence[MachineSetting],
    machines: LinearMachines | KernelMachines,
    folds: Sequence[tuple[Ints, Ints]],
) -> Floats:
    """Return (settings, pairs, 2): the intercept and slope that convert each decision value to log odds."""
    first_classes, second_classes = list_class_pairs(sample.n_classes)
    held_out_rows = np.concatenate(
        [np.empty(0, dtype=np.intp), *(held_out_indices for _, held_out_indices in folds)]
    )
    fold_decisions = map_threads(partial(_compute_held_out_decisions, sample, kernel, settings), folds)
    decisions = np.concatenate([np.empty((len(settings), 0, len(first_classes))), *fold_decisions], axis=1)
    sigmoids, training_decisions = np.empty((len(settings), len(first_classes), 2)), None
    for pair, classes in enumerate(zip(first_classes, second_classes, strict=True)):
        is_usable = np.isin(sample.y[held_out_rows], classes) & ~np.isnan(decisions[..., pair]).all(axis=0)
        rows, values = held_out_rows[is_usable], decisions[:, is_usable, pair]
        if not len(rows) or not np.ptp(sample.y[rows]):  # Too few rows or groups to hold out both classes.
            training_decisions = (
                machines.compute_decisions(sample.x) if training_decisions is None else training_decisions
            )
            rows = np.isin(sample.y, classes).nonzero()[0]
            values = training_decisions[:, rows, pair]
        sigmoids[:, pair] = [
            fit_sigmoid(v, sample.y[rows] == classes[1], sample.weights[rows]) for v in values
        ]
    return sigmoids


def _compute_held_out_decisions(
    sample: DistinctRows, kernel: SvmKernel, settings: Sequence[MachineSetting], fold: tuple[Ints, Ints]
) -> Floats:
    """Return the held-out decision values of `fold`, with NaN for a pair that its training rows lack a class of."""
    training_sample, classes = sample.take(fold[0])
    first_classes, second_classes = list_class_pairs(sample.n_classes)
    decisions = np.full((len(settings), len(fold[1]), len(first_classes)), np.nan)
    is_fitted_pair = np.isin(first_classes, classes) & np.isin(second_classes, classes)
    decisions[..., is_fitted_pair] = train_machines(training_sample, kernel, settings)[0].compute_decisions(
        sample.x[fold[1]]
    )
    return decisions
