"""Seeded generators of small edge-case tables and of valid specs."""

import random

import numpy as np
import pandas as pd

from engine.learners.registry import LEARNERS
from engine.metrics.registry import METRICS

_CHEAP_PARAMS = {"n_estimators": 3, "max_iter": 3, "hidden_layer_sizes": [3]}
_PREPROCESSING_PARAMS = [
    *(
        {},
        {},
        {},
        {"scale": True},
        {"degree": 2},
        {"top_features": 1},
        {"forward_features": 2},
        {"first_features": 1},
    ),
    *({"gap_indicators": True}, {"ranks": True}, {"max_levels": 2}, {"splines": 3}, {"clip_margin": 0}),
]


def generate_table(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([4, 7, 12, 30, 60]))

    def with_missing_values(values, missing_fraction):
        return pd.Series(values).where(rng.random(row_count) >= missing_fraction)

    x = rng.normal(size=row_count)
    columns = {
        "x": x,
        "gappy": with_missing_values(rng.normal(size=row_count), rng.choice([0.2, 0.9])),
        "odd": [np.ones(row_count), x, rng.integers(0, 2, row_count), np.exp(8 * x)][rng.integers(4)],
        "level": with_missing_values(rng.choice(list("pqrs"), row_count, p=[0.7, 0.2, 0.05, 0.05]), 0.2),
        "amount": with_missing_values(
            np.exp(x + rng.normal(size=row_count)) * (rng.random(row_count) < rng.choice([0.3, 1])), 0.05
        ),
        "two": np.where(x + rng.normal(size=row_count) > rng.choice([0, 1.5]), "yes", "no"),
        "three": rng.choice(list("abc"), row_count, p=[0.6, 0.3, 0.1]),
        "unit": rng.integers(0, rng.choice([2, 4, row_count]), row_count),
        "when": np.datetime64("2020-01-01") + np.sort(rng.integers(0, rng.choice([3, 6, 40]), row_count)),
        "w": rng.choice([0, 1e-6, 1, 1, 1, 50], row_count),
        "fold": rng.integers(0, 3, row_count),
        "chance": rng.random(row_count).round(1),
    }
    return pd.DataFrame(columns)


def generate_spec(seed):
    rng = random.Random(seed)
    target = rng.choice(["amount", "two", "three"])
    task = "regression" if target == "amount" else "classification"
    roles = rng.choice(
        [
            {},
            {},
            {"group": "unit"},
            {"time": "when"},
            {"time": "when", "group": "unit"},
            {"time": "when", "series": "unit"},
        ]
    )

    def maybe_include(probability, **fields):
        return fields if rng.random() < probability else {}

    def generate_model():
        learner = rng.choice([option for option in LEARNERS.values() if task in option.tasks])
        params = {name: value for name, value in _CHEAP_PARAMS.items() if name in learner.params.model_fields}
        postprocessing = (
            {"target_transform": "log"}
            if task == "regression"
            else {"calibrate": rng.choice(["sigmoid", "isotonic"])}
        )
        params |= rng.choice(_PREPROCESSING_PARAMS) | maybe_include(0.1, **postprocessing)
        return {"learner": learner.name, "params": params} | maybe_include(
            0.4, grid={"impute": ["mean", "median"]}
        )

    def generate_resampling():
        return rng.choice(
            [
                *({}, {}, {"k": 2}, {"method": "holdout"}, {"method": "predefined", "column": "fold"}),
                *({"method": method, "repeats": 2} for method in ("bootstrap", "subsample")),
            ]
        )

    names = [name for name, metric in METRICS.items() if metric.task == task and name != "cost"]
    rule = {"metric": rng.choice(names), "at_most": 1}
    rule |= rng.choice([{}, {"over": "strongest_baseline"}, {"in_each": "level"}, {"gap_across": "gappy"}])
    evaluation_fields = maybe_include(0.3, slice_by=rng.choice(["level", "gappy", target]))
    fitted_model_fields = (
        evaluation_fields | maybe_include(0.2, importance=True) | maybe_include(0.4, require=[rule])
    )
    kinds = {
        "fit": {"model": generate_model()},
        "cross_validation": {"model": generate_model(), "resampling": generate_resampling()}
        | fitted_model_fields,
        "model_selection": {"models": [generate_model(), generate_model()], "outer": generate_resampling()}
        | rng.choice([{}, {"final": "best_outer_split"}, {"blend": True}, {"race": True, "blend": True}])
        | fitted_model_fields,
        "compare": {
            "models": [generate_model(), generate_model() | maybe_include(0.3, features=["odd"])],
            "resampling": generate_resampling(),
        }
        | evaluation_fields,
        "bootstrap": {"model": generate_model(), "resamples": rng.choice([2, 6])}
        | rng.choice([{}, {"sizes": [2, 4]}, {"interval": "bca"}, {"draw": "kfold"}])
        | maybe_include(0.3, predict_at=[{"x": 0, "gappy": None, "odd": 1, "level": "new"}])
        | fitted_model_fields,
        "learning_curve": {"model": generate_model(), "resampling": generate_resampling(), "sizes": [0.5, 1]}
        | fitted_model_fields,
        "permutation_test": {
            "model": generate_model(),
            "resampling": generate_resampling(),
            "permutations": 2,
        },
        "score": {
            "predictions": ["three" if target == "two" and rng.random() < 0.2 else "chance"],
            "resamples": 5,
        }
        | maybe_include(0.5, unusable_predictions="leave_out")
        | evaluation_fields
        | maybe_include(0.4, require=[rule]),
    }
    kind = rng.choice(list(kinds))
    spec = {"kind": kind, "target": target, "task": task, "seed": seed} | kinds[kind] | roles
    spec |= maybe_include(0.3, weight="w") | maybe_include(0.4, metrics=rng.sample(names, 2))
    if target == "two":
        costs = {"costs": {"false_positive": 1, "false_negative": 3}}
        spec |= maybe_include(0.5, threshold=rng.choice([0.2, {"metric": "f1"}, costs]))
    if kind != "score":
        spec |= {"features": rng.sample(["x", "gappy", "odd", "level"], rng.randint(1, 4))}
        spec |= maybe_include(0.3, inner=generate_resampling()) | maybe_include(
            0.2 * ("blend" not in spec), rule="one_standard_error"
        )
    return spec
