"""Array views that numba does not reference-count.

Numba updates a reference count, with an atomic instruction, whenever a kernel slices or passes an array. In loops
that run once per node and column, that makes a forest up to three times as slow.
"""

import numba
from numba import types
from numba.extending import overload

from engine.runtime.compiled import inlined_kernel

_to_void_pointer = numba.njit(types.voidptr(types.voidptr), forceinline=True)(lambda pointer: pointer)


def _build_views[Value](value: Value) -> Value:
    return value


@overload(_build_views, jit_options={"forceinline": True})
def _compile_views(value):  # type: ignore[no-untyped-def]  # Numba requires the lambdas' signature.
    if isinstance(value, types.Array) and value.layout == "C":
        return lambda value: numba.carray(_to_void_pointer(value.ctypes), value.shape, value.dtype)  # type: ignore[attr-defined]
    if isinstance(value, types.BaseNamedTuple):
        tuple_class = value.instance_class  # type: ignore[attr-defined]
        return lambda value: tuple_class(*_build_views(value[:]))
    if isinstance(value, types.BaseTuple) and len(value):
        return lambda value: (_build_views(value[0]), *_build_views(value[1:]))
    return lambda value: value


@inlined_kernel
def to_unowned_views[Value](value: Value) -> Value:
    """Return `value`, an array or a tuple that contains arrays, as views that do not own their memory.

    Use it only on a kernel's arguments, which the caller keeps alive.
    """
    return _build_views(value)
