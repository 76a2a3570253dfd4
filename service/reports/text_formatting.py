"""Display text for API identifiers and users' names. An identifier that is not listed is shown unchanged."""

import re
from collections.abc import Sequence
from typing import Any

from engine.metrics.registry import LIFT_PERCENTS, METRICS
from engine.schema import Label
from service.reports.number_formatting import format_param_value, format_trimmed

KIND_TITLES = {
    "fit": "Fit",
    "cross_validation": "Cross-validation",
    "model_selection": "Model selection",
    "bootstrap": "Bootstrap",
    "compare": "Comparison",
    "score": "Scoring",
    "learning_curve": "Learning curve",
    "permutation_test": "Permutation test",
}
_METRIC_LABELS = {
    **{
        name: name.upper()
        for name in ("mse", "rmse", "sse", "mae", "mape", "mase", "rmsse", "rmsle", "mcc", "npv", "f1", "f2")
    },
    "r2": "R²",
    "brier": "Brier score",
    "roc_auc": "ROC AUC",
    "kappa": "Cohen's kappa",
    "jaccard": "Jaccard index",
    "poisson_deviance": "Poisson deviance",
    "tweedie_deviance": "Tweedie deviance",
    "gini": "Gini index",
    "max_error": "largest error",
    **{f"lift_at_{percent}": f"lift in the top {percent}%" for percent in LIFT_PERCENTS},
}
_METRIC_EXPLANATIONS = {
    "rmse": "The typical size of an error, in the target's units. Large errors count for more.",
    "poisson_deviance": "How far the counts are from those expected, allowing for the noise of counts.",
    "tweedie_deviance": "How far the amounts are from those expected, allowing for many zeros and a long tail.",
    "gini": "How well the predictions rank rows from low to high: 0 is no better than chance.",
    "mse": "The mean of the squared errors.",
    "sse": "The sum of the squared errors.",
    "mae": "The average size of an error, in the target's units.",
    "mase": "The average error, as a multiple of the error of repeating the last season (or value) on the training "
    "rows. Each series counts equally. Far ahead, even a good forecast can be above 1.",
    "rmsse": "Each series' RMSE, as a multiple of that of repeating the last season (or value) on its training "
    "rows, averaged over the series.",
    "r2": "The share of the target's variation that is explained: 1 is perfect, 0 is no better than its mean.",
    "brier": "The mean squared gap between the predicted probabilities and what happened: 0 is perfect.",
    "log_loss": "How surprised the model is by what happened. Confident mistakes cost most.",
    "roc_auc": "The chance that a positive row is ranked above a negative one: 0.5 is a coin toss.",
    "f1": "Precision and recall in one number, which is high only if both are.",
    "f2": "Like F1, with recall counting twice as much as precision.",
    "mcc": "The correlation of predicted and actual labels: 1 is perfect, 0 is chance.",
    "max_error": "The error in the worst row. It has no interval, since a worse row can always come.",
    "average_precision": "Precision, averaged over every level of recall.",
}
_MAX_LIST_ITEMS = 12
_RIGHT_TO_LEFT_PATTERN = re.compile(
    "[\u0590-\u08ff\u200f\u202a-\u202e\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
)
_QUOTED_NAME_PATTERN = re.compile(r"""(?<!\w)(['"])((?:\\.|[^\\])*?)\1(?!\w)""")
_BIDI_ISOLATE_PATTERN = re.compile("[\u2066-\u2069]")


def format_name(name: str) -> str:
    """Return a user's `name` for use in a sentence.

    Right-to-left text is wrapped in Unicode isolates, or it would be reordered with adjacent names and numbers.
    """
    name = _BIDI_ISOLATE_PATTERN.sub("", name)
    if _RIGHT_TO_LEFT_PATTERN.search(name):
        return f"\N{FIRST STRONG ISOLATE}{name}\N{POP DIRECTIONAL ISOLATE}"
    return name


def format_quoted_names(message: str) -> str:
    """Return the engine's `message` with `format_name` applied to each quoted name."""
    return _QUOTED_NAME_PATTERN.sub(lambda match: match[1] + format_name(match[2]) + match[1], message)


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_identifier(identifier: str) -> str:
    return identifier.replace("_", " ")


def format_label(label: Label | None) -> str:
    """Return a class or a level as text, without rounding it to three digits."""
    if isinstance(label, float):
        return format_trimmed(label)
    return "(empty)" if label is None else format_name(format_param_value(label))


def join_sentences(*sentences: str | None) -> str:
    """Return the non-empty `sentences`, separated by spaces."""
    return " ".join(filter(None, sentences))


def format_list(items: Sequence[str], max_items: int | None = _MAX_LIST_ITEMS) -> str:
    """Return `items` as "a, b and c". Those beyond `max_items` are only counted, so sort by importance."""
    shown_items = list(items)
    if max_items and len(items) > max_items:
        shown_items = [*items[: max_items - 1], f"{len(items) - max_items + 1:,} more"]
    return " and ".join(filter(None, [", ".join(shown_items[:-1]), *shown_items[-1:]]))


def format_names(names: Sequence[str], max_items: int | None = _MAX_LIST_ITEMS) -> str:
    return format_list([format_name(name) for name in names], max_items)


def format_metric(metric_name: str) -> str:
    return _METRIC_LABELS.get(metric_name, format_identifier(metric_name))


def format_metric_title(metric_name: str) -> str:
    return capitalize_first(format_metric(metric_name))


def explain_metric(metric_name: str) -> str:
    """Return what `metric_name` measures, for a reader who does not know it."""
    return _METRIC_EXPLANATIONS.get(metric_name) or METRICS[metric_name].description.replace("`", "")


def describe_direction(metric_name: str) -> str:
    """Return which values of `metric_name` are better, or "" if no value is better than another."""
    metric = METRICS[metric_name]
    if metric.ideal_value is not None:
        return f"{format_param_value(metric.ideal_value)} is ideal"
    if not metric.has_direction:
        return ""
    return "higher is better" if metric.higher_is_better else "lower is better"


def format_metric_axis(metric_name: str) -> str:
    title, direction = format_metric_title(metric_name), describe_direction(metric_name)
    return f"{title} ({direction})" if direction else title


def format_params(params: dict[str, Any]) -> str:
    return ", ".join(f"{name} {format_param_value(value)}" for name, value in params.items())


def format_with_params(name: str, params: dict[str, Any]) -> str:
    return f"{format_name(name)} ({format_params(params)})" if params else format_name(name)


def format_bounds(at_least: float | None, at_most: float | None) -> str:
    """Return the bounds that are set, as in "at least 0.8"."""
    bounds = ("at least", at_least), ("at most", at_most)
    return " and ".join(f"{side} {format_trimmed(bound)}" for side, bound in bounds if bound is not None)


def format_difference(first_name: str, second_name: str) -> str:
    return f"{format_name(first_name)} \N{MINUS SIGN} {format_name(second_name)}"


def format_model_title(title: str, model_name: str) -> str:
    return f"{title}: {format_name(model_name)}" if model_name else title
