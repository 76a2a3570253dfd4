"""Small jobs of every kind that together cover every chart, with the titles expected in each report."""

import numpy as np

HTML_INJECTION = "<img src=x onerror=window.hacked=1>"
QUOTE_INJECTION = '"><script>window.hacked=1</script>{{7*7}}'


def generate_patient_rows(row_count=160):
    rng = np.random.default_rng(5)
    x, z, noise, prediction_noise = rng.normal(size=(4, row_count))
    y = 20 + 3 * x - 2 * x**2 + z + noise
    risk = 1 / (1 + np.exp(-2 * x - z))
    is_sick = rng.random(row_count) < risk
    columns = {
        "x": x,
        "z": z,
        "site": rng.choice(["north", "south", "east"], row_count),
        "day": np.arange(row_count) // 4,
        "y": y,
        "guess": y + prediction_noise,
        "sick": np.where(is_sick, "yes", "no"),
        "new": risk,
        "said": np.where(risk > 0.5, "yes", "no"),
        "old": 1 / (1 + np.exp(-prediction_noise - z)),
        "size": np.array(["small", "middling", "large"])[np.digitize(x + noise / 2, [-0.5, 0.6])],
        "inside": (np.abs(x) < 1) & (np.abs(z) < 0.8),
        HTML_INJECTION: x,
        QUOTE_INJECTION: np.where(is_sick, HTML_INJECTION, QUOTE_INJECTION),
    }
    return [
        dict(zip(columns, row, strict=True))
        for row in zip(*(column.tolist() for column in columns.values()), strict=True)
    ]


def generate_sales_rows(stores=(HTML_INJECTION, QUOTE_INJECTION, "north"), month_count=48):
    """Return seasonal monthly sales from January 2020, which a `promotion` raises."""
    rng = np.random.default_rng(7)
    rows = []
    for level, store in enumerate(stores, 1):
        for index in range(month_count):
            promotion = int(rng.random() < 0.2)
            sales = level * (100 + 2 * index + 20 * np.sin(index * np.pi / 6) + 15 * promotion + rng.normal())
            month = f"{2020 + index // 12}-{index % 12 + 1:02}-01"
            rows.append({"store": store, "month": month, "promotion": promotion, "sales": float(sales)})
    return rows


def build_job_spec(kind, target, features=("x", "z", "site"), **fields):
    return {
        "kind": kind,
        "target": target,
        **({"features": list(features)} if features is not None else {}),
        **fields,
    }


LINEAR, LOGISTIC, QUADRATIC = (
    {"learner": "linear"},
    {"learner": "logistic"},
    {"learner": "linear", "params": {"degree": 2}},
)
CURVE_TITLES = ["Precision and recall", "ROC curve", "Calibration"]

OPTIONAL_OUTPUTS = {"slice_by": "sick", "importance": True, "require": [{"metric": "rmse", "at_most": 5}]}

MONTHLY_SALES = {"time": "month", "series": "store", "horizon": 4}
"""A spec with `series` runs on `generate_sales_rows`."""

