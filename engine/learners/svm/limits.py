"""The choice of solver, and its limits, by training set size."""

CACHE_BYTES = 400 * 2**20
"""The size of libsvm's cache of kernel rows."""
MAX_KERNEL_ROWS = 100_000
CALIBRATION_ROW_COUNT = 1000
"""Once this many rows have been held out, and a tenth as many of each class, no more folds are fitted."""


def should_solve_primal(kernel: str, n_rows: int, n_columns: int) -> bool:
    """Return whether to use the primal solver. libsvm is slow on a linear kernel with large C and few columns."""
    return kernel == "linear" and n_columns <= min(max(n_rows, 100), 3000)


def should_precompute_kernel(n_rows: int, n_columns: int) -> bool:
    """Return whether to precompute the kernel matrix.

    A large one leaves no memory for a concurrent fit, which is worthwhile only with many columns.
    """
    return n_rows <= (16_000 if n_columns >= 60 else 5500)
