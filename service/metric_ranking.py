"""The ordering of a metric's values, shared by reports and headlines."""

import math

from engine.metrics.registry import METRICS


def get_sort_key(metric_name: str, value: float | None) -> float:
    """Return a key that sorts the best `value` of `metric_name` first, and undefined values last."""
    metric = METRICS[metric_name]
    if value is None or not math.isfinite(value):
        return math.inf
    if metric.ideal_value is not None:
        return abs(value - metric.ideal_value)
    return -value if metric.higher_is_better else value
