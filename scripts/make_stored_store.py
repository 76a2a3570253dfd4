"""Add a store written by this version to tests/service/stores, which later versions must be able to read.

    python -m scripts.make_stored_store

Run it once for each release. It never writes a version's store again.
"""

import json
import lzma
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from service import commands
from service.api import examples
from tests.support.server import Server
from tests.support.stored_store import DIRECTORY, collect_responses

FEATURES = ["temperature", "rainfall", "soil", "sown", "watered"]
TARGETS = {"regression": ["harvest"], "classification": ["is_good", "grade"]}
SMALL_MODELS = {
    "random_forest": {"n_estimators": 3},
    "boosting": {"n_estimators": 3, "min_samples_leaf": 3},
    "extra_trees": {"n_estimators": 3},
    "stochastic_boosting": {"n_estimators": 3, "max_depth": 3, "start": "additive"},
    "tabular_mlp": {"n_steps": 20, "width": 4},
    "mlp": {"hidden_layer_sizes": [4], "max_iter": 20},
}
BLEND_MODELS = [{"learner": "knn", "params": {"n_neighbors": 1}}, {"learner": "tree"}, {"learner": "ridge"}]
RESAMPLINGS = [
    {"resampling": {"method": "leave_one_out"}},
    {"resampling": {"method": "holdout"}},
    {"resampling": {"method": "bootstrap", "repeats": 5}},
    {"resampling": {"method": "time_series", "k": 3}, "time": "sown"},
]


def generate_rows() -> list[dict[str, Any]]:
    """Return rows with every column type, and missing values."""
    rows: Any = examples.TABLE_AS_JSON["rows"]
    return [
        row
        | {
            "rainfall": row["rainfall"] if index % 9 else None,
            "sown": f"2024-03-{1 + index % 28:02}",
            "watered": index % 4 == 0,
            "is_good": row["harvest"] > 46,
            "grade": "ABC"[(row["harvest"] < 50) + (row["harvest"] < 42)],
        }
        for index, row in enumerate(rows)
    ]


def generate_specs(server: Server) -> Iterator[dict[str, Any]]:
    """Yield specs for every job type, resampling method, model stage, and learner on each of its tasks."""
    for spec in examples.JOBS.values():
        yield spec if spec["kind"] == "score" else spec | {"exclude": [], "features": FEATURES[:3]}
    validation = {"kind": "cross_validation", "features": FEATURES, "model": {"learner": "logistic"}}
    for resampling in RESAMPLINGS:
        yield validation | {"target": "is_good", "threshold": 0.4} | resampling
    # A blend, the encoders, and each adjustment of a learner's output.
    yield {
        "kind": "model_selection",
        "target": "harvest",
        "features": FEATURES,
        "blend": True,
        "models": BLEND_MODELS,
    }
    encoded = {"max_levels": 2, "ranks": True, "gap_indicators": True, "target_transform": "log"}
    yield validation | {"target": "harvest", "model": {"learner": "knn", "params": encoded}}
    for method in ("sigmoid", "isotonic"):
        yield validation | {
            "target": "is_good",
            "model": {"learner": "tree", "params": {"calibrate": method}},
        }
    for learner in server.client.get("/v1/learners").json()["items"]:
        model = {"learner": learner["name"], "params": SMALL_MODELS.get(learner["name"], {})}
        for target in (target for task in learner["tasks"] for target in TARGETS[task]):
            yield {"kind": "fit", "target": target, "features": FEATURES, "model": model}


def main() -> None:
    release = version("foldwise")
    if (DIRECTORY / f"{release}.db.xz").exists():
        raise SystemExit(f"The store of {release} exists, and must stay as it is. Raise the version first.")
    with tempfile.TemporaryDirectory() as directory, Server(directory) as server:
        dataset_id = server.upload(generate_rows(), name="harvest")["id"]
        job_ids = [server.run(spec | {"dataset_id": dataset_id})["id"] for spec in generate_specs(server)]
        expected = {
            "datasets": [dataset_id],
            "jobs": job_ids,
            "answers": collect_responses(server, [dataset_id], job_ids),
        }
        for worker in server.get_workers():
            worker.suspend()  # So that the next job is still queued when the server stops.
        expected["queued"] = server.submit(server.get_job(job_ids[0])["spec"])["id"]
        server.stop()
        database = commands.backup(directory, server.data_dir).read_bytes()

    DIRECTORY.mkdir(exist_ok=True)
    for suffix, content in ("db", database), ("json", json.dumps(expected).encode()):
        (DIRECTORY / f"{release}.{suffix}.xz").write_bytes(lzma.compress(content))


if __name__ == "__main__":
    main()
