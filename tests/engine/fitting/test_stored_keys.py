"""The keys of stored models and JSON exports are a public format, which stored_keys.json records."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pytest

from engine.features.encoders.registry import ENCODERS
from engine.fitting.artifacts import StoredFormatError, load_model
from engine.fitting.export import export_model
from engine.learners.registry import LEARNERS
from engine.runtime.stored_keys import Key, dump_fields, load_fields
from tests.support.engine import run_job

SNAPSHOT_PATH = Path(__file__).with_name("stored_keys.json")
ALIGNMENT = 16
FAST_PARAMS = {"n_estimators": 2, "n_steps": 2, "hidden_layer_sizes": [3]}
CATEGORY_OF_MANY_LEVELS = {"features": ["shop"], "max_levels": 2}


def make_table(row_count=84):
    random = np.random.default_rng(0)
    x = random.normal(size=row_count)
    words = random.choice(
        ["good", "bad", "fine", "poor", "late", "soon", "warm", "cold", "dry"], (row_count, 8)
    )
    day = np.datetime64("2020-01-01", "s") + np.arange(row_count).astype("timedelta64[D]")
    return pd.DataFrame(
        {
            "x": np.where(np.arange(row_count) % 5, x, np.nan),
            "soil": random.choice(["clay", "loam"], row_count),
            "shop": random.choice(list("abcdefgh"), row_count),
            "note": list(map(" ".join, words)),
            "day": day,
            "regression": np.exp(x),
            "classification": np.where(x + random.normal(size=row_count) > 0, "yes", "no"),
        }
    )


TABLE = make_table()
LEARNER_CASES = {
    f"{name} {task}": (name, task, {}) for name in LEARNERS for task in sorted(LEARNERS[name].tasks)
} | {
    "linear svm": ("svm", "regression", {"kernel": "linear"}),
    "log target": ("ridge", "regression", {"target_transform": "log"}),
    "valid range": ("ridge", "regression", {"clip_predictions": True}),
    "sigmoid": ("logistic", "classification", {"calibrate": "sigmoid"}),
    "isotonic": ("logistic", "classification", {"calibrate": "isotonic"}),
}
ENCODER_CASES = {
    "calendar": ("ridge", {"features": ["day"]}),
    "gap_indicator": ("ridge", {"gap_indicators": True}),
    "trend": ("ridge", {"features": ["day"], "time": "day"}),
    "splines": ("ridge", {"splines": 2}),
    "ranks": ("ridge", {"ranks": True}),
    "sparse_levels": ("additive", CATEGORY_OF_MANY_LEVELS),
    "target_means": ("tree", CATEGORY_OF_MANY_LEVELS),
    "tf_idf": ("additive", {"features": ["note"]}),
    "text_scores": ("tree", {"features": ["note"]}),
}


def fit_and_store(learner, task, options):
    """Return the stored model. `options` holds the learner's parameters, and any `features` and `time`."""
    params = {
        key: value for key, value in FAST_PARAMS.items() if key in LEARNERS[learner].params.model_fields
    }
    params |= options
    roles = {"features": params.pop("features", ["x", "soil"]), "time": params.pop("time", None)}
    model = {"learner": learner, "params": params}
    return run_job(TABLE, kind="fit", target=task, model=model, metrics=[], **roles).artifacts[
        f"model/{learner}"
    ]


def split_blob(blob):
    """Return the header, and each array's padded bytes by key."""
    size = int.from_bytes(blob[:ALIGNMENT], "little")
    header, start, contents = json.loads(blob[ALIGNMENT:][:size]), ALIGNMENT + size + -size % ALIGNMENT, {}
    for key, (dtype, shape) in header["arrays"].items():
        size = np.dtype(dtype).itemsize * int(np.prod(shape))
        contents[key] = blob[start : (start := start + size + -size % ALIGNMENT)]
    return header, contents


def join_blob(header, contents):
    text = json.dumps(header).encode()
    padding = bytes(-len(text) % ALIGNMENT)
    return b"".join(
        [len(text).to_bytes(ALIGNMENT, "little"), text, padding, *map(contents.get, header["arrays"])]
    )


