"""The learner `auto` through the client and the command line."""

import json

import numpy as np
from sklearn.dummy import DummyRegressor
from typer.testing import CliRunner

from service.cli import app
from tests.support.server import HARVEST

AUTO = {"learner": "auto", "params": {"effort": "quick"}}


def test_compare_auto_with_local_estimator(fw, patients):
    models = [{"name": "mine", "estimator": DummyRegressor()}, AUTO]
    job = fw.run(patients, kind="compare", target="y", features=["x", "z"], models=models, metrics=["rmse"])
    [pair] = job.result.pairs
    assert (job.result.n_splits, pair.a, pair.b) == (5, "mine", "auto")
    assert pair.interval[0] > 0
    predicted = job.predict(patients, model="auto")["predicted"]
    assert np.corrcoef(predicted, 2 * patients["x"] - patients["z"])[0, 1] > 0.95


def test_run_command_gives_effort_to_auto_model(server, tmp_path):
    options = [
        "--target",
        "harvest",
        "--exclude",
        "forecast",
        "--kind",
        "fit",
        "--model",
        "auto",
        "--effort",
        "quick",
    ]
    report = tmp_path / "report.html"
    invoked = CliRunner().invoke(
        app, ["run", str(HARVEST), "--url", server.url, *options, "--json", "--report", str(report)]
    )
    assert invoked.exit_code == 0, invoked.output
    assert json.loads(invoked.stdout)["spec"]["model"]["params"] == {"effort": "quick"}
    assert "the default search (effort quick)" in report.read_text()
