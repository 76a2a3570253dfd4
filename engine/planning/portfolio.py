"""The models of the default search. Each was chosen for its contribution to a blend relative to its cost.

They depend on the table's size and columns, never on the target's values, which would leak an outer
split's test rows into its search.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from engine.data.targets import ClassificationTarget, RegressionTarget, require_regression
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.features.levels import MAX_LEVELS
from engine.learners.staged import list_step_counts
from engine.planning.auto import Effort
from engine.planning.forecast_portfolio import list_forecast_models
from engine.planning.models import ModelSpec

_LARGE_ROW_COUNT = 50_000
_VERY_LARGE_ROW_COUNT = 500_000
_MANY_CLASSES = 10
_MANY_FEATURES = 64
_COLUMNS_PER_SPLIT = 60
_MAX_LINEAR_ELEMENT_COUNT = 100_000
_QUANTILE_BY_METRIC = {"mae": 0.5, "mase": 0.5, "median_absolute_error": 0.5, "pinball_loss": None}

_TREE_PARAMS: dict[str, Any] = {"max_levels": 64, "gap_indicators": True}
_SMOOTH_PARAMS: dict[str, Any] = {"max_levels": 16, "gap_indicators": True}
# A polynomial diverges outside the training range, where even a small weight on it would dominate a blend.
_POLYNOMIAL_PARAMS: dict[str, Any] = {"clip_margin": 0.25}
# A linear model may extrapolate far, but not as far as a mistyped value.
_LINEAR_PARAMS: dict[str, Any] = {"clip_margin": 10}
_GREEDY_PARAMS: dict[str, Any] = {"symmetric": False, "subsample": 0.9, "l2_regularization": 3}
_BOOSTING_VARIANTS: dict[str, dict[str, Any]] = {
    "symmetric": {"start": "additive"},
    "plain": {},
    "poisson": {"loss": "poisson", "n_cuts": 32},
    "gamma": {"loss": "gamma", "start": "additive"},
    "plain_gamma": {"loss": "gamma", "n_cuts": 32},
    "greedy": _GREEDY_PARAMS | {"start": "additive", "max_depth": 5, "n_cuts": 128, "colsample_bylevel": 0.8},
    "deep": _GREEDY_PARAMS | {"max_depth": 8, "n_cuts": 32, "colsample_bylevel": 0.25},
    "shallow": {"start": "additive", "max_depth": 4, "n_cuts": 8, "l2_regularization": 20},
    "random": {"symmetric": False, "n_cuts": 2, "l2_regularization": 10},
}


@dataclass
class DefaultSearch:
    shared_params: dict[str, Any]
    """The parameters of every model."""
    models: list[ModelSpec] = field(default_factory=list)
    simplifications: list[str] = field(default_factory=list)
    """A sentence for each omission or reduction in cost."""

    def add_model(self, name: str, learner: str, params: dict[str, Any], grid: Any = None) -> None:
        self.models.append(
            ModelSpec(name=name, learner=learner, params=self.shared_params | params, grid=grid)
        )


def build_default_search(data: TaskData, effort: Effort, metrics: Sequence[str] | None) -> DefaultSearch:
    if data.timeline:
        return DefaultSearch({}, *list_forecast_models(data, data.timeline.setup, effort))
    if not data.inputs.features:
        raise InputError("features: no column is left to learn from. Name the columns to use in `features`.")
    search = DefaultSearch({"clip_predictions": True} if isinstance(data.target, RegressionTarget) else {})
    if data.exposure:
        _add_generalized_linear_models(search, data, metrics)
    else:
        _add_linear_models(search, data, effort)
    _add_boosting(search, data, effort, metrics)
    _add_networks(search, data, effort)
    if effort != "quick":
        _add_local_models(search, data, effort)
    return search


def _add_generalized_linear_models(
    search: DefaultSearch, data: TaskData, metrics: Sequence[str] | None
) -> None:
    """Add log-link models of a rate. A linear one would predict rates of zero, whose deviance is unbounded."""
    params = _LINEAR_PARAMS | {"gap_indicators": True}
    if metrics and metrics[0] == "tweedie_deviance":
        params |= {"family": "tweedie", "power": require_regression(data.target).tweedie_power}
    search.add_model("glm", "glm", params, "auto")
    if len(data.inputs.numeric_features):
        alphas = [1.0, 10.0, 100.0, 1000.0, 10_000.0]
        search.add_model("spline_glm", "glm", params | {"splines": 4}, {"alpha": alphas})


def _add_linear_models(search: DefaultSearch, data: TaskData, effort: Effort) -> None:
    """Add the additive model and linear models. A linear one that ties with the best gives the user an equation."""
    features, numeric_count = data.inputs.features, len(data.inputs.numeric_features)
    is_large = data.n_rows > _LARGE_ROW_COUNT or data.target.output_count > _MANY_CLASSES
    spline_params = {"splines": 2} if data.n_rows > _VERY_LARGE_ROW_COUNT else {}
    if spline_params:
        search.simplifications.append("The additive model had two splines for each numeric feature.")
    search.add_model("additive", "additive", spline_params, None if is_large or effort == "quick" else "auto")
    if any(feature.is_text or len(feature.levels) > MAX_LEVELS for feature in features):
        return
    n_columns = sum(len(feature.levels) or 1 for feature in features)
    # When columns outnumber rows, often only a few of them matter.
    is_wide = 2 * numeric_count > max(data.n_rows, 100) and data.target.output_count <= _MANY_CLASSES
    is_small = data.n_rows * n_columns * max(data.target.output_count - 1, 1) <= _MAX_LINEAR_ELEMENT_COUNT
    match data.target:
        case ClassificationTarget():
            if is_wide:
                search.add_model("lasso", "logistic", {"l1_ratio": 1}, {"C": [0.02, 0.05, 0.15, 0.5]})
            if is_small:
                search.add_model("logistic", "logistic", {}, {"C": [0.01, 0.1, 1, 10]})
        case RegressionTarget():
            if is_wide:
                search.add_model("lasso", "lasso", _LINEAR_PARAMS, "auto")
            if not is_small:
                return
            search.add_model("ridge", "ridge", _LINEAR_PARAMS, {"alpha": [0.001, 0.1, 1, 10, 100, 1000]})
            # New rows nearly always lie after the training dates, where a polynomial of the date diverges.
            if (
                0 < numeric_count <= 3
                and data.n_rows >= 10 * numeric_count**2
                and not len(data.inputs.date_features)
            ):
                search.add_model(
                    "polynomial", "linear", _POLYNOMIAL_PARAMS, {"degree": [2, 3, 4, 5][: 5 - numeric_count]}
                )


def _select_boosting_variants(data: TaskData, effort: Effort, is_costly: bool) -> list[str]:
    match data.target:
        case ClassificationTarget():
            first, extra, last = "deep", [], "plain"
        case RegressionTarget():
            first, extra, last = "poisson", ["deep"], "gamma"
            if data.exposure:  # Every variant then has the Poisson loss.
                first, extra, last = "plain", [], "deep"
            elif effort == "quick":
                # The Poisson loss overfits an extreme target, whereas a step of the gamma loss is bounded.
                first = "plain_gamma"
    if effort == "quick":
        return ["symmetric", first]
    standard = ["symmetric", first, "greedy", *extra, *([] if is_costly else [last])]
    return standard + ["shallow", "random"] * (effort == "thorough")


def _add_boosting(
    search: DefaultSearch, data: TaskData, effort: Effort, metrics: Sequence[str] | None
) -> None:
    n_features = len(data.inputs.features)
    is_large, has_many_classes = data.n_rows > _LARGE_ROW_COUNT, data.target.output_count > _MANY_CLASSES
    learning_rate = {"quick": 0.08, "standard": 0.05, "thorough": 0.025}[effort]
    if is_large or has_many_classes:
        learning_rate *= (factor := 4 if data.n_rows > _VERY_LARGE_ROW_COUNT else 2)
        size = f"{data.n_rows:,} rows" if is_large else f"{data.target.output_count} classes"
        search.simplifications.append(
            f"With {size}, boosting ran in fewer variants, with steps {factor} times as long."
        )
    if n_features > 2 * _COLUMNS_PER_SPLIT:
        search.simplifications.append(
            f"With {n_features:,} features, each split of a tree chose among a sample of them."
        )
    max_rounds = {"quick": 724, "standard": 2048, "thorough": 4096}[effort]
    for name in _select_boosting_variants(data, effort, is_large or has_many_classes):
        params: dict[str, Any] = (
            _TREE_PARAMS
            | {"max_depth": 6, "colsample_bylevel": 0.4, "learning_rate": learning_rate}
            | _BOOSTING_VARIANTS[name]
            | ({"loss": "poisson"} if data.exposure else {})
        )
        params["max_depth"] = min(params["max_depth"] + 2 * is_large, 8)
        if (
            data.n_rows > _VERY_LARGE_ROW_COUNT
        ):  # Relative to a pass over all the rows, better splits cost little.
            params["max_samples"] = 80_000
        if n_features >= _MANY_FEATURES:
            fraction = min(0.6 * params["colsample_bylevel"], _COLUMNS_PER_SPLIT / n_features)
            params |= {"colsample_bylevel": float(f"{fraction:.2g}"), "recall": 0.35}
        # An additive initial estimator is unreliable here, so only one variant uses it.
        if name == "greedy" and (has_many_classes or n_features > data.n_rows / 4):
            params["start"] = "constant"
        search.add_model(
            f"{name}_boosting",
            "stochastic_boosting",
            params,
            {"n_estimators": list_step_counts(16, max_rounds)},
        )
    if (metric := (metrics or [""])[0]) in _QUANTILE_BY_METRIC:
        # Every other model estimates the mean, which these metrics do not reward.
        params = {
            "loss": "quantile",
            "quantile": _QUANTILE_BY_METRIC[metric],
            "max_leaf_nodes": 12,
            "max_bins": 63,
        }
        search.add_model(
            "quantile_boosting", "boosting", _TREE_PARAMS | params, {"n_estimators": [25, 50, 100, 200, 400]}
        )


def _add_networks(search: DefaultSearch, data: TaskData, effort: Effort) -> None:
    is_large = data.n_rows > _LARGE_ROW_COUNT
    variants: dict[str, dict[str, Any]] = {"sharp": {"n_ramps": 8, "weight_decay": 0.05}}
    if effort != "quick" and not is_large:
        variants["smooth"] = {"n_ramps": 0, "ranks": True, "weight_decay": 0.2, "learning_rate": 0.02}
        if isinstance(data.target, ClassificationTarget):
            variants["sparse"] = {"n_ramps": 3, "weight_decay": 0.3, "learning_rate": 0.02}
    if effort == "thorough":
        variants["wide"] = {"n_ramps": 16, "weight_decay": 0.1, "width": 96, "batch_size": 256}
    size_params = {"width": 64, "batch_size": 256} if is_large else {}
    max_steps = {"quick": 724, "standard": 2048, "thorough": 4096}[effort] * (8 if is_large else 1)
    for name, variant_params in variants.items():
        steps = {"n_steps": list_step_counts(128 if is_large else 16, max_steps)}
        search.add_model(
            f"{name}_network", "tabular_mlp", _SMOOTH_PARAMS | size_params | variant_params, steps
        )


def _add_local_models(search: DefaultSearch, data: TaskData, effort: Effort) -> None:
    is_thorough = effort == "thorough"
    feature_fraction = min(len(data.inputs.features), 2 * _COLUMNS_PER_SPLIT) / len(data.inputs.features)
    forest = {"max_features": round(feature_fraction, 4), "max_levels": 16, "min_samples_leaf": 2}
    forest |= {"n_estimators": 300 if is_thorough else 80}
    kernel = _SMOOTH_PARAMS | (
        {"n_landmarks": 1500, "scale_steps": 25} if is_thorough else {"n_landmarks": 600}
    )
    # Landmarks from group means keep training rows out of the model and its exports.
    kernel |= {"max_samples": 20_000 if is_thorough else 6000, "rows_per_landmark": 3}
    if data.n_rows > kernel["max_samples"]:
        search.simplifications.append(f"Kernel ridge used at most {kernel['max_samples']:,} of the rows.")
    if data.n_rows > 20_000:
        forest |= {"max_samples": 20_000, "min_samples_leaf": 5}
        search.simplifications.append(
            "Each extremely randomised tree was grown on at most 20,000 of the rows."
        )
    search.add_model("extra_trees", "extra_trees", forest)
    search.add_model("kernel_ridge", "kernel_ridge", kernel, {"alpha": [0.5, 2]})
