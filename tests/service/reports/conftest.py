from functools import cache

import pytest

from tests.support.gallery import GALLERY, generate_sales_rows
from tests.support.reports import fetch_report


@pytest.fixture(scope="session")
def get_gallery_report(server, patients):
    """A function that returns the result and the HTML report of the `GALLERY` job `name`."""

    @cache
    def run(name):
        spec = GALLERY[name][0]
        dataset = server.upload(generate_sales_rows()) if "series" in spec else patients
        finished_job = server.run(spec | {"dataset_id": dataset["id"]})
        return finished_job["result"], fetch_report(server, finished_job)

    return run


@pytest.fixture(scope="session")
def run_report(server, patients):
    """A function that runs `spec` on `rows`, by default the gallery's, and returns the HTML report."""

    def run(spec, rows=None):
        dataset = server.upload(rows) if rows else patients
        return fetch_report(server, server.run(spec | {"dataset_id": dataset["id"]}))

    return run
