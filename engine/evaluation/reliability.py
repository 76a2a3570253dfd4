"""Explanations of undefined metrics, and findings about unreliable intervals."""

import numpy as np

from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.methods import Inference
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.metrics.base import Metric
from engine.schema import Finding

MIN_UNIT_COUNTS = {"rows": 20, "groups": 10, "series": 10, "periods": 5, "windows": 3}
# The estimate's skewness exceeds this only if one or two units outweigh all the others together.
MAX_SKEWNESS = 0.8


def explain_undefined_metric(scored: ScoredPredictions, metric: Metric) -> str:
    if not np.isfinite(scored.predictions.values).all():
        return "A fit failed, so some rows have no prediction."
    y = scored.design.truth.y
    if metric.prediction_type == "ranks" and metric.pooling == "per_split" and (y != y[0]).any():
        return (
            "No test set holds more than one class, and ranking rows across splits would bias the value down. "
            "Use kfold."
        )
    if (
        metric.prediction_type == "numbers"
        and max(np.abs(y).max(), np.abs(scored.predictions.values).max()) > 1e150
    ):
        return "The errors are too large to square."
    return metric.undefined_reason


def check_interval_reliability(design: SamplingDesign, metric: Metric, primary: Inference) -> list[Finding]:
    """Return findings if the coverage of the intervals may be below nominal. `primary` is for `metric`."""
    units, name, messages = design.clusterings[0], metric.name, []
    if design.data.backtest and not design.window_clustering:
        messages.append(
            "All forecasts are from one origin, so the intervals cannot allow for the shocks of that one window, "
            "which all steps and series share. Treat them as rough, or test on three or more windows."
        )
    elif units.count < MIN_UNIT_COUNTS[units.unit_name]:
        messages.append(
            f"The intervals rest on only {units.count} {units.unit_name}, too few to judge their spread. "
            f"Treat them as rough, or test on more {units.unit_name}."
        )
    elif (
        units.unit_name not in ("periods", "windows")
        and design.compute_kish_size(units) < MIN_UNIT_COUNTS[units.unit_name] <= units.count / 2
    ):
        is_weighted = design.sample_truth.weights is not None
        advice = "even out the weights" if is_weighted else f"test on more {units.unit_name} of similar size"
        messages.append(
            f"The {units.count:,} {units.unit_name} are so unequal in {'weight' if is_weighted else 'size'} that they "
            f"count as about {design.compute_kish_size(units):.0f}. Treat the intervals as rough, or {advice}."
        )
    elif primary.interval and primary.reason:
        messages.append(f"The interval for {name} has an open end. {primary.reason}")
    elif (
        metric.prediction_type == "numbers"
        and primary.sampling_variance
        and abs(primary.sampling_variance.skewness) > MAX_SKEWNESS
    ):
        messages.append(
            f"One or two {primary.sampling_variance.units.unit_name} have errors that outweigh all the "
            "rest, so the interval for "
            f"{name} may be too narrow or very wide. Check the largest errors in the predictions, transform the "
            "target, or use median_absolute_error."
        )
    return [Finding(code="unreliable_interval", message=message) for message in messages]
