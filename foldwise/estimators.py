"""Fits a scikit-learn-compatible estimator on a job's splits, and tabulates its predictions for the server."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.utils.parallel import Parallel, delayed

from foldwise.errors import FoldwiseError
from foldwise.estimator_structure import NOT_REFITTED_ADVICE, iter_predictors
from foldwise.fit_metadata import GROUPS, SAMPLE_WEIGHT, RoutedEstimator, route_metadata
from foldwise.frames import take_rows
from foldwise.transport import Json

type Array = NDArray[Any]
type Columns = dict[str, Array]

_MIN_SECONDS_FOR_PROCESSES = 3.0
"""Starting them and importing scikit-learn in each takes about half of this."""
_MIN_SCORE_AGREEMENT = 0.8
"""Below this fraction of rows whose highest score is for the predicted class, scores are not class scores."""


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All rows of a dataset, including those that the job does not use."""

    features: Any
    y: Array
    label_names: Mapping[Any, str] | None
    """For each class in `y`, the server's spelling of it in column names. None for regression."""
    metadata: Columns
    """`sample_weight` and `groups`, where the job has them."""
    time_ranks: Array | None

    def fit(self, estimator: RoutedEstimator, rows: Array) -> Any:
        """Return a clone of `estimator` fitted on `rows`, in order of time as an inner TimeSeriesSplit expects."""
        if self.time_ranks is not None:
            rows = rows[np.argsort(self.time_ranks[rows], kind="stable")]
        metadata = {
            name: self.metadata[name][rows] for name in (SAMPLE_WEIGHT, GROUPS) if name in self.metadata
        }
        if SAMPLE_WEIGHT in metadata:  # Relative weights have mean one, so that a penalty keeps its meaning.
            metadata[SAMPLE_WEIGHT] = metadata[SAMPLE_WEIGHT] / metadata[SAMPLE_WEIGHT].mean()
        return estimator.fit_clone(take_rows(self.features, rows), self.y[rows], metadata)

    def predict(self, fitted_estimator: Any, rows: Array) -> Columns:
        """Return the prediction columns of `fitted_estimator` for `rows`, and the column `row`."""
        return predict_columns(fitted_estimator, take_rows(self.features, rows), self.label_names) | {
            "row": rows
        }


def cross_predict(
    estimator: Any,
    data: TrainingData,
    rows: Array,
    splits: Iterable[Json],
    split_count: int,
    n_jobs: int | None,
    on_progress: Callable[[float], None],
) -> tuple[Any, pa.Table]:
    """Return `estimator` fitted on `rows`, and the table of predictions for that fit and for each of `splits`.

    If `n_jobs` is None, the duration of that first fit decides whether the others run in several processes.
    """
    routed = route_metadata(estimator, data.metadata.keys())
    _request_class_scores(routed.estimator)
    start_time = time.perf_counter()
    fitted_estimator = data.fit(routed, rows)
    training_predictions = data.predict(fitted_estimator, rows)
    if n_jobs is None:
        n_jobs = -1 if (time.perf_counter() - start_time) * split_count > _MIN_SECONDS_FOR_PROCESSES else 1
    tasks = (
        delayed(_predict_split)(routed, data, np.array(split["train"]), np.array(split["test"]), index)
        for index, split in enumerate(splits)
        if split["test"]
    )
    split_predictions = []
    for predictions in Parallel(n_jobs=n_jobs, return_as="generator")(tasks):
        split_predictions.append(predictions)
        on_progress((len(split_predictions) + 1) / (split_count + 1))
    _check_refitted(routed, data, training_predictions, split_predictions)
    if not _has_class_scores(training_predictions, data.label_names):
        training_predictions = {name: training_predictions[name] for name in ("predicted", "row")}
    return fitted_estimator, _concatenate_predictions([training_predictions, *split_predictions])


def predict_columns(fitted_estimator: Any, features: Any, label_names: Mapping[Any, str] | None) -> Columns:
    """Return `predicted` for `features`, and for a classifier each class's `p_LABEL` or else `score_LABEL`."""
    columns = {"predicted": np.asarray(fitted_estimator.predict(features)).reshape(-1)}
    if label_names is None:
        return columns
    for method, prefix in ("predict_proba", "p_"), ("decision_function", "score_"):
        if hasattr(fitted_estimator, method):
            values = np.asarray(getattr(fitted_estimator, method)(features), dtype=float)
            values = np.column_stack([-values, values]) if values.ndim == 1 else values
            names = [prefix + label_names[label] for label in fitted_estimator.classes_]
            if len(names) == values.shape[1]:
                return columns | dict(zip(names, values.T, strict=True))
    return columns


def _request_class_scores(estimator: Any) -> None:
    """Make support vector machines in `estimator` score each class, not each pair. Their labels do not change."""
    if not hasattr(estimator, "predict_proba"):
        for predictor in iter_predictors(estimator):
            if getattr(predictor, "decision_function_shape", None) == "ovo":
                predictor.decision_function_shape = "ovr"


def _has_class_scores(predictions: Columns, label_names: Mapping[Any, str] | None) -> bool:
    """Return False if the `score_` columns contradict `predicted`, as scores for the pairs of three classes do."""
    names = np.array([name for name in predictions if name.startswith("score_")])
    if label_names is None or len(names) != 3:
        return True
    highest = names[np.argmax([predictions[name] for name in names], axis=0)]
    predicted = [f"score_{label_names.get(label)}" for label in predictions["predicted"].tolist()]
    return bool(np.mean(highest == predicted) >= _MIN_SCORE_AGREEMENT)


def _check_refitted(
    estimator: RoutedEstimator,
    data: TrainingData,
    training_predictions: Columns,
    split_predictions: list[Columns],
) -> None:
    """Raise FoldwiseError if the predictions vary by row, but with neither the training rows nor their targets."""
    rows = training_predictions["row"]

    def equals_training_predictions(predictions: Columns) -> bool:
        indices = np.searchsorted(rows, predictions["row"])
        return all(
            np.array_equal(values[indices], predictions.get(name, ()))
            for name, values in training_predictions.items()
        )

    predicted = training_predictions["predicted"]
    if (predicted == predicted[0]).all() or not all(map(equals_training_predictions, split_predictions)):
        return
    # A model that separates the classes perfectly also agrees with itself, but not once the targets are permuted.
    permuted_y = data.y.copy()
    permuted_y[rows] = np.random.default_rng(0).permutation(data.y[rows])
    if equals_training_predictions(data.predict(replace(data, y=permuted_y).fit(estimator, rows), rows)):
        raise FoldwiseError(
            f"estimator: its predictions are the same whatever rows and targets `fit` receives. {NOT_REFITTED_ADVICE}"
        )


def _predict_split(
    estimator: RoutedEstimator, data: TrainingData, train: Array, test: Array, index: int
) -> Columns:
    return data.predict(data.fit(estimator, train), test) | {"split": np.full(len(test), index)}


def _concatenate_predictions(parts: Sequence[Columns]) -> pa.Table:
    """Return `parts` as one table. The first has every class and no `split`.

    A class that a training set lacks gets probability zero there, or the lowest score.
    """
    columns = {}
    for name in "split", *parts[0]:
        fill_value = np.nan if name == "split" else 0.0
        if name.startswith("score_"):
            fill_value = min(part[name].min() for part in parts if name in part)
        columns[name] = np.concatenate(
            [part.get(name, np.full(len(part["row"]), fill_value)) for part in parts]
        )
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
