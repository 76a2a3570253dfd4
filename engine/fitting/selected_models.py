"""What a search selects for a training set: the candidates to fit, their weights, and the decision rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from engine.fitting.candidates import Candidate
from engine.fitting.decision_rule import DecisionRule
from engine.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class SelectedModel:
    """All that `FinalModel.fit` needs besides the rows."""

    candidates: Sequence[Candidate]
    weights: Sequence[float]
    """Positive, with sum one."""
    decision_rule: DecisionRule

    @classmethod
    def from_weights(
        cls, candidates: Sequence[Candidate], weights: Floats, decision_rule: DecisionRule
    ) -> Self:
        """Return the model of the `candidates` whose `weights` are positive, in descending order of weight."""
        members = find_members(weights)
        member_weights = weights[members] / weights[members].sum()
        return cls([candidates[index] for index in members], member_weights.tolist(), decision_rule)


def find_members(weights: Floats) -> Ints:
    """Return the indices of the positive `weights`, in descending order of weight."""
    return np.argsort(-weights, kind="stable")[: np.count_nonzero(weights > 0)]


@dataclass(frozen=True, eq=False)
class RaceRecord:
    """What a race records for each split besides its selection."""

    best_single: SelectedModels
    """The selection that the split would have made without blending."""
    first_round_scores: Floats
    """(splits, candidate groups): the primary metric after the first round, which every group runs."""
    survived: Bools
    """(splits, candidate groups): True where the group was never pruned."""


@dataclass(frozen=True, eq=False)
class SelectedModels:
    """The model selected in the training set of each of several splits."""

    candidates: Sequence[Candidate]
    indices: Ints
    """(splits,): the index into `candidates` of the selected candidate, or of a blend's largest member."""
    decision_rule: DecisionRule
    """Indexed by split."""
    weights: Floats | None = None
    """(splits, candidates), where a split may select a blend."""
    race: RaceRecord | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[SelectedModels]) -> Self:
        """Return the selections of all `parts`, in order."""
        weights = [part.weights for part in parts if part.weights is not None]
        race = None
        if records := [part.race for part in parts if part.race]:
            race = RaceRecord(
                cls.concatenate([record.best_single for record in records]),
                np.concatenate([record.first_round_scores for record in records]),
                np.concatenate([record.survived for record in records]),
            )
        return cls(
            parts[0].candidates,
            np.concatenate([part.indices for part in parts]),
            DecisionRule.concatenate([part.decision_rule for part in parts]),
            np.concatenate(weights) if weights else None,
            race,
        )

    def take(self, splits: slice) -> SelectedModels:
        """Return the selections of `splits`, without the race record."""
        weights = None if self.weights is None else self.weights[splits]
        return SelectedModels(self.candidates, self.indices[splits], self.decision_rule[splits], weights)

    def get_member_weights(self, split: int) -> dict[int, float]:
        """Return the weight of each member of the model of `split`, by candidate index, largest first."""
        if self.weights is None:
            return {int(self.indices[split]): 1.0}
        return {
            index: float(self.weights[split, index]) for index in find_members(self.weights[split]).tolist()
        }

    def __getitem__(self, split: int) -> SelectedModel:
        weights = self.get_member_weights(split)
        members = [self.candidates[index] for index in weights]
        return SelectedModel(members, list(weights.values()), self.decision_rule[split])

    def group_by_candidate(self) -> list[tuple[Ints, Ints]]:
        """Return each distinct value of `indices`, as an array of one element, with the splits that selected it."""
        selected = np.flatnonzero(np.bincount(self.indices))
        return [(np.array([index]), np.flatnonzero(self.indices == index)) for index in selected]


@dataclass(frozen=True, eq=False)
class CandidateScores:
    """The inner scores of a search on all rows. Each array is indexed by candidate."""

    values: Floats
    standard_errors: Floats
    is_eligible: Bools
    """False for a candidate that pruning, early stopping or `stop_when_converged` excluded."""
    decision_rule: DecisionRule
    """The decision rule that was tuned for each candidate."""


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The result of the search on all rows."""

    candidates: Sequence[Candidate]
    weights: Floats
    """Of each candidate in the final model."""
    decision_rule: DecisionRule
    best_candidate: int
    """The index of the best single candidate."""
    score: float = np.nan
    """The selected model's inner score on the primary metric."""
    candidate_scores: CandidateScores | None = None
    """None if there was nothing to tune."""

    @property
    def selected_model(self) -> SelectedModel:
        return SelectedModel.from_weights(self.candidates, self.weights, self.decision_rule)

    def with_final_candidate(self, index: int) -> Self:
        """Return this result with the candidate at `index`, and its tuned decision rule, as the final model."""
        decision_rule = (
            self.candidate_scores.decision_rule[index] if self.candidate_scores else self.decision_rule
        )
        return replace(self, weights=encode_one_hot(index, len(self.candidates)), decision_rule=decision_rule)


def encode_one_hot(index: int, candidate_count: int) -> Floats:
    """Return `candidate_count` weights that are one at `index` and zero elsewhere."""
    return np.asarray(np.arange(candidate_count) == index, dtype=np.float64)
