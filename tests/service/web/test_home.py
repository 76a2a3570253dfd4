"""The front page, used in a browser as a newcomer would."""

import csv
import json
import re
import uuid

import pytest
from playwright.sync_api import expect

from tests.support.front_page import download_text, get_job_row, select_file
from tests.support.gallery import GALLERY, HTML_INJECTION, LINEAR, build_long_running_spec
from tests.support.nginx import start_nginx
from tests.support.server import HARVEST, wait_until

KEY = "a-key-for-the-front-page"
SMALL_CSV = "a,b,c,d,won\n" + "".join(f"{n % 7},{n % 5},{n % 3},{n % 11},{n % 2}\n" for n in range(40))


@pytest.fixture
def home(server, page):
    page.goto(server.url)
    return page


@pytest.fixture
def run_cross_validation(server, harvest):
    def run(**fields):
        spec = {"kind": "cross_validation", "dataset_id": harvest, "target": "harvest", "model": LINEAR}
        return server.run(spec | {"exclude": ["forecast"]} | fields)

    return run


def test_double_click_starts_one_job_with_selected_roles(server, home):
    home.set_viewport_size({"width": 360, "height": 700})
    select_file(home, HARVEST.read_text())
    home.get_by_label("Column to predict").select_option("harvest")
    home.get_by_text("More options").click()
    home.get_by_label("The target holds").select_option("amounts")

    select_file(home, SMALL_CSV, name := f"{uuid.uuid4().hex}.csv")
    expect(home.locator("#chosen")).to_contain_text("40 rows, 5 columns")
    expect(home.get_by_label("The target holds")).to_have_value("")
    for column in "abc":
        home.get_by_label(f"Exclude {column}").click()
    home.get_by_label("Column to predict").select_option("won")
    home.get_by_label("How hard to search").select_option("quick")
    home.get_by_role("button", name="Choose a model").dblclick(delay=40)
    expect(home.get_by_role("button", name="Go to the run")).to_be_in_viewport()
    home.get_by_role("button", name="Choose a model").click()
    home.get_by_role("button", name="Go to the run").click()
    expect(home.get_by_role("button", name="Delete this run")).to_be_visible()

    (job,) = server.client.get("/v1/jobs", params={"search": name}).json()["items"]
    server.client.delete(f"/v1/jobs/{job['id']}")
    assert (job["kind"], job["spec"]["task"], job["spec"]["features"]) == (
        "model_selection",
        "classification",
        ["d"],
    )
    assert home.evaluate("document.documentElement.scrollWidth") <= 360


def test_same_file_can_be_selected_again(home, tmp_path):
    for n_rows in 3, 5:
        (tmp_path / "table.csv").write_text("x,y\n" + "1,2\n" * n_rows)
        home.get_by_label("Upload a table").set_input_files(tmp_path / "table.csv")
        expect(home.locator("#chosen")).to_contain_text(f"{n_rows} rows")
        # A browser reports no change where the input still holds the file that is selected.
        expect(home.get_by_label("Upload a table")).to_have_value("")


def test_a_slow_upload_does_not_replace_a_later_one(home):
    home.route(re.compile("name=large"), lambda route: None)
    with home.expect_request(re.compile("name=large")):
        select_file(home, HARVEST.read_text(), "large.csv")
    with home.expect_event("requestfailed", lambda request: "name=large" in request.url):
        select_file(home, SMALL_CSV, "small.csv")
    expect(home.locator("#chosen")).to_contain_text("small.csv: 40 rows")
    expect(home.locator("#upload-error")).to_be_hidden()


def test_suggestion_resolves_upload_error_and_column_type_can_be_changed(server, home):
    select_file(home, "day,zip,y\n01/02/2018,501,1\n03/04/2018,502,2\n", name := f"{uuid.uuid4().hex}.csv")
    home.get_by_role("button", name="Day first").click()
    expect(home.locator("#columns")).to_contain_text("2018-02-01, 2018-04-03")

    home.get_by_label("Column to predict").select_option("y")
    with home.expect_response(re.compile("/rows")):
        home.get_by_label("Type of zip").select_option("labels")
    expect(home.locator("#chosen")).to_contain_text("day first")
    expect(home.get_by_label("Column to predict")).to_have_value("y")
    (dataset,) = [item for item in server.client.get("/v1/datasets").json()["items"] if item["name"] == name]
    assert [column["type"] for column in dataset["columns"]] == ["datetime", "category", "number"]


def test_upload_errors_have_readable_messages(home):
    select_file(home, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "photo.png")
    expect(home.locator("#upload-error")).to_contain_text("CSV")
    expect(home.locator("#upload-error")).not_to_contain_text("\\x")

    home.route(re.compile("name=cut"), lambda route: route.abort("connectionreset"))
    select_file(home, SMALL_CSV, "cut.csv")
    expect(home.locator("#upload-error")).to_contain_text("The upload was interrupted")


def test_progress_is_live_and_a_job_can_be_cancelled(server, patients, home):
    job = server.submit(
        build_long_running_spec()
        | {"dataset_id": patients["id"], "name": HTML_INJECTION, "tags": [HTML_INJECTION]}
    )
    row = get_job_row(home, job)
    try:
        expect(row.get_by_role("progressbar")).to_be_visible()
        expect(row).to_contain_text(re.compile(r"% done · about \d+ \w+ left"))
        expect(row.locator("strong")).to_have_text(HTML_INJECTION)
        assert home.locator("img").count() == 0
        row.get_by_role("button", name="Cancel").click()
        expect(row.locator(".status")).to_have_text("cancelled")
    finally:
        server.client.post(f"/v1/jobs/{job['id']}/cancel")


