"""One learner with one setting of its parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import TaskData
from engine.features.config import Params, PreprocessingConfig
from engine.features.layout import get_layout
from engine.features.magnitudes import find_magnitude_error
from engine.fitting.log_target import to_log_scale
from engine.learners.base import Learner, ProblemSize
from engine.resampling.holdouts import HOLDOUT_COUNT
from engine.table import describe_rows

_ALL_FEATURES = float("inf")

SUFFICIENT_HELD_OUT_ROWS = 5000
"""A postprocessor is learned from this many held-out rows, with 1/50 as many of each class, or from all rows."""


@dataclass(frozen=True, eq=False)
class Candidate:
    learner: Learner[Any]
    params: Params
    model_index: int = 0
    """The index of its model in the spec."""
    feature_indices: tuple[int, ...] | None = None
    """The indices of its model's features among the job's, or None if it uses all."""

    @cached_property
    def preprocessing(self) -> PreprocessingConfig:
        config = PreprocessingConfig.from_params(
            self.params, self.learner.get_encoding(self.params), self.learner.get_feature_view(self.params)
        )
        config = config._replace(columns=self.feature_indices)
        return config if self.learner.needs_features else config._replace(first_features=0)

    @property
    def postprocessing(self) -> str | None:
        """The postprocessing method: `log` inverts a log target, and `sigmoid` or `isotonic` calibrates."""
        return self.params.target_transform or self.params.calibrate

    @property
    def complexity_key(self) -> tuple[float, ...]:
        """A sort key that orders simpler candidates first."""
        params = self.params
        selected_count = params.top_features or params.forward_features or _ALL_FEATURES
        learner_complexity, is_postprocessed = (
            self.learner.get_complexity_key(params),
            self.postprocessing is not None,
        )
        n_features = params.first_features or len(self.feature_indices or ()) or _ALL_FEATURES
        return (
            self.learner.complexity_rank,
            params.degree,
            n_features,
            selected_count,
            *learner_complexity,
            is_postprocessed,
        )

    def dump_setting(self) -> dict[str, Any]:
        """Return its `learner` and `params` as JSON values."""
        return {"learner": self.learner.name, "params": self.params.model_dump(mode="json")}

    def estimate_fit_bytes(self, problem_size: ProblemSize) -> float:
        """Return the estimated memory of one fit of `problem_size`, including the training matrix."""
        return (
            self.learner.estimate_fit([self.params], problem_size).memory_bytes
            + 8 * problem_size.n_rows * problem_size.n_columns
        )

    def get_problem_size(self, data: TaskData, n_rows: int) -> ProblemSize:
        problem_size = compute_problem_size(data, n_rows, self.preprocessing)
        if self.params.target_transform is None:
            return problem_size
        scale = data.memo.get(
            "log scale", lambda: _compute_target_scale(to_log_scale(data, np.arange(data.n_rows))[0])
        )
        return replace(problem_size, target_scale=scale)

    def find_validation_error(self, data: TaskData) -> str | None:
        """Return why `params` are invalid for `data`, beginning with the parameter's name, or None."""
        name = data.role_names.get("target", "the target")
        match data.target:
            case RegressionTarget():
                if self.params.calibrate:
                    return f"calibrate: it applies to classes, and {name!r} is numeric. Remove it."
            case ClassificationTarget():
                if self.params.target_transform:
                    return f"target_transform: it applies to regression, and {name!r} has classes. Remove it."
                if self.params.clip_predictions:
                    return f"clip_predictions: it applies to regression, and {name!r} has classes. Remove it."
        if self.params.target_transform and (is_negative := data.y < 0).any():
            return (
                f"target_transform: a logarithm needs targets >= 0, and {name!r} is negative in "
                f"{describe_rows(data.rows[is_negative])}. Remove `target_transform`, or correct those rows."
            )
        return self.learner.find_params_error(self.params, data)

    def can_use_fast_path(self, data: TaskData) -> bool:
        return get_layout(data, self.preprocessing).supports_fast_path and not (
            self.postprocessing or self.params.clip_predictions or self.find_magnitude_error(data)
        )

    def find_magnitude_error(self, data: TaskData) -> str | None:
        """Return why the magnitude of the features of `data` prevents fitting this candidate, or None."""
        key = self.preprocessing, self.learner.is_scale_invariant
        return data.memo.get(("out of range", key), lambda: find_magnitude_error(data.inputs, *key))


def estimate_group_seconds(
    group: Sequence[Candidate], n_splits: int, problem_size: ProblemSize, requires_refit: bool = False
) -> float:
    """Return the estimated time of `group`, candidates of one learner, on `n_splits` splits.

    The estimate assumes the learner's fast path where it applies, unless `requires_refit`.
    """
    learner, params = group[0].learner, [candidate.params for candidate in group]
    if any(candidate.postprocessing for candidate in group):
        n_holdouts = min(
            math.ceil(HOLDOUT_COUNT * SUFFICIENT_HELD_OUT_ROWS / max(problem_size.n_rows, 1)), HOLDOUT_COUNT
        )
        return learner.estimate_refit_seconds(n_splits * (1 + n_holdouts), params, problem_size)
    requires_refit = (
        requires_refit
        or not problem_size.supports_fast_path
        or any(candidate_params.clip_predictions for candidate_params in params)
    )
    return (learner.estimate_refit_seconds if requires_refit else learner.estimate_cv_seconds)(
        n_splits, params, problem_size
    )


def _compute_target_scale(data: TaskData) -> float:
    """Return the SD of a regression target rounded up to a power of ten, or 1 for classes."""
    match data.target:
        case ClassificationTarget():
            return 1.0
        case RegressionTarget():
            sd = float(data.y.std())
            return float(10 ** np.ceil(np.log10(sd))) if 0 < sd < np.inf else 1.0


def compute_problem_size(data: TaskData, n_rows: int, config: PreprocessingConfig) -> ProblemSize:
    layout, scale = get_layout(data, config), data.memo.get("scale", lambda: _compute_target_scale(data))
    return ProblemSize(
        data.target,
        n_rows,
        layout.n_columns,
        scale,
        layout.n_sparse_columns,
        layout.sparse_entries_per_row,
        layout.supports_fast_path,
    )
