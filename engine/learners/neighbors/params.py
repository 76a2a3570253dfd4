"""The parameters of `knn` and `locally_weighted`."""

import math
from typing import Annotated, Literal

from pydantic import Field

from engine.features.config import ScaledParams


class KnnParams(ScaledParams):
    n_neighbors: int = Field(default=5, ge=1, le=10**9)
    """The number of training rows that vote. Rows tied at the last distance share the remaining votes equally."""
    weights: Literal["uniform", "distance"] = "uniform"
    """With `distance`, a vote has weight 1 / distance; if any rows are at distance zero, only they vote."""


class LocalParams(ScaledParams):
    bandwidth: Annotated[float, Field(ge=1e-100, le=1e100)] | Literal["auto"] = "auto"
    """h in a row's weight, exp(-distance^2 / 2h^2). `auto` depends on the row count and the total variance."""
    order: int = Field(default=0, ge=0, le=1)
    """0 is the weighted average (Nadaraya-Watson); 1 is a weighted linear fit around each predicted row."""


def compute_default_bandwidth(n_rows: int, n_columns: int, total_variance: float, order: int) -> float:
    """Return a bandwidth by Scott's rate on `total_variance`. It is wider for `order` 1, which needs more rows."""
    return float(
        0.5 * math.sqrt(total_variance or 1.0) * n_rows ** (-1 / (n_columns + 4)) * n_columns ** (order / 4)
    )
