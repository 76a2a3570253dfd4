"""Sparse one-hot encoding of high-cardinality categorical features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.features.config import PreprocessingConfig
from engine.features.encoders.base import Encoder, EncoderStep
from engine.features.encoders.target_encoding import find_high_cardinality_features
from engine.features.levels import get_slot_name
from engine.features.training import TrainingRows
from engine.runtime.arrays import Bools, Ints
from engine.runtime.stored_keys import Key


@dataclass(frozen=True, eq=False)
class SparseOneHotEncoder(Encoder):
    """One feature. A level absent from the training rows has no column, so it adds nothing to a prediction."""

    name = "sparse_levels"
    is_sparse = True

    column_of_code: Annotated[Ints, Key("column_of_code")]
    """For "missing", each level, and "unseen": its column, or -1."""

    @classmethod
    def plan_steps(
        cls, training: TrainingRows, config: PreprocessingConfig, is_available: Bools
    ) -> list[EncoderStep]:
        inputs = training.inputs

        def plan_step(feature: int) -> EncoderStep:
            category = inputs.categorical_features.searchsorted(feature)
            is_observed = training.level_counts[slice(*inputs.level_starts[category : category + 2])] > 0
            encoder = cls(
                np.array([feature]), np.where(is_observed, np.cumsum(is_observed) - 1, -1).astype(np.int32)
            )
            return EncoderStep(
                feature, 0, lambda: (encoder, None), encoder.features, int(is_observed.sum()), 1
            )

        if config.view != "sparse":
            return []
        return [
            plan_step(feature)
            for feature in find_high_cardinality_features(training, config, is_available).tolist()
        ]

    @property
    def source_features(self) -> Ints:
        return self.features.repeat(self.column_of_code.max() + 1)

    def get_suffixes(self, features: Sequence[Feature]) -> list[str]:
        feature = features[int(self.features[0])]
        return [
            f"={get_slot_name(feature, code)}" for code in np.flatnonzero(self.column_of_code >= 0).tolist()
        ]

    def encode(self, inputs: RawFeatures, rows: Ints) -> Any:
        from scipy.sparse import csr_array

        level_start = inputs.level_starts[inputs.categorical_features.searchsorted(self.features[0])]
        columns = self.column_of_code[inputs.take_codes(self.features, rows)[:, 0] - level_start]
        starts = np.append(0, np.cumsum(columns >= 0)).astype(np.int32)
        shape = len(rows), self.column_of_code.max() + 1
        return csr_array((np.ones(starts[-1]), columns[columns >= 0], starts), shape)
