"""One search's inner predictions, and the selection that follows from them alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget, get_positive_index
from engine.data.task_data import GroundTruth, TaskData, get_weights_or_ones
from engine.fitting.decision_rule import DecisionRule
from engine.fitting.racing.blending import compute_blend_weights
from engine.fitting.racing.candidate_groups import CandidateGroup
from engine.fitting.racing.comparison import ValidationSample, get_selection_loss
from engine.fitting.racing.schedule import compute_effective_size
from engine.fitting.score_accumulator import compute_standard_error
from engine.fitting.search import Search, to_error
from engine.fitting.selected_models import CandidateScores, SearchResult
from engine.metrics.registry import METRICS
from engine.runtime.arrays import Floats, Ints

_SIGNIFICANT_Z_SCORE = 2.0
_SUGGESTIVE_Z_SCORE = 1.0
_NEARLY_LINEAR_R2 = 0.9
_NONLINEARITY_TEST_LEVEL = 0.01
_RELATIVE_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class ScoredModel:
    """One step of each of one or more candidate groups, with weights."""

    steps: dict[int, int]
    """By group index."""
    weights: dict[int, float]
    """By group index."""
    decision_rule: DecisionRule
    score: float
    """The primary metric on the search's validation rows."""

    def get_candidate_weights(self, groups: Sequence[CandidateGroup]) -> Floats:
        """Return the weight of each candidate of `groups`, by its index in the search."""
        weights = np.zeros(sum(len(group.indices) for group in groups))
        for group, step in self.steps.items():
            weights[groups[group].indices[step]] = self.weights[group]
        return weights


@dataclass(frozen=True, eq=False)
class RoundSelection:
    """What a search selects from the rounds that it has run."""

    model: ScoredModel
    best_single: ScoredModel
    best_by_group: dict[int, ScoredModel]


