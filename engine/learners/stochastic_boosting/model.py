"""Boosted complete trees as NumPy arrays, and their training."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import get_weights_or_ones
from engine.learners.base import FittedCandidates, State, TrainingSet
from engine.learners.losses import (
    HalfBinomialLoss,
    HalfGammaLoss,
    HalfMultinomialLoss,
    HalfPoissonLoss,
    HalfSquaredError,
    add_offset,
)
from engine.learners.output_head import OutputHead
from engine.learners.stochastic_boosting import rounds
from engine.learners.stochastic_boosting.bins import Binning
from engine.learners.stochastic_boosting.initial_estimator import MAX_ADDITIVE_FIT_ROW_COUNT, InitialEstimator
from engine.learners.stochastic_boosting.kernels import add_leaf_values
from engine.learners.stochastic_boosting.params import StochasticBoostingParams
from engine.learners.stochastic_boosting.splitting import NO_CUT, TreeSettings, allocate_workspace
from engine.runtime.arrays import Array, Floats
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, split_rows
from engine.runtime.stored_keys import Key, dump_fields, load_fields

_KERNEL_CODES = {
    HalfSquaredError: rounds.SQUARED,
    HalfPoissonLoss: rounds.POISSON,
    HalfGammaLoss: rounds.GAMMA,
    HalfBinomialLoss: rounds.LOGISTIC,
    HalfMultinomialLoss: rounds.SOFTMAX,
}
# These are part of every fit's seed, so changing one changes results.
_LOSS_SALTS, _START_SALT = {"squared_error": 13, "poisson": 7, "gamma": 5}, 8


class CompleteTrees(NamedTuple):
    """Trees in the layout that `kernels` describes."""

    tree_columns: Annotated[Array, Key("tree_columns")]
    """(trees, nodes): each node's binned column."""
    cuts: Annotated[Array, Key("cuts")]
    """(trees, nodes): the highest bin that goes left."""
    values: Annotated[Array, Key("values")]
    """(trees, leaves, outputs), in single precision."""

    def take(self, first: int, stop: int) -> CompleteTrees:
        return CompleteTrees(*(array[first:stop] for array in self))


@dataclass(frozen=True, eq=False)
class BoostedCompleteTrees(FittedCandidates):
    """Candidates that differ only in how many of `trees` they use."""

    head: OutputHead
    binning: Binning
    initial_estimator: InitialEstimator
    is_symmetric: bool
    trees: CompleteTrees
    tree_counts: Sequence[int]

    def predict_raw(self, x: Floats) -> Floats:
        """Return the (candidates, rows, outputs) raw predictions for `x`, without any offset."""
        sorted_counts = sorted(set(self.tree_counts))
        tree_batches = map(self.trees.take, [0, *sorted_counts[:-1]], sorted_counts, strict=True)
        stages = _accumulate_raw_predictions(
            self.initial_estimator, self.is_symmetric, self.binning.transform(x), tree_batches
        )
        by_tree_count = dict(zip(sorted_counts, stages, strict=True))
        return np.array([by_tree_count[count] for count in self.tree_counts])

    def predict(self, x: Floats, offset: Floats | None = None) -> Predictions:
        return Predictions.combine([self.head.predict(raw, offset) for raw in self.predict_raw(x)], np.stack)

    def to_state(self, index: int) -> State:
        trees = dump_fields(self.trees.take(0, self.tree_counts[index]))
        return self.head.to_state() | dump_fields(self.binning) | dump_fields(self.initial_estimator) | trees

    @classmethod
    def restore(cls, params: StochasticBoostingParams, state: State) -> Self:
        trees = CompleteTrees(**load_fields(CompleteTrees, state))
        parts = OutputHead.restore(state), Binning.restore(state), InitialEstimator.restore(state)
        return cls(*parts, params.symmetric, trees, [len(trees.cuts)])


def _accumulate_raw_predictions(
    initial_estimator: InitialEstimator,
    is_symmetric: bool,
    bins: Array,
    tree_batches: Iterator[CompleteTrees],
) -> Iterator[Floats]:
    """Yield the cumulative (rows, outputs) raw predictions after each batch in `tree_batches`."""
    raw_prediction = initial_estimator.predict_raw(bins)
    for trees in tree_batches:
        add_leaf_values(bins, *trees, is_symmetric, raw_prediction)
        yield raw_prediction.copy()


