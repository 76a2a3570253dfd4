"""One version space of rectangles for each concept, and the predictions that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import Target, require_classification
from engine.data.task_data import get_weights_or_ones
from engine.features.transform import Transform
from engine.learners.base import FittedCandidates, State, TrainingSet
from engine.learners.description import Rectangle, Span
from engine.learners.rectangle import boxes
from engine.learners.rectangle.error_minimization import find_best_box_rows
from engine.learners.rectangle.params import BOUNDARIES, RectangleParams
from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.runtime.parallel import map_threads
from engine.runtime.stored_keys import Key, dump_fields, load_fields
from engine.schema import Finding


@dataclass(frozen=True, eq=False)
class VersionSpaces:
    """Arrays with one entry per concept: the positive class or, with more than two classes, each class."""

    class_indices: Annotated[Ints, Key("labels")]
    specific: Annotated[Floats, Key("specific")]
    general: Annotated[Floats, Key("general")]
    inside_probabilities: Annotated[Floats, Key("inside_shares")]
    """(concepts, classes): each class's fraction of the training weight inside S."""
    errors: Annotated[Floats, Key("errors")]
    is_proven_optimal: Annotated[Bools, Key("is_proven")]
    outside_weights: Annotated[Floats, Key("outside_weights")]
    """(classes): the training weight outside every S."""


def _fit_concept(
    x: Floats, y: Array, weights: Floats, class_index: int
) -> tuple[Floats, Floats, Bools, bool]:
    """Return S and G for class `class_index`, the mask of the rows inside S, and whether S is proven optimal."""
    is_positive, is_proven_optimal = y == class_index, True
    specific = boxes.compute_bounding_box(x, is_positive)
    distances = boxes.compute_signed_distances(x, specific)
    if (~is_positive & (distances <= 0)).any():
        # An optimal box lies within the positive rows' bounding box, so rows outside it are not searched.
        candidate_rows = np.flatnonzero(distances <= 0)
        inside, is_proven_optimal = find_best_box_rows(
            x[candidate_rows], np.where(is_positive, weights, -weights)[candidate_rows]
        )
        is_selected = np.zeros(len(x), dtype=bool)
        is_selected[candidate_rows[inside]] = True
        specific = boxes.compute_bounding_box(x, is_selected & is_positive)
        distances = boxes.compute_signed_distances(x, specific)
    return (
        specific,
        boxes.compute_general_boundary(x, specific, ~is_positive, distances),
        distances <= 0,
        is_proven_optimal,
    )


