"""Global boosted trees on scaled lags and covariates, direct in the step, which is a feature."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from engine.learners.base import State
from engine.learners.boosting.bins import BinnedFeatures
from engine.learners.boosting.params import BoostingParams
from engine.learners.forecasting.lag_features import build_row_features
from engine.learners.forecasting.training import TrainingWindows, compute_local_forecasts, sample_by_weight
from engine.learners.forecasting.windows import ForecastRows
from engine.learners.losses import HuberLoss
from engine.learners.trees.traversal import Trees
from engine.runtime.arrays import Floats
from engine.runtime.stored_keys import NO_KEY, Key, dump_fields, load_fields

_MAX_ROW_COUNT, _MAX_ELEMENT_COUNT = 120_000, 8_000_000
_BIN_COUNT, _BIN_SAMPLE_SIZE = 63, 10_000
_MIN_ROUND_COUNT, _MAX_ROUND_COUNT = 30, 150
_MIN_ORIGINS_PER_LEAF = 10
_HUBER_DELTAS = 0.45, 8.0
"""In typical residuals: for the absolute error, and for the squared error."""


def _bin_columns(x: Floats) -> BinnedFeatures:
    """Return `x` cut at quantiles of an even sample of its rows. Repeated quantiles leave bins empty."""
    sample = np.sort(x[:: len(x) // _BIN_SAMPLE_SIZE + 1], axis=0)
    edges = np.ascontiguousarray(sample[np.arange(1, _BIN_COUNT) * len(sample) // _BIN_COUNT].T)
    bins = np.array([np.searchsorted(*pair) for pair in zip(edges, x.T, strict=True)], np.uint8)
    return BinnedFeatures(bins, edges, bins.max(axis=1).astype(np.int64) + 1)


@dataclass(frozen=True, eq=False)
class BoostedForecaster:
    base_weights: Annotated[Floats, Key("base_weights")]
    step_scales: Annotated[Floats, Key("step_scales")]
    trees: Annotated[Trees, NO_KEY]

    @classmethod
    def fit(cls, training: TrainingWindows) -> Self:
        """Return trees fitted to a bounded sample of the residuals of `training`, by the Huber loss."""
        from engine.learners.boosting.solver import BoostingTarget, run_lightgbm

        windows, panel, step_scales = training.windows, training.windows.panel, training.compute_step_scales()
        indices, step_indices = np.nonzero(training.is_observed)
        size = min(_MAX_ROW_COUNT, _MAX_ELEMENT_COUNT // (40 + 6 * panel.covariates.shape[1]))
        selected, weights = sample_by_weight(
            training.sampling_weights[indices], size, np.random.default_rng(training.seed)
        )
        indices, step_indices = indices[selected], step_indices[selected]
        if not len(selected):
            return cls(training.base_weights, step_scales, Trees.allocate_arrays(0, 0, 0, 0))
        known = panel.covariates[windows.origins[indices] + step_indices + 1, : panel.known_count]
        local_forecasts = training.local_forecasts[indices, step_indices]
        x = build_row_features(
            ForecastRows(windows, indices, step_indices + 1, known),
            local_forecasts,
            local_forecasts @ training.base_weights,
        )
        # The rows of one origin share their errors, so a leaf must hold several origins.
        origin_count = len(windows.origins)
        params = BoostingParams(
            n_estimators=int(np.clip(origin_count // 10, _MIN_ROUND_COUNT, _MAX_ROUND_COUNT)),
            learning_rate=0.08 if training.is_squared else 0.16,
            max_leaf_nodes=63,
            min_samples_leaf=max(100, _MIN_ORIGINS_PER_LEAF * len(x) // origin_count),
            colsample_bytree=0.5,
            random_splits=True,
        )
        y = training.residuals[indices, step_indices] / step_scales[step_indices]
        target = BoostingTarget(
            y,
            0,
            weights / weights.mean(),
            HuberLoss(_HUBER_DELTAS[training.is_squared]),
            np.zeros((len(y), 1)),
        )
        trees, _ = run_lightgbm(_bin_columns(x), target, params, training.seed)
        return cls(training.base_weights, step_scales, trees)

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls(**load_fields(cls, state), trees=Trees.from_state(state))

    def dump_state(self) -> State:
        return dump_fields(self) | self.trees.to_state()

    def forecast(self, rows: ForecastRows) -> Floats:
        """Return the base forecast of `rows` plus the predicted residual."""
        local_forecasts = compute_local_forecasts(rows.windows, rows.indices, rows.steps)
        base = local_forecasts @ self.base_weights
        residuals = self.trees.sum_leaf_values(
            build_row_features(rows, local_forecasts, base), [self.trees.n_trees], 1
        )[0, :, 0]
        step_scales = self.step_scales[np.minimum(rows.steps, len(self.step_scales)) - 1]
        return np.asarray(base + rows.windows.scales[rows.indices] * step_scales * residuals)
