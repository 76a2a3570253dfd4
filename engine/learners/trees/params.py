"""The parameters of trees and forests."""

import math
from typing import Annotated, Literal

from pydantic import Field

from engine.features.config import Params

MAX_DEPTH = 10_000
MAX_TREES = 10_000
MAX_ROWS = 10**9

Count = Annotated[int, Field(ge=1, le=MAX_ROWS, strict=True)]
Fraction = Annotated[float, Field(gt=0, le=1)]


class GrowthParams(Params):
    """The parameters that limit the growth of any tree."""

    max_depth: int | None = Field(default=None, ge=1, le=MAX_DEPTH)
    """The maximum number of splits between the root and a leaf. Null grows until each leaf is pure or too small."""
    min_samples_leaf: int = Field(default=1, ge=1, le=MAX_ROWS)
    """The minimum number of training rows in a leaf, regardless of their weights."""
    min_samples_split: int = Field(default=2, ge=2, le=MAX_ROWS)
    """The minimum number of training rows required to split a node."""
    max_features: Count | Fraction | Literal["auto", "sqrt", "log2"] | None = "auto"
    """The number of encoded columns sampled for each split: a count (3), a fraction (0.5), or null for all.
    `auto` is `sqrt` for classification and all for regression."""

    @property
    def depth_limit(self) -> int:
        return self.max_depth or MAX_ROWS

    @property
    def effective_min_samples_split(self) -> int:
        return max(self.min_samples_split, 2 * self.min_samples_leaf)


class CartParams(GrowthParams):
    """For trees that search for the best threshold."""

    criterion: Literal["gini", "entropy"] = "gini"
    """The impurity that a classification split minimizes. Regression always minimizes the squared error."""


class TreeParams(CartParams):
    max_features: Count | Fraction | Literal["sqrt", "log2"] | None = None
    """The number of encoded columns sampled for each split: a count (3), a fraction (0.5), or null for all."""


class ForestParams(CartParams):
    n_estimators: int = Field(default=100, ge=1, le=MAX_TREES)
    """The number of trees, each grown on a bootstrap sample of the rows."""


class ExtraTreesParams(GrowthParams):
    n_estimators: int = Field(default=100, ge=1, le=MAX_TREES)
    """The number of trees."""
    max_samples: Count | Fraction | None = None
    """The rows sampled for each tree, without replacement: a count (10000), a fraction (0.5), or null for all."""

    def count_rows_per_tree(self, n_rows: int) -> int:
        if isinstance(self.max_samples, float):
            return max(round(self.max_samples * n_rows), 1)
        return min(self.max_samples or n_rows, n_rows)


def resolve_max_features(max_features: float | str | None, n_columns: int, is_classification: bool) -> int:
    """Return the number of columns, out of `n_columns`, that `max_features` samples for each split."""
    if max_features == "sqrt" or (max_features == "auto" and is_classification):
        return max(math.isqrt(n_columns), 1)
    if max_features == "log2":
        return max(n_columns.bit_length() - 1, 1)
    if isinstance(max_features, float):
        return max(int(max_features * n_columns), 1)
    return min(max_features, n_columns) if isinstance(max_features, int) else n_columns
