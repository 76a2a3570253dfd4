"""Other jobs' models, as they are sent to the worker of a `score` job, which has no database."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import orjson

from engine.errors import InputError
from engine.fitting.artifacts import load_model
from engine.jobs import OwnEstimate, StoredModel
from engine.table import Table


@dataclass(frozen=True)
class ReferencedModel:
    """The picklable inputs from which a worker builds a `StoredModel`."""

    index: int
    """The index of its entry in the spec's `predictions`."""
    artifact: bytes
    """The serialized model."""
    name: str
    job_name: str | None
    target: str
    estimates: dict[str, OwnEstimate]
    """The training job's own estimates, by metric name."""
    dataset_id: str
    """The id of the training dataset."""
    training_document: str
    scored_document: str
    """The JSON documents of the training dataset and the scored dataset, which record how each was parsed."""


def load_models(
    references: Sequence[ReferencedModel], dataset_id: str, open_table: Callable[[str], Table]
) -> dict[int, StoredModel]:
    """Return each model by index, with the scored table `dataset_id` parsed by its training columns' rules."""
    return {reference.index: _load_model(reference, dataset_id, open_table) for reference in references}


def _load_model(
    reference: ReferencedModel, dataset_id: str, open_table: Callable[[str], Table]
) -> StoredModel:
    from service.ingest import load_read_as, read_dataset_rows

    model = load_model(reference.artifact)
    scored_read_as, training_read_as = (
        load_read_as(orjson.loads(document))
        for document in (reference.scored_document, reference.training_document)
    )
    try:
        parsed = read_dataset_rows(open_table(dataset_id), scored_read_as, model.inputs, training_read_as)
    except InputError as error:
        cause = str(error).removeprefix("dataset_id: ")
        raise InputError(
            f"predictions[{reference.index}].job_id: the model cannot read this dataset: {cause}"
        ) from None
    return StoredModel(
        model,
        reference.name,
        reference.job_name,
        reference.estimates,
        open_table(reference.dataset_id),
        reference.target,
        is_same_dataset=reference.dataset_id == dataset_id,
        new_rows=parsed.table,
        findings=parsed.findings,
    )
