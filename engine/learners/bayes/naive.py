"""Naive Bayes with Gaussian likelihoods for numeric columns and categorical ones for categories."""

from collections.abc import Sequence
from typing import Any

from engine.data.task_data import TaskData
from engine.features.config import Encoding
from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.bayes.params import NaiveBayesParams, is_additive
from engine.learners.fast_path import CrossValidationFastPath
from engine.runtime.timing import estimate_seconds


class NaiveBayes(Learner[NaiveBayesParams]):
    name = "naive_bayes"
    params = NaiveBayesParams
    tasks = ("classification",)
    use_cases = (
        "A quick first classifier for few rows or many columns. Correlated columns make it overconfident."
    )
    capacity = "Low: columns are independent within a class, so the boundary is at most quadratic."
    scaling = "Time grows with rows x columns x classes. One pass over the rows serves all folds."
    complexity_rank = 15

    def fit(self, train: TrainingSet, candidates: Sequence[NaiveBayesParams]) -> FittedCandidates:
        from engine.learners.bayes.naive_model import FittedNaiveBayes

        return FittedNaiveBayes.fit(train, candidates)

    def restore(self, params: NaiveBayesParams, state: State) -> FittedCandidates:
        from engine.learners.bayes.naive_model import FittedNaiveBayes

        return FittedNaiveBayes.restore(state)

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        # Smoothing the counts matters less as they grow.
        alphas = [0.1, 1.0, 10.0] if size.n_rows < 100_000 else [1.0]
        return {"alpha": alphas, "var_smoothing": [1e-9, 1e-5, 1e-2]}

    def estimate_fit(self, candidates: Sequence[NaiveBayesParams], size: ProblemSize) -> FitEstimate:
        element_count = size.n_rows * size.n_columns
        seconds = estimate_seconds(
            "naive_bayes",
            candidates=len(candidates),
            elements=element_count,
            likelihoods=element_count * len(candidates) * size.target.output_count,
        )
        return FitEstimate(seconds, 4 * element_count)

    def estimate_cv_seconds(
        self, n_splits: int, candidates: Sequence[NaiveBayesParams], size: ProblemSize
    ) -> float:
        if not all(map(is_additive, candidates)):
            return self.estimate_refit_seconds(n_splits, candidates, size)
        # Beyond a few thousand splits, each has only a few test rows.
        test_row_count = size.n_rows * min(n_splits, 2000) / 5 + 30 * n_splits
        return estimate_seconds(
            "naive_bayes_fast_path",
            calls=1,
            elements=size.n_rows * size.n_columns,
            likelihoods=test_row_count
            * (size.n_columns + 20)
            * len(candidates)
            * max(size.target.output_count, 2),
        )

    def get_complexity_key(self, params: NaiveBayesParams) -> tuple[float, ...]:
        return -params.var_smoothing, -params.alpha

    def get_encoding(self, params: NaiveBayesParams) -> Encoding:
        return "codes"

    def build_fast_path(
        self, data: TaskData, candidates: Sequence[NaiveBayesParams]
    ) -> CrossValidationFastPath | None:
        from engine.learners.bayes.naive_fast_path import NaiveBayesFastPath

        return NaiveBayesFastPath(data, candidates) if any(map(is_additive, candidates)) else None
