"""Compilation and caching of numba kernels. Importing numba is slow, so only kernel modules import this."""

import hashlib
import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.extending import is_jitted

from engine.runtime.arrays import Floats
from engine.runtime.kernel_cache import FALLBACK_DIRECTORY_VARIABLE

_FASTMATH_FLAGS = ("reassoc", "contract", "nsz", "arcp")


def _get_frozen_value(value: Any) -> object:
    """Return what numba copies from the global `value` into a kernel that uses it, or None if it copies nothing."""
    if is_jitted(value):
        return value.py_func.__qualname__  # This ends in the callee's own digest.
    if isinstance(value, tuple):
        return [_get_frozen_value(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, type):
        return getattr(value, "_fields", None)
    return value if isinstance(value, int | float | str) else None


def _collect_frozen_globals(names: Mapping[str, Any], package: str | None) -> list[object]:
    """Return the constants, named tuples and kernels in `names`, and in the modules of `package` among them."""
    forms: list[object] = []
    for name, value in names.items():
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package:
            forms += _collect_frozen_globals(vars(value), None)
        elif not name.startswith("__") and (form := _get_frozen_value(value)) is not None:
            forms.append((name, form))
    return forms


def _create_dispatcher(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Return `function` jitted with `options`, cached in numba's directory, the fallback directory, or not at all.

    numba raises RuntimeError if `NUMBA_CACHE_DIR`, `__pycache__` and the user's cache are all unwritable.
    """
    jit = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):
        return jit()
    if fallback_directory := os.environ.get(FALLBACK_DIRECTORY_VARIABLE):
        os.environ["NUMBA_CACHE_DIR"] = fallback_directory
        numba.config.reload_config()  # type: ignore[no-untyped-call]
        with suppress(RuntimeError):
            return jit()
    return jit(cache=False)


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Numba checks a cached kernel against its own file alone, so it would miss a change to what it imports.

    It names the cache's files after the function. A digest of the module's source and of everything that the
    module can compile in is therefore added to that name.
    """
    imported = _collect_frozen_globals(function.__globals__, function.__module__.partition(".")[0])
    source = Path(inspect.getfile(function)).read_bytes()
    function.__qualname__ += (
        "_" + hashlib.sha256(source + repr((imported, options)).encode()).hexdigest()[:12]
    )
    if "fastmath" in options:
        options["fastmath"] = set(options["fastmath"])
    return cast(Function, _create_dispatcher(function, options))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiled once and cached on disk; runs without the GIL; divides by zero as NumPy does."""
    return _compile(function, cache=True)


def reordering_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets them use vector instructions."""
    return _compile(function, cache=True, fastmath=_FASTMATH_FLAGS)


def inlined_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that only other kernels call. It is copied into them, and cached as part of them."""
    return _compile(function, forceinline=True)


def reordering_inlined_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """An inlined kernel whose sums may be reordered. Each term is still rounded as it is written."""
    return _compile(function, forceinline=True, fastmath=("reassoc", "nsz"))


def to_contiguous(array: Floats) -> Floats:
    """Return `array` as aligned, writable, C-contiguous float64, the layout that kernels are compiled for."""
    return np.require(array, np.float64, ["C", "A", "W"])
