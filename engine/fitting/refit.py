"""The reference path: preprocess one training set and fit on it. Fast paths must reproduce its results."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from engine.data.predictions import Predictions
from engine.data.raw_features import RawFeatures
from engine.data.targets import ClassificationTarget, RegressionTarget, get_positive_index
from engine.data.task_data import TaskData, get_weights_or_ones
from engine.data.valid_range import ValidRange
from engine.features.config import PreprocessingConfig
from engine.features.preprocessor import Preprocessor
from engine.features.transform import Transform, align_coefficients
from engine.fitting.candidates import SUFFICIENT_HELD_OUT_ROWS, Candidate
from engine.fitting.clipping import ClippedFit
from engine.fitting.log_target import Retransformation, learn_ceiling, to_log_scale
from engine.fitting.postprocessing import CALIBRATORS, PostprocessedFit, Postprocessor
from engine.learners.base import FittedCandidates, State, TrainingSet
from engine.learners.fast_path import FitOutput, FitOutputRequest, ModelInspection, TestSetPredictions
from engine.learners.staged import StagedLearner
from engine.resampling.holdouts import iter_holdouts
from engine.resampling.splits import Splits
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, split_rows
from engine.schema import Finding

_ROWS_PER_RAREST_CLASS_ROW = 50
"""Held-out rows suffice only if the rarest class has one row for this many of `SUFFICIENT_HELD_OUT_ROWS`."""
_NUMERICAL_ERRORS = np.linalg.LinAlgError, ArithmeticError
_FIT_FAILED = Finding(
    code="candidate_failed",
    message="A fit failed, because its columns overflow or its solver failed. A candidate that fails on "
    "any split cannot be selected. Lower `degree`, or rescale very large columns.",
)
_TOO_FEW_TO_HOLD_OUT = Finding(
    code="too_few_to_hold_out",
    message="A training set had too few rows, groups or times to hold any out for `calibrate` or "
    "`target_transform`. Its probabilities may be overconfident, or its predictions too low.",
)


class FailedFit(FittedCandidates):
    """A placeholder for a fit that failed. It predicts NaN."""

    def __init__(self, n_candidates: int, n_outputs: int) -> None:
        self._shape = n_candidates, n_outputs

    def predict(self, x: Floats) -> Predictions:
        return Predictions.from_expectations(np.full((self._shape[0], len(x), self._shape[1]), np.nan))

    def to_state(self, index: int) -> State:
        raise NotImplementedError("a failed fit is never stored")

    def get_findings(self, index: int) -> list[Finding]:
        return [_FIT_FAILED]


def fit(
    data: TaskData,
    rows: Ints,
    preprocessor: Preprocessor,
    candidates: Sequence[Candidate],
    seed: int,
    needs_probabilities: bool = True,
    test_rows: Ints | None = None,
) -> tuple[TrainingSet, FittedCandidates]:
    """Return the training set of `rows`, and the fit of `candidates` on it.

    They must share a learner, preprocessing and postprocessing. With `test_rows`, the fit may predict only those.
    """
    train, fitted = _fit_postprocessed(
        data, rows, preprocessor, candidates, seed, needs_probabilities, test_rows
    )
    if candidates[0].params.clip_predictions and not isinstance(fitted, FailedFit):
        fitted = ClippedFit(fitted, _learn_valid_range(data, rows))
    return train, fitted


def _learn_valid_range(data: TaskData, rows: Ints) -> ValidRange:
    return data.target.learn_valid_range(data.y, data.inputs, rows, data.times)


def _fit_postprocessed(
    data: TaskData,
    rows: Ints,
    preprocessor: Preprocessor,
    candidates: Sequence[Candidate],
    seed: int,
    needs_probabilities: bool,
    test_rows: Ints | None,
) -> tuple[TrainingSet, FittedCandidates]:
    """Return what `fit` does, without clipping. Any calibration or retransformation is learned on held-out rows."""
    method, scaled, shift = candidates[0].postprocessing, data, 0.0
    if method == "log":
        scaled, shift = to_log_scale(data, rows)
        preprocessor = Preprocessor(scaled, rows, for_new_rows=test_rows is None)
    needs_probabilities = needs_probabilities or method is not None
    train, fitted = _fit_learner(scaled, rows, preprocessor, candidates, seed, needs_probabilities, test_rows)
    if method is None or isinstance(fitted, FailedFit):
        return train, fitted
    held_out_rows, predicted = _predict_held_out_rows(scaled, rows, candidates, seed)
    findings = (
        [] if len(held_out_rows) and _has_required_classes(data, held_out_rows) else [_TOO_FEW_TO_HOLD_OUT]
    )
    if not len(held_out_rows):
        held_out_rows = rows
        _, in_sample_fit = _fit_learner(
            scaled, rows, preprocessor, candidates, seed, needs_probabilities=True, test_rows=rows
        )
        predicted = in_sample_fit.predict(train.x).expectations.copy()
    y, weights = (
        data.y[held_out_rows],
        get_weights_or_ones(data.get_training_weights(held_out_rows), len(held_out_rows)),
    )
    # A candidate that failed on a fold gets a postprocessor that is not finite, and so fails here too.
    predicted[~np.isfinite(predicted).all(axis=(1, 2))] = np.nan
    postprocessors: list[Postprocessor] = [
        Retransformation.learn(
            shift, learn_ceiling(data, rows, shift), candidate_predictions[:, 0], y, weights
        )
        if method == "log"
        else CALIBRATORS[method].learn(candidate_predictions, y, weights)
        for candidate_predictions in predicted
    ]
    return train, PostprocessedFit(fitted, postprocessors, findings)


def _has_required_classes(data: TaskData, rows: Ints) -> bool:
    """Return False if the target is a classification and `rows` have only one class."""
    match data.target:
        case RegressionTarget():
            return True
        case ClassificationTarget():
            return bool(np.ptp(data.y[rows]))


def _predict_held_out_rows(
    data: TaskData, rows: Ints, candidates: Sequence[Candidate], seed: int
) -> tuple[Ints, Floats]:
    """Return a subset of `rows`, and its (candidates, rows, outputs) predictions by fits that held it out."""
    held_out_rows, predicted = rows[:0], [np.empty((len(candidates), 0, data.n_outputs))]
    for training_rows, test_rows in iter_holdouts(data, rows, seed):
        train, fitted = _fit_learner(
            data,
            training_rows,
            Preprocessor(data, training_rows),
            candidates,
            seed,
            needs_probabilities=True,
            test_rows=test_rows,
        )
        expectations = _predict_rows(
            fitted, train.transform, data.inputs, test_rows, train.x_test
        ).expectations
        held_out_rows = np.append(held_out_rows, test_rows)
        predicted.append(expectations)
        strata = data.target.get_strata(data.y[held_out_rows])
        rarest_count = (
            len(held_out_rows) if strata is None else np.bincount(strata, minlength=data.n_outputs).min()
        )
        if min(len(held_out_rows), _ROWS_PER_RAREST_CLASS_ROW * rarest_count) >= SUFFICIENT_HELD_OUT_ROWS:
            break
    return held_out_rows, np.concatenate(predicted, axis=1)


def _build_training_set(
    data: TaskData,
    rows: Ints,
    preprocessor: Preprocessor,
    config: PreprocessingConfig,
    seed: int,
    needs_probabilities: bool,
    is_final: bool,
) -> TrainingSet:
    transform, x = preprocessor.fit_transform(config)
    weights = preprocessor.weights
    return TrainingSet(
        x, data.y[rows], weights, transform, data, rows, seed, data.memo, needs_probabilities, is_final
    )


def _fit_learner(
    data: TaskData,
    rows: Ints,
    preprocessor: Preprocessor,
    candidates: Sequence[Candidate],
    seed: int,
    needs_probabilities: bool,
    test_rows: Ints | None,
) -> tuple[TrainingSet, FittedCandidates]:
    """Return the training set of `rows` and the learner's fit, which is a `FailedFit` after a numerical error."""
    train = _build_training_set(
        data, rows, preprocessor, candidates[0].preprocessing, seed, needs_probabilities, test_rows is None
    )
    if test_rows is not None and candidates[0].learner.uses_test_rows:
        train = replace(train, x_test=train.transform.apply(data.inputs, test_rows))
    try:
        if not candidates[0].find_magnitude_error(data):
            return train, candidates[0].learner.fit(train, [candidate.params for candidate in candidates])
    except _NUMERICAL_ERRORS:
        pass
    return train, FailedFit(len(candidates), data.n_outputs)


