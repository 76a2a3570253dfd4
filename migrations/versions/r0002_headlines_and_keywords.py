"""Headlines and keywords for jobs, filled in for those already stored, and idempotency keys for datasets."""

from typing import Any

import orjson
import sqlalchemy as sa
from alembic import op

from service.metric_ranking import get_sort_key
from service.store.keywords import build_keywords

revision = "0002"
down_revision = "0001"

_READ = sa.text(
    "SELECT jobs.spec, jobs.result, datasets.document FROM jobs "
    "JOIN datasets ON datasets.id = jobs.dataset_id WHERE jobs.id = :id"
)
_WRITE = sa.text("UPDATE jobs SET headline = :headline, keywords = :keywords WHERE id = :id")


def upgrade() -> None:
    op.add_column("jobs", sa.Column("headline", sa.Text()))
    op.add_column("jobs", sa.Column("keywords", sa.Text()))
    op.add_column("datasets", sa.Column("idempotency_key", sa.String(64)))
    op.add_column("datasets", sa.Column("request_digest", sa.String(64)))
    op.create_index("datasets_by_idempotency_key", "datasets", ["idempotency_key"], unique=True)

    connection = op.get_bind()
    # One job at a time, because all the results together may not fit in memory.
    for job_id in connection.scalars(sa.text("SELECT id FROM jobs")).all():
        row = connection.execute(_READ, {"id": job_id}).one()
        spec, dataset = orjson.loads(row.spec), orjson.loads(row.document)
        summaries = {
            "headline": row.result and _build_headline(spec, orjson.loads(row.result)),
            "keywords": build_keywords(spec, dataset["name"]),
        }
        connection.execute(_WRITE, {"id": job_id, **summaries})


def _build_headline(spec: dict[str, Any], result: dict[str, Any]) -> str | None:
    """Return the headline's JSON for a `result` in the format of 0.1.0, or None if `spec` has no metrics."""
    if not spec.get("metrics"):
        return None
    metric = spec["metrics"][0]
    model_name, score = _get_main_score(spec, result, metric)
    headline = {
        "metric": metric,
        "estimate": score.get("estimate"),
        "interval": score.get("interval"),
        "model": model_name,
        "verdict": result.get("verdict"),
        # That format has no `undermines_answer`.
        "undermined": any(finding["code"] == "target_leak" for finding in result["findings"]),
    }
    if "positive_label" in result:
        headline["positive_label"] = result["positive_label"]
    return orjson.dumps(headline).decode()


def _get_main_score(spec: dict[str, Any], result: dict[str, Any], metric: str) -> tuple[str, dict[str, Any]]:
    """Return the name of the job's only, selected or best model, and its out-of-sample score on `metric`."""
    if models := result.get("models"):
        scores = {model["name"]: model["metrics"].get(metric, {}) for model in models}
        return min(scores.items(), key=lambda item: get_sort_key(metric, item[1].get("estimate")))
    if "model" in spec:
        name = spec["model"]["name"] or spec["model"]["learner"]
    else:
        name = next(candidate["name"] for candidate in result["candidates"] if candidate["selected"])
    if points := result.get("points"):
        return name, {"estimate": points[-1]["validation"], "interval": points[-1]["interval"]}
    if "observed" in result:
        return name, {"estimate": result["observed"]}
    return name, result.get("metrics", {}).get(metric, {})