class FittedRectangles(FittedCandidates):
    def __init__(self, spaces: VersionSpaces, candidates: Sequence[RectangleParams]) -> None:
        self._spaces = spaces
        self._boundaries = [BOUNDARIES.index(params.boundary) for params in candidates]
        self._boxes = [
            boxes.build_closed_boundaries(*pair) for pair in zip(spaces.specific, spaces.general, strict=True)
        ]

    @classmethod
    def fit(cls, train: TrainingSet, candidates: Sequence[RectangleParams]) -> Self:
        target = require_classification(train.target)
        y, n_classes, positive_index = train.y, target.class_count, target.positive_index
        weights = get_weights_or_ones(train.weights, len(y))
        class_indices = np.arange(n_classes) if positive_index is None else np.array([positive_index])
        concepts = map_threads(partial(_fit_concept, train.x, y, weights), class_indices.tolist())
        specific, general, inside, is_proven_optimal = map(np.array, zip(*concepts, strict=True))
        inside_weights = np.array([np.bincount(y, weights * is_inside, n_classes) for is_inside in inside])
        totals = inside_weights.sum(axis=1, keepdims=True)
        errors = [
            weights[is_inside != (y == class_index)].sum() / len(y)
            for is_inside, class_index in zip(inside, class_indices, strict=True)
        ]
        outside_weights = np.bincount(y, weights * ~inside.any(axis=0), n_classes)
        probabilities = inside_weights / np.where(totals > 0, totals, 1)
        return cls(
            VersionSpaces(
                class_indices,
                specific,
                general,
                probabilities,
                np.array(errors),
                is_proven_optimal,
                outside_weights,
            ),
            candidates,
        )

    @classmethod
    def restore(cls, params: RectangleParams, state: State) -> Self:
        return cls(VersionSpaces(**load_fields(VersionSpaces, state)), [params])

    def to_state(self, index: int) -> State:
        return dump_fields(self._spaces)

    def predict(self, x: Floats) -> Predictions:
        probabilities = np.vstack([self._spaces.inside_probabilities, self._compute_outside_probabilities()])
        concept_indices = [self._assign_concepts(x, boundary) for boundary in self._boundaries]
        return Predictions.from_probabilities(probabilities[np.array(concept_indices)])

    def _assign_concepts(self, x: Floats, boundary: int) -> Ints:
        """Return the concept index of each row of `x`, or the concept count for a row that matches none."""
        spaces, is_inside = (
            self._spaces,
            np.array([boxes.is_inside(x, boundaries[boundary]) for boundaries in self._boxes]),
        )
        if len(is_inside) == 1:
            return np.where(is_inside[0], 0, 1)
        purities = (
            is_inside * spaces.inside_probabilities[np.arange(len(is_inside)), spaces.class_indices][:, None]
        )
        distances = np.array([boxes.compute_signed_distances(x, boundaries[0]) for boundaries in self._boxes])
        nearest = np.where(purities == purities.max(axis=0), distances, np.inf).argmin(axis=0)
        return np.where(is_inside.any(axis=0) | ~spaces.outside_weights.any(), nearest, len(is_inside))

    def _compute_outside_probabilities(self) -> Floats:
        spaces = self._spaces
        probabilities = spaces.outside_weights / (spaces.outside_weights.sum() or 1)
        if len(spaces.class_indices) > 1:
            return probabilities
        # A row outside the rectangle is predicted negative, even if the training weights there are tied.
        positive_probability = min(probabilities[spaces.class_indices[0]], 0.5 - 1e-9)
        return np.where(
            np.arange(len(probabilities)) == spaces.class_indices[0],
            positive_probability,
            1 - positive_probability,
        )

    def annotate(self, x: Floats) -> dict[str, Array]:
        is_in_doubt = [
            boxes.is_inside(x, boundaries[-1]) & ~boxes.is_inside(x, boundaries[0])
            for boundaries in self._boxes
        ]
        return {"in_doubt": np.any(is_in_doubt, axis=0)}

    def get_findings(self, index: int) -> list[Finding]:
        spaces = self._spaces
        if not spaces.errors.any():
            return []
        search_note = (
            "The one of least training error is used."
            if spaces.is_proven_optimal.all()
            else "The one of least training error that a search found is used; a better one may exist."
        )
        message = f"No rectangle is consistent with the training rows, so the PAC bounds do not apply. {search_note}"
        return [Finding(code="no_consistent_rectangle", message=message)]

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        def to_spans(box: Floats) -> dict[str, Span] | None:
            if boxes.is_empty(box):
                return None
            bounds = [
                transform.unscale_values(column, box[:, column]) for column in range(len(transform.names))
            ]
            finite_bounds = [[bound if np.isfinite(bound) else None for bound in pair] for pair in bounds]
            return {
                name: Span(low=low, high=high)
                for name, (low, high) in zip(transform.names, finite_bounds, strict=True)
            }

        spaces, rectangles = self._spaces, []
        for concept, (specific, max_margin_box, _) in enumerate(self._boxes):
            margin = np.inf if boxes.is_empty(specific) else np.abs(max_margin_box - specific).min()
            rectangle = Rectangle(
                label=require_classification(target).classes[spaces.class_indices[concept]],
                specific=to_spans(specific),
                general=to_spans(spaces.general[concept]),
                max_margin=to_spans(max_margin_box),
                margin=margin if np.isfinite(margin) else None,
                consistent=bool(spaces.errors[concept] == 0),
                training_error=spaces.errors[concept],
                proven_least=bool(spaces.is_proven_optimal[concept]),
            )
            rectangles.append(rectangle)
        return {"rectangles": rectangles}
