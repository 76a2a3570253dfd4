"""Fits a tree-augmented network: bins, the Chow-Liu tree, and a count table for each edge."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import Target, require_classification
from engine.data.task_data import get_weights_or_ones
from engine.features.transform import Transform, format_level
from engine.learners.base import FittedCandidates, State, TrainingSet
from engine.learners.bayes import kernels
from engine.learners.bayes.params import BayesNetParams
from engine.learners.bayes.tables import compute_log_priors, compute_log_probabilities
from engine.learners.classes import compute_probabilities
from engine.learners.description import Edge
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import split_rows
from engine.runtime.stored_keys import Key, dump_fields, load_fields

_MAX_CUT_SAMPLE_SIZE = 100_000


def _compute_cuts(x: Floats, numeric_count: int, n_bins: int) -> Floats:
    """Return (`numeric_count`, `n_bins` - 1) ascending cuts between distinct values, padded with infinity."""
    cuts = np.full((numeric_count, n_bins - 1), np.inf)
    rows: Ints | slice = slice(None)
    if len(x) > _MAX_CUT_SAMPLE_SIZE:  # The seed is fixed, so that the learner is deterministic.
        rows = np.sort(np.random.default_rng(0).choice(len(x), _MAX_CUT_SAMPLE_SIZE, replace=False))
    quantiles = np.arange(1, n_bins) * min(len(x), _MAX_CUT_SAMPLE_SIZE) // n_bins
    for batch in split_rows(numeric_count, len(x), min_row_count=8):
        columns = x[:, :numeric_count][rows, batch].T.copy()
        columns.sort(axis=1)
        for column, values in enumerate(columns, batch.start):
            change_indices = np.flatnonzero(values[1:] > values[:-1]) + 1
            if len(change_indices) >= n_bins:
                # Where a run of equal values spans a quantile, the cut moves to the nearer end of the run.
                upper_indices = np.searchsorted(change_indices, quantiles).clip(1, len(change_indices) - 1)
                is_lower_nearer = (
                    quantiles - change_indices[upper_indices - 1] <= change_indices[upper_indices] - quantiles
                )
                change_indices = change_indices[sorted(set((upper_indices - is_lower_nearer).tolist()))]
            lower_values, upper_values = values[change_indices - 1], values[change_indices]
            middle = lower_values / 2 + upper_values / 2
            cuts[column, : len(change_indices)] = np.where(middle < upper_values, middle, lower_values)
    return cuts


def _discretize_features(x: Floats, cuts: Floats) -> Array:
    """Return the (columns, rows) bins and levels of `x`, numbered from 1. A level unseen in training is 0."""
    codes = np.empty(x.shape[::-1], np.uint8)
    kernels.write_bin_codes(x, cuts, codes)
    return codes


@dataclass(frozen=True, eq=False)
class TreeNetwork:
    """A fitted tree of columns with unsmoothed counts. Each candidate applies its own `alpha`."""

    cuts: Annotated[Floats, Key("cuts")]
    code_counts: Annotated[Ints, Key("sizes")]
    """For each column, its number of codes."""
    parents: Annotated[Ints, Key("parents")]
    """-1 for the root."""
    information: Annotated[Floats, Key("information")]
    class_weights: Annotated[Floats, Key("class_weights")]
    counts: Annotated[Floats, Key("counts")]
    """(entries, classes): each column's (parent code, code) table, flattened and concatenated."""

    @classmethod
    def fit(cls, train: TrainingSet, n_bins: int) -> Self:
        cuts = _compute_cuts(train.x, train.transform.n_numeric_columns, n_bins)
        codes, y = _discretize_features(train.x, cuts), train.y.astype(np.intp)
        n_classes = require_classification(train.target).class_count
        weights = get_weights_or_ones(train.weights, len(y))
        code_counts = codes.max(axis=1).astype(np.intp) + 1
        class_weights = np.bincount(y, weights, n_classes)
        observed_weights = class_weights[class_weights > 0]
        entropy = -float(observed_weights @ np.log(observed_weights))
        parents, information = np.full(len(code_counts), -1), np.zeros(len(code_counts))
        table = np.zeros(n_classes * code_counts.max() ** 2)
        kernels.build_chow_liu_tree(codes, code_counts, y, weights, entropy, table, parents, information)
        counts = []
        for column_codes, code_count, parent in zip(codes, code_counts, parents, strict=True):
            table_indices = (
                column_codes.astype(np.intp) if parent < 0 else codes[parent] * code_count + column_codes
            )
            table_size = code_count if parent < 0 else code_counts[parent] * code_count
            counts.append(np.bincount(table_indices * n_classes + y, weights, table_size * n_classes))
        information = np.maximum(information / len(y), 0)
        return cls(
            cuts,
            code_counts,
            parents,
            information,
            class_weights,
            np.concatenate(counts).reshape(-1, n_classes),
        )

    @cached_property
    def table_offsets(self) -> Ints:
        table_size = self.code_counts * np.where(self.parents < 0, 1, self.code_counts[self.parents])
        return np.concatenate([[0], np.cumsum(table_size)])

    def compute_log_tables(self, alpha: float) -> Floats:
        """Return log probabilities shaped like `counts`. An unseen level has 0, and as a parent is marginalized."""
        counts, totals = self.counts.copy(), np.empty_like(self.counts)
        is_observed = np.ones((len(counts), 1))
        for code_count, start, stop in zip(
            self.code_counts, self.table_offsets, self.table_offsets[1:], strict=False
        ):
            table = counts[start:stop].reshape(-1, code_count, counts.shape[1])
            table[0] = table.sum(axis=0)
            totals[start:stop] = table.sum(axis=1).repeat(code_count, axis=0)
            is_observed[start:stop:code_count] = 0
        n_levels = np.repeat(self.code_counts - 1, np.diff(self.table_offsets))[:, None]
        return np.asarray(compute_log_probabilities(counts, totals, n_levels, alpha) * is_observed)


