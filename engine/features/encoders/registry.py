"""Every encoder, by name. Adding one takes its module and a line here."""

from collections.abc import Hashable

from engine.features.config import PreprocessingConfig
from engine.features.encoders.base import Encoder, EncoderStep
from engine.features.encoders.calendar import CalendarEncoder
from engine.features.encoders.missing_indicators import MissingIndicatorEncoder
from engine.features.encoders.ranks import RankEncoder
from engine.features.encoders.sparse_one_hot import SparseOneHotEncoder
from engine.features.encoders.splines import SplineEncoder
from engine.features.encoders.target_encoding import TargetEncoder
from engine.features.encoders.text_scores import TextScoreEncoder
from engine.features.encoders.tf_idf import TfIdfEncoder
from engine.features.encoders.trend import TrendEncoder
from engine.features.training import TrainingRows
from engine.runtime.arrays import Bools

# In column order. A feature that one encoder replaces is not available to those after it.
_ENCODER_TYPES: list[type[Encoder]] = [
    CalendarEncoder,
    MissingIndicatorEncoder,
    TrendEncoder,
    SplineEncoder,
    RankEncoder,
    SparseOneHotEncoder,
    TargetEncoder,
    TfIdfEncoder,
    TextScoreEncoder,
]

ENCODERS = {encoder.name: encoder for encoder in _ENCODER_TYPES}


def plan_steps(
    training: TrainingRows, config: PreprocessingConfig
) -> tuple[dict[tuple[type[Encoder], Hashable], EncoderStep], Bools]:
    """Return the steps of `config` by unique key, and a mask of the features that no encoder replaces."""
    is_passthrough = config.get_feature_mask(len(training.inputs.features))
    steps: dict[tuple[type[Encoder], Hashable], EncoderStep] = {}
    for encoder in _ENCODER_TYPES:
        for step in encoder.plan_steps(training, config, is_passthrough):
            steps[encoder, step.key] = step
            is_passthrough[step.replaced_features] = False
    return steps, is_passthrough
