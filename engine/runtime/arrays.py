"""Names for the array types that the engine passes around."""

from typing import Any

from numpy.typing import NDArray

# The aliases document the dtype. They do not enforce it, because NumPy's stubs lose dtypes in most operations.
type Array = NDArray[Any]
type Floats = NDArray[Any]
type Ints = NDArray[Any]
type Bools = NDArray[Any]
