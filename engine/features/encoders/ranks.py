"""Encoding of numeric features as the normal scores of their ranks in the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.features.config import PreprocessingConfig
from engine.features.encoders.base import Encoder, EncoderStep
from engine.features.training import TrainingRows
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.stored_keys import Key

KNOT_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, 33))) / 2
"""The quantiles that become knots. They are denser in the tails, where values are far apart."""
_MAX_SAMPLE_SIZE = 4096


def compute_quantile_knots(training: TrainingRows, features: Ints) -> tuple[Floats, Floats]:
    """Return two (features, knots) arrays: the ascending knots, and the fraction of rows below each.

    Ties count half. A large training set is subsampled, and weights are not used.
    """

    def compute() -> tuple[Floats, Floats]:
        from engine.features.encoders.kernels import compute_knots

        rows = training.rows
        if len(rows) > _MAX_SAMPLE_SIZE:
            rows = rows[np.random.default_rng(0).integers(len(rows), size=_MAX_SAMPLE_SIZE)]
        sorted_values = training.inputs.take_numeric(features, rows).T.copy()
        sorted_values[np.isnan(sorted_values)] = np.inf  # NaN would turn off NumPy's vector sort.
        sorted_values.sort(axis=1)
        return compute_knots(sorted_values, KNOT_QUANTILES)

    return training.memo.get(("quantile knots", features.tobytes()), compute)


@dataclass(frozen=True, eq=False)
class RankEncoder(Encoder):
    """Linear between knots, and constant beyond the first and the last. A missing value maps to the middle knot."""

    name = "ranks"
    is_scaled = True

    knots: Annotated[Floats, Key("knots")]
    """(features, knots), ascending."""
    knot_values: Annotated[Floats, Key("heights")]

    @classmethod
    def plan_steps(
        cls, training: TrainingRows, config: PreprocessingConfig, is_available: Bools
    ) -> list[EncoderStep]:
        features = training.inputs.numeric_features[is_available[training.inputs.numeric_features]]
        if not config.ranks or not len(features):
            return []

        def fit() -> tuple[Encoder, None]:
            from scipy.special import ndtri

            knots, rank_fractions = compute_quantile_knots(training, features)
            return cls(features, knots, ndtri(0.005 + 0.99 * rank_fractions)), None

        return [EncoderStep(features.tobytes(), len(features), fit, features)]

    @property
    def source_features(self) -> Ints:
        return self.features

    def get_suffixes(self, features: Sequence[Feature]) -> list[str]:
        return [".rank"] * len(self.features)

    def encode(self, inputs: RawFeatures, rows: Ints) -> Floats:
        from engine.features.encoders.kernels import interpolate_columns

        x, knot_values = inputs.take_numeric(self.features, rows), self.knot_values[..., None]
        return interpolate_columns(
            x,
            self.knots,
            knot_values,
            np.ones_like(self.features),
            knot_values[:, len(KNOT_QUANTILES) // 2].copy(),
        )