class Booster:
    """One boosting run. Its trees do not depend on how many follow, or on the batches in which they are grown."""

    def __init__(
        self, train: TrainingSet, params: StochasticBoostingParams, offset: Floats | None = None
    ) -> None:
        """`offset` is a (rows, outputs) term of the raw prediction that is known, and so is not fitted."""
        self._rng, self._is_symmetric = (
            np.random.default_rng([train.seed, *_get_seed_salt(params)]),
            params.symmetric,
        )
        self._head, targets = OutputHead.learn(train, is_log=params.loss != "squared_error")
        # The gamma deviance is undefined at zero.
        is_gamma = params.loss == "gamma" and self._head.is_log and targets.min() > 0
        loss = HalfGammaLoss() if is_gamma else self._head.loss
        weights = get_weights_or_ones(train.weights, len(targets))
        numeric_count = (
            train.x.shape[1] - len(train.transform.categorical_indices) * train.transform.is_ordinal
        )
        self._binning = Binning.fit(train.x, numeric_count, targets, weights)
        order = self._rng.permutation(len(targets))
        bins, targets, weights = (
            self._binning.transform(train.x).take(order, axis=1),
            targets[order],
            weights[order],
        )
        offset = self._head.scale_offset(None if offset is None else offset[order])
        self._initial_estimator = InitialEstimator.fit_constant(loss, targets, weights, offset)
        if params.start == "additive" and self._head.present_class_count != 1:
            numeric_features = train.x[order[:MAX_ADDITIVE_FIT_ROW_COUNT], :numeric_count]
            self._initial_estimator = self._initial_estimator.fit_additive_terms(
                self._head, targets, weights, offset, bins, np.ascontiguousarray(numeric_features)
            )
        n_bins = self._binning.n_bins
        n_varying = int(np.count_nonzero(n_bins > 1))
        columns_per_level = min(max(math.ceil(params.colsample_bylevel * n_varying), 2), n_varying)
        self._settings = TreeSettings(
            params.max_depth,
            params.symmetric,
            min(math.ceil(params.subsample * len(order)), params.max_samples),
            columns_per_level,
            int(params.recall * columns_per_level),
            params.n_cuts,
            float(params.l2_regularization),
            float(params.learning_rate),
        )
        self._workspace = allocate_workspace(len(order), n_bins, self._settings)
        kernel_code = _KERNEL_CODES[type(loss)]
        y = (
            targets.argmax(axis=1).astype(np.float64)
            if kernel_code == rounds.SOFTMAX
            else targets[:, 0].copy()
        )
        means = self._head.compute_means(add_offset(self._initial_estimator.predict_raw(bins), offset))
        self._state = rounds.BoostingState(bins, y, weights, means, kernel_code)

    def grow_trees(self, n_trees: int) -> CompleteTrees:
        """Return the next `n_trees` trees."""
        n_leaves, n_outputs = 1 << self._settings.depth, self._state.means.shape[1]
        trees = CompleteTrees(
            np.zeros((n_trees, n_leaves - 1), np.uint32),
            np.full((n_trees, n_leaves - 1), NO_CUT, np.uint8),
            np.zeros((n_trees, n_leaves, n_outputs), np.float32),
        )
        uniform_count = rounds.count_uniforms_per_round(self._settings, n_outputs)
        for chunk in split_rows(n_trees, uniform_count, min_row_count=1, element_count=BATCH_ELEMENT_COUNT):
            chunk_trees = trees.take(chunk.start, chunk.stop)
            uniforms = self._rng.random((len(chunk_trees.cuts), uniform_count))
            rounds.run_rounds(
                self._state,
                self._settings,
                self._workspace,
                uniforms,
                (chunk_trees.tree_columns, chunk_trees.cuts, chunk_trees.values),
            )
        if self._state.loss != rounds.SQUARED:
            np.log(trees.values, out=trees.values)
        return trees

    def fit(self, tree_counts: Sequence[int]) -> BoostedCompleteTrees:
        trees = self.grow_trees(max(tree_counts))
        return BoostedCompleteTrees(
            self._head, self._binning, self._initial_estimator, self._is_symmetric, trees, tree_counts
        )

    def predict_stages(self, tree_counts: Sequence[int], x: Floats) -> Iterator[Predictions]:
        tree_batches = map(self.grow_trees, np.diff(tree_counts, prepend=0).tolist())
        stages = _accumulate_raw_predictions(
            self._initial_estimator, self._is_symmetric, self._binning.transform(x), tree_batches
        )
        return map(self._head.predict, stages)


def _get_seed_salt(params: StochasticBoostingParams) -> list[int]:
    """Return seed words that differ between settings, so that their errors cancel in a blend."""
    return [params.max_depth, params.n_cuts, params.symmetric, _LOSS_SALTS[params.loss], _START_SALT]
