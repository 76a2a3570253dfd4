"""Job specs on examples/harvest.csv for service tests, which depend on a job's duration more than on its result."""


def build_quick_job_spec(dataset_id, **fields):
    """Return the spec of a job that takes milliseconds."""
    spec = {"kind": "cross_validation", "target": "harvest", "exclude": ["forecast"]}
    return spec | {"dataset_id": dataset_id, "model": {"learner": "linear", "params": {"degree": 2}}} | fields


def build_endless_job_spec(dataset_id, **fields):
    """Return the spec of a job that takes many minutes in little memory, and reports steady progress."""
    model = {
        "learner": "logistic",
        "grid": {"C": [0.01 * 2**power for power in range(12)], "degree": [1, 2, 3]},
    }
    resampling = {"method": "kfold", "k": 20, "repeats": 1000}
    return build_quick_job_spec(dataset_id, target="soil", model=model, resampling=resampling) | fields


def build_long_forest_spec(dataset_id, n_estimators=100):
    """Return the spec of a job with hundreds of refits, each of which can be sent to a cluster."""
    model = {"learner": "random_forest", "params": {"n_estimators": n_estimators}}
    return build_quick_job_spec(dataset_id, model=model, resampling={"method": "leave_one_out"})


def assert_problem_detail(response, status):
    """Assert that `response` is a problem document with `status`, and return its `detail`."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]
