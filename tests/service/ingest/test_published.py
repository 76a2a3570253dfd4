"""Public data files, unmodified."""

import numpy as np
import pandas as pd
import pytest

from tests.support.shared_data import ROOT, get_shared_path, load_expected
from tests.support.tables import get_column_types, parse_columns, parse_file

NAMES = sorted(path.name for path in ROOT.glob("as_published/*") if path.name != "expected.json") or [
    "absent"
]
NO_SIGNAL = "wpbc.data"


@pytest.mark.parametrize("name", NAMES)
def test_published_file_is_read_without_options(name):
    parsed = parse_file(get_shared_path(f"as_published/{name}").read_bytes())
    actual = {
        "rows": parsed.table.n_rows,
        "columns": len(parsed.table.columns),
        "number_columns": get_column_types(parsed).count("number"),
        "missing_cells": sum(column.n_missing for column in parsed.table.columns),
    }
    assert actual == {key: load_expected("as_published")[name][key] for key in actual}


@pytest.mark.parametrize("name", [name for name in NAMES if name != NO_SIGNAL])
def test_published_file_cross_validates_better_than_baseline(server, name):
    dataset = server.upload(get_shared_path(f"as_published/{name}"))
    metadata = load_expected("as_published")[name]
    learner = "ridge" if metadata["task"] == "regression" else "logistic"
    spec = {"dataset_id": dataset["id"], "target": metadata["target"], "model": {"learner": learner}}
    result = server.run({"kind": "cross_validation", **spec})["result"]
    assert (result["task"], result["n_rows"]) == (metadata["task"], metadata["rows"])
    metric = result["metrics"]["rmse" if learner == "ridge" else "brier"]
    # With values misaligned across rows, the model would not beat the constant baseline.
    assert 0 < metric["estimate"] < metric["baseline"]


def test_low_signal_file_matches_pandas():
    path = get_shared_path(f"as_published/{NO_SIGNAL}")
    frame = pd.read_csv(path, header=None, na_values="?")
    assert (
        list(parse_columns(path.read_bytes()).values()) == frame.replace(np.nan, None).T.to_numpy().tolist()
    )
