"""A spline basis for each numeric feature, with which a linear model can fit any smooth function of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.features.config import PreprocessingConfig
from engine.features.encoders.base import Encoder, EncoderStep
from engine.features.encoders.ranks import KNOT_QUANTILES, compute_quantile_knots
from engine.features.training import TrainingRows
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.chunks import MAX_RETAINED_ELEMENT_COUNT
from engine.runtime.stored_keys import Key

_MIN_SPLINE_COUNT, _MAX_SPLINE_COUNT = 4, 20
_TARGET_COLUMN_COUNT, _MAX_COLUMN_COUNT = 240, 500
_TAIL_KNOTS = 2
"""The linear term is clipped this many knots from each end, at about the 1st and 99th percentiles."""


def _choose_spline_count(config: PreprocessingConfig, n_features: int, n_rows: int) -> int:
    if isinstance(config.splines, int):
        return config.splines
    n_columns = min(_TARGET_COLUMN_COUNT, MAX_RETAINED_ELEMENT_COUNT // n_rows)
    preferred_count = min(max(n_columns // n_features - 1, _MIN_SPLINE_COUNT), _MAX_SPLINE_COUNT)
    return min(preferred_count, max(_MAX_COLUMN_COUNT // n_features - 1, 0))


@dataclass(frozen=True, eq=False)
class SplineEncoder(Encoder):
    """Linear splines: linear between knots, constant beyond the first and the last, and zero for a missing value.

    At the knots, order 0 is the standardized value, and order k is sqrt(2) cos(k pi rank) / k, centered. So a
    uniform penalty on all columns shrinks the highest frequencies most.
    """

    name = "splines"

    knots: Annotated[Floats, Key("knots")]
    """(features, knots), ascending."""
    knot_values: Annotated[Floats, Key("heights")]
    """(features, knots, orders)."""
    order_counts: Annotated[Ints, Key("widths")]
    """The number of orders that each feature uses. A feature with few distinct values needs few."""

    @classmethod
    def plan_steps(
        cls, training: TrainingRows, config: PreprocessingConfig, is_available: Bools
    ) -> list[EncoderStep]:
        features = training.inputs.numeric_features[is_available[training.inputs.numeric_features]]
        if config.splines is None or not len(features):
            return []
        spline_count = _choose_spline_count(config, len(features), len(training.rows))

        def fit() -> tuple[Encoder, None]:
            knots, rank_fractions = compute_quantile_knots(training, features)
            orders = np.arange(1, spline_count + 1)
            linear_term = np.clip(knots, knots[:, [_TAIL_KNOTS]], knots[:, [-1 - _TAIL_KNOTS]])
            # A feature that varies only in its tails, such as a rare flag, is not clipped.
            linear_term = np.where(linear_term[:, :1] < linear_term[:, -1:], linear_term, knots)
            knot_values = np.dstack(
                [linear_term, np.cos(np.pi * rank_fractions[..., None] * orders) * (2**0.5 / orders)]
            )
            # Each knot is weighted by the fraction of rows that are nearer to it than to its neighbors.
            knot_weights = np.diff(np.convolve(KNOT_QUANTILES, [0.5, 0.5], "valid"), prepend=0, append=1)
            knot_values -= (knot_weights @ knot_values)[:, None]
            sds = np.sqrt(knot_values[..., 0] ** 2 @ knot_weights)
            knot_values[..., 0] /= np.where(sds > 0, sds, 1)[:, None]
            order_counts = np.minimum(np.count_nonzero(np.diff(knots), axis=1), spline_count + 1)
            return cls(features, knots, knot_values, order_counts), None

        return [
            EncoderStep((features.tobytes(), spline_count), len(features) * (spline_count + 1), fit, features)
        ]

    @property
    def source_features(self) -> Ints:
        return self.features.repeat(self.order_counts)

    @property
    def orders(self) -> Ints:
        """For each column, 0 for the linear term, or the order of its cosine."""
        return np.nonzero(np.arange(self.knot_values.shape[2]) < self.order_counts[:, None])[1]

    def get_suffixes(self, features: Sequence[Feature]) -> list[str]:
        return [f".spline{order}" for order in self.orders.tolist()]

    def encode(self, inputs: RawFeatures, rows: Ints) -> Floats:
        from engine.features.encoders.kernels import interpolate_columns

        x, missing_outputs = (
            inputs.take_numeric(self.features, rows),
            np.zeros((len(self.order_counts), self.knot_values.shape[2])),
        )
        return interpolate_columns(x, self.knots, self.knot_values, self.order_counts, missing_outputs)
