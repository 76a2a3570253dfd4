"""The parameters of the multi-layer perceptron."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from engine.features.config import ScaledParams


class MlpParams(ScaledParams):
    hidden_layer_sizes: tuple[Annotated[int, Field(ge=1, le=10_000)], ...] = Field(
        default=(100,), min_length=1, max_length=20
    )
    """The number of units in each hidden layer. A single number means one layer."""
    activation: Literal["relu", "tanh", "logistic"] = "relu"
    """The activation function of the hidden units."""
    alpha: float = Field(default=1e-4, ge=0, le=1e6)
    """The L2 penalty on the weights. Larger is simpler."""
    solver: Literal["adam", "lbfgs"] = "adam"
    """`adam` trains on mini-batches. `lbfgs` uses all rows at once, and often suits small tables better."""
    max_iter: int = Field(default=200, ge=1, le=100_000)
    """The maximum number of epochs (`adam`) or iterations (`lbfgs`)."""
    learning_rate_init: float = Field(default=1e-3, gt=0, le=1)
    """The learning rate of `adam`."""
    batch_size: int = Field(default=200, ge=1)
    """The number of rows in each of `adam`'s batches."""
    tol: float = Field(default=1e-4, ge=0, le=1)
    """`adam` stops after ten epochs that lower the loss by less; `lbfgs` at a gradient this small."""

    @field_validator("hidden_layer_sizes", mode="before", json_schema_input_type=int | list[int])
    @classmethod
    def _wrap_single_size(cls, sizes: object) -> object:
        return (sizes,) if isinstance(sizes, int) else sizes
