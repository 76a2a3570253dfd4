"""The bootstrap sample of each tree in a forest, and the out-of-bag score."""

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.learners.base import TrainingSet
from engine.learners.description import OutOfBag
from engine.learners.trees.params import MAX_TREES
from engine.learners.trees.traversal import Trees
from engine.resampling.draws import add_draw_counts
from engine.runtime.arrays import Floats
from engine.runtime.chunks import map_slices
from engine.runtime.compiled import to_contiguous


def get_tree_seed(train: TrainingSet, tree_index: int) -> int:
    return train.seed * MAX_TREES + tree_index


class BootstrapSamples:
    """The bootstrap samples of a forest's trees. They are regenerated from their seeds, and never stored."""

    def __init__(self, train: TrainingSet) -> None:
        self._train = train
        self._probabilities = None if train.weights is None else train.weights / train.weights.sum()

    def draw_row_counts(self, tree_index: int) -> Floats:
        """Return each row's count in the sample of tree `tree_index`.

        As in scikit-learn, the sampling probabilities are proportional to the sample weights.
        """
        n_rows, seed = len(self._train.y), get_tree_seed(self._train, tree_index)
        if self._probabilities is not None:
            return np.random.default_rng(seed).multinomial(n_rows, self._probabilities).astype(np.float64)
        counts = np.zeros(n_rows, np.uint16)
        add_draw_counts(seed, n_rows, counts)
        return counts.astype(np.float64)

    def compute_out_of_bag_score(self, trees: Trees) -> OutOfBag:
        """Return the accuracy or R2 of `trees`, predicting each row by the trees whose sample excludes it."""
        train, x = self._train, to_contiguous(self._train.x)
        sums, tree_counts = np.zeros((len(x), train.target.output_count)), np.zeros(len(x))

        def accumulate_chunk(chunk: slice) -> None:
            for tree_index in range(trees.n_trees):
                is_out_of_bag = self.draw_row_counts(tree_index)[chunk] == 0
                trees.add_leaf_values(
                    range(tree_index, tree_index + 1),
                    x[chunk],
                    is_out_of_bag.nonzero()[0].astype(np.uint32),
                    sums[chunk],
                )
                tree_counts[chunk] += is_out_of_bag

        map_slices(accumulate_chunk, len(x), len(x) * trees.n_trees)
        rows = np.flatnonzero(tree_counts)
        if not len(rows):
            return OutOfBag(reason="No row is out of bag: every tree's sample contains every row.")
        y = train.y[rows]
        weights = None if train.weights is None else train.weights[rows]
        match train.target:
            case ClassificationTarget():
                accuracy = np.average(sums.argmax(axis=1)[rows] == y, weights=weights)
                return OutOfBag(metric="accuracy", score=accuracy, n_rows=len(rows))
            case RegressionTarget():
                if y.min() == y.max():
                    return OutOfBag(
                        reason="R2 is undefined, because all out-of-bag rows have the same target."
                    )
                variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
                mse = np.average((y - sums[rows, 0] / tree_counts[rows]) ** 2, weights=weights)
                return OutOfBag(metric="r2", score=1 - mse / variance, n_rows=len(rows))