GALLERY = {
    "fit": (
        build_job_spec("fit", "y", ["x"], model=QUADRATIC),
        ["The fitted curve", "Coefficients", "On the training rows"],
    ),
    "rectangles": (
        build_job_spec("fit", "inside", ["x", "z"], model={"learner": "rectangle"}),
        ["Rectangles for inside = true"],
    ),
    "rules": (
        build_job_spec("fit", "size", model={"learner": "tree", "params": {"max_depth": 2}}),
        ["The tree as rules"],
    ),
    "regression": (
        build_job_spec("cross_validation", "y", model=QUADRATIC, slice_by="site", importance=True),
        ["Predicted and actual", "Residuals", "By site", "Which columns matter"],
    ),
    "in_time": (build_job_spec("cross_validation", "y", model=LINEAR, time="day"), ["Residuals"]),
    "forecast": (
        build_job_spec(
            "model_selection", "sales", ["month"], effort="quick", outer={"k": 3}, **MONTHLY_SALES
        ),
        ["Error by step", "The worst series", "What was assumed", "store = north"],
    ),
    "two_classes": (
        build_job_spec(
            "cross_validation",
            "sick",
            model=LOGISTIC,
            threshold={"metric": "f1"},
            require=[{"metric": "roc_auc", "at_least": 0.6}],
        ),
        [*CURVE_TITLES, "Confusion matrix", "Requirements"],
    ),
    "three_classes": (
        build_job_spec("cross_validation", "size", model=LOGISTIC),
        [*CURVE_TITLES, "Confusion matrix", "Class by class"],
    ),
    "degrees": (
        build_job_spec(
            "model_selection",
            "y",
            ["x"],
            models=[{"learner": "linear", "grid": {"degree": [1, 2, 3, 4, 5, 6]}}],
        ),
        ["linear, by degree", "Candidates", "The fitted curve", "How steady the choice is"],
    ),
    "families": (
        build_job_spec(
            "model_selection",
            "y",
            models=[
                {"learner": "lasso", "params": {"degree": 2}, "grid": "auto"},
                {"learner": "tree", "grid": {"max_depth": [1, 3, None], "min_samples_leaf": [1, 5]}},
            ],
        ),
        ["lasso, by alpha", "tree, by max_depth", "Regularisation path"],
    ),
    "ranges": (
        build_job_spec(
            "model_selection",
            "y",
            models=[
                {
                    "learner": "elastic_net",
                    "draws": 5,
                    "grid": {
                        "alpha": {"low": 0.01, "high": 10, "log": True},
                        "l1_ratio": {"low": 0.1, "high": 0.9},
                    },
                }
            ],
        ),
        ["elastic_net, by alpha", "The equation", "How each column was used"],
    ),
    "blend": (
        build_job_spec(
            "model_selection",
            "y",
            models=[LINEAR | {"name": "flat"}, {"learner": "knn", "grid": {"n_neighbors": [1, 2]}}],
            blend=True,
            race=True,
            outer={"k": 5},
        ),
        ["The families side by side", "What blending gains", "The blend"],
    ),
    "slice_gates": (
        build_job_spec(
            "cross_validation",
            "sick",
            model=LOGISTIC,
            costs={"false_positive": 1, "false_negative": 4},
            require=[
                {"metric": "recall", "at_least": 0.99, "in_each": "site"},
                {"metric": "selection_rate", "gap_across": "size", "at_most": 0.1},
            ],
        ),
        ["Decision curve", "Recall in each site: at least 0.99", "Gaps across size", "Every metric by site"],
    ),
    "bootstrap": (
        build_job_spec(
            "bootstrap", "y", ["x"], model=QUADRATIC, resamples=400, predict_at=[{"x": 1}], sizes=[20, 60]
        ),
        ["The fitted curve", "x^2", "Prediction at x = 1", "Uncertainty and sample size"],
    ),
    "bootstrap_mean": (
        build_job_spec("bootstrap", "y", [], model={"learner": "constant"}, resamples=200, metrics=[]),
        ["intercept"],
    ),
    "bootstrap_classes": (
        build_job_spec("bootstrap", "size", ["x"], model=LOGISTIC, resamples=50, predict_at=[{"x": 0}]),
        ["large: x", "Probability of small at x = 0"],
    ),
    "compare": (
        build_job_spec(
            "compare", "y", models=[LINEAR, QUADRATIC | {"name": "parabola"}, {"learner": "ridge"}]
        ),
        ["Side by side", "Paired differences", "Residuals: parabola"],
    ),
    "score": (
        build_job_spec(
            "score",
            "sick",
            None,
            predictions=["new", "old"],
            require=[{"metric": "roc_auc", "model": "old", "over": "new", "at_least": 0}],
        ),
        [*CURVE_TITLES, "Paired differences", "Confusion matrix: old", "Requirements"],
    ),
    "score_one": (build_job_spec("score", "y", None, predictions=["guess"]), ["Residuals: guess"]),
    "learning_curve": (build_job_spec("learning_curve", "y", model=QUADRATIC), ["Learning curve"]),
    "learning_curve_gate": (
        build_job_spec("learning_curve", "y", model=QUADRATIC, **OPTIONAL_OUTPUTS),
        ["Requirements", "Which columns matter", "By sick"],
    ),
    "bootstrap_gate": (
        build_job_spec("bootstrap", "y", model=QUADRATIC, resamples=30, **OPTIONAL_OUTPUTS),
        ["Requirements", "Which columns matter", "By sick"],
    ),
    "permutation_test": (
        build_job_spec("permutation_test", "y", model=LINEAR, permutations=199),
        ["The real score among shuffled ones"],
    ),
    "markup": (
        build_job_spec(
            "model_selection",
            QUOTE_INJECTION,
            [HTML_INJECTION],
            name=HTML_INJECTION,
            slice_by=QUOTE_INJECTION,
            importance=True,
            models=[LOGISTIC | {"name": QUOTE_INJECTION, "grid": {"C": [0.1, 1, 10]}}],
        ),
        [f"{QUOTE_INJECTION}, by C", f"By {QUOTE_INJECTION}"],
    ),
}


def build_long_running_spec():
    """Return the spec of a job that runs far longer than any test's timeout."""
    model = {"learner": "random_forest", "params": {"n_estimators": 500}}
    return build_job_spec("permutation_test", "y", model=model, permutations=50_000)
