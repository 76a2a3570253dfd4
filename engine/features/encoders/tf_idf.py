"""Sparse encoding of free text: one TF-IDF column for each word and bigram."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.features.config import PreprocessingConfig
from engine.features.encoders.base import Encoder, EncoderStep
from engine.features.encoders.vocabulary import MAX_TERMS, VocabularyEncoder, fit_vocabulary
from engine.features.training import TrainingRows
from engine.runtime.arrays import Bools, Ints


@dataclass(frozen=True, eq=False)
class TfIdfEncoder(VocabularyEncoder):
    name = "tf_idf"
    is_sparse = True

    @classmethod
    def plan_steps(
        cls, training: TrainingRows, config: PreprocessingConfig, is_available: Bools
    ) -> list[EncoderStep]:
        def fit(feature: int) -> tuple[Encoder, Any]:
            vocabulary, x = fit_vocabulary(training, feature)
            return cls(*vocabulary), training.expand_duplicates(x)

        steps = []
        for feature, texts in training.inputs.texts.items():
            if config.view == "sparse" and is_available[feature]:
                # About one term in ten is new and occurs again.
                n_terms = min(int(texts.terms_per_row * len(training.rows) / 10), MAX_TERMS)
                steps.append(
                    EncoderStep(
                        feature, 0, partial(fit, feature), np.array([feature]), n_terms, texts.terms_per_row
                    )
                )
        return steps

    @property
    def source_features(self) -> Ints:
        return self.features.repeat(len(self.idf))

    def get_suffixes(self, features: Sequence[Feature]) -> list[str]:
        return [f":{term}" for term in self.get_term_names()]

    def encode(self, inputs: RawFeatures, rows: Ints) -> Any:
        return self.compute_tf_idf(inputs, rows)
