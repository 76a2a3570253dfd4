"""Stores that earlier releases wrote, and the responses that a server returned from them."""

from pathlib import Path

DIRECTORY = Path(__file__).parents[1] / "service" / "stores"

_NEW_ROWS = [
    {"temperature": 21, "rainfall": 540, "soil": "loam", "sown": "2024-03-09", "watered": True},
    {"temperature": 12.5, "rainfall": None, "soil": "peat", "sown": "2024-04-02", "watered": False},
]


def collect_responses(server, dataset_ids, job_ids):
    """Return every readable response about `dataset_ids` and `job_ids`, by path."""
    responses = {}
    for dataset_id in dataset_ids:
        for path in f"/v1/datasets/{dataset_id}", f"/v1/datasets/{dataset_id}/rows":
            responses[path] = server.client.get(path)
    for job_id in job_ids:
        path = f"/v1/jobs/{job_id}"
        for suffix in "", "/splits", "/predictions?format=json":
            responses[path + suffix] = server.client.get(path + suffix)
        query = {"model": "curve"} if responses[path].json()["kind"] == "compare" else {}
        responses[f"{path}/predict"] = server.client.post(
            f"{path}/predict", params=query, json={"rows": _NEW_ROWS}
        )
    assert all(response.status_code < 500 for response in responses.values()), server.read_log_events(
        "request_fault"
    )
    return {path: response.json() for path, response in responses.items() if response.is_success}
