"""The base class of learners that minimize squared error plus a penalty."""

from abc import abstractmethod
from collections.abc import Sequence

from engine.data.task_data import TaskData
from engine.features.config import LearnerView, Params, PreprocessingConfig
from engine.learners.base import FittedCandidates, Learner, ProblemSize, State
from engine.learners.fast_path import CrossValidationFastPath
from engine.learners.linear.equations import NormalEquations
from engine.learners.linear.fast_path import MAX_COLUMNS, CrossProductFastPath
from engine.learners.linear.fitted import LinearFit
from engine.runtime.arrays import Floats
from engine.runtime.timing import estimate_seconds

__all__ = ["LeastSquares", "LinearFit"]


class LeastSquares[P: Params](Learner[P]):
    tasks = ("regression",)

    @abstractmethod
    def solve(self, equations: NormalEquations, candidates: Sequence[P]) -> Floats:
        """Return (batch, candidates, columns) coefficients, with NaN where `equations` are too ill-conditioned."""

    def get_ridge_penalty(self, params: P) -> float | None:
        """Return the L2 penalty of `params`, or None if there is another penalty too and so no closed form."""
        return None

    def get_feature_view(self, params: P) -> LearnerView:
        return "linear"

    def restore(self, params: P, state: State) -> FittedCandidates:
        return LinearFit.restore(state)

    def build_fast_path(self, data: TaskData, candidates: Sequence[P]) -> CrossValidationFastPath:
        return CrossProductFastPath(
            data,
            [PreprocessingConfig.from_params(params, self.get_encoding(params)) for params in candidates],
            [self.get_ridge_penalty(params) for params in candidates],
            lambda equations, indices: self.solve(equations, [candidates[index] for index in indices]),
        )

    def estimate_cv_seconds(self, n_splits: int, candidates: Sequence[P], size: ProblemSize) -> float:
        columns = size.n_columns
        selects_features = candidates[0].top_features or candidates[0].forward_features
        if selects_features or columns >= min(size.n_rows, MAX_COLUMNS):
            return self.estimate_refit_seconds(n_splits, candidates, size)
        split_seconds = estimate_seconds(
            "linear_fast_path",
            splits=1,
            factorization=columns**3,
            substitution=columns**2 * len(candidates),
            merged_products=columns**2 * size.n_rows * (20 < n_splits < size.n_rows),
        )
        return self.estimate_refit_seconds(2, candidates, size) + n_splits * split_seconds
