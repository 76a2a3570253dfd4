"""The parameters of `tabular_mlp`."""

from pydantic import Field

from engine.features.config import ScaledParams


class TabularMlpParams(ScaledParams):
    n_steps: int = Field(default=256, ge=1, le=10**6)
    """The number of batches. All of them are run: for early stopping, put this in the grid."""
    width: int = Field(default=32, ge=1, le=2048)
    """The number of units in each of the two hidden layers."""
    batch_size: int = Field(default=128, ge=1, le=10_000)
    """The number of rows in a batch, drawn with replacement."""
    learning_rate: float = Field(default=0.01, gt=0, le=1)
    """The learning rate of Adam."""
    weight_decay: float = Field(default=0.1, ge=0, le=1)
    """The fraction of each weight that a step removes, divided by the learning rate."""
    n_ramps: int = Field(default=4, ge=0, le=64)
    """The number of piecewise-linear segments of each numeric column, each between two adjacent quantiles."""
