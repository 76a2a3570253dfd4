"""The preprocessing values that are needed, besides the coefficients, to evaluate a linear model manually."""

from typing import Any

import numpy as np

from engine.data.raw_features import compute_level_starts
from engine.features.levels import get_slot_name
from engine.features.transform import NO_COLUMN, Transform


def describe_equation(transform: Transform) -> dict[str, Any]:
    """Return the description fields `fills`, `limits` and `not_other` of `transform`. An empty one is None."""
    numeric_features = [feature for feature in transform.features if not feature.is_categorical]
    categorical_features = [feature for feature in transform.features if feature.is_categorical]
    imputation_values = dict(
        zip(
            (numeric_features[index].name for index in transform.numeric_indices),
            transform.imputation_values.tolist(),
            strict=True,
        )
    )
    bounds = zip(transform.clip_lower.tolist(), transform.clip_upper.tolist(), strict=True)
    limits = dict(zip(imputation_values, bounds, strict=True)) if len(transform.clip_lower) else None
    starts, reference_levels = compute_level_starts(transform.features), {}
    for index in transform.categorical_indices:
        feature, level_slice = categorical_features[index], slice(*starts[index : index + 2])
        is_reference = transform.slot_of_level[level_slice] == NO_COLUMN
        if (transform.is_pooled[level_slice] & ~is_reference).any() and is_reference.any():
            reference_levels[feature.name] = [
                get_slot_name(feature, code) for code in np.flatnonzero(is_reference).tolist()
            ]
    return {"fills": imputation_values or None, "limits": limits, "not_other": reference_levels or None}
