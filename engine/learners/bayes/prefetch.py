"""Software prefetching of rows. A fold's rows are too far apart for the hardware prefetcher.

Numba has no prefetch function, so this calls LLVM's intrinsic. On tenths of a 200,000 x 50 matrix, both naive Bayes
kernels were measured to take 3.4 times as long without it.
"""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

from engine.runtime.arrays import Floats, Ints
from engine.runtime.compiled import kernel

_PREFETCH_DISTANCE = 8
_CACHE_LINE_BYTES = 64


def _define_prefetch(typing_context: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        function = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        )
        read_access, max_locality, data_cache = int32(0), int32(3), int32(1)
        builder.call(
            function, [builder.inttoptr(arguments[0], pointer), read_access, max_locality, data_cache]
        )

    return types.void(types.uintp), generate_code


_prefetch: Any = intrinsic(_define_prefetch)


@kernel
def prefetch_row(matrix: Floats, rows: Ints, entry: int) -> None:
    """Prefetch the row of `matrix` at `rows[entry + _PREFETCH_DISTANCE]`."""
    start = matrix.ctypes.data + rows[min(entry + _PREFETCH_DISTANCE, len(rows) - 1)] * matrix.strides[0]
    for offset in range(
        0, min(matrix.strides[0], 16 * _CACHE_LINE_BYTES) + _CACHE_LINE_BYTES, _CACHE_LINE_BYTES
    ):
        _prefetch(start + offset)
