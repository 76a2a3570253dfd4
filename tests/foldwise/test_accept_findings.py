"""A gate under a leak warning, through the client, the command line and the front page."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

import foldwise
from service.cli import app

X, NOISE = np.random.default_rng(0).normal(size=(2, 100))
LEAKING = pd.DataFrame({"x": X, "leak": 2 * (X + NOISE), "y": X + NOISE})
SPEC = {
    "kind": "cross_validation",
    "target": "y",
    "model": "linear",
    "require": [{"metric": "rmse", "at_most": 0.5}],
}


def test_run_exits_with_3_until_leak_is_accepted(server):
    arguments = ["run", "-", "--url", server.url, "-t", "y", "-m", "linear", "--require", "rmse<=0.5"]
    blocked = CliRunner().invoke(app, arguments, input=LEAKING.to_csv(index=False))
    assert blocked.exit_code == 3
    assert "Inconclusive: the requirements are met, but a warning" in blocked.output

    arguments += ["--accept-findings", "target_leak,undeclared_time"]
    accepted = CliRunner().invoke(app, arguments, input=LEAKING.to_csv(index=False))
    assert accepted.exit_code == 0
    assert "Pass: every requirement" in accepted.output and "Accepted in `accept_findings`" in accepted.output


def test_headline_and_report_follow_accept_findings(fw):
    for codes, expected in ([], "inconclusive"), (["target_leak"], "pass"):
        job = fw.run(LEAKING, **SPEC, accept_findings=codes)
        assert (job.json["headline"]["verdict"], job.json["headline"]["undermined"]) == (expected, not codes)
        assert f'class="verdict {expected}"' in job.report()


def test_unknown_code_is_rejected_with_list_of_codes(fw):
    with pytest.raises(
        foldwise.FoldwiseError, match=r"accept_findings\[0\].*duplicate_rows.*undeclared_time"
    ):
        fw.run(LEAKING, **SPEC, accept_findings=["leak"])


def test_front_page_resubmits_job_with_findings_accepted(server, fw, page):
    job = fw.run(LEAKING, **SPEC)
    page.goto(server.url)
    row = page.locator(f"[data-id='{job.id}']")
    expect(row.locator(".status")).to_have_text("inconclusive", timeout=60_000)
    row.get_by_role("button", name="Details").click()
    with page.expect_response(lambda response: response.request.method == "POST") as submitted:
        row.get_by_role("button", name="accept them and run again").click()
    new_row = page.locator(f"[data-id='{submitted.value.json()['id']}']")
    expect(new_row.locator(".status")).to_have_text("pass", timeout=60_000)
