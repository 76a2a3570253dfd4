"""The definition of a search, and the rules that select its best candidate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field

from engine.data.predictions import DEFAULT_THRESHOLD
from engine.data.targets import get_positive_index
from engine.data.task_data import TaskData
from engine.fitting.candidates import Candidate
from engine.fitting.decision_rule import DecisionRule
from engine.metrics.base import Metric
from engine.metrics.threshold import Threshold
from engine.resampling.schemes import Resampler
from engine.runtime.arrays import Bools, Floats, Ints
from engine.schema import Request

Rule = Literal["best", "one_standard_error"]

_RELATIVE_TIE_TOLERANCE = 1e-9


class Convergence(Request):
    """Stops increasing each model's complexity at the first step that barely lowers the error."""

    on: Literal["train", "validation"] = "validation"
    tolerance: float = Field(default=0.01, ge=0, lt=1)
    """The minimum decrease, as a fraction of the error before the step, that counts as progress."""


def to_error(metric: Metric, scores: Floats) -> Floats:
    """Return `scores` as errors: lower is better, and for most metrics zero is perfect."""
    if metric.ideal_value is not None:
        return np.asarray(np.abs(scores - metric.ideal_value))
    return 1 - scores if metric.higher_is_better else scores


@dataclass(frozen=True)
class RaceConfig:
    prunes: bool
    """Whether dominated groups are pruned, staged fits stop early, and inner splits run in rounds."""
    blends: bool
    min_sample_size: int
    """A search runs no further round once its validation rows reach this effective sample size."""
    model_names: Sequence[str]
    """Indexed by `Candidate.model`, for the leaderboard."""


@dataclass(frozen=True, eq=False)
class Search:
    candidates: Sequence[Candidate]
    metric: Metric
    inner: Resampler | None = None
    """None where there is nothing to tune."""
    rule: Rule = "best"
    threshold: Threshold | None = None
    convergence: Convergence | None = None
    race: RaceConfig | None = None
    """None for an exhaustive search that selects one candidate."""

    @property
    def uses_history(self) -> bool:
        """Whether a candidate is a forecaster, so that the search runs on rolling origins."""
        return any(candidate.learner.uses_history for candidate in self.candidates)

    @property
    def is_tuned(self) -> bool:
        """Whether each training set makes choices of its own."""
        return self.inner is not None or len(self.candidates) > 1

    @property
    def tunes_threshold(self) -> bool:
        return not isinstance(self.threshold, int | float | None)

    @property
    def fixed_threshold(self) -> float:
        return self.threshold if isinstance(self.threshold, int | float) else DEFAULT_THRESHOLD

    @property
    def thresholds_probabilities(self) -> bool:
        """Whether labels come from thresholding probabilities, which every fit must then predict."""
        return self.tunes_threshold or self.fixed_threshold != DEFAULT_THRESHOLD

    def get_fixed_rule(self, data: TaskData) -> DecisionRule:
        """Return the decision rule for a threshold that is not tuned."""
        return DecisionRule(get_positive_index(data.target), self.fixed_threshold)

    @cached_property
    def complexity_order(self) -> Ints:
        return np.array(
            sorted(range(len(self.candidates)), key=lambda index: self.candidates[index].complexity_key)
        )

    def select_candidates(
        self, scores: Floats, standard_errors: Floats | None, is_eligible: Bools, tie_tolerance: float
    ) -> Ints:
        """Return, for each search in (searches, candidates) `scores`, the simplest candidate tied with the best."""
        errors = to_error(self.metric, scores)
        errors = np.where(is_eligible & np.isfinite(errors), errors, np.inf)[:, self.complexity_order]
        minimum = errors.min(axis=1, keepdims=True)
        allowed = minimum + tie_tolerance + _RELATIVE_TIE_TOLERANCE * np.abs(minimum)
        if standard_errors is not None:
            best = self.complexity_order[(errors <= allowed).argmax(axis=1)]
            allowed += np.nan_to_num(standard_errors[np.arange(len(best)), best, None])
        return np.asarray(self.complexity_order[(errors <= allowed).argmax(axis=1)])

    def find_eligible(self, scores: Floats) -> Bools:
        """Return the (searches, candidates) mask of those that `convergence` allows: each model's steps, up to
        the first whose improvement in `scores` is below the tolerance."""
        is_eligible = np.ones(scores.shape, dtype=bool)
        if self.convergence is None:
            return is_eligible
        errors = np.nan_to_num(to_error(self.metric, scores), nan=np.inf, posinf=np.inf)
        for steps in self._group_complexity_steps():
            is_improving = np.ones(len(scores), dtype=bool)
            previous = np.full(len(scores), np.inf)
            for step in steps:
                is_eligible[:, step] = is_improving[:, None]
                current = errors[:, step].min(axis=1)
                is_improving &= np.isinf(previous) | (
                    previous - current > self.convergence.tolerance * np.abs(previous)
                )
                previous = current
        return is_eligible

    def _group_complexity_steps(self) -> list[list[list[int]]]:
        """Return each model's candidates in steps, by the first measure of complexity in which they differ."""
        by_model: dict[int, list[int]] = {}
        for index in self.complexity_order.tolist():
            by_model.setdefault(self.candidates[index].model_index, []).append(index)
        steps_by_model = []
        for members in by_model.values():
            keys = [self.candidates[index].complexity_key for index in members]
            varying = next(
                (i for i, values in enumerate(zip(*keys, strict=False)) if len(set(values)) > 1), 0
            )
            steps: dict[float, list[int]] = {}
            for index, key in zip(members, keys, strict=True):
                steps.setdefault(key[varying], []).append(index)
            steps_by_model.append(list(steps.values()))
        return steps_by_model
