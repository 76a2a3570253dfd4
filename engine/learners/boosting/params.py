"""The parameters of boosting."""

from typing import Literal

from pydantic import Field

from engine.features.config import Params
from engine.learners.trees.params import MAX_DEPTH, MAX_ROWS, MAX_TREES, Count, Fraction

_MIN_ROWS_PER_ROUND = 30
MAX_BINS = 255
MAX_LEAVES = 4096


class BoostingParams(Params):
    n_estimators: int = Field(default=100, ge=1, le=MAX_TREES)
    """The number of boosting rounds. There is no early stopping: put this in the grid to tune it."""
    learning_rate: float = Field(default=0.1, gt=0, le=2)
    """The factor that multiplies each tree's leaf values."""
    max_leaf_nodes: int = Field(default=31, ge=2, le=MAX_LEAVES)
    """The maximum number of leaves in a tree. The split with the largest gain is made first."""
    max_depth: int | None = Field(default=None, ge=1, le=MAX_DEPTH)
    """The maximum number of splits between the root and a leaf."""
    min_samples_leaf: int = Field(default=20, ge=1, le=MAX_ROWS)
    """The minimum number of training rows in a leaf. With classes or weights, LightGBM estimates this count."""
    max_features: Count | Fraction | Literal["sqrt", "log2"] | None = None
    """The number of encoded columns sampled for each split: a count (3), a fraction (0.5), or null for all."""
    l2_regularization: float = Field(default=0, ge=0, le=1e12)
    """The L2 penalty on the leaf values."""
    max_bins: int = Field(default=MAX_BINS, ge=2, le=MAX_BINS)
    """The maximum number of bins per numeric column. Bin edges are training quantiles."""
    subsample: Fraction = 1.0
    """The fraction of rows sampled for each round. It is raised if needed to sample about 30 rows."""
    colsample_bytree: Fraction = 1.0
    """The fraction of columns sampled for each tree."""
    random_splits: bool = False
    """Whether a split evaluates one random threshold per column instead of all. The model is smoother."""
    loss: Literal["auto", "poisson", "quantile"] = "auto"
    """`auto` is the squared error or the log loss. `poisson` predicts the mean of non-negative counts or amounts.
    `quantile` predicts a quantile of the target."""
    quantile: float | None = Field(default=None, gt=0, lt=1)
    """The quantile that the `quantile` loss predicts. Null uses the job's `quantile`."""

    def get_row_fraction(self, n_rows: int) -> float:
        """Return `subsample`, raised for small `n_rows`: rows are sampled independently, so none might be drawn."""
        return min(max(self.subsample, _MIN_ROWS_PER_ROUND / n_rows), 1.0)

    def get_max_leaf_count(self, n_rows: int) -> int:
        """Return the maximum number of leaves in a tree grown on `n_rows`."""
        return max(min(self.max_leaf_nodes, 2 ** min(self.max_depth or 20, 20), n_rows), 2)
