"""Starting a forecast on the front page, and getting its next steps."""

import csv
import uuid

import pytest
from playwright.sync_api import expect

from tests.support.front_page import download_text, get_job_row, select_file
from tests.support.gallery import (
    HTML_INJECTION,
    MONTHLY_SALES,
    QUOTE_INJECTION,
    build_job_spec,
    generate_sales_rows,
)


def to_csv(rows):
    def quote(value):
        return '"{}"'.format(str(value).replace('"', '""'))

    return "".join(
        ",".join(map(quote, values)) + "\n" for values in [rows[0], *(row.values() for row in rows)]
    )


def open_forecast(server, page, features, rows):
    spec = build_job_spec("fit", "sales", features, model={"learner": "lag_boosting"}, **MONTHLY_SALES)
    job = server.run(spec | {"dataset_id": server.upload(rows)["id"]})
    page.goto(server.url)
    get_job_row(page, job).get_by_role("button", name="Details").click()
    return job


def test_start_form_sends_forecast_options_and_names_controls_in_errors(server, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(server.url)
    select_file(page, to_csv(generate_sales_rows()), name := f"{uuid.uuid4().hex}.csv")
    page.get_by_label("Column to predict").select_option("sales")
    expect(page.get_by_label("Steps ahead")).to_be_hidden()
    page.get_by_label("Order rows in time by").select_option("month")
    page.get_by_label("Steps ahead").fill("3")
    page.get_by_label("Season lengths").fill("6, 12")
    page.get_by_label("Follow each series in").select_option("store")
    page.get_by_label("Past only: promotion").check()
    page.get_by_label("Use the target's history").select_option("no")
    page.get_by_role("button", name="Choose a model").click()
    expect(page.locator("#start-error")).to_contain_text("“Past only”: no model")

    page.get_by_label("Use the target's history").select_option("yes")
    page.get_by_role("button", name="Choose a model").click()
    expect(page.get_by_role("button", name="Go to the run")).to_be_visible()
    [job] = server.client.get("/v1/jobs", params={"search": name}).json()["items"]
    server.client.delete(f"/v1/jobs/{job['id']}")
    assert [job["spec"][field] for field in ("horizon", "seasons", "past_features")] == [
        3,
        [6, 12],
        ["promotion"],
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_one_click_shows_and_downloads_the_next_steps(server, page):
    job = open_forecast(server, page, ["month"], generate_sales_rows())
    page.get_by_role("button", name="Forecast the next steps").click()
    rows = list(csv.DictReader(download_text(page, "Download the forecast").splitlines()))
    expected = server.client.post(f"/v1/jobs/{job['id']}/forecast", json={"interval": 0.9}).json()
    assert [float(row["predicted"]) for row in rows] == pytest.approx(expected["predictions"])
    assert [float(row["low"]) for row in rows] == pytest.approx([low for low, _ in expected["intervals"]])

    def get_column(number):
        return page.locator(f".preview td:nth-child({number})").all_text_contents()

    assert get_column(1) == expected["series"]
    assert {HTML_INJECTION, QUOTE_INJECTION} <= set(expected["series"])
    assert list(map(float, get_column(4))) == pytest.approx(expected["predictions"], abs=0.51)
    expect(page.get_by_role("button", name="the model as ONNX")).to_be_hidden()
    expect(page.get_by_text("cannot be downloaded as ONNX")).to_be_visible()

    form = page.locator(".forecast")
    form.get_by_label("Series", exact=True).fill("north")
    form.get_by_label("Steps ahead").fill("2")
    expect(page.locator(".preview")).to_be_hidden()
    page.get_by_role("button", name="Forecast the next steps").click()
    expect(page.locator(".preview td:first-child")).to_have_text(["north", "north"])


def test_forecast_takes_files_of_future_values_and_newer_history(server, page):
    rows = generate_sales_rows(["north"], 42)
    job = open_forecast(server, page, ["promotion"], rows[:36])
    dataset_ids = [dataset["id"] for dataset in server.client.get("/v1/datasets").json()["items"]]
    page.get_by_role("button", name="Forecast the next steps").click()
    expect(page.locator(".forecast .error-message")).to_contain_text("“File of future values”")

    future = [{name: row[name] for name in ("store", "month", "promotion")} for row in rows[38:]]
    select_file(page, to_csv(future), label="File of future values")
    select_file(page, to_csv(rows[36:38]), label="File of newer history")
    page.get_by_role("button", name="Forecast the next steps").click()
    forecast = list(csv.DictReader(download_text(page, "Download the forecast").splitlines()))
    body = {"rows": future, "history": rows[36:38]}
    expected = server.client.post(f"/v1/jobs/{job['id']}/forecast", json=body).json()
    assert [row["month"][:10] for row in forecast] == [row["month"] for row in future]
    assert [float(row["predicted"]) for row in forecast] == pytest.approx(expected["predictions"])
    assert [dataset["id"] for dataset in server.client.get("/v1/datasets").json()["items"]] == dataset_ids
