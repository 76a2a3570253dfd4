"""A row is positive when its probability reaches the threshold, at the default of 0.5 as at any other."""

import zlib
from base64 import b85decode

import numpy as np
import pytest

from engine.fitting.artifacts import load_model
from tests.support.engine import run_job, to_frame, to_table

BALANCED = {"x": np.zeros(40), "y": np.tile(["a", "b"], 20)}
EVEN_ODDS = {"model": {"learner": "constant"}, "metrics": ["recall"]}


@pytest.mark.parametrize("positive", ["a", "b"])
def test_model_labels_probability_of_one_half_positive(positive):
    job = run_job(BALANCED, positive_label=positive, resampling={"k": 4}, **EVEN_ODDS)
    for actual in job.predictions(), job.predict(BALANCED):
        assert set(actual[f"p_{positive}"]) == {0.5}
        assert set(actual["predicted"]) == {positive}
    recall = job.result["metrics"]["recall"]
    assert recall["estimate"] == recall["train"] == 1


def test_search_scores_probability_of_one_half_as_positive():
    models = [{"learner": "constant"}, {"learner": "tree"}]
    job = run_job(
        BALANCED,
        kind="model_selection",
        models=models,
        metrics=["recall"],
        positive_label="b",
        outer={"k": 4},
    )
    assert [(candidate["train"], candidate["validation"]) for candidate in job.result["candidates"]] == [
        (1, 1),
        (1, 1),
    ]


@pytest.mark.parametrize("threshold", [None, 0.5, 0.4999])
def test_scored_probabilities_of_one_half_are_positive(threshold):
    columns = {"y": np.tile([1, 1, 1, 1, 0, 0], 5), "p": np.tile([0.5, 0.5, 0.5, 0.9, 0.1, 0.2], 5)}
    job = run_job(columns, kind="score", predictions=["p"], metrics=["recall"], threshold=threshold)
    assert job.result["models"][0]["metrics"]["recall"]["estimate"] == 1


# What release 0.1 stored for the constant learner on BALANCED, with "b" as the positive label.
STORED_IN_FORMAT_1 = (
    "c-oDUQEJ0542HX%B>1_Mc5E=lpa%&dsEOPN6g$XDyV3PlJJ60YJ8idigfPF@mOlUXFYEJub~6sfdTBw;OSYP421MXJ#LdB|fD0+P"
    "aDBT$NzvTA(zBUo`LZY?{fk&)J_B|XsBtTZ*Ajn#3Y`j0Ni@K=+*7U16y>cAs8dASvr@-|GDTIOxb;Ff={vC3(%X`8hkOPf$H2~e"
    "#(E$=Hmfm$LRtCxmKhLBy4V5tH^q4<iet<%g1Etmsk{pcPGi<|Akdz^(UJr$ErRwkcyT>*M5yh0O_HX?n!u%F>bns#zHSdvk7Ry6"
    "HMLHtfYaIn2TX6f;`7|Rr3+4-baIxgRSY4VD+~$Pm=x}OAf??!S(~WRcuu8RE}o9p{d+h2&-hwj=5J}c-J$"
)


def test_format_1_model_assigns_tie_to_first_class():
    model = load_model(zlib.decompress(b85decode(STORED_IN_FORMAT_1)))
    actual = to_frame(model.predict(to_table(BALANCED)).table)
    assert set(zip(actual["predicted"], actual["p_b"], strict=True)) == {("a", 0.5)}
