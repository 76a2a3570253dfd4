"""Missing-value indicators for numeric features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.features.config import PreprocessingConfig
from engine.features.encoders.base import Encoder, EncoderStep
from engine.features.training import TrainingRows
from engine.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class MissingIndicatorEncoder(Encoder):
    """1 where the feature is missing, and otherwise 0."""

    name = "gap_indicator"

    @classmethod
    def plan_steps(
        cls, training: TrainingRows, config: PreprocessingConfig, is_available: Bools
    ) -> list[EncoderStep]:
        inputs = training.inputs
        features = inputs.numeric_features[inputs.has_missing_values & is_available[inputs.numeric_features]]
        if not config.gap_indicators or not len(features):
            return []

        def fit() -> tuple[Encoder, None]:
            missing_counts = np.isnan(inputs.take_numeric(features, training.rows)).sum(axis=0)
            return cls(features[(missing_counts > 0) & (missing_counts < len(training.rows))]), None

        return [EncoderStep(features.tobytes(), len(features), fit)]

    @property
    def source_features(self) -> Ints:
        return self.features

    def get_suffixes(self, features: Sequence[Feature]) -> list[str]:
        return [".missing"] * len(self.features)

    def encode(self, inputs: RawFeatures, rows: Ints) -> Floats:
        return np.isnan(inputs.take_numeric(self.features, rows)).astype(np.float64)
