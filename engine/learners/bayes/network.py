"""The tree-augmented naive Bayes network (Friedman, Geiger and Goldszmidt, 1997)."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from engine.features.config import Encoding
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.bayes.params import BayesNetParams
from engine.runtime.timing import estimate_seconds


class BayesNet(Learner[BayesNetParams]):
    name = "bayes_net"
    params = BayesNetParams
    tasks = ("classification",)
    use_cases = "Classes whose columns interact in pairs. The learned edges show which."
    capacity = "Moderate: each column depends on the class and on at most one other column."
    scaling = "Time grows with rows x columns squared; memory with rows x columns."
    complexity_rank = 35
    is_scale_invariant = True

    def fit(self, train: TrainingSet, candidates: Sequence[BayesNetParams]) -> FittedCandidates:
        from engine.learners.bayes.network_model import FittedNetwork

        return FittedNetwork.fit(train, candidates)

    def restore(self, params: BayesNetParams, state: State) -> FittedCandidates:
        from engine.learners.bayes.network_model import FittedNetwork

        return FittedNetwork.restore(params, state)

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        max_bin_count = math.sqrt(size.n_rows / max(size.target.output_count, 2))
        return {
            "alpha": [0.3, 1.0, 5.0],
            "n_bins": [2, 3, *(n for n in (5, 8, 16) if 2 * n <= max_bin_count)],
        }

    def estimate_fit(self, candidates: Sequence[BayesNetParams], size: ProblemSize) -> FitEstimate:
        n_classes = size.target.output_count
        bin_counts = {params.resolve_bin_count(size.n_rows, n_classes) for params in candidates}
        pair_count, element_count = size.n_columns**2 / 2, size.n_rows * size.n_columns
        seconds = estimate_seconds(
            "bayes_net",
            pair_counts=len(bin_counts) * pair_count * size.n_rows,
            pair_table_entries=pair_count * n_classes * sum(n**2 for n in bin_counts),
            binned_elements=len(bin_counts) * element_count,
            nodes=size.n_columns * len(candidates),
        )
        table_bytes = 8 * size.n_columns * n_classes * (max(bin_counts) + 1) ** 2
        return FitEstimate(seconds, 6 * element_count + table_bytes * (1 + len(candidates)))

    def get_complexity_key(self, params: BayesNetParams) -> tuple[float, ...]:
        return 6.5 if params.n_bins == "auto" else params.n_bins, -params.alpha

    def get_encoding(self, params: BayesNetParams) -> Encoding:
        return "codes"

    def get_shared_fit_key(self, params: BayesNetParams) -> Hashable:
        return params.n_bins
