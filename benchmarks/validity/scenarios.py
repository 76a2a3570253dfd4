"""The scenarios of the validity study. A scenario's name seeds its data, so renaming one changes its results."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from benchmarks.validity import populations as real
from benchmarks.validity.populations import COSTS, Population
from benchmarks.validity.simulations import (
    Simulation,
    compute_cubic_signal,
    make_linear_signal,
    make_nonlinear_signal,
)

REGRESSION_METRICS = ["rmse", "mae", "r2"]
PROBABILITY_METRICS = ["brier", "log_loss", "roc_auc", "average_precision"]
LABEL_METRICS = ["accuracy", "balanced_accuracy", "precision", "recall", "f1", "mcc", "cost"]


def build_model_spec(learner: str, grid: dict[str, list[Any]] | None = None, **params: Any) -> dict[str, Any]:
    return {"model": {"learner": learner, "params": params, "grid": grid}}


@dataclass(frozen=True)
class Scenario:
    name: str
    data_source: Simulation | Population
    spec: dict[str, Any]
    min_coverage: float = 0.93
    checks_width: bool = False
    is_held_out: bool = False
    """Whether the scenario was excluded from the development of the default interval."""

    @property
    def metrics(self) -> list[str]:
        if not self.data_source.is_classification:
            return REGRESSION_METRICS
        return [
            name for name in PROBABILITY_METRICS + LABEL_METRICS if name != "cost" or "costs" in self.spec
        ]

    @property
    def part(self) -> str:
        source = "Real tables" if isinstance(self.data_source, Population) else "Simulations"
        source = "The default search on real tables" if "effort" in self.spec else source
        return f"{source}, {'held out' if self.is_held_out else 'developed on'}"


def mark_held_out(scenarios: list[Scenario]) -> list[Scenario]:
    return [replace(scenario, is_held_out=True) for scenario in scenarios]


OLS, LOGISTIC = build_model_spec("linear"), build_model_spec("logistic")
BINARY_THRESHOLDS = (0.0,)
SPARSE_SIGNAL = make_linear_signal(0.8, 0.5, 0.3)
NO_SIGNAL = make_linear_signal(0.0)
HOLDOUT, REPEATED = {"resampling": {"method": "holdout"}}, {"resampling": {"k": 5, "repeats": 3}}
LEAVE_ONE_OUT = {"resampling": {"method": "leave_one_out"}}
RIDGE_OR_KNN = {
    "kind": "model_selection",
    "models": [
        build_model_spec("ridge", {"alpha": [1, 30]})["model"],
        build_model_spec("knn", {"n_neighbors": [5, 15]})["model"],
    ],
    "outer": {"k": 5},
}

SIMULATED = [
    Scenario("Linear, 50 x 3", Simulation(50, 3, SPARSE_SIGNAL), OLS),
    Scenario("Linear, 100 x 20", Simulation(100, 20, SPARSE_SIGNAL), OLS),
    Scenario("Linear, 500 x 10", Simulation(500, 10, SPARSE_SIGNAL), OLS),
    Scenario("Linear, 5,000 x 5", Simulation(5000, 5, SPARSE_SIGNAL), OLS, checks_width=True),
    Scenario("Linear, R2 0.999, 100 x 3", Simulation(100, 3, make_linear_signal(25, 15, 10)), OLS),
    Scenario("Linear, t(4) noise, 200 x 5", Simulation(200, 5, SPARSE_SIGNAL, noise="t4"), OLS, 0.90),
    Scenario(
        "Linear, lognormal noise, 100 x 5", Simulation(100, 5, SPARSE_SIGNAL, noise="lognormal"), OLS, 0.90
    ),
    Scenario("Linear, 30 groups of 10", Simulation(300, 5, SPARSE_SIGNAL, group_size=10), OLS),
    Scenario("Linear, 400 times", Simulation(400, 5, SPARSE_SIGNAL, autocorrelation=0.7), OLS),
    Scenario("Linear, weighted, 300 x 5", Simulation(300, 5, SPARSE_SIGNAL, is_weighted=True), OLS),
    Scenario("Linear, holdout, 200 x 10", Simulation(200, 10, SPARSE_SIGNAL), OLS | HOLDOUT),
    Scenario("Linear, leave-one-out, 100 x 10", Simulation(100, 10, SPARSE_SIGNAL), OLS | LEAVE_ONE_OUT),
    Scenario(
        "1-NN, 200 x 3",
        Simulation(200, 3, make_nonlinear_signal(1.5)),
        build_model_spec("knn", n_neighbors=1),
    ),
    Scenario("Full tree, 200 x 4", Simulation(200, 4, make_nonlinear_signal(1.5)), build_model_spec("tree")),
    Scenario(
        "Full tree, little noise, 1,000 x 3",
        Simulation(1000, 3, make_nonlinear_signal(8), has_uniform_features=True),
        build_model_spec("tree"),
    ),
    Scenario(
        "Forest, 100 x 4",
        Simulation(100, 4, make_nonlinear_signal(1.5)),
        build_model_spec("random_forest", n_estimators=15),
    ),
    Scenario(
        "Nested degree, 60 x 1",
        Simulation(60, 1, compute_cubic_signal, has_uniform_features=True),
        build_model_spec("linear", {"degree": [1, 2, 3, 4, 5]}),
    ),
    Scenario(
        "Nested ridge, wide, 60 x 100",
        Simulation(60, 100, make_linear_signal(*[0.5] * 10), test_row_count=2000),
        build_model_spec("ridge", {"alpha": [1, 30, 1000]}) | {"resampling": {"k": 5}},
    ),
    Scenario("Nested ridge or kNN, 150 x 4", Simulation(150, 4, make_nonlinear_signal(0.8)), RIDGE_OR_KNN),
    Scenario("Logistic, 50 x 3", Simulation(50, 3, SPARSE_SIGNAL, BINARY_THRESHOLDS), LOGISTIC),
    Scenario("Logistic, 100 x 20", Simulation(100, 20, SPARSE_SIGNAL, BINARY_THRESHOLDS), LOGISTIC),
    Scenario("Logistic, 500 x 5", Simulation(500, 5, SPARSE_SIGNAL, BINARY_THRESHOLDS), LOGISTIC),
    Scenario(
        "Logistic, 5,000 x 3",
        Simulation(5000, 3, SPARSE_SIGNAL, BINARY_THRESHOLDS, test_row_count=60_000),
        LOGISTIC,
        checks_width=True,
    ),
    Scenario("Logistic, no signal, 200 x 5", Simulation(200, 5, NO_SIGNAL, BINARY_THRESHOLDS), LOGISTIC),
    Scenario("Logistic, 6% positive, 300 x 5", Simulation(300, 5, SPARSE_SIGNAL, (2.2,)), LOGISTIC),
    Scenario(
        "Logistic, 98% right, 100 x 2",
        Simulation(100, 2, make_linear_signal(20, 10), BINARY_THRESHOLDS, test_row_count=10_000),
        build_model_spec("logistic", C=100),
    ),
    Scenario(
        "Logistic, 30 groups of 10",
        Simulation(300, 5, SPARSE_SIGNAL, BINARY_THRESHOLDS, group_size=10),
        LOGISTIC,
    ),
    Scenario(
        "Logistic, 400 times",
        Simulation(400, 5, SPARSE_SIGNAL, BINARY_THRESHOLDS, autocorrelation=0.7),
        LOGISTIC,
    ),
    Scenario(
        "Logistic, weighted, 3 x 5-fold, 200 x 5",
        Simulation(200, 5, SPARSE_SIGNAL, BINARY_THRESHOLDS, is_weighted=True),
        LOGISTIC | REPEATED,
    ),
    Scenario(
        "Naive Bayes, three classes, 150 x 4",
        Simulation(150, 4, make_linear_signal(1.5, 1), (-1, 0.8)),
        build_model_spec("naive_bayes"),
    ),
    Scenario(
        "Full tree, two classes, 200 x 4",
        Simulation(200, 4, make_nonlinear_signal(1.5), BINARY_THRESHOLDS),
        build_model_spec("tree"),
    ),
    Scenario(
        "Nested kNN, two classes, 120 x 3",
        Simulation(120, 3, make_nonlinear_signal(1.5), BINARY_THRESHOLDS),
        build_model_spec("knn", {"n_neighbors": [3, 9, 27]}),
    ),
    Scenario("Linear, no signal, 100 x 5", Simulation(100, 5, NO_SIGNAL), OLS),
    Scenario(
        "Linear, subsamples, 200 x 10",
        Simulation(200, 10, SPARSE_SIGNAL),
        OLS | {"resampling": {"method": "subsample"}},
    ),
    Scenario(
        "Linear, out of bag, 200 x 10",
        Simulation(200, 10, SPARSE_SIGNAL),
        OLS | {"resampling": {"method": "bootstrap", "repeats": 30}},
    ),
    Scenario(
        "Linear, each of 12 groups left out",
        Simulation(240, 3, SPARSE_SIGNAL, group_size=20),
        OLS | LEAVE_ONE_OUT,
    ),
    Scenario(
        "Nested lasso, 100 x 50",
        Simulation(100, 50, SPARSE_SIGNAL),
        build_model_spec("lasso", {"alpha": [0.03, 0.1, 0.3]}),
    ),
    Scenario(
        "Full tree, little noise, 4,000 x 2",
        Simulation(4000, 2, make_nonlinear_signal(30), has_uniform_features=True, test_row_count=40_000),
        build_model_spec("tree"),
    ),
    Scenario(
        "Nested tree, two classes, 300 x 4",
        Simulation(300, 4, make_nonlinear_signal(1.5), BINARY_THRESHOLDS),
        build_model_spec("tree", {"max_depth": [2, 4, 6]}) | {"resampling": {"k": 5}},
    ),
    Scenario(
        "Logistic, wide, 80 x 200",
        Simulation(80, 200, make_linear_signal(*[0.7] * 10), BINARY_THRESHOLDS, test_row_count=2000),
        build_model_spec("logistic", C=0.1),
    ),
]

SIMULATED_HELD_OUT = mark_held_out(
    [
        Scenario(
            "Boosting, 150 x 4",
            Simulation(150, 4, make_nonlinear_signal(1.5)),
            build_model_spec("boosting", n_estimators=20),
        ),
        Scenario(
            "RBF SVM, t(5) noise, 120 x 3",
            Simulation(120, 3, make_nonlinear_signal(1.5), noise="t5"),
            build_model_spec("svm"),
            0.90,
        ),
        Scenario(
            "Nested top features, 80 x 40",
            Simulation(80, 40, SPARSE_SIGNAL),
            build_model_spec("linear", {"top_features": [1, 3, 10]}),
        ),
        Scenario(
            "Tree of depth 3, two classes, 400 x 4",
            Simulation(400, 4, make_nonlinear_signal(1.5), BINARY_THRESHOLDS),
            build_model_spec("tree", max_depth=3),
        ),
        Scenario(
            "Forest, 20% positive, 150 x 4",
            Simulation(150, 4, make_nonlinear_signal(1.5), (1.4,)),
            build_model_spec("random_forest", n_estimators=15),
        ),
        Scenario(
            "Nested logistic, 25 groups of 8",
            Simulation(200, 10, SPARSE_SIGNAL, BINARY_THRESHOLDS, group_size=8),
            build_model_spec("logistic", {"C": [0.01, 0.1, 10]}) | {"resampling": {"k": 5}},
        ),
        Scenario(
            "Ridge, Pareto noise, 300 x 5",
            Simulation(300, 5, SPARSE_SIGNAL, noise="pareto"),
            build_model_spec("ridge"),
            0.90,
        ),
        Scenario(
            "5-NN, two classes, 250 x 3",
            Simulation(250, 3, make_nonlinear_signal(1.5), BINARY_THRESHOLDS),
            build_model_spec("knn"),
        ),
    ]
)


PROCEDURES = {
    "ridge": build_model_spec("ridge"),
    "logistic": build_model_spec("logistic"),
    "forest": build_model_spec("random_forest", n_estimators=20, min_samples_leaf=3)
    | {"resampling": {"k": 5}},
    "default search": {"kind": "model_selection", "effort": "quick"},
}


def build_real_scenario(population: Population, procedure: str) -> Scenario:
    """Return the scenario of `procedure` on `population`. Real regressions get the heavy-tailed coverage target."""
    name = f"{population.source.partition('/')[2]} `{population.target}`, {population.n:,} rows, {procedure}"
    has_costs = population.is_classification and population is not real.HAPPINESS  # That has three classes.
    spec = PROCEDURES[procedure] | ({"costs": COSTS} if has_costs else {})
    return Scenario(name, population, spec, 0.93 if population.is_classification else 0.90)


def build_real_scenarios(procedure: str, *populations: Population) -> list[Scenario]:
    return [build_real_scenario(population, procedure) for population in populations]


REAL = [
    *build_real_scenarios(
        "ridge", real.WAGES, replace(real.WAGES, n=100), replace(real.WAGES, n=2000), real.CHECK_TIMES
    ),
    *build_real_scenarios(
        "ridge", real.DIAMONDS, real.DOCTOR_CONTACTS, real.FLIGHT_DELAYS, real.EARNINGS, real.FOOD_SHARE
    ),
    *build_real_scenarios("ridge", real.INCOMES, real.MEDICAL_COSTS, real.HOTEL_RATES, real.LOAN_RATES),
    *build_real_scenarios("logistic", real.DEFAULTS, real.SMOKERS, real.INSURED, real.CRASHES),
    *mark_held_out(
        build_real_scenarios(
            "ridge", real.DOCTOR_VISITS, real.FILM_VOTES, real.ASSETS, real.DELIVERIES, real.TRAINEE_PAY
        )
        + build_real_scenarios(
            "ridge", real.EXAM_SCORES, real.GRADUATE_PAY, real.PHARMACY_VISITS, real.HOME_RUNS
        )
        + build_real_scenarios("ridge", real.FAMILY_INCOME)
        + build_real_scenarios("logistic", real.THIRD_CHILD, real.TIPS, real.PENSION_PLANS, real.HAPPINESS)
        + build_real_scenarios("forest", real.ASSETS, real.HOME_RUNS, real.PENSION_PLANS)
    ),
]

DEFAULT_SEARCH = mark_held_out(
    build_real_scenarios("default search", real.ASSETS, real.DELIVERIES, real.PENSION_PLANS, real.THIRD_CHILD)
)


@dataclass(frozen=True)
class Comparison:
    """Two procedures on the same splits. Under the null hypothesis their expected risks are exactly equal."""

    name: str
    data_source: Simulation
    a: dict[str, Any]
    b: dict[str, Any]
    metrics: list[str] = field(default_factory=lambda: ["mse"])
    is_null: bool = True


def build_mirrored_comparison(
    name: str, data_source: Simulation, spec: dict[str, Any], is_null: bool = True
) -> Comparison:
    """Return a comparison of the model in `spec` on the even-indexed and on the odd-indexed features."""
    a, b = ({"features": [f"x{j}" for j in range(first, data_source.p, 2)]} | spec for first in (0, 1))
    return Comparison(
        name,
        data_source,
        a,
        b,
        ["brier", "accuracy", "roc_auc"] if data_source.class_thresholds else ["mse", "mae"],
        is_null,
    )


def build_nested_comparison(
    n: int, reduced_feature_count: int, full_feature_count: int, excess: float = 1.0
) -> Comparison:
    """Return a comparison of least squares on `reduced_feature_count` and on `full_feature_count` features.

    With normal features, least squares on p of them has a risk proportional to 1 / (n - p - 2). At `excess` = 1,
    the signal in the extra features exactly offsets the variance of estimating their coefficients.
    """
    coefficient = np.sqrt(
        excess
        * ((n - reduced_feature_count - 2) / (n - full_feature_count - 2) - 1)
        / (full_feature_count - reduced_feature_count)
    )
    data_source = Simulation(
        n,
        full_feature_count,
        make_linear_signal(
            *[0.7] * reduced_feature_count, *[coefficient] * (full_feature_count - reduced_feature_count)
        ),
    )
    name = f"Linear on {reduced_feature_count} features or {full_feature_count}, {n:,} rows"
    return Comparison(
        name,
        data_source,
        build_model_spec("linear", first_features=reduced_feature_count),
        OLS,
        is_null=excess == 1,
    )


SYMMETRIC_SIGNAL, ASYMMETRIC_SIGNAL = make_linear_signal(0.7, 0.7), make_linear_signal(0.9, 0.55)
_BASE_SIMULATION = Simulation(100, 4, SYMMETRIC_SIGNAL)
_CHANCE_LEVEL_METRICS = ["accuracy", "roc_auc"]

COMPARISONS = [
    build_mirrored_comparison("Linear, 100 rows", _BASE_SIMULATION, OLS),
    build_mirrored_comparison("Linear, t(4) noise, 100 rows", replace(_BASE_SIMULATION, noise="t4"), OLS),
    build_mirrored_comparison(
        "Linear, 20 groups of 10", replace(_BASE_SIMULATION, n=200, group_size=10), OLS
    ),
    build_mirrored_comparison(
        "Linear, 300 times", replace(_BASE_SIMULATION, n=300, autocorrelation=0.7), OLS
    ),
    build_mirrored_comparison("Full tree, 100 rows", _BASE_SIMULATION, build_model_spec("tree")),
    build_mirrored_comparison(
        "Logistic, 10% positive, 200 rows",
        replace(_BASE_SIMULATION, n=200, class_thresholds=(1.8,)),
        LOGISTIC,
    ),
    build_mirrored_comparison(
        "Nested ridge, no signal, 60 rows",
        Simulation(60, 10, NO_SIGNAL),
        build_model_spec("ridge", {"alpha": [1, 30, 1000]}),
    ),
    build_nested_comparison(50, 2, 7),
    build_nested_comparison(1000, 2, 4),
    Comparison(
        "Logistic or 5-NN, no signal, 100 rows",
        Simulation(100, 3, NO_SIGNAL, BINARY_THRESHOLDS),
        LOGISTIC,
        build_model_spec("knn"),
        _CHANCE_LEVEL_METRICS,
    ),
    build_mirrored_comparison("Linear, 200 rows", Simulation(200, 4, ASYMMETRIC_SIGNAL), OLS, is_null=False),
    build_mirrored_comparison(
        "Logistic, 300 rows",
        Simulation(300, 4, ASYMMETRIC_SIGNAL, BINARY_THRESHOLDS),
        LOGISTIC,
        is_null=False,
    ),
    build_nested_comparison(200, 2, 7, excess=8),
]

_FIVE_FOLD = {"resampling": {"k": 5}}

PERMUTATIONS = [
    Scenario("Linear, 50 x 3", Simulation(50, 3, NO_SIGNAL), OLS),
    Scenario("Linear, t(4) noise, 50 x 3", Simulation(50, 3, NO_SIGNAL, noise="t4"), OLS),
    Scenario("Linear, 15 groups of 4", Simulation(60, 3, NO_SIGNAL, group_size=4), OLS),
    Scenario(
        "Nested ridge, 40 x 10",
        Simulation(40, 10, NO_SIGNAL),
        build_model_spec("ridge", {"alpha": [1, 30, 1000]}) | _FIVE_FOLD,
    ),
    Scenario(
        "Naive Bayes, 20% positive, 60 x 3",
        Simulation(60, 3, NO_SIGNAL, (0.85,)),
        build_model_spec("naive_bayes") | _FIVE_FOLD,
    ),
]

NOISE = Scenario(
    "Noise, 100 x 5,000",
    Simulation(100, 5000, NO_SIGNAL, BINARY_THRESHOLDS),
    {
        "kind": "model_selection",
        "models": [build_model_spec("logistic", {"top_features": [2, 5, 10, 20, 50]})["model"]],
        "outer": {"k": 5},
        "metrics": ["roc_auc"],
    },
)
