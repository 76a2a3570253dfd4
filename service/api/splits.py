"""The route that returns a job's splits before submission, so that a model can be fitted externally."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from engine.data.targets import ClassificationTarget, RegressionTarget, Target
from engine.fitting.artifacts import StoredSplits
from engine.job_types.compare import CompareSpec
from engine.job_types.cross_validation import CrossValidationSpec
from engine.jobs import plan
from engine.schema import Label
from service.api import examples
from service.api.bodies import read_json_object
from service.api.context import Context, get_context
from service.api.documents import build_json_response
from service.api.openapi import describe_json, describe_json_body, describe_responses
from service.api.results import SplitPage, SplitsQuery
from service.api.tasks.downloads import get_page_range, serialize_splits
from service.api.time_limit import check_time_limit
from service.api.validation import validate_document

router = APIRouter(prefix="/v1/splits", tags=["Jobs"])

SplitsSpec = Annotated[CrossValidationSpec | CompareSpec, Field(discriminator="kind")]


class PlannedSplits(SplitPage):
    spec: SplitsSpec
    """With every default filled in. Its `features` are the columns to learn from."""
    rows: list[int]
    """The rows that the job uses. The final fit is on all of them."""
    classes: list[Label] | None
    """Null for regression."""


@router.post(
    "",
    responses=describe_responses({200: describe_json(PlannedSplits)}, 413),
    openapi_extra=describe_json_body("SplitsSpec", SplitsSpec, examples.SPLITS),
)
async def plan_splits(request: Request, query: Annotated[SplitsQuery, Query()]) -> Response:
    """The splits that this spec's job would use, as zero-based row indices of the dataset. Nothing is stored.

    Fit a model on each, upload its predictions as a dataset, and submit the same spec with that dataset's id as
    `predictions_id` in the `params` of a model whose learner is `external`.
    """
    document = await read_json_object(request)
    return await asyncio.to_thread(_build_splits_response, get_context(request), document, query)


def _get_classes(target: Target) -> list[Label] | None:
    match target:
        case RegressionTarget():
            return None
        case ClassificationTarget():
            return list(target.classes)


def _build_splits_response(context: Context, document: dict[str, Any], query: SplitsQuery) -> Response:
    spec = validate_document(SplitsSpec, document)
    job_plan = plan(spec, context.load_referenced_table(spec.dataset_id), context.settings.job_limits)
    check_time_limit(job_plan, document, {}, context.settings)
    splits = StoredSplits(job_plan.scheme, job_plan.data.rows)
    return build_json_response(
        {
            "spec": job_plan.spec.model_dump(mode="json"),
            "rows": job_plan.data.rows,
            "classes": _get_classes(job_plan.data.target),
            **serialize_splits(splits, get_page_range(splits, int(query.cursor or 0), query.limit)),
        }
    )
