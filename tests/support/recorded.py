"""A range of explicit specs, and the values in their results that no refactoring may change."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from onnx.reference import ReferenceEvaluator
from pydantic import TypeAdapter

from engine import jobs
from engine.data.targets import RegressionTarget
from engine.fitting.artifacts import load_errors, load_model
from engine.fitting.export import export_model
from engine.table import Table
from tests.support.engine import to_frame, to_table

RECORD_PATH = Path(__file__).parent.parent / "engine" / "recorded_results.json"

_N_ROWS = 120
_RECORDED_KEYS = {
    *(
        "estimate",
        "train",
        "validation",
        "out_of_bag",
        "optimism_corrected",
        "observed",
        "chance",
        "difference",
    ),
    *("baseline", "intercept", "coefficients", "threshold", "selected", "share", "n_splits"),
}
_SKIPPED_KEYS = {
    "curves",
    "findings",
    "strongest_features",
    "histogram",
    "params",
    "path",
    "rules",
    "fitted_curve",
}


def _make_table():
    random = np.random.RandomState(5)
    a, b, c, noise, other = random.normal(size=(5, _N_ROWS))
    color = random.choice(["blue", "green", "red"], _N_ROWS).astype(object)
    amount = 2 * a - b + 0.5 * a**2 + (color == "red") + noise
    b_with_missing = np.where(random.random_sample(_N_ROWS) < 0.1, np.nan, b)
    color[random.random_sample(_N_ROWS) < 0.1] = None
    return Table.of(
        {
            "a": a,
            "b": b_with_missing,
            "c": c,
            "colour": color,
            "amount": amount,
            "two": np.where(amount > 1.5, "yes", "no"),
            "three": np.array(["x", "y", "z"])[np.digitize(amount, [-0.5, 1.5])],
            "site": random.randint(0, 24, _N_ROWS),
            "day": np.arange(_N_ROWS) // 2,
            "exposure": random.uniform(0.5, 2, _N_ROWS),
            "fold": np.arange(_N_ROWS) % 3,
            "guess": 2 * a - b,
            "rough_guess": 2 * a + other,
            "chance": 1 / (1 + np.exp(1.5 - 2 * a + b)),
            "rough_chance": 1 / (1 + np.exp(1.5 - 2 * a + other)),
        }
    )


TABLE = _make_table()


def _make_spec(kind, target, learner=None, *, params=None, grid=None, **fields):
    metrics = {
        "amount": ["rmse", "mae"],
        "exposure": ["rmse"],
        "two": ["brier", "roc_auc", "f1"],
        "three": ["log_loss", "accuracy"],
    }
    spec = {"kind": kind, "dataset_id": "", "target": target, "metrics": metrics[target]}
    if kind != "score":
        spec["features"] = ["a", "b", "c", "colour"]
    if learner:
        spec["model"] = {"learner": learner, "params": params or {}, "grid": grid}
    return spec | fields


def _make_named_models(**models):
    return [{"name": name, "learner": learner, "grid": grid} for name, (learner, grid) in models.items()]


def _generate_specs():
    three_folds, alphas = {"k": 3}, {"alpha": [0.01, 1, 30]}
    costs = {"costs": {"false_positive": 1, "false_negative": 4}}
    learners = {
        "constant": ("amount three", {}),
        "linear": ("amount", {"degree": 2}),
        "ridge": ("amount", {"alpha": 3}),
        "lasso": ("amount", {"alpha": 0.1}),
        "elastic_net": ("amount", {"alpha": 0.1}),
        "logistic": ("two three", {}),
        "tree": ("amount three", {"max_depth": 3}),
        "random_forest": ("amount two", {"n_estimators": 10}),
        "boosting": ("amount three", {"n_estimators": 10, "min_samples_leaf": 5}),
        "svm": ("amount two", {}),
        "mlp": ("amount two", {"hidden_layer_sizes": [4], "max_iter": 10}),
        "naive_bayes": ("three", {}),
        "bayes_net": ("two", {}),
        "knn": ("amount three", {}),
        "locally_weighted": ("amount", {}),
        "rectangle": ("two", {}),
    }
    for learner, (targets, params) in learners.items():
        for target in targets.split():
            yield (
                f"{learner} {target}",
                _make_spec("cross_validation", target, learner, params=params, resampling=three_folds),
            )
    ridge = {
        "group": {"group": "site"},
        "time": {"time": "day"},
        "time with a gap": {"time": "day", "resampling": {"gap": 2, "window": 20, "k": 3}},
        "weight": {"weight": "exposure"},
        "repeats": {"resampling": {"k": 4, "repeats": 2}, "rule": "one_standard_error"},
        "leave_one_out": {"resampling": {"method": "leave_one_out"}},
        "holdout": {"resampling": {"method": "holdout"}},
        "subsample": {"resampling": {"method": "subsample", "repeats": 3}},
        "draws": {"resampling": {"method": "bootstrap", "repeats": 5}},
        "predefined": {"resampling": {"method": "predefined", "column": "fold"}},
        "extras": {
            "slice_by": "colour",
            "importance": True,
            "require": [{"metric": "mae", "over": "baseline", "at_most": 0}],
        },
    }
    for name, fields in ridge.items():
        yield f"tuned ridge, {name}", _make_spec("cross_validation", "amount", "ridge", grid=alphas, **fields)
    for name, threshold in {"fixed": 0.3, "for f1": {"metric": "f1"}, "for costs": costs}.items():
        yield (
            f"threshold {name}",
            _make_spec("cross_validation", "two", "logistic", threshold=threshold, resampling=three_folds),
        )
        yield (
            f"score, threshold {name}",
            _make_spec(
                "score", "two", predictions=["chance", "rough_chance"], threshold=threshold, resamples=50
            ),
        )
    yield (
        "fit",
        _make_spec("fit", "amount", "lasso", grid=alphas, weight="exposure", features=["a", "b", "c"]),
    )
    yield (
        "fit, classes",
        _make_spec("fit", "two", "logistic", params={"top_features": 2}, threshold={"metric": "f1"}),
    )
    regressors = _make_named_models(
        line=("ridge", alphas), near=("knn", {"n_neighbors": [3, 9]}), steps=("tree", {"max_depth": [2, 4]})
    )
    classifiers = _make_named_models(line=("logistic", {"C": [0.1, 10]}), bayes=("naive_bayes", None))
    yield "selection", _make_spec("model_selection", "amount", models=regressors, outer={"k": 4})
    yield (
        "selection, group",
        _make_spec(
            "model_selection",
            "two",
            models=classifiers,
            outer=three_folds,
            group="site",
            final="most_frequent",
        ),
    )
    yield (
        "selection, time",
        _make_spec(
            "model_selection",
            "amount",
            models=regressors,
            outer=three_folds,
            time="day",
            final="best_outer_split",
        ),
    )
    yield (
        "compare",
        _make_spec("compare", "amount", models=regressors, resampling=three_folds, weight="exposure"),
    )
    yield (
        "compare, classes",
        _make_spec("compare", "three", models=classifiers, resampling=three_folds, group="site"),
    )
    probe_rows = [{"a": 1, "b": 0, "c": 0, "colour": "red"}]
    yield (
        "bootstrap",
        _make_spec(
            "bootstrap", "amount", "linear", resamples=40, predict_at=probe_rows, sizes=[60], interval="bca"
        ),
    )
    yield (
        "bootstrap, tuned",
        _make_spec(
            "bootstrap", "amount", "ridge", grid=alphas, resamples=10, group="site", slice_by="colour"
        ),
    )
    yield "bootstrap, folds", _make_spec("bootstrap", "two", "logistic", draw="kfold", k=4, time="day")
    yield (
        "curve",
        _make_spec(
            "learning_curve",
            "amount",
            "ridge",
            grid=alphas,
            sizes=[30, 60],
            resampling=three_folds,
            slice_by="colour",
        ),
    )
    yield (
        "curve, classes",
        _make_spec(
            "learning_curve", "two", "naive_bayes", sizes=[0.5, 1], resampling=three_folds, group="site"
        ),
    )
    yield (
        "permutations",
        _make_spec("permutation_test", "amount", "ridge", permutations=20, resampling=three_folds),
    )
    yield (
        "permutations, tuned",
        _make_spec(
            "permutation_test",
            "two",
            "knn",
            grid={"n_neighbors": [3, 9]},
            permutations=5,
            resampling=three_folds,
            group="site",
        ),
    )
    for name, fields in {"weight": {"weight": "exposure", "group": "site"}, "time": {"time": "day"}}.items():
        yield (
            f"score, {name}",
            _make_spec(
                "score",
                "amount",
                predictions=["guess", "rough_guess"],
                resamples=50,
                slice_by="colour",
                **fields,
            ),
        )


def _generate_model_specs():
    """Yield the specs whose stored model, exports and prediction intervals are recorded as well."""
    three_folds = {"k": 3}
    # Without weights, levels with equal class counts tie, and rounding decides their order in a tree.
    weighted = {"weight": "exposure"}
    trees = {"n_estimators": 12, "max_depth": 3, "gap_indicators": True}
    learners = {
        "additive": ("additive", "amount three", {}),
        "ridge": ("ridge", "amount", {"degree": 2, "clip_margin": 0.25, "clip_predictions": True}),
        "lasso": ("lasso", "amount", {"alpha": 0.1}),
        "linear": ("linear", "exposure", {"target_transform": "log"}),
        "logistic": ("logistic", "two", {"calibrate": "sigmoid"}),
        "symmetric boosting": ("stochastic_boosting", "amount three", trees | {"start": "additive"}),
        "greedy boosting": ("stochastic_boosting", "two", trees | {"symmetric": False, "max_levels": 2}),
        "poisson boosting": ("stochastic_boosting", "exposure", trees | {"loss": "poisson"}),
        "gamma boosting": ("stochastic_boosting", "exposure", trees | {"loss": "gamma", "start": "additive"}),
        "quantile boosting": ("boosting", "amount", trees | {"loss": "quantile", "min_samples_leaf": 10}),
        "tabular_mlp": ("tabular_mlp", "amount three", {"n_steps": 16}),
        "tabular_mlp on ranks": ("tabular_mlp", "two", {"n_steps": 16, "n_ramps": 0, "ranks": True}),
        "extra_trees": ("extra_trees", "amount two", {"n_estimators": 5, "min_samples_leaf": 8}),
        "kernel_ridge": ("kernel_ridge", "amount two", {"rows_per_landmark": 3, "scale_steps": 2}),
    }
    for name, (learner, targets, params) in learners.items():
        for target in targets.split():
            spec = _make_spec("cross_validation", target, learner, params=params, resampling=three_folds)
            yield f"model, {name} {target}", spec | (weighted if target in ("two", "three") else {})
    staged = {"name": "steps", "learner": "stochastic_boosting", "grid": {"n_estimators": [8, 16, 32, 64]}}
    regressors = [*_make_named_models(line=("ridge", {"alpha": [1, 30]}), curves=("additive", None)), staged]
    classifiers = [
        *_make_named_models(line=("logistic", {"C": [0.1, 10]}), curves=("additive", None)),
        staged,
    ]
    searches = {
        "race": ("amount", {"models": regressors, "race": True}),
        "race, group": ("two", {"models": classifiers, "race": True, "group": "site"} | weighted),
        "race, time": ("amount", {"models": regressors, "race": True, "blend": True, "time": "day"}),
        "blend": ("amount", {"models": regressors[::2], "blend": True}),
        "blend, classes": ("three", {"models": classifiers[::2], "blend": True} | weighted),
        "default search": ("amount", {"effort": "quick"}),
    }
    for name, (target, fields) in searches.items():
        yield name, _make_spec("model_selection", target, outer=three_folds, **fields)


MODEL_SPECS = dict(_generate_model_specs())
SPECS = dict(_generate_specs()) | MODEL_SPECS


NEW_ROWS = pd.DataFrame(
    {
        "a": [-0.9, 0.3, 4.0],
        "b": [0.4, np.nan, -1.1],
        "c": [0.1, -0.7, 1.3],
        "colour": ["red", None, "unseen"],
    }
)


def compute_record(name):
    """Return the numbers of the spec `name`, by a path made of documented field names and stored keys."""
    outcome = jobs.run(TypeAdapter(jobs.JobSpec).validate_python(SPECS[name]), TABLE)
    numbers = extract_point_estimates(json.loads(outcome.result.model_dump_json()))
    if name in MODEL_SPECS:
        numbers |= extract_point_estimates(
            _use_stored_model(outcome.artifacts, SPECS[name]), is_recorded=True
        )
    return numbers


def _use_stored_model(artifacts, spec):
    """Return the stored model's predictions for `NEW_ROWS`, directly and in ONNX, and a digest of its JSON export."""
    blobs = {key.partition("/")[0]: blob for key, blob in artifacts.items()}
    model, intervals = load_model(blobs["model"]), None
    if isinstance(model.target, RegressionTarget):
        errors = load_errors(blobs["predictions"], model, TABLE, spec.get("weight"))
        intervals = model.learn_intervals(errors, 0.8)
    predicted = to_frame(model.predict(to_table(NEW_ROWS), intervals).table)
    members = json.loads(export_model(model, "json"))["members"]
    return {
        "predict": predicted.select_dtypes("number").to_dict("list"),
        "onnx": _evaluate_onnx(export_model(model, "onnx")),
        "json": [
            {"weight": member["weight"]}
            | {key: _compute_mean_magnitude(value) for key, value in member["fit"].items()}
            for member in members
        ],
    }


def _evaluate_onnx(graph):
    """Return the output of `graph` for `NEW_ROWS`, without onnxruntime, which scripts/test-floors lacks."""
    evaluator = ReferenceEvaluator(graph)
    rows = NEW_ROWS.fillna({"colour": ""})
    return evaluator.run(None, {name: rows[[name]].to_numpy() for name in evaluator.input_names})[0].tolist()


def _compute_mean_magnitude(values):
    """Return the mean absolute value of `values`, with zero for the largest double, which stands for infinity."""
    magnitudes = np.abs(np.array(values, dtype=float))
    return float(magnitudes[magnitudes < np.finfo(float).max].sum() / max(magnitudes.size, 1))


def extract_point_estimates(value, path="", is_recorded=False):
    """Return the estimates, selections and coefficients in `value` by path. Intervals and text are excluded."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        estimates = {}
        for key, item in items:
            if key not in _SKIPPED_KEYS:
                is_term = is_recorded and not (isinstance(value, dict) and "interval" in value)
                estimates |= extract_point_estimates(
                    item, f"{path}.{key}".lstrip("."), is_term or key in _RECORDED_KEYS
                )
        return estimates
    return {path: float(f"{value:.8g}")} if is_recorded and isinstance(value, int | float) else {}
