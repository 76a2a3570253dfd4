"""The parameters of `stochastic_boosting`."""

from typing import Literal

from pydantic import Field

from engine.features.config import Params
from engine.learners.trees.params import MAX_TREES

MAX_DEPTH = 8
"""A row's leaf index is stored in one byte."""


class StochasticBoostingParams(Params):
    n_estimators: int = Field(default=300, ge=1, le=MAX_TREES)
    """The number of boosting rounds. There is no early stopping: put this in the grid to tune it."""
    learning_rate: float = Field(default=0.05, gt=0, le=1)
    """The factor that multiplies each tree's leaf values."""
    max_depth: int = Field(default=6, ge=1, le=MAX_DEPTH)
    """The depth of every tree."""
    symmetric: bool = True
    """Whether all the nodes of a level share one split, which gives smoother fits."""
    subsample: float = Field(default=0.7, gt=0, le=1)
    """The fraction of rows sampled to choose each tree's splits. Leaf values use all rows."""
    max_samples: int = Field(default=20_000, ge=1, le=10**7)
    """The maximum number of rows sampled to choose a tree's splits."""
    colsample_bylevel: float = Field(default=0.4, gt=0, le=1)
    """The fraction of columns sampled for each level."""
    recall: float = Field(default=0, ge=0, le=0.9)
    """The fraction of each level's columns that is sampled from recent splits. It helps where few of many matter."""
    n_cuts: int = Field(default=16, ge=1, le=255)
    """The maximum number of thresholds per column and level. They are evenly spaced in bins, at a random offset."""
    l2_regularization: float = Field(default=5, ge=0.01, le=1e9)
    """The shrinkage of each node's value toward its parent's, as a number of rows."""
    loss: Literal["squared_error", "poisson", "gamma"] = "squared_error"
    """For regression. `poisson` and `gamma` use a log link, which suits counts and prices. Each loss estimates the
    mean. A target with negative values is shifted first. With zeros, `gamma` uses the Poisson loss."""
    start: Literal["constant", "additive"] = "constant"
    """The initial estimator that the trees correct: the mean, or a sum of smooth functions of each column."""
