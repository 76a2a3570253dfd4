"""Runs LightGBM, and converts its trees to NumPy arrays."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.errors import InputError
from engine.learners.boosting.bins import BinnedFeatures
from engine.learners.boosting.params import BoostingParams
from engine.learners.losses import (
    HalfBinomialLoss,
    HalfMultinomialLoss,
    HalfPoissonLoss,
    HalfSquaredError,
    HuberLoss,
    Loss,
    PinballLoss,
)
from engine.learners.trees.params import resolve_max_features
from engine.learners.trees.traversal import LEAF, Trees
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.parallel import get_thread_count

try:
    import lightgbm
except OSError as error:
    raise InputError(
        f"boosting needs an OpenMP library on the server: libgomp1 on Debian, libomp on macOS ({error})."
    ) from error

_MIN_THREADED_ELEMENT_COUNT = 2**18
_MIN_HESSIAN = 1e-3
_BITS_PER_WORD = 32
_OBJECTIVE_NAMES = {
    HalfSquaredError: "regression",
    HalfBinomialLoss: "binary",
    HalfMultinomialLoss: "multiclass",
}
_MAX_POISSON_STEP = 3.0
"""Caps the Newton step, on the log scale. It is unbounded where a count is far above its prediction."""


@dataclass(frozen=True, eq=False)
class BoostingTarget:
    y: Array
    """Values of about unit scale, or consecutive class indices from zero."""
    n_classes: int
    weights: Floats | None
    loss: Loss
    initial_raw: Floats | None
    """(rows, outputs): the initial raw predictions. If None, LightGBM fits an intercept."""

    @property
    def trees_per_round(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1


def _get_objective_settings(loss: Loss) -> dict[str, Any]:
    """Return the settings with which LightGBM minimizes `loss`."""
    match loss:
        case HalfPoissonLoss():
            return {
                "objective": "poisson",
                "poisson_max_delta_step": 1e-12,
                "max_delta_step": _MAX_POISSON_STEP,
            }
        case HuberLoss(delta):
            return {"objective": "huber", "alpha": delta}
        case PinballLoss(quantile):
            return {"objective": "quantile", "alpha": quantile}
        case _:
            return {"objective": _OBJECTIVE_NAMES[type(loss)]}


def _build_settings(
    binned: BinnedFeatures, target: BoostingTarget, params: BoostingParams, seed: int
) -> dict[str, Any]:
    n_classes, (n_columns, n_rows) = target.n_classes, binned.bins.shape
    # LightGBM multiplies the softmax Hessian by this factor. Compensating gives parameters scikit-learn's meaning.
    hessian_factor = n_classes / (n_classes - 1) if n_classes > 2 else 1
    max_features = resolve_max_features(params.max_features, n_columns, n_classes > 0)
    return _get_objective_settings(target.loss) | {
        "num_class": target.trees_per_round,
        "learning_rate": params.learning_rate * hessian_factor,
        "lambda_l2": params.l2_regularization * hessian_factor,
        "min_sum_hessian_in_leaf": _MIN_HESSIAN * hessian_factor,
        "num_leaves": params.get_max_leaf_count(n_rows),
        "max_depth": params.max_depth or -1,
        "min_data_in_leaf": params.min_samples_leaf,
        # LightGBM rounds a fraction of the columns to the nearest count.
        "feature_fraction_bynode": 1.0 if max_features == n_columns else (max_features - 0.25) / n_columns,
        "feature_fraction": params.colsample_bytree,
        "bagging_fraction": params.get_row_fraction(n_rows),
        "bagging_freq": 1,
        "extra_trees": params.random_splits,
        "seed": seed >> 1,
        "max_cat_to_onehot": 1024,
        "min_data_in_bin": 1,
        "feature_pre_filter": False,
        "enable_bundle": False,
        "use_missing": False,
        "metric": "none",
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": get_thread_count() if binned.bins.size >= _MIN_THREADED_ELEMENT_COUNT else 1,
        "verbosity": -1,
    }


def _build_dataset(
    binned: BinnedFeatures, target: BoostingTarget, settings: dict[str, Any]
) -> lightgbm.Dataset:
    """Return `binned` as a dataset. A synthetic reference that contains every bin spares LightGBM from sorting."""
    options: dict[str, Any] = {
        "params": settings,
        "categorical_feature": list(range(binned.n_ordered, len(binned.bins))),
    }
    # LightGBM may drop a category's rarest level, so each category gets one extra, unused level.
    n_bins = binned.n_bins + (np.arange(len(binned.bins)) >= binned.n_ordered)
    reference_rows = np.arange(n_bins.max())[:, None] % n_bins
    reference = lightgbm.Dataset(reference_rows.astype(np.float32), **options)
    rows = binned.bins.astype(np.float32).T
    init_score = None if target.initial_raw is None else target.initial_raw.ravel(order="F")
    return lightgbm.Dataset(
        rows, target.y, weight=target.weights, init_score=init_score, reference=reference, **options
    )


def run_lightgbm(
    binned: BinnedFeatures, target: BoostingTarget, params: BoostingParams, seed: int
) -> tuple[Trees, Ints]:
    """Return the trees, and their cumulative count after each round. The first round includes the baseline."""
    settings = _build_settings(binned, target, params, seed)
    booster = lightgbm.Booster(settings, _build_dataset(binned, target, settings))
    cumulative_tree_counts = np.empty(params.n_estimators, np.int64)
    for round_index in range(params.n_estimators):
        booster.update()
        cumulative_tree_counts[round_index] = booster.num_trees()  # A round that finds no split adds none.
    return _parse_trees(booster.model_to_string(), binned, target.trees_per_round), cumulative_tree_counts


def _parse_trees(text: str, binned: BinnedFeatures, n_outputs: int) -> Trees:
    """Return the trees in LightGBM's model `text`. The children of a tree's split i become nodes 2i + 1 and 2i + 2."""

    def parse_field(field: str, dtype: type = np.int64) -> Array:
        return np.array(" ".join(re.findall(rf"\n{field}=(.*)", text)).split(), dtype)

    # The splits of all trees are concatenated. A child is a split index, or the bitwise complement of a leaf index.
    n_leaves, columns, thresholds = (
        parse_field("num_leaves"),
        parse_field("split_feature"),
        parse_field("threshold", np.float64),
    )
    children = np.column_stack([parse_field("left_child"), parse_field("right_child")])
    is_ordered = columns < binned.n_ordered
    thresholds[is_ordered] = binned.edges[columns[is_ordered], thresholds[is_ordered].astype(np.int64)]
    # A categorical split is a bitset whose last word contains its single level, and that level goes left.
    n_words = np.diff(parse_field("cat_boundaries"))
    n_words = n_words[n_words > 0]
    last_words = parse_field("cat_threshold")[n_words.cumsum() - 1]
    thresholds[~is_ordered] = _BITS_PER_WORD * (n_words - 1) + np.frexp(last_words)[1] - 1
    children[~is_ordered] = children[~is_ordered, ::-1]

    leaf_starts, tree_indices = np.concatenate([[0], n_leaves.cumsum()]), np.arange(len(n_leaves) + 1)
    node_starts, node_trees = 2 * leaf_starts - tree_indices, np.repeat(tree_indices[:-1], 2 * n_leaves - 1)
    node_references = np.where(n_leaves[node_trees] > 1, 0, ~0)
    node_references[np.delete(np.arange(len(node_references)), node_starts[:-1])] = children.ravel()
    is_split = node_references >= 0
    splits = ((leaf_starts - tree_indices)[node_trees] + node_references)[is_split]
    column, threshold = np.full(len(node_references), LEAF, np.int32), np.zeros(len(node_references))
    column[is_split], threshold[is_split] = columns[splits], thresholds[splits]
    child_or_value_index = np.where(is_split, 2 * node_references + 1, ~node_references).astype(np.uint32)
    values, outputs = (
        parse_field("leaf_value", np.float64),
        np.repeat(tree_indices[:-1] % n_outputs, n_leaves).astype(np.uint32),
    )
    return Trees(
        node_starts, leaf_starts, column, threshold, child_or_value_index, values, outputs, binned.n_ordered
    )