class SearchState:
    def __init__(self, data: TaskData, search: Search, groups: Sequence[CandidateGroup]) -> None:
        assert search.race is not None
        self._data, self._search, self._groups, self._blends = data, search, groups, search.race.blends
        self._loss = get_selection_loss(search.metric, data.target)
        self._sample = ValidationSample(data, np.empty(0, np.intp), np.empty(0, np.intp))
        self._split_count = 0
        self._predictions: dict[int, list[Predictions]] = {group: [] for group in range(len(groups))}
        """By group and then by inner split: (steps, rows, outputs)."""
        self.first_round_scores = np.full(len(groups), np.nan)
        simplest = ScoredModel({0: 0}, {0: 1.0}, search.get_fixed_rule(data), np.nan)
        self.selection = RoundSelection(simplest, simplest, {})

    @property
    def remaining_groups(self) -> list[int]:
        return list(self._predictions)

    @property
    def has_predictions(self) -> bool:
        return self._split_count > 0

    @property
    def effective_size(self) -> int:
        return compute_effective_size(self._data, self._sample.rows) if self.has_predictions else 0

    def retain_groups(self, groups: Collection[int]) -> None:
        self._predictions = {group: splits for group, splits in self._predictions.items() if group in groups}

    def add_split(self, rows: Ints, predictions: Mapping[int, Predictions]) -> None:
        """Record each remaining group's `predictions` for the validation `rows` of one inner split."""
        split_of_row = np.append(self._sample.split_of_row, np.full(len(rows), self._split_count))
        self._sample = ValidationSample(self._data, np.append(self._sample.rows, rows), split_of_row)
        self._split_count += 1
        for group, splits in self._predictions.items():
            splits.append(predictions[group])

    def count_steps(self, group: int) -> int:
        """Return the steps of `group` that half the splits reached. Later steps would be scored optimistically,
        since most of their predictions would come from the step at which a split stopped."""
        return median_low(len(split.values) for split in self._predictions[group])

    def _get_step_predictions(self, group: int, step: int) -> Predictions:
        """Return the predictions of `step`, or of the last step in a split that stopped before it."""
        return Predictions.concatenate(
            [split.take_candidates(min(step, len(split.values) - 1)) for split in self._predictions[group]]
        )

    def _blend_steps(self, steps: Mapping[int, int], weights: Mapping[int, float]) -> Predictions:
        members = [self._get_step_predictions(group, step) for group, step in steps.items()]
        return Predictions.blend(members, [weights[group] for group in steps])

    def _predict_rows(self, model: ScoredModel) -> Predictions:
        """Return the labelled validation predictions of `model`."""
        return model.decision_rule.apply(self._blend_steps(model.steps, model.weights))

    def _tune_and_score(self, predictions: Predictions) -> tuple[DecisionRule, Floats]:
        """Return the decision rule tuned on `predictions`, and the primary metric's totals for each split."""
        decision_rule = self._search.get_fixed_rule(self._data)
        if np.isfinite(predictions.expectations).all():
            decision_rule = DecisionRule.tune(self._search.threshold, self._sample.ground_truth, predictions)
        return decision_rule, self._sample.compute_sums(self._search.metric, decision_rule.apply(predictions))

    def _score_model(self, steps: dict[int, int], weights: dict[int, float]) -> ScoredModel:
        decision_rule, sums = self._tune_and_score(self._blend_steps(steps, weights))
        return ScoredModel(
            steps, weights, decision_rule, float(self._search.metric.compute_from_sums(sums.sum(axis=0)))
        )

    @property
    def _loss_ground_truth(self) -> GroundTruth:
        """The targets on which the selection loss is computed."""
        is_truncated = self._blends and self._loss.uses_squared_errors
        return self._sample.truncated_ground_truth if is_truncated else self._sample.ground_truth

    def _find_min_loss(self, predictions: Sequence[Predictions]) -> int:
        """Return the index of the `predictions` with the lowest selection loss."""
        scores = self._loss.score(self._loss_ground_truth, Predictions.combine(predictions, np.stack))
        return _find_first_minimum(to_error(self._loss, scores))

    def _select_step(self, group: int) -> ScoredModel:
        steps = [self._get_step_predictions(group, step) for step in range(self.count_steps(group))]
        return self._score_model({group: self._find_min_loss(steps)}, {group: 1.0})

    def _fit_blend(self, steps: Mapping[int, int]) -> ScoredModel:
        """Return the weighted mean of `steps`, by group, that has the lowest penalised squared error."""
        ground_truth = self._sample.truncated_ground_truth
        actual = ground_truth.target.to_output_matrix(ground_truth.y)
        errors = (
            np.array([self._get_step_predictions(*member).expectations for member in steps.items()]) - actual
        )
        errors /= np.abs(errors).max() or 1  # Keeps their squares in range.
        weights = compute_blend_weights(
            errors, get_weights_or_ones(ground_truth.weights, len(ground_truth.y))
        )
        members = {group: float(weight) for group, weight in zip(steps, weights, strict=True) if weight}
        return self._score_model({group: steps[group] for group in members}, members)

    def update_selection(self) -> None:
        """Select a model from all predictions so far."""
        best_by_group = {group: self._select_step(group) for group in self._predictions}
        singles = list(best_by_group.values())
        scores = np.array([single.score for single in singles])
        if not self.selection.best_by_group:
            self.first_round_scores[self.remaining_groups] = scores
        best_single = singles[_find_first_minimum(to_error(self._search.metric, scores))]
        model = self._select_blend(best_by_group, best_single) if self._blends else best_single
        self.selection = RoundSelection(model, best_single, best_by_group)

    def _select_blend(
        self, best_by_group: Mapping[int, ScoredModel], best_single: ScoredModel
    ) -> ScoredModel:
        """Return the blend of `best_by_group`, or a single candidate where the evidence favours one.

        `best_single` is the minimum of noisy scores, so a blend need not beat its primary metric to be selected.
        """
        finite = {
            group: single
            for group, single in best_by_group.items()
            if np.isfinite(self._predict_rows(single).expectations).all()
        }
        if len(finite) < 2:
            return best_single
        blend = self._fit_blend({group: single.steps[group] for group, single in finite.items()})
        if self._is_worse(blend, best_single, _SIGNIFICANT_Z_SCORE, on_loss=False):
            return best_single
        match self._data.target:
            case ClassificationTarget():
                return blend
            case RegressionTarget():
                linear = [single for group, single in finite.items() if self._groups[group].is_linear]
                return self._select_regressor(blend, best_single, linear)

    def _select_regressor(
        self, blend: ScoredModel, best_single: ScoredModel, linear: Sequence[ScoredModel]
    ) -> ScoredModel:
        """Return the better of `blend` and `best_single`, or the best of `linear` if it is nearly as good."""
        # Blend weights minimise squared error, which can be far from optimal for another regression loss.
        model = self._select_min_loss([best_single, blend])
        if linear and self._loss.uses_squared_errors:
            best_linear = self._select_min_loss(linear)
            return best_linear if self._is_within_optimism(best_linear, model) else model
        return model

    def _select_min_loss(self, models: Sequence[ScoredModel]) -> ScoredModel:
        return models[self._find_min_loss([self._predict_rows(model) for model in models])]

    def _is_within_optimism(self, linear: ScoredModel, model: ScoredModel) -> bool:
        """Return True if the squared error of `linear` is at most 1 + c/n times that of `model`, on n rows.

        Fitting k further weights lowers a squared error by chance; c = 2k is the allowance of Mallows's Cp. Inner
        splits cannot show that only a line extrapolates, which matters in proportion to the line's R², so c = R² * 2k.
        Chance often exceeds that, so a nearly exact line gets the critical value of chi-squared with k degrees of
        freedom, as in a likelihood-ratio test.
        """
        from scipy.special import chdtri

        linear_r2, model_r2 = (
            METRICS["r2"].score(self._loss_ground_truth, self._predict_rows(compared))
            for compared in (linear, model)
        )
        weight_count = len(model.steps.keys() - linear.steps.keys())
        allowance = linear_r2 * 2 * weight_count
        if weight_count and linear_r2 >= _NEARLY_LINEAR_R2:
            allowance = max(allowance, chdtri(weight_count, _NONLINEARITY_TEST_LEVEL))
        return bool(1 - linear_r2 <= (1 - model_r2) * (1 + allowance / len(self._sample.rows)))

    def _is_worse(self, model: ScoredModel, reference: ScoredModel, z_score: float, on_loss: bool) -> bool:
        """Return True if `model` is over `z_score` standard errors worse than `reference`, on the selection loss
        if `on_loss` and otherwise on the primary metric."""
        metric = self._loss if on_loss else self._search.metric
        ground_truth = self._loss_ground_truth if metric is self._loss else self._sample.ground_truth
        return self._sample.is_worse(
            metric, self._predict_rows(model), self._predict_rows(reference), z_score, ground_truth
        )

    def prune_dominated_groups(self) -> None:
        """Remove the groups that failed, and those outside the selected model that the best single one dominates."""
        selection = self.selection
        if not np.isfinite(selection.best_single.score):
            return
        self.retain_groups(
            {
                group
                for group, single in selection.best_by_group.items()
                if group in selection.model.steps
                or (np.isfinite(single.score) and not self._is_dominated(single))
            }
        )

    def _is_dominated(self, model: ScoredModel) -> bool:
        """Return True if `model` is significantly worse than the best single one on the selection loss.

        A poorly calibrated model may still rank or label well, so a different primary metric must agree.
        """
        best = self.selection.best_single
        return self._is_worse(model, best, _SIGNIFICANT_Z_SCORE, on_loss=True) and (
            self._loss is self._search.metric
            or self._is_worse(model, best, _SUGGESTIVE_Z_SCORE, on_loss=False)
        )

    def build_search_result(self) -> SearchResult:
        """Return the current selection, with the scores of all steps that the remaining groups reached."""
        metric, count = self._search.metric, len(self._search.candidates)
        values, standard_errors, thresholds = np.full((3, count), np.nan)
        is_eligible = np.zeros(count, dtype=bool)
        for group in self.remaining_groups if self.has_predictions else ():
            for step, index in enumerate(self._groups[group].indices[: self.count_steps(group)].tolist()):
                decision_rule, sums = self._tune_and_score(self._get_step_predictions(group, step))
                values[index], standard_errors[index] = (
                    metric.compute_from_sums(sums.sum(axis=0)),
                    compute_standard_error(metric, sums),
                )
                thresholds[index], is_eligible[index] = decision_rule.threshold, True
        model = self.selection.model
        return SearchResult(
            self._search.candidates,
            model.get_candidate_weights(self._groups),
            model.decision_rule,
            int(self.selection.best_single.get_candidate_weights(self._groups).argmax()),
            model.score,
            CandidateScores(
                values,
                standard_errors,
                is_eligible,
                DecisionRule(get_positive_index(self._data.target), thresholds),
            ),
        )


def _find_first_minimum(errors: Floats) -> int:
    """Return the first index at which `errors` is minimal. Candidates are simplest first, so that breaks ties."""
    errors = np.where(np.isfinite(errors), errors, np.inf)
    return int((errors <= errors.min() + _RELATIVE_TIE_TOLERANCE * abs(errors.min())).argmax())
