"""The `rectangle` learner."""

from collections.abc import Sequence
from typing import Any

from engine.learners.base import FitEstimate, FittedCandidates, Learner, ProblemSize, State, TrainingSet
from engine.learners.rectangle.params import BOUNDARIES, RectangleParams
from engine.runtime.timing import estimate_seconds


class RectangleLearner(Learner[RectangleParams]):
    name = "rectangle"
    params = RectangleParams
    tasks = ("classification",)
    use_cases = (
        "A class that is a range of each column at once, such as a tolerance window. Easy to read and audit."
    )
    capacity = "Low: one axis-aligned box for each class. Its VC dimension is 2 x columns."
    scaling = (
        "Time grows with rows x columns x classes, and by log(rows) more when no rectangle is consistent."
    )
    complexity_rank = 12
    is_scale_invariant = True

    def fit(self, train: TrainingSet, candidates: Sequence[RectangleParams]) -> FittedCandidates:
        from engine.learners.rectangle.model import FittedRectangles

        return FittedRectangles.fit(train, candidates)

    def restore(self, params: RectangleParams, state: State) -> FittedCandidates:
        from engine.learners.rectangle.model import FittedRectangles

        return FittedRectangles.restore(params, state)

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        return {"boundary": list(BOUNDARIES)}

    def estimate_fit(self, candidates: Sequence[RectangleParams], size: ProblemSize) -> FitEstimate:
        n_classes = size.target.output_count
        element_count, n_concepts = size.n_rows * size.n_columns, n_classes if n_classes > 2 else 1
        seconds = n_concepts * estimate_seconds("rectangle", concepts=1, elements=element_count)
        return FitEstimate(seconds, 20 * element_count + 16 * size.n_rows * n_classes)

    def get_complexity_key(self, params: RectangleParams) -> tuple[float, ...]:
        """Return a key that prefers `max_margin`, since all three boundaries are equally complex."""
        return (("max_margin", "specific", "general").index(params.boundary),)

    def get_vc_dimension(self, params: RectangleParams, n_columns: int) -> int | None:
        return 2 * n_columns
