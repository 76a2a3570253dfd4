"""Where kernels are cached if numba has no writable directory. Importing this does not import numba."""

FALLBACK_DIRECTORY_VARIABLE = "FOLDWISE_KERNEL_FALLBACK_DIR"
"""An environment variable, so that child processes inherit it. The service sets it to a data subdirectory."""
