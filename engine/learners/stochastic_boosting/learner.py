"""The `stochastic_boosting` learner."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from engine.data.predictions import Predictions
from engine.data.targets import RegressionTarget
from engine.errors import InputError
from engine.features.config import Encoding
from engine.learners.base import FitEstimate, FittedCandidates, ProblemSize, State, TrainingSet
from engine.learners.staged import StagedLearner, fit_each_path, list_step_counts
from engine.learners.stochastic_boosting.params import StochasticBoostingParams as BoostParams
from engine.runtime.arrays import Floats
from engine.runtime.timing import estimate_seconds


class StochasticBoosting(StagedLearner[BoostParams]):
    name = "stochastic_boosting"
    params = BoostParams
    use_cases = (
        "Most tables. It is the quickest of the boosted trees, and usually the most accurate single model."
    )
    capacity = "A sum of trees of one depth. It grows with the rounds, the learning rate and the depth."
    scaling = "Time: rounds x rows x (depth x columns + classes), once for all round counts. Memory: rows x columns."
    complexity_rank = 82
    is_scale_invariant = True
    warm_up_params = ({"n_estimators": 2, "start": "additive"},)

    def fit(self, train: TrainingSet, candidates: Sequence[BoostParams]) -> FittedCandidates:
        from engine.learners.stochastic_boosting.model import Booster

        def fit_path(path: Sequence[BoostParams]) -> FittedCandidates:
            return Booster(train, path[0]).fit([params.n_estimators for params in path])

        return fit_each_path(self, candidates, fit_path)

    def predict_stages(
        self, train: TrainingSet, candidates: Sequence[BoostParams], x: Floats
    ) -> Iterator[Predictions]:
        from engine.learners.stochastic_boosting.model import Booster

        return Booster(train, candidates[0]).predict_stages([params.n_estimators for params in candidates], x)

    def restore(self, params: BoostParams, state: State) -> FittedCandidates:
        from engine.learners.stochastic_boosting.model import BoostedCompleteTrees

        return BoostedCompleteTrees.restore(params, state)

    def validate_size(self, params: BoostParams, size: ProblemSize) -> None:
        if params.loss != "squared_error" and not isinstance(size.target, RegressionTarget):
            raise InputError(
                f"loss: {params.loss!r} is for regression; got a {size.target.task} target. Omit `loss`."
            )

    def interpolates_training_rows(self, params: BoostParams) -> bool:
        return True

    def get_encoding(self, params: BoostParams) -> Encoding:
        return "one_hot" if params.top_features or params.forward_features else "codes"

    def get_shared_fit_key(self, params: BoostParams) -> Hashable:
        return tuple(value for name, value in params if name != "n_estimators")

    def get_complexity_key(self, params: BoostParams) -> tuple[float, ...]:
        return params.max_depth, params.n_estimators * params.learning_rate, -params.l2_regularization

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        return {"n_estimators": list_step_counts(16, 256 if size.n_rows < 200 else 1024)}

    def estimate_fit(self, candidates: Sequence[BoostParams], size: ProblemSize) -> FitEstimate:
        n_rows, n_outputs = size.n_rows, size.target.output_count if size.target.output_count > 2 else 1
        longest_candidates = {
            self.get_shared_fit_key(p): p for p in sorted(candidates, key=lambda p: p.n_estimators)
        }
        element_count = n_rows * size.n_columns
        seconds, memory_bytes = 0.0, 3.0 * element_count + n_rows * (64 + 48 * n_outputs)
        for params in longest_candidates.values():
            columns_per_level = math.ceil(params.colsample_bylevel * size.n_columns)
            window_size, n_leaves = min(params.subsample * n_rows, params.max_samples), 2**params.max_depth
            round_seconds = estimate_seconds(
                "stochastic_boosting",
                histograms=columns_per_level * params.max_depth,
                histogram_updates=columns_per_level * params.max_depth * window_size,
                thresholds=columns_per_level * n_leaves * params.n_cuts,
                rows=n_rows,
                score_updates=n_outputs * (n_rows + 4 * n_leaves),
            )
            setup_seconds = estimate_seconds(
                "stochastic_boosting",
                calls=1,
                binned_elements=element_count,
                additive_fits=params.start == "additive",
            )
            seconds += setup_seconds + params.n_estimators * round_seconds
            memory_bytes += params.n_estimators * n_leaves * (5 + 4 * n_outputs)
        return FitEstimate(seconds, memory_bytes)
