"""The parameters of the Bayesian classifiers."""

import math
from typing import Annotated, Literal

from pydantic import Field

from engine.features.config import Params

_ROWS_PER_TABLE_ENTRY = 10


class SmoothedParams(Params):
    alpha: float = Field(default=1.0, ge=0, le=1e12)
    """Added to every count of a level. 0 is maximum likelihood; above 0 is MAP under a Dirichlet prior."""


class NaiveBayesParams(SmoothedParams):
    var_smoothing: float = Field(default=1e-9, ge=0, le=1e12)
    """This fraction of the largest variance of a numeric column is added to every variance."""


def is_additive(params: NaiveBayesParams) -> bool:
    """Return whether sums over the raw features suffice to fit `params`."""
    return params.degree == 1 and not (params.top_features or params.forward_features)


class BayesNetParams(SmoothedParams):
    n_bins: Annotated[int, Field(ge=2, le=64)] | Literal["auto"] = "auto"
    """The number of quantile bins per numeric column. `auto` is 3 to 10, increasing with the row count."""

    def resolve_bin_count(self, n_rows: int, n_classes: int) -> int:
        if self.n_bins != "auto":
            return self.n_bins
        return min(max(math.isqrt(n_rows // (_ROWS_PER_TABLE_ENTRY * n_classes)), 3), 10)