def test_runs_can_be_viewed_renamed_searched_compared_and_deleted(server, run_cross_validation, home):
    tag = uuid.uuid4().hex
    full_job, reduced_job = (
        run_cross_validation(tags=[tag]),
        run_cross_validation(exclude=["forecast", "rainfall"]),
    )
    row = get_job_row(home, reduced_job)
    expect(row).to_contain_text(f"RMSE {reduced_job['headline']['estimate']:#.3g}")
    row.get_by_role("button", name="Details").click()
    expect(row.locator(".lead")).to_contain_text("linear regression")
    row.get_by_label("Name", exact=True).fill("Without rain")
    row.get_by_label("Tags").fill(f"{tag}, dry")
    row.get_by_role("button", name="Save").click()
    expect(row.locator("strong")).to_have_text("Without rain")

    row.get_by_role("button", name=tag).click()
    expect(home.locator("#jobs > li")).to_have_count(2)
    for job in full_job, reduced_job:
        get_job_row(home, job).get_by_role("checkbox").check()
    home.get_by_role("button", name="Compare 2").click()
    comparison = home.locator("#comparison")
    expect(comparison.locator("tbody tr", has_text="Without")).to_contain_text("rainfall")
    best = min(job["headline"]["estimate"] for job in (full_job, reduced_job))
    expect(comparison.locator("tr", has_text="RMSE").locator(".best")).to_contain_text(f"{best:#.3g}")

    home.get_by_label("Search the runs").fill("without RAIN")
    expect(home.locator("#jobs > li")).to_have_count(1)
    home.once("dialog", lambda dialog: dialog.accept())
    row.get_by_role("button", name="Delete this run").click()
    expect(home.locator("#jobs > li")).to_have_count(0)
    assert server.client.get(f"/v1/jobs/{reduced_job['id']}").status_code == 404


def test_a_new_file_is_predicted_and_the_model_is_downloaded(server, run_cross_validation, home):
    job = run_cross_validation()
    get_job_row(home, job).get_by_role("button", name="Details").click()
    select_file(home, "temperature,soil\n21,loam\n", label="Choose a file to predict")
    expect(home.locator(".outcome .error-message")).to_contain_text("rainfall")

    home.get_by_label("Interval for each row").select_option("90%")
    home.get_by_label("Columns to copy").fill("field")
    select_file(
        home, "field,temperature,rainfall,soil\nnorth,21,540,peat\n", label="Choose a file to predict"
    )
    expect(home.locator(".outcome li")).to_contain_text(["peat"])
    (prediction,) = csv.DictReader(download_text(home, "Download the predictions").splitlines())
    rows = [{"temperature": 21, "rainfall": 540, "soil": "peat"}]
    expected = server.client.post(
        f"/v1/jobs/{job['id']}/predict", json={"rows": rows, "interval": 0.9}
    ).json()
    assert prediction["field"] == "north"
    assert [float(prediction[name]) for name in ("predicted", "low", "high")] == pytest.approx(
        [*expected["predictions"], *expected["intervals"][0]]
    )
    model = server.client.get(f"/v1/jobs/{job['id']}/model", params={"format": "json"}).json()
    assert json.loads(download_text(home, "the model as JSON")) == model


def test_show_older_button_loads_next_page(server, page):
    ids = [server.upload(f"x\n{index}\n")["id"] for index in range(21)]
    page.goto(server.url)
    expect(page.locator("#datasets li")).to_have_count(20)
    page.get_by_role("button", name="Show older tables").click()
    expect(page.locator("#datasets")).to_contain_text(ids[0])


def test_with_a_key_and_behind_a_prefix_reports_reload_and_open_in_new_tabs(start_server, page):
    server = start_server(api_keys=KEY)
    dataset = server.upload([{"x": x, "y": x * x / 2} for x in range(9)])
    job = server.run(GALLERY["fit"][0] | {"dataset_id": dataset["id"]})
    urls = []
    page.context.on("request", lambda request: urls.append(request.url))
    with start_nginx(server) as proxy:
        page.goto(root := f"{proxy}/tools/foldwise/")
        page.get_by_label("API key").fill("not-the-key")
        page.keyboard.press("Enter")
        expect(page.get_by_text("refused that key")).to_be_visible()
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
        select_file(page, SMALL_CSV)
        expect(page.locator("#chosen")).to_contain_text("40 rows")

        tab = page.context.new_page()
        tab.goto(get_job_row(page, job).get_by_role("link", name="Report").get_attribute("href"))
        expect(tab.locator("h1")).to_have_text("A model of y")
        page.close()
        tab.reload()
        expect(tab.locator(".plot > svg")).to_have_css("display", "block")

        page = tab.context.new_page()
        page.goto(root)
        page.get_by_role("button", name="Forget the key").click()
        expect(tab.get_by_label("API key")).to_be_visible()
        assert "A model of y" not in tab.content()
    assert all(url.startswith(root) and KEY not in url for url in urls)


def test_firefox_uploads_a_table_and_opens_a_run(server, run_cross_validation, firefox):
    def get_text(selector):
        return firefox.evaluate("selector => document.querySelector(selector)?.innerText ?? ''", selector)

    row = f"[data-id='{run_cross_validation()['id']}']"
    firefox.send("Navigate", url=server.url)
    firefox.click(f"{row} .toggle")
    wait_until(lambda: "linear regression" in get_text(f"{row} .lead"))
    firefox.type(f"{row} [type=file]", HARVEST)
    wait_until(lambda: get_text(f"{row} .outcome pre").startswith("predicted"))
    firefox.type("#file", HARVEST)
    wait_until(lambda: "240 rows, 5 columns" in get_text("#chosen"))
    firefox.send("Navigate", url="about:blank")
