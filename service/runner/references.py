"""Fetching from the store what a spec references: other jobs' models, and external models' predictions."""

import orjson

from engine.errors import InputError
from engine.fitting.artifacts import list_model_names
from engine.jobs import JobSpec, OwnEstimate
from engine.planning.external import EXTERNAL
from engine.table import Table
from service.runner.referenced_models import ReferencedModel
from service.store.errors import NotFound
from service.store.store import Store


def fetch_predictions(store: Store, spec: JobSpec) -> dict[str, Table]:
    """Return the table of each `predictions_id` in `spec`, by id. Each is then in the cache, for a worker."""
    if spec.kind == "cross_validation":
        models_by_field = {"model": spec.model}
    elif spec.kind == "compare":
        models_by_field = {f"models[{index}]": model for index, model in enumerate(spec.models)}
    else:
        return {}
    tables = {}
    for field, model in models_by_field.items():
        if model.learner == EXTERNAL and isinstance(dataset_id := model.params.get("predictions_id"), str):
            try:
                tables[dataset_id] = store.datasets.load_table(dataset_id)
            except NotFound as error:
                raise InputError(f"{field}.params.predictions_id: {error}") from None
    return tables


def fetch_models(store: Store, spec: JobSpec) -> list[ReferencedModel]:
    """Return the model of each `job_id` in a `score` spec. Each training table is then in the cache."""
    models = []
    for index, entry in enumerate(spec.predictions if spec.kind == "score" else ()):
        if not isinstance(entry, str) and entry.job_id is not None:
            try:
                models.append(_fetch_model(store, index, entry.job_id, entry.model, spec.dataset_id))
            except NotFound as error:
                raise InputError(f"predictions[{index}].job_id: {error}") from None
    return models


def _fetch_model(
    store: Store, index: int, job_id: str, requested_name: str | None, scored_dataset_id: str
) -> ReferencedModel:
    job, field = store.jobs.get(job_id), f"predictions[{index}]"
    if job.status != "succeeded":
        raise InputError(f"{field}.job_id: that job has no model, since its status is {job.status}.")
    names = list_model_names(job.artifacts)
    if not names or job.kind == "score":
        raise InputError(f"{field}.job_id: a {job.kind} job fits no model. Name the job that did.")
    name = names[0] if requested_name is None and len(names) == 1 else requested_name
    if name is None or name not in names:
        cause = "the job has several" if name is None else f"the job has none named {name!r}"
        raise InputError(f"{field}.model: {cause}. Choose one of: {', '.join(map(repr, names))}.")
    if f"model/{name}" not in job.artifacts:
        raise InputError(
            f"{field}.job_id: the model {name!r} is external, so the server has only its predictions."
        )
    # Any release may have stored these two, so today's schemas cannot validate them.
    spec, result = orjson.loads(job.spec), orjson.loads(job.result or "{}")
    performance = next((model for model in result.get("models", ()) if model["name"] == name), result)
    store.datasets.load_table(job.dataset_id)
    return ReferencedModel(
        index=index,
        artifact=b"".join(store.jobs.read_artifact(job, f"model/{name}")),
        name=name,
        job_name=spec.get("name"),
        target=spec["target"],
        estimates={
            metric: OwnEstimate.from_stored(score) for metric, score in performance.get("metrics", {}).items()
        },
        dataset_id=job.dataset_id,
        training_document=store.datasets.get_document(job.dataset_id),
        scored_document=store.datasets.get_document(scored_dataset_id),
    )