def list_keys(mapping, prefix=""):
    return " ".join(sorted(key.removeprefix(prefix) for key in mapping if key.startswith(prefix)))


def export_json(blob):
    return json.loads(export_model(load_model(blob), "json"))


def get_learner_keys(case):
    blob = fit_and_store(*LEARNER_CASES[case])
    (member,) = export_json(blob)["members"]
    exported = [f"{part}.{key}" for part in ("log_target", "calibration") for key in member.get(part, ())]
    return {
        "stored": list_keys(split_blob(blob)[0]["arrays"], "0.fit."),
        "exported": list_keys([*member["fit"], *exported]),
    }


def get_encoder_keys(name):
    learner, options = ENCODER_CASES[name]
    blob = fit_and_store(learner, "regression", options)
    section, field = ("sparse", "sparse_encoders") if ENCODERS[name].is_sparse else ("encoded", "encoders")
    encoders = export_json(blob)["members"][0]["preparation"][field]
    index = [encoder["encoder"] for encoder in encoders].index(name)
    return {
        "stored": list_keys(split_blob(blob)[0]["arrays"], f"0.transform.{section}.{index}."),
        "exported": list_keys(encoders[index]),
    }


def get_shared_keys():
    blob = fit_and_store("ridge", "regression", {"ranks": True})
    header, document = split_blob(blob)[0], export_json(blob)
    return {
        "header": list_keys(header),
        "header member": list_keys(header["members"][0]),
        "arrays": list_keys(key for key in header["arrays"] if ".fit." not in key),
        "export": list_keys(document),
        "export input": list_keys(document["inputs"][1]),
        "export member": list_keys(document["members"][0]),
        "export preparation": list_keys(document["members"][0]["preparation"]),
    }


@pytest.fixture(scope="module")
def snapshot():
    return json.loads(SNAPSHOT_PATH.read_text())


@pytest.mark.parametrize("case", LEARNER_CASES)
def test_learner_keys_match_snapshot(case, snapshot):
    assert get_learner_keys(case) == snapshot["learners"][case]


@pytest.mark.parametrize("name", ENCODERS)
def test_encoder_keys_match_snapshot(name, snapshot):
    assert get_encoder_keys(name) == snapshot["encoders"][name]


def test_shared_keys_match_snapshot(snapshot):
    assert get_shared_keys() == snapshot["shared"]


@pytest.mark.parametrize("case", LEARNER_CASES)
def test_load_model_raises_when_any_array_is_missing_or_renamed(case):
    learner, task, options = LEARNER_CASES[case]
    header, contents = split_blob(fit_and_store(learner, task, options | {"gap_indicators": True}))
    load_model(join_blob(header, contents))
    for key, layout in header["arrays"].items():
        other_arrays = {other: value for other, value in header["arrays"].items() if other != key}
        with pytest.raises(StoredFormatError):
            load_model(
                join_blob(
                    header | {"arrays": other_arrays | {"new": layout}}, contents | {"new": contents[key]}
                )
            )
        if key != "0.fit.sigmoids":  # An svm that was fitted for labels alone has none.
            with pytest.raises(StoredFormatError):
                load_model(join_blob(header | {"arrays": other_arrays}, contents))


@pytest.mark.parametrize(("change", "message"), [({"format": 99}, "format 99"), ({"extra": 1}, "extra")])
def test_load_model_raises_when_header_has_later_format_or_unknown_key(change, message):
    header, contents = split_blob(fit_and_store("ridge", "regression", {}))
    with pytest.raises(StoredFormatError, match=message):
        load_model(join_blob(header | change, contents))


def test_fields_are_stored_under_their_keys_and_not_their_names():
    @dataclass
    class Record:
        renamed: Annotated[float, Key("original")] = 0.0

    assert dump_fields(Record(2.5)) == {"original": 2.5}
    assert load_fields(Record, {"original": np.array(2.5)}) == {"renamed": 2.5}
    with pytest.raises(KeyError):
        load_fields(Record, {"renamed": np.array(2.5)})


def test_dump_fields_raises_when_field_has_no_key():
    @dataclass
    class Record:
        value: float = 0.0

    with pytest.raises(TypeError, match=r"Record\.value"):
        dump_fields(Record())
