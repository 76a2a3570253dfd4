"""Fits boosted trees, with one run for all candidates that differ only in `n_estimators`."""

from collections.abc import Hashable, Sequence

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import get_weights_or_ones
from engine.learners.base import TrainingSet
from engine.learners.boosting.bins import BinnedFeatures
from engine.learners.boosting.model import BoostedTrees
from engine.learners.boosting.params import BoostingParams
from engine.learners.boosting.solver import BoostingTarget, run_lightgbm
from engine.learners.classes import find_observed_classes
from engine.learners.links import IdentityLink, LogLink
from engine.learners.losses import (
    HalfPoissonLoss,
    HalfSquaredError,
    Loss,
    PinballLoss,
    encode_classes,
    get_log_loss,
)
from engine.learners.trees.averaged_trees import TreePrefix, group_indices_by_key
from engine.learners.trees.traversal import Trees
from engine.runtime.arrays import Bools, Floats, Ints


def _select_regression_loss(target: RegressionTarget, params: BoostingParams) -> Loss:
    if params.loss == "quantile":
        return PinballLoss(params.quantile or target.quantile)
    return HalfPoissonLoss() if params.loss == "poisson" else HalfSquaredError()


def _get_present_class_mask(train: TrainingSet) -> Bools:
    """Return whether each class occurs in `train.y`. The mask is empty for regression."""
    match train.target:
        case RegressionTarget():
            return np.zeros(0, bool)
        case ClassificationTarget():
            return np.bincount(train.y, minlength=train.target.class_count) > 0


def _run_boosting(
    train: TrainingSet, binned: BinnedFeatures, params: BoostingParams, offset: Floats | None
) -> tuple[Floats, Trees, Ints]:
    """Return the baseline, the trees that add to it, and the cumulative tree count after each round."""
    match train.target:
        case RegressionTarget():
            y, class_count = train.y, 0
            loss, y_true = _select_regression_loss(train.target, params), y[None]
            # With an offset, a constant target still has varying rates or residuals.
            has_variation = y.min() < y.max() or (offset is not None and y.any())
        case ClassificationTarget():
            observed_classes, y = find_observed_classes(train.y, train.target.class_count)
            class_count = len(observed_classes)
            loss, y_true = get_log_loss(class_count), encode_classes(y, class_count)
            has_variation = class_count > 1
    weights = get_weights_or_ones(train.weights, len(y))
    baseline = loss.fit_intercept(y_true, weights, None if offset is None else offset.T)
    if not has_variation or binned.n_bins.max() <= 1:
        return (
            baseline,
            Trees.allocate_arrays(0, 0, 0, binned.n_ordered),
            np.zeros(params.n_estimators, np.int64),
        )
    initial_raw = None if offset is None else baseline + offset
    # LightGBM uses single precision, which cannot represent a target with a large mean or a tiny variance.
    scale = 1.0
    if isinstance(loss.link, LogLink):
        mean = np.average(y, weights=train.weights)
        y, initial_raw = y / mean, None if initial_raw is None else initial_raw - np.log(mean)
    elif isinstance(loss.link, IdentityLink):
        residuals = y - (baseline if initial_raw is None else initial_raw[:, 0])
        scale = float(np.abs(residuals).mean()) or 1.0
        y, initial_raw = residuals / scale, None
    elif initial_raw is None:
        baseline = np.zeros_like(baseline)  # LightGBM adds the classes' intercepts to its first trees.
    target = BoostingTarget(y, class_count, train.weights, loss, initial_raw)
    trees, cumulative_tree_counts = run_lightgbm(binned, target, params, train.seed)
    return baseline, trees._replace(values=scale * trees.values), cumulative_tree_counts


def fit_boosted_trees(
    train: TrainingSet,
    candidates: Sequence[BoostingParams],
    keys: Sequence[Hashable],
    offset: Floats | None = None,
) -> BoostedTrees:
    """Return the fitted `candidates`. Those with equal `keys` share a run.

    `offset` is a known (rows, outputs) term of the raw prediction.
    """
    binned = {
        max_bins: BinnedFeatures.from_training_set(train, max_bins)
        for max_bins in {params.max_bins for params in candidates}
    }
    baselines, trees, cumulative_tree_counts = {}, {}, {}
    for key, indices in group_indices_by_key(keys).items():
        longest_candidate = max((candidates[i] for i in indices), key=lambda params: params.n_estimators)
        baselines[key], trees[key], cumulative_tree_counts[key] = _run_boosting(
            train, binned[longest_candidate.max_bins], longest_candidate, offset
        )
    return BoostedTrees(
        trees,
        [
            TreePrefix(key, int(cumulative_tree_counts[key][params.n_estimators - 1]))
            for key, params in zip(keys, candidates, strict=True)
        ],
        baselines=np.array([baselines[key] for key in keys]),
        is_present=_get_present_class_mask(train),
        has_log_link=np.array([params.loss == "poisson" for params in candidates]),
    )
