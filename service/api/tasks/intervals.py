"""The prediction intervals of a job's model, computed on first use from its stored out-of-fold predictions."""

from collections.abc import Callable
from functools import partial

import orjson

from engine.data.raw_features import RawFeatures
from engine.data.targets import RegressionTarget
from engine.errors import InputError
from engine.fitting.artifacts import AnyModel, load_errors
from engine.fitting.model import FinalModel
from engine.fitting.prediction_intervals import PredictionIntervals
from engine.table import Table
from service.api.tasks.responses import FinishedJob
from service.runner.task_context import MODEL_CACHE_BYTES, TaskContext

_MAX_INLINE_ARTIFACT_BYTES = 32 * 2**20
_MAX_CACHED_COUNT = 1000

type Predictor = Callable[[RawFeatures], Table]


def build_predictor(
    task_context: TaskContext, job: FinishedJob, artifact: str, model: AnyModel, level: float | None
) -> Predictor:
    """Return the function that gives the predictions of `model`, with intervals if `level` is set."""
    if not isinstance(model, FinalModel):
        return partial(model.predict_table, level=level)  # It stores its own calibration.
    intervals = _load_intervals(task_context, job, artifact, model, level) if level else None
    return partial(model.predict_table, intervals=intervals)


def _load_intervals(
    task_context: TaskContext, job: FinishedJob, artifact: str, model: FinalModel, level: float
) -> PredictionIntervals:
    """Return the intervals at `level` for `model`, which is stored as `artifact`."""
    cached: PredictionIntervals | None = task_context.cache.get((job.id, artifact, level))
    if cached is not None:
        return cached
    if not isinstance(model.target, RegressionTarget):
        raise InputError(
            f"interval: applies to regression only; got a {model.target.task} model. Use its probabilities."
        )
    predictions_artifact = artifact.replace("model/", "predictions/", 1)
    if predictions_artifact not in job.artifacts:
        raise InputError(
            f"interval: requires out-of-fold errors, and this {job.kind} job has none. "
            "Run a cross_validation or model_selection job with the same model, and predict from that."
        )
    table, weight = task_context.load_table(job.dataset_id), orjson.loads(job.spec).get("weight")
    errors = load_errors(
        task_context.load_artifact(predictions_artifact, _MAX_INLINE_ARTIFACT_BYTES), model, table, weight
    )
    intervals = model.learn_intervals(errors, level)
    task_context.cache.put((job.id, artifact, level), intervals, MODEL_CACHE_BYTES // _MAX_CACHED_COUNT)
    return intervals