class FittedNetwork(FittedCandidates):
    def __init__(self, networks: Sequence[TreeNetwork], candidates: Sequence[BayesNetParams]) -> None:
        self._networks = networks
        self._log_tables = [
            network.compute_log_tables(params.alpha)
            for network, params in zip(networks, candidates, strict=True)
        ]

    @classmethod
    def fit(cls, train: TrainingSet, candidates: Sequence[BayesNetParams]) -> Self:
        n_classes = require_classification(train.target).class_count
        bin_counts = [params.resolve_bin_count(len(train.y), n_classes) for params in candidates]
        networks = {n_bins: TreeNetwork.fit(train, n_bins) for n_bins in set(bin_counts)}
        return cls([networks[n_bins] for n_bins in bin_counts], candidates)

    @classmethod
    def restore(cls, params: BayesNetParams, state: State) -> Self:
        return cls([TreeNetwork(**load_fields(TreeNetwork, state))], [params])

    def predict(self, x: Floats) -> Predictions:
        codes = {network: _discretize_features(x, network.cuts) for network in set(self._networks)}
        n_classes = len(self._networks[0].class_weights)
        log_joints = np.empty((len(self._networks), n_classes, len(x)))
        for network, log_tables, out in zip(self._networks, self._log_tables, log_joints, strict=True):
            out[:] = compute_log_priors(network.class_weights)[:, None]
            kernels.add_network_log_likelihoods(
                codes[network], network.code_counts, network.parents, network.table_offsets, log_tables, out
            )
        return Predictions.from_probabilities(compute_probabilities(log_joints, n_classes))

    def to_state(self, index: int) -> State:
        return dump_fields(self._networks[index])

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        network, names = self._networks[index], transform.names
        priors = network.class_weights / network.class_weights.sum()
        edges = [
            Edge(parent=names[parent], child=names[child], information=network.information[child])
            for child, parent in enumerate(network.parents)
            if parent >= 0
        ]
        return {
            "class_priors": dict(
                zip(map(format_level, require_classification(target).classes), priors.tolist(), strict=True)
            ),
            "edges": sorted(edges, key=lambda edge: -edge.information),
            "bin_cuts": {
                names[column]: transform.unscale_values(column, cuts[np.isfinite(cuts)]).tolist()
                for column, cuts in enumerate(network.cuts)
            },
        }
