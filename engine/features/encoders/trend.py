"""Encoding of the feature in the `time` role, which in new rows is always beyond the training range."""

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

_RECENT_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class TrendEncoder(Encoder):
    """The time, with dates as days since 1970. `latest` replaces a missing time, and caps it unless `extrapolates`.

    A tree would extend the noise of its last few rows to the whole future, and a kernel would decay to the mean. For
    them the most recent training rows and all later rows share one value. `degree` is never applied to a trend.
    """

    name = "trend"
    is_scaled = True

    latest: Annotated[float, Key("latest")]
    extrapolates: Annotated[bool, Key("goes_on")]
    """Whether later times keep their value, so that a linear model extrapolates."""

    @classmethod
    def plan_steps(
        cls, training: TrainingRows, config: PreprocessingConfig, is_available: Bools
    ) -> list[EncoderStep]:
        inputs, time_name = training.inputs, training.data.role_names.get("time")
        available_features = (
            inputs.numeric_features[is_available[inputs.numeric_features]]
            if time_name
            else inputs.numeric_features[:0]
        )
        features = available_features[
            [inputs.features[index].name == time_name for index in available_features]
        ]
        extrapolates = config.view not in ("ordered", "smooth")

        def fit() -> tuple[Encoder, None]:
            times = inputs.take_numeric(features, training.rows)
            latest = np.quantile(times, 1 if extrapolates else 1 - _RECENT_FRACTION, method="higher")
            return cls(features, float(latest), extrapolates), None

        return [EncoderStep(extrapolates, 1, fit, features)] if len(features) else []

    @property
    def source_features(self) -> Ints:
        return self.features

    def get_suffixes(self, features: Sequence[Feature]) -> list[str]:
        return [""]

    def encode(self, inputs: RawFeatures, rows: Ints) -> Floats:
        times = inputs.take_numeric(self.features, rows)
        return (
            np.where(np.isnan(times), self.latest, times)
            if self.extrapolates
            else np.fmin(times, self.latest)
        )
