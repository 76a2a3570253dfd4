"""The base class of encoders: arrays, fitted on one training set, that convert features to numeric columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.features.config import PreprocessingConfig
from engine.features.mixed_matrix import Matrix
from engine.features.training import TrainingRows
from engine.runtime.arrays import Array, Bools, Ints
from engine.runtime.stored_keys import Key, dump_fields, load_fields


@dataclass(frozen=True, eq=False)
class EncoderStep:
    """An encoder that a config requires, before it is fitted."""

    key: Hashable
    """Steps of one encoder class with equal keys give the same encoder on the same rows."""
    n_columns: int
    """The estimated number of dense columns."""
    fit: Callable[[], tuple[Encoder, Matrix | None]]
    """Returns the encoder, and optionally its training columns. An encoder that uses the target cross-fits them."""
    replaced_features: Ints = field(default_factory=lambda: np.empty(0, np.intp))
    """The features that reach the learner only through this encoder."""
    n_sparse_columns: int = 0
    """The estimated number of sparse columns."""
    sparse_entries_per_row: float = 0
    """The estimated number of sparse entries processed per row."""


@dataclass(frozen=True, eq=False)
class Encoder(ABC):
    """Every field is an array or a scalar with a `Key`. Later releases must keep reading the stored fields."""

    name: ClassVar[str]
    """Identifies the encoder in stored models and in a result's `used_as`."""
    is_scaled: ClassVar[bool] = False
    """Whether `scale` standardizes its columns. Otherwise they already have a suitable scale."""
    is_sparse: ClassVar[bool] = False
    uses_target: ClassVar[bool] = False

    features: Annotated[Ints, Key("features")]
    """The ascending indices of the features that it reads."""

    @classmethod
    @abstractmethod
    def plan_steps(
        cls, training: TrainingRows, config: PreprocessingConfig, is_available: Bools
    ) -> list[EncoderStep]:
        """Return this class's steps for `config`, over the features where `is_available`. It must be fast."""

    @property
    @abstractmethod
    def source_features(self) -> Ints:
        """For each column, the index of its source feature."""

    @abstractmethod
    def get_suffixes(self, features: Sequence[Feature]) -> list[str]:
        """Return, for each column, the suffix of its feature's name, such as `.weekday`."""

    @abstractmethod
    def encode(self, inputs: RawFeatures, rows: Ints) -> Matrix:
        """Return finite (rows, columns) values: an array, or a SciPy CSR array if `is_sparse`."""

    def to_state(self) -> dict[str, Array]:
        return dump_fields(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Array]) -> Self:
        return cls(**load_fields(cls, state))
