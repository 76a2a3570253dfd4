"""Fitted support vector machines. Classification is one-vs-one; a regression counts as one pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from engine.learners.base import State
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import split_rows
from engine.runtime.parallel import map_threads


class SvmKernel(NamedTuple):
    name: str
    gamma: float = 1.0
    degree: int = 1
    coef0: float = 0.0

    def compute_matrix(self, a: Floats, b: Floats) -> Floats:
        """Return the kernel between each row of `a` and each row of `b`."""
        out = np.empty((len(a), len(b)))
        # Two added columns let one matrix product give the whole argument of the exponential or the power.
        left, right = self._pad_columns(a, is_left=True), self._pad_columns(b, is_left=False).T.copy()
        for rows in split_rows(*out.shape, min_row_count=64):
            block = np.matmul(left[rows], right, out=out[rows])
            if self.name == "rbf":
                # Smaller exponents are slow, and their values are negligible.
                np.exp(block.clip(-80, 0, out=block), out=block)
            elif self.degree > 1:
                base = block.copy()
                for _ in range(self.degree - 1):
                    block *= base
        return out

    def _pad_columns(self, x: Floats, is_left: bool) -> Floats:
        ones = np.ones(len(x))
        if self.name != "rbf":
            return np.column_stack([self.gamma * x, self.coef0 * ones] if is_left else [x, ones])
        squares = -self.gamma * np.einsum("ij,ij->i", x, x)
        return np.column_stack([2 * self.gamma * x, squares, ones] if is_left else [x, ones, squares])


def list_class_pairs(n_classes: int) -> tuple[Ints, Ints]:
    """Return the first and the second class of each pair. A positive decision value favors the second."""
    first_classes, second_classes = np.triu_indices(max(n_classes, 2), 1)
    return first_classes, second_classes


@dataclass(frozen=True, eq=False)
class LinearMachines:
    """Machines with the linear kernel."""

    coefficients: Floats
    """(machines, pairs, columns)."""
    intercepts: Floats
    """(machines, pairs)."""

    def compute_decisions(self, x: Floats) -> Floats:
        """Return the decision values of `x`, shaped (machines, rows, pairs)."""
        flat = self.coefficients.reshape(-1, x.shape[1]) @ x.T
        return np.asarray(
            flat.reshape(*self.intercepts.shape, len(x)).swapaxes(1, 2) + self.intercepts[:, None]
        )

    def to_state(self, index: int) -> dict[str, Array]:
        return {"slopes": self.coefficients[index], "intercepts": self.intercepts[index]}


@dataclass(frozen=True, eq=False)
class KernelMachines:
    """Machines that are weighted sums of one kernel, centered at their support vectors."""

    kernel: SvmKernel
    support_vectors: Floats
    """The support vectors, sorted by class."""
    starts: Ints
    """The start index of each class in `support_vectors`, then the total count. A regression has one class."""
    dual_coefficients: Floats
    """(machines, other classes, support vectors): each vector's weight against each class but its own."""
    intercepts: Floats

    def compute_decisions(self, x: Floats) -> Floats:
        decisions = np.empty((len(self.dual_coefficients), len(x), self.intercepts.shape[1]))

        def write_chunk(rows: slice) -> None:
            decisions[:, rows] = self.sum_by_pair(self.kernel.compute_matrix(x[rows], self.support_vectors))

        map_threads(write_chunk, split_rows(len(x), len(self.support_vectors) // 16, min_row_count=128))
        return np.asarray(decisions + self.intercepts[:, None])

    def sum_by_pair(self, values: Floats) -> Floats:
        """Return each pair's weighted sum of `values` (rows, support vectors), shaped (machines, rows, pairs)."""
        n_machines, n_others, _ = self.dual_coefficients.shape
        flat = self.dual_coefficients.reshape(n_machines * n_others, -1)
        by_class = np.array([flat[:, a:b] @ values[:, a:b].T for a, b in pairwise(self.starts)])
        by_class = by_class.reshape(len(by_class), n_machines, n_others, len(values))
        first_classes, second_classes = list_class_pairs(len(by_class))
        sums = by_class[first_classes, :, second_classes - 1]
        if len(by_class) > 1:
            sums += by_class[second_classes, :, first_classes]
        return np.asarray(sums.transpose(1, 2, 0))

    def to_state(self, index: int) -> dict[str, Array]:
        used = self.dual_coefficients[index].any(axis=0)
        return {
            "gamma": np.array(self.kernel.gamma),
            "support": self.support_vectors[used],
            "starts": np.concatenate([[0], np.cumsum(used)])[self.starts],
            "duals": self.dual_coefficients[index][:, used],
            "intercepts": self.intercepts[index],
        }


def restore_machine(kernel: SvmKernel, state: State) -> LinearMachines | KernelMachines:
    if kernel.name == "linear":
        return LinearMachines(state["slopes"][None], state["intercepts"][None])
    kernel = kernel._replace(gamma=float(state["gamma"]))
    return KernelMachines(
        kernel, state["support"], state["starts"], state["duals"][None], state["intercepts"][None]
    )


def compute_class_scores(decisions: Floats, n_classes: int) -> Floats:
    """Return scores in [0, 1]: each class's votes, with ties broken by its summed `decisions`."""
    if n_classes == 2:
        offset = 0.5 * decisions / (1 + np.abs(decisions))
        return np.concatenate([0.5 - offset, 0.5 + offset], axis=-1)
    scores = []
    for signed_values in _sign_pairs_by_class(decisions, n_classes):
        total = signed_values.sum(axis=-1)
        votes = 0.5 + 0.5 * np.sign(
            signed_values.round(4)
        )  # A value within the solver's error of zero is a tie.
        scores.append(votes.sum(axis=-1) + total / (3 + 3 * np.abs(total)))
    return np.asarray((np.stack(scores, axis=-1) + 1 / 3) / (n_classes - 1 / 3))


def couple_pairwise_odds(log_odds: Floats, n_classes: int) -> Floats:
    """Return class probabilities from pairwise `log_odds`. They are exact if the pairs are consistent."""
    odds_against = [
        np.exp(-signed_values.clip(-600, 600)).sum(axis=-1)
        for signed_values in _sign_pairs_by_class(log_odds, n_classes)
    ]
    probabilities = 1 / (1 + np.stack(odds_against, axis=-1))
    return np.asarray(probabilities / probabilities.sum(axis=-1, keepdims=True))


def _sign_pairs_by_class(by_pair: Floats, n_classes: int) -> Sequence[Floats]:
    """Return, for each class, the values of its pairs, signed so that positive favors it."""
    first_classes, second_classes = list_class_pairs(n_classes)
    return [
        np.concatenate(
            [by_pair[..., second_classes == class_index], -by_pair[..., first_classes == class_index]],
            axis=-1,
        )
        for class_index in range(n_classes)
    ]
