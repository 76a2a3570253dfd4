"""Leave-one-out and leave-two-out predictions without refitting, where preprocessing would not change the fit."""

import numpy as np

from engine.data.task_data import TaskData, get_weights_or_ones
from engine.features.calendars import uses_calendar
from engine.features.config import PreprocessingConfig
from engine.features.levels import MAX_UNPOOLED_LEVELS
from engine.features.moments import compute_column_means
from engine.features.preprocessor import Preprocessor
from engine.resampling.splits import Partition
from engine.runtime.arrays import Floats, Ints

# The minimum denominator of the formulas. Below it, the held-out rows nearly determine the fit.
MIN_DENOMINATOR = 1e-6
_MAX_CONDITION = 1e9


def supports_leverage_formula(data: TaskData, config: PreprocessingConfig, penalty: float | None) -> bool:
    """Return whether holding rows out changes no imputed value, pooled level, calendar or penalty scale."""
    inputs = data.inputs
    count = config.first_features or len(inputs.features)
    if penalty is None or inputs.has_missing_values[inputs.numeric_features < count].any():
        return False
    if uses_calendar(data, config):
        return False
    if any(len(feature.levels) >= MAX_UNPOOLED_LEVELS for feature in inputs.features[:count]):
        return False
    return penalty == 0 or (not config.scale and data.weights is None)


class Leverages:
    """One config's QR factorization over a partition into single rows, which are indexed by block."""

    def __init__(self, data: TaskData, partition: Partition, config: PreprocessingConfig) -> None:
        from scipy.linalg import qr

        rows = partition.rows_by_block
        preprocessor = Preprocessor(data, rows)
        x, weights = preprocessor.fit_transform(config)[1], preprocessor.weights
        self._sqrt_weights = np.sqrt(get_weights_or_ones(weights, len(rows)))
        design = np.empty((len(rows), 1 + x.shape[1]), order="F")
        design[:, 0] = 1
        np.subtract(x, compute_column_means(x, weights), out=design[:, 1:])
        del x
        design *= self._sqrt_weights[:, None]
        self._q, self._r = qr(design, mode="economic", overwrite_a=True, check_finite=False)
        self._y = data.y[rows]
        self._target = (self._y - self._y.mean()) * self._sqrt_weights
        self._cached_hat: tuple[float, tuple[Floats, Floats, Floats] | None] | None = None

    def _factorize_hat_matrix(self, penalty: float) -> tuple[Floats, Floats, Floats] | None:
        """Return a factor of the hat matrix, one minus its diagonal, and the residuals, or None if it is singular."""
        cached = self._cached_hat
        if cached is None or cached[0] != penalty:
            factor, r = self._q, self._r
            if penalty:
                rotation, r = np.linalg.qr(np.vstack([r, np.sqrt(penalty) * np.eye(r.shape[1])[1:]]))
                factor = factor @ rotation[: factor.shape[1]]
            equilibrated = r / np.linalg.norm(r, axis=0)
            cached = penalty, None
            if (
                len(r) == r.shape[1]
                and np.isfinite(equilibrated).all()
                and np.linalg.cond(equilibrated) < _MAX_CONDITION
            ):
                residuals = self._target - factor @ (self._target @ factor)
                cached = penalty, (factor, 1 - np.einsum("ij,ij->i", factor, factor), residuals)
            self._cached_hat = cached
        return cached[1]

    def predict(self, held_out_rows: Ints, penalty: float, out: Floats) -> None:
        """Write to `out` predictions for (splits, one or two) `held_out_rows`, with NaN where a refit is needed."""
        hat = self._factorize_hat_matrix(penalty)
        if hat is None:
            out[...] = np.nan
        elif held_out_rows.shape[1] == 1:
            _, one_minus_leverage, residuals = hat
            rows = held_out_rows[:, 0]
            errors = np.where(
                one_minus_leverage[rows] > MIN_DENOMINATOR, residuals[rows] / one_minus_leverage[rows], np.nan
            )
            out[:, 0] = self._y[rows] - errors / self._sqrt_weights[rows]
        else:
            from engine.learners.linear.leave_two_out import predict_leave_two_out

            factor, one_minus_leverage, residuals = hat
            factor, pairs = np.ascontiguousarray(factor), np.ascontiguousarray(held_out_rows, dtype=np.int64)
            predict_leave_two_out(
                factor,
                one_minus_leverage,
                residuals,
                self._y,
                1 / self._sqrt_weights,
                pairs,
                MIN_DENOMINATOR,
                out,
            )
