"""The kernels of both Bayesian classifiers."""

import numpy as np

from engine.learners.bayes.prefetch import prefetch_row
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.compiled import kernel, reordering_kernel


@kernel
def add_class_sums(
    numeric_features: Floats, codes: Ints, centers: Floats, rows: Ints, classes: Ints, bins: Ints,
    weights: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Add each of `rows` to `sums[bin, class]`, laid out as in `naive_model.ClassSums`."""
    numeric_count = centers.shape[1]
    for entry in range(len(rows)):
        prefetch_row(numeric_features, rows, entry)
        row, weight = rows[entry], weights[entry]
        class_sums, values, center = (
            sums[bins[entry], classes[entry]],
            numeric_features[row],
            centers[classes[entry]],
        )
        deviation_sums, square_sums, missing_weights = (
            class_sums[1:],
            class_sums[1 + numeric_count :],
            class_sums[1 + 2 * numeric_count :],
        )
        class_sums[0] += weight
        for column in range(numeric_count):
            is_missing = np.isnan(values[column])
            deviation = 0.0 if is_missing else values[column] - center[column]
            deviation_sums[column] += weight * deviation
            square_sums[column] += weight * deviation * deviation
            missing_weights[column] += weight if is_missing else 0.0
        for category in range(codes.shape[1]):
            missing_weights[numeric_count + codes[row, category]] += weight


@reordering_kernel
def write_naive_log_joints(
    numeric_features: Floats,
    codes: Ints,
    rows: Ints,
    models: Ints,
    imputation_values: Floats,
    tables: tuple[Floats, ...],
    out: Floats,
) -> None:
    """Set `out[class, entry]` to the log joint probability of `rows[entry]` under `models[entry]`."""
    means, inverse_sds, level_log_probabilities, biases = tables
    for entry in range(len(rows)):
        prefetch_row(numeric_features, rows, entry)
        row, model = rows[entry], models[entry]
        for class_index in range(len(out)):
            square_sum = 0.0
            for column in range(means.shape[2]):
                value, imputation_value = numeric_features[row, column], imputation_values[model, column]
                deviation = (imputation_value if np.isnan(value) else value) - means[
                    model, class_index, column
                ]
                standardized = deviation * inverse_sds[model, class_index, column]
                square_sum += standardized * standardized
            log_joint = biases[model, class_index] - 0.5 * min(square_sum, 1e300)
            for category in range(codes.shape[1]):
                log_joint += level_log_probabilities[model, class_index, codes[row, category]]
            out[class_index, entry] = log_joint


@kernel
def write_bin_codes(x: Floats, cuts: Floats, codes: Array) -> None:
    """Set `codes[column, row]` to 1 + the number of `cuts` below the value, or to 1 + its category code."""
    for start in range(0, len(x), 256):
        block = x[start : start + 256]
        for column in range(len(codes)):
            out = codes[column, start : start + 256]
            for row in range(len(block)):
                value, bin_index = block[row, column], 0
                if column < len(cuts):
                    for cut in range(cuts.shape[1]):
                        bin_index += cuts[column, cut] < value
                else:
                    bin_index = int(value)
                out[row] = 1 + bin_index


@kernel
def _compute_entropy(keys: Array, codes: Array, weights: Floats, table: Floats) -> float:
    """Return the weighted entropy of `keys + codes`, up to a constant. `table` is a buffer, zero on return."""
    for row in range(len(keys)):
        table[np.uint32(keys[row] + codes[row])] += weights[row]
    entropy = 0.0
    for table_index in range(len(table)):
        if table[table_index] > 0:
            entropy -= table[table_index] * np.log(table[table_index])
            table[table_index] = 0.0
    return entropy


@kernel
def build_chow_liu_tree(
    codes: Array, code_counts: Ints, y: Ints, weights: Floats, class_entropy: float, table: Floats, parents: Ints,
    information: Floats,
) -> None:  # fmt: skip
    """Write the maximum spanning tree of class-conditional mutual information to `parents` and `information`.

    This is Prim's algorithm from column 0. `information` is in nats times total weight. Each pair of columns is
    counted once, and no pairwise matrix is stored.
    """
    n_columns, n_rows = codes.shape
    stride = 0
    for column in range(n_columns):
        stride = max(stride, code_counts[column])
    n_classes = len(table) // (stride * stride)
    keys, entropies, is_in_tree = np.empty(n_rows, np.uint32), np.empty(n_columns), np.zeros(n_columns)
    for row in range(n_rows):
        keys[row] = y[row] * stride
    for column in range(n_columns):
        entropies[column] = _compute_entropy(keys, codes[column], weights, table[: n_classes * stride])
    tie_tolerance, last_added = 1e-11 * n_rows, 0
    for _ in range(n_columns - 1):
        is_in_tree[last_added] = 1
        best_column, key_stride = -1, 0
        for column in range(n_columns):
            if is_in_tree[column]:
                continue
            code_count = code_counts[column]
            if code_count != key_stride:
                key_stride = code_count
                for row in range(n_rows):
                    keys[row] = (codes[last_added, row] * n_classes + y[row]) * code_count
            joint_entropy = _compute_entropy(
                keys, codes[column], weights, table[: code_counts[last_added] * n_classes * code_count]
            )
            mutual_information = entropies[last_added] + entropies[column] - joint_entropy - class_entropy
            if parents[column] < 0 or mutual_information > information[column] + tie_tolerance:
                parents[column], information[column] = last_added, mutual_information
            if best_column < 0 or information[column] > information[best_column] + tie_tolerance:
                best_column = column
        last_added = best_column


@kernel
def add_network_log_likelihoods(
    codes: Array, code_counts: Ints, parents: Ints, starts: Ints, log_tables: Floats, out: Floats
) -> None:
    """Add log likelihoods to the (classes, rows) log priors in `out`. Each table is (parent code, code, class)."""
    for first in range(0, out.shape[1], 1024):
        for column in range(len(codes)):
            column_codes, parent_codes = codes[column], codes[max(parents[column], 0)]
            stride = code_counts[column] if parents[column] >= 0 else 0
            for row in range(np.uint64(first), np.uint64(min(first + 1024, out.shape[1]))):
                table_index = starts[column] + parent_codes[row] * stride + column_codes[row]
                for class_index in range(len(out)):
                    out[class_index, row] += log_tables[table_index, class_index]