def is_staged(candidate: Candidate) -> bool:
    """Return True if the fit of `candidate` is one stage of a sequence that can stop early."""
    return isinstance(candidate.learner, StagedLearner) and candidate.postprocessing is None


def iter_candidate_predictions(
    data: TaskData,
    rows: Ints,
    preprocessor: Preprocessor,
    candidates: Sequence[Candidate],
    seed: int,
    test_rows: Ints,
) -> Iterator[tuple[Predictions, list[Finding]]]:
    """Yield each candidate's (rows, outputs) predictions and findings. The candidates share one fit.

    A staged learner computes each stage only when it is consumed.
    """
    first, completed_count = candidates[0], 0
    if not is_staged(first) or first.find_magnitude_error(data):
        train, fitted = fit(
            data, rows, preprocessor, candidates, seed, needs_probabilities=True, test_rows=test_rows
        )
        predictions = _predict_rows(fitted, train.transform, data.inputs, test_rows, train.x_test)
        yield from (
            (predictions.take_candidates(index), fitted.get_findings(index))
            for index in range(len(candidates))
        )
        return
    assert isinstance(first.learner, StagedLearner)
    train = _build_training_set(
        data, rows, preprocessor, first.preprocessing, seed, needs_probabilities=True, is_final=False
    )
    x = train.transform.apply(data.inputs, test_rows)
    valid_range = _learn_valid_range(data, rows) if first.params.clip_predictions else None
    with suppress(*_NUMERICAL_ERRORS):
        stages = first.learner.predict_stages(train, [candidate.params for candidate in candidates], x)
        del train, x
        for stage in stages:
            completed_count += 1
            yield stage if valid_range is None else stage.map(valid_range.clip), []
    failed = Predictions.from_expectations(np.full((len(test_rows), data.n_outputs), np.nan))
    yield from [(failed, [_FIT_FAILED])] * (len(candidates) - completed_count)


