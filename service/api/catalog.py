"""Routes that need no data: the learners, the metrics and sample-size bounds."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from engine import catalog
from engine.catalog import LearnerEntry, MetricEntry
from engine.pac import PacBound, PacQuery, compute_pac_bound
from service.api.documents import Page, build_json_response
from service.api.openapi import describe_json, describe_responses
from service.api.parameters import NoQuery

router = APIRouter(prefix="/v1", tags=["Catalogues"])


class LearnerPage(Page):
    items: list[LearnerEntry]


class MetricPage(Page):
    items: list[MetricEntry]


@router.get("/learners", responses=describe_responses({200: describe_json(LearnerPage)}))
def list_learners(_: NoQuery) -> Response:
    """Each learner's parameters, defaults, default grid, use cases and scaling behaviour."""
    return build_json_response(
        LearnerPage(items=catalog.list_learners(), next_cursor=None).model_dump(mode="json")
    )


@router.get("/metrics", responses=describe_responses({200: describe_json(MetricPage)}))
def list_metrics(_: NoQuery) -> Response:
    """What each metric measures, and whether higher is better."""
    return build_json_response(
        MetricPage(items=catalog.list_metrics(), next_cursor=None).model_dump(mode="json")
    )


@router.get("/pac-bound", responses=describe_responses({200: describe_json(PacBound)}))
def get_pac_bound(query: Annotated[PacQuery, Query()]) -> Response:
    """The sample size that guarantees an error bound. Any two of `epsilon`, `delta` and `n_rows` give the third."""
    # Serialized by pydantic, because orjson rejects integers over 64 bits, which a bound can reach.
    return Response(compute_pac_bound(query).model_dump_json(), media_type="application/json")
