"""Any valid spec on any table ends in a result with a report, or in a validation error."""

import pytest

from tests.support.generated import generate_spec, generate_table

SPECS_PER_TABLE = 10


@pytest.mark.parametrize("seed", range(12))
def test_valid_spec_never_causes_internal_error(server, seed):
    dataset_id, n_succeeded = server.upload(generate_table(seed).to_parquet())["id"], 0
    for spec in map(generate_spec, range(SPECS_PER_TABLE * seed, SPECS_PER_TABLE * (seed + 1))):
        response = server.client.post("/v1/jobs?wait=600", json=spec | {"dataset_id": dataset_id})
        assert response.status_code in (201, 422), (spec, response.text)
        if response.status_code == 201:
            job = response.json()
            has_internal_error = job["error"] and job["error"]["code"] != "invalid_input"
            assert not has_internal_error, (spec, server.read_log_events("job_fault")[-1:])
            assert server.client.get(f"/v1/jobs/{job['id']}/report").status_code == 200, spec
            n_succeeded += job["status"] == "succeeded"
    assert n_succeeded, "Every spec was rejected, so this table tests nothing."
