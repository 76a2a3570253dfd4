"""The versions of the libraries that a job's numbers depend on."""

from functools import cache
from importlib import metadata


@cache
def versions() -> dict[str, str]:
    libraries = "foldwise", "numpy", "scipy", "numba", "scikit-learn", "lightgbm"
    return {name: metadata.version(name) for name in libraries}