def refit_split(
    data: TaskData,
    splits: Splits,
    split: int,
    candidates: Sequence[Candidate],
    candidate_indices: Ints,
    output_request: FitOutputRequest,
    seed: int,
) -> Iterator[tuple[FitOutput, list[tuple[int, Finding]]]]:
    """Yield the outputs of `candidates` fitted on `split`, each with its findings by candidate index."""
    rows, entries = splits.get_training_rows(split), splits.get_test_entries(np.array([split]))
    preprocessor = Preprocessor(data, rows, for_new_rows=output_request.probes is not None)
    by_preprocessing: dict[tuple[PreprocessingConfig, str | None, bool], list[int]] = {}
    for index, candidate in enumerate(candidates):
        key = candidate.preprocessing, candidate.postprocessing, candidate.params.clip_predictions
        by_preprocessing.setdefault(key, []).append(index)
    if not len(entries.rows) and not output_request.needs_inspection:
        return
    # The longest forward selection runs first, since the shorter ones are its prefixes.
    for _, group_indices in sorted(
        by_preprocessing.items(), key=lambda item: -(item[0][0].forward_features or 0)
    ):
        group, test_rows = (
            [candidates[index] for index in group_indices],
            None if output_request.needs_inspection else entries.rows,
        )
        train, fitted = fit(
            data, rows, preprocessor, group, seed, output_request.needs_probabilities, test_rows
        )
        transform, test_matrix = train.transform, train.x_test
        del train  # Frees the training matrix before predictions are allocated.
        outputs: list[FitOutput] = []
        if output_request.needs_test_predictions and len(entries.rows):
            predictions = _predict_rows(fitted, transform, data.inputs, entries.rows, test_matrix)
            outputs.append(TestSetPredictions(candidate_indices[group_indices], entries, predictions))
        if output_request.needs_inspection:
            probe_predictions = (
                None
                if output_request.probes is None
                else _predict_probes(fitted, transform, output_request.probes)
            )
            coefficients = _get_aligned_coefficients(
                fitted, transform, data, group, output_request.coefficient_names
            )
            outputs.append(
                ModelInspection(
                    candidate_indices[group_indices], np.array([split]), probe_predictions, coefficients
                )
            )
        findings = [
            (int(candidate_indices[candidate_index]), finding)
            for index, candidate_index in enumerate(group_indices)
            for finding in fitted.get_findings(index)
        ]
        del fitted, test_matrix
        yield from ((output, findings) for output in outputs)


def _predict_rows(
    fitted: FittedCandidates,
    transform: Transform,
    inputs: RawFeatures,
    rows: Ints,
    test_matrix: Floats | None,
) -> Predictions:
    """Return the predictions for `rows`, in chunks to bound memory, unless their `test_matrix` already exists."""
    if test_matrix is not None:
        return fitted.predict(test_matrix)
    chunks = split_rows(len(rows), transform.n_columns, min_row_count=1024, element_count=BATCH_ELEMENT_COUNT)
    return Predictions.concatenate([fitted.predict(transform.apply(inputs, rows[chunk])) for chunk in chunks])


def _predict_probes(fitted: FittedCandidates, transform: Transform, probes: RawFeatures) -> Floats:
    """Return the (candidates, 1, rows, outputs) predictions for `probes`, rows on which every split is compared."""
    return fitted.predict(transform.apply(probes)).expectations[:, None]


def get_unscaled_coefficients(
    fitted: FittedCandidates, index: int, transform: Transform, positive_index: int | None
) -> Floats | None:
    """Return the (outputs, 1 + columns) coefficients in original units. If binary, they are the positive class's."""
    coefficients = fitted.get_coefficients(index)
    if coefficients is None:
        return None
    # Adding 0.0 turns -0.0 into 0.0.
    return transform.unscale_coefficients(-coefficients if positive_index == 0 else coefficients) + 0.0


def _get_aligned_coefficients(
    fitted: FittedCandidates,
    transform: Transform,
    data: TaskData,
    candidates: Sequence[Candidate],
    names: Sequence[str] | None,
) -> Floats | None:
    """Return the unscaled coefficients of `candidates` in the order of `names`, or None if any has none."""
    positive_index = get_positive_index(data.target)
    by_candidate = [
        get_unscaled_coefficients(fitted, index, transform, positive_index)
        for index in range(len(candidates))
    ]
    available = [coefficients for coefficients in by_candidate if coefficients is not None]
    if names is None or len(available) < len(by_candidate):
        return None
    # An unselected column has a zero coefficient; a level that these rows lack has no estimate.
    config = candidates[0].preprocessing
    is_optional = config.has_selection or config.first_features is not None
    absent = [
        0.0 if is_optional or name.partition("=")[0] not in transform.category_names else np.nan
        for name in names
    ]
    return align_coefficients(np.array(available), transform.names, names, np.array(absent))[:, None]
