"""A fitted kernel ridge model, and its training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import get_weights_or_ones
from engine.learners.base import FittedCandidates, State, TrainingSet
from engine.learners.kernel_ridge.kernels import solve_positive_definite
from engine.learners.kernel_ridge.matern import compute_matern_kernel, fit_scales
from engine.learners.kernel_ridge.microaggregation import aggregate_landmarks
from engine.learners.output_head import OutputHead
from engine.runtime.arrays import Floats
from engine.runtime.chunks import CACHE_ELEMENT_COUNT, split_rows
from engine.runtime.stored_keys import Key, dump_fields, load_fields

_N_PROBES = 2


@dataclass(frozen=True, eq=False)
class Landmarks:
    center: Annotated[Floats, Key("centre")]
    scales: Annotated[Floats, Key("scales")]
    points: Annotated[Floats, Key("points")]
    """Centered and scaled: training rows, or with `rows_per_landmark` above 1, points derived from group means."""

    def iter_kernel_chunks(self, x: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield chunks of the rows of `x`, each with its (rows, points) kernel values."""
        for chunk in split_rows(
            max(len(x), 1), len(self.points), min_row_count=256, element_count=CACHE_ELEMENT_COUNT
        ):
            yield chunk, compute_matern_kernel((x[chunk] - self.center) * self.scales, self.points)


@dataclass(frozen=True, eq=False)
class KernelExpansion(FittedCandidates):
    """A row's scores are its kernel values times `dual_coefficients`, plus `intercepts`."""

    head: OutputHead
    landmarks: Landmarks
    dual_coefficients: Floats
    """(candidates, points, scores)."""
    intercepts: Floats
    """(candidates, scores)."""

    def predict(self, x: Floats) -> Predictions:
        scores = np.concatenate(
            [
                kernel_values @ self.dual_coefficients
                for _, kernel_values in self.landmarks.iter_kernel_chunks(x)
            ],
            axis=1,
        )
        return Predictions.combine([*map(self.head.predict, scores + self.intercepts[:, None])], np.stack)

    def to_state(self, index: int) -> State:
        candidate_state = {"slopes": self.dual_coefficients[index], "intercepts": self.intercepts[index]}
        return self.head.to_state() | dump_fields(self.landmarks) | candidate_state

    @classmethod
    def from_state(cls, state: State) -> Self:
        landmarks = Landmarks(**load_fields(Landmarks, state))
        return cls(OutputHead.restore(state), landmarks, state["slopes"][None], state["intercepts"][None])


def fit_kernel_ridge(
    train: TrainingSet,
    alphas: Sequence[float],
    n_landmarks: int,
    rows_per_landmark: int,
    max_samples: int,
    n_steps: int,
) -> KernelExpansion:
    """Return a fit for each of `alphas`: exact if every row is a landmark, and otherwise by Nystrom's method."""
    rng = np.random.default_rng(train.seed)
    head, targets = OutputHead.learn(train)
    rows = rng.permutation(len(targets))[:max_samples]
    x, targets, weights = train.x[rows], targets[rows], get_weights_or_ones(train.weights, len(targets))[rows]
    center, means = x.mean(axis=0), weights @ targets / weights.sum()
    scales, noise = fit_scales(x - center, targets - means, n_steps, rng)
    if rows_per_landmark == 1:
        landmarks = Landmarks(center, scales, (x[:n_landmarks] - center) * scales)
    else:
        points = aggregate_landmarks((x - center) * scales, n_landmarks, rows_per_landmark, rng)
        # The mean of `x` is not stored: with the mean of all rows, it could give a row that `max_samples` omits.
        shift = points.mean(axis=0)
        landmarks = Landmarks(center + shift / scales, scales, points - shift)
    # Also fitting random signs estimates the mean leverage: the weight of a row's own target in its fitted value.
    probes = rng.choice([-1.0, 1.0], (len(x), _N_PROBES if head.present_class_count else 0))
    sqrt_weights = np.sqrt(weights)[:, None]
    right_hand_sides = np.hstack([targets - means, probes / sqrt_weights])
    solve = _solve_exact if rows_per_landmark == 1 and len(x) <= n_landmarks else _solve_nystrom
    coefficients, intercepts = [], []
    for solution, fitted in solve(
        landmarks, x, right_hand_sides, weights, [alpha * noise for alpha in alphas]
    ):
        n_scores, score_scale, intercept = targets.shape[1], 1.0, means
        if head.present_class_count:
            leverage = np.clip(np.mean(fitted[:, n_scores:] * sqrt_weights * probes), 0, 0.999)
            leave_one_out_scores = (fitted[:, :n_scores] - leverage * right_hand_sides[:, :n_scores]) / (
                1 - leverage
            )
            score_scale, intercept = head.fit_scaling(leave_one_out_scores, targets, weights)
        coefficients.append(max(score_scale, 0) * solution[:, :n_scores])
        intercepts.append(intercept)
    return KernelExpansion(head, landmarks, np.array(coefficients), np.array(intercepts))


def _solve_exact(
    landmarks: Landmarks, x: Floats, right_hand_sides: Floats, weights: Floats, penalties: Sequence[float]
) -> Iterator[tuple[Floats, Floats]]:
    """Yield, for each of `penalties`, the (points, right-hand sides) solution and its fitted values."""
    system = np.concatenate([kernel_values for _, kernel_values in landmarks.iter_kernel_chunks(x)])
    for penalty in penalties:
        np.fill_diagonal(system, 1 + penalty / weights)
        solution = solve_positive_definite(system, right_hand_sides.T.copy()).T
        yield solution, right_hand_sides - solution * (penalty / weights)[:, None]


def _solve_nystrom(
    landmarks: Landmarks, x: Floats, right_hand_sides: Floats, weights: Floats, penalties: Sequence[float]
) -> Iterator[tuple[Floats, Floats]]:
    """As `_solve_exact`, with the solution confined to the span of the landmarks."""
    n_points = len(landmarks.points)
    kernel_values = np.concatenate([chunk_values for _, chunk_values in landmarks.iter_kernel_chunks(x)])
    landmark_kernel, sqrt_weights = (
        compute_matern_kernel(landmarks.points, landmarks.points),
        np.sqrt(weights)[:, None],
    )
    kernel_values *= sqrt_weights
    gram, moments = kernel_values.T @ kernel_values, (right_hand_sides * sqrt_weights).T @ kernel_values
    gram.flat[:: n_points + 1] += 1e-10 * np.trace(gram)  # Equal rows make equal landmarks.
    for penalty in penalties:
        solution = solve_positive_definite(gram + penalty * landmark_kernel, moments).T
        yield solution, kernel_values @ solution / sqrt_weights
