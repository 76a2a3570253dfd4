"""The concatenated output of a model's dense encoders, or of its sparse encoders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.features.encoders.base import Encoder
from engine.features.encoders.registry import ENCODERS
from engine.features.mixed_matrix import Matrix
from engine.runtime.arrays import Array, Ints


def select_by_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the `arrays` whose keys start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


@dataclass(frozen=True, eq=False)
class EncoderUnion:
    encoders: Sequence[Encoder]
    selected_columns: Ints
    """The indices of the columns that feature selection retained, in the concatenation of all encoders' columns."""

    @staticmethod
    def from_encoders(encoders: Sequence[Encoder]) -> EncoderUnion:
        if not encoders:
            return EMPTY_ENCODER_UNION
        encoders = [encoder for encoder in encoders if len(encoder.source_features)]
        return EncoderUnion(encoders, np.arange(sum(len(encoder.source_features) for encoder in encoders)))

    def encode(self, inputs: RawFeatures, rows: Ints) -> Matrix:
        return self.concatenate([encoder.encode(inputs, rows) for encoder in self.encoders])

    def concatenate(self, matrices: Sequence[Matrix]) -> Matrix:
        """Return the selected columns of `matrices`, which holds one matrix per encoder."""
        if len(matrices) > 1 and self.encoders[0].is_sparse:
            from scipy.sparse import hstack

            return hstack(matrices, format="csr")
        all_columns = matrices[0] if len(matrices) == 1 else np.hstack(matrices)
        return (
            all_columns
            if len(self.selected_columns) == all_columns.shape[1]
            else all_columns[:, self.selected_columns]
        )

    @property
    def encoder_indices(self) -> Ints:
        """For each selected column, the index of its encoder."""
        column_counts = np.array([len(encoder.source_features) for encoder in self.encoders], dtype=np.intp)
        return np.repeat(np.arange(len(column_counts)), column_counts)[self.selected_columns]

    @property
    def source_features(self) -> Ints:
        """For each selected column, the index of its source feature."""
        return np.concatenate(
            [self.selected_columns[:0], *(encoder.source_features for encoder in self.encoders)]
        )[self.selected_columns]

    @property
    def unscaled_columns(self) -> Ints:
        """The indices of the selected columns that `scale` does not standardize."""
        if not self.encoders:
            return self.selected_columns
        return np.flatnonzero(
            ~np.array([encoder.is_scaled for encoder in self.encoders])[self.encoder_indices]
        )

    def get_column_names(self, features: Sequence[Feature]) -> list[str]:
        suffixes = [suffix for encoder in self.encoders for suffix in encoder.get_suffixes(features)]
        return [
            features[source].name + suffixes[column]
            for column, source in zip(self.selected_columns, self.source_features, strict=True)
        ]

    def to_state(self) -> dict[str, Array]:
        state = {
            "kept": self.selected_columns,
            "names": np.array([encoder.name for encoder in self.encoders], dtype=str),
        }
        for index, encoder in enumerate(self.encoders):
            state |= {f"{index}.{name}": array for name, array in encoder.to_state().items()}
        return state

    @staticmethod
    def from_state(state: Mapping[str, Array]) -> EncoderUnion:
        if not state:
            return EMPTY_ENCODER_UNION
        indexed_names = enumerate(state["names"].tolist())
        return EncoderUnion(
            [
                ENCODERS[name].from_state(select_by_prefix(f"{index}.", state))
                for index, name in indexed_names
            ],
            state["kept"],
        )


EMPTY_ENCODER_UNION = EncoderUnion([], np.arange(0))
