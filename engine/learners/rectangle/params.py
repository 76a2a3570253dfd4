"""The parameters of the rectangle learner."""

from typing import Literal, get_args

from engine.features.config import Params

Boundary = Literal["specific", "max_margin", "general"]
BOUNDARIES: tuple[Boundary, ...] = get_args(Boundary)


class RectangleParams(Params):
    boundary: Boundary = "max_margin"
    """`specific` is the tightest rectangle S, `general` a maximal one G, and `max_margin` lies halfway."""
