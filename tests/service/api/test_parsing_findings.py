"""What the parsing of a file passes on to the jobs that use it, through the stored table."""

import numpy as np
import pandas as pd
import pytest

from tests.support.reports import fetch_report, get_lead_text

ROW_COUNT = 40


def run_fit(server, dataset, learner="linear", **fields):
    return server.run(
        {"kind": "fit", "dataset_id": dataset["id"], "target": "y", "model": {"learner": learner}} | fields
    )


def predict(server, job, rows):
    return server.client.post(f"/v1/jobs/{job['id']}/predict", json={"rows": rows}).json()


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (["Yes", "yes ", "no", "Yes"], "labels_merged"),
        (["1", "2", "-", "4"], "placeholders"),
        (["03.04.2024", "05.04.2024", "01.02.2024", "07.04.2024"], "date_order_assumed"),
    ],
)
def test_job_has_parsing_findings_of_used_columns_only(server, values, code):
    lines = [f"{values[index % 4]},{index % 7},{index % 5}.5" for index in range(ROW_COUNT)]
    dataset = server.upload("\n".join(["a,b,y", *lines[:20], "a,b,y", *lines[20:]]))
    findings = {finding["code"]: finding for finding in dataset["findings"]}
    with_column, without_column = (
        run_fit(server, dataset, features=features)["result"]["findings"] for features in (["a", "b"], ["b"])
    )
    assert findings[code] in with_column and findings[code] not in without_column
    assert findings["repeated_header"] in without_column


def test_predict_separates_genotypes_and_merges_stray_spellings(server):
    lines = [
        f"{('AA', 'Aa', 'aa')[index % 3]},{('no', 'Yes', 'no', 'yes ')[index % 4]},{index % 3 + 10 * (index % 2)}"
        for index in range(ROW_COUNT)
    ]
    job = run_fit(server, server.upload("\n".join(["genotype,smoker,y", *lines])))
    rows = [{"genotype": genotype, "smoker": " YES"} for genotype in ("AA", "Aa", "aa")]
    assert predict(server, job, rows)["predictions"] == pytest.approx([10, 11, 12])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [({0: "alive", 1: "dead"}, "dead"), ({1: "good", 2: "bad"}, "good"), ({1: "no", 2: "yes"}, "yes")],
)
def test_positive_label_of_a_target_with_value_labels(server, tmp_path, labels, expected):
    rare, common = labels
    frame = pd.DataFrame(
        {"x": np.arange(ROW_COUNT) % 7, "y": np.where(np.arange(ROW_COUNT) < 10, rare, common)}
    )
    frame.to_stata(tmp_path / "labelled.dta", value_labels={"y": labels}, write_index=False)
    job = run_fit(server, server.upload((tmp_path / "labelled.dta").read_bytes()), "logistic")
    assert job["result"]["positive_label"] == expected


def test_every_response_names_positive_label(server):
    dataset = server.upload([{"x": index % 7, "y": 2 if index < 10 else 1} for index in range(ROW_COUNT)])
    job = run_fit(server, dataset, "logistic")
    path = f"/v1/jobs/{job['id']}"
    assert job["result"]["positive_label"] == job["headline"]["positive_label"] == 2
    assert predict(server, job, [{"x": 1}])["positive_label"] == 2
    download = server.client.post(f"{path}/predict?format=csv", json={"rows": [{"x": 1}]})
    assert download.headers["Foldwise-Positive-Label"] == "2"
    for text in (
        server.client.get(f"{path}/summary").json()["answer"],
        get_lead_text(fetch_report(server, job)),
    ):
        assert text.endswith("The positive class is y = 2.")
