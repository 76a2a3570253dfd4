"""A NumPy-like builder of ONNX graphs: each operation on a `Tensor` adds a node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from engine.errors import InputError
from engine.runtime.arrays import Array, Ints

ML = "ai.onnx.ml"
_OPSETS = {"": 21, ML: 5}
_IR_VERSION = 10
_MAX_BYTES = 2**31 - 2**24
"""A protocol buffer is limited to 2 GiB."""

type Operand = Tensor | Array | float


class Graph:
    def __init__(self, reserved: Sequence[str]) -> None:
        """`reserved` holds the names of the inputs, which no intermediate value may use."""
        self._model = helper.make_model(
            helper.make_graph([], "foldwise", [], []),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            producer_name="foldwise",
        )
        self._reserved, self._n_names, self._n_bytes = set(reserved), 0, 0

    def _generate_name(self) -> str:
        self._n_names += 1
        return name if (name := f"_{self._n_names}") not in self._reserved else self._generate_name()

    def reserve_bytes(self, n_bytes: int) -> None:
        """Add `n_bytes` to the graph's size. Raise `InputError` if that exceeds the file format's limit."""
        self._n_bytes += n_bytes
        if self._n_bytes > _MAX_BYTES:
            raise InputError(
                "format: this model is larger than the 2 GiB that an ONNX file can hold. Use format=json, or fit "
                "fewer or smaller trees."
            )

    def add_input(self, name: str, is_text: bool) -> Tensor:
        kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
        self._model.graph.input.append(helper.make_tensor_value_info(name, kind, ["N", 1]))
        return Tensor(self, name)

    def add_constant(self, value: Operand) -> Tensor:
        """Return `value` as a tensor. An array retains its type, and a Python number becomes a double."""
        if isinstance(value, Tensor):
            return value
        array = value if isinstance(value, np.ndarray) else np.array(value, dtype=np.float64)
        self.reserve_bytes(array.nbytes)
        self._model.graph.initializer.append(numpy_helper.from_array(array, name := self._generate_name()))
        return Tensor(self, name)

    def add_node(
        self, operator: str, *operands: Operand, domain: str = "", n_outputs: int = 1, **attributes: Any
    ) -> Tensor:
        """Add a node, and return its first output."""
        outputs = [self._generate_name() for _ in range(n_outputs)]
        names = [self.add_constant(operand).name for operand in operands]
        node = self._model.graph.node.add(op_type=operator, input=names, output=outputs, domain=domain)
        for name, value in attributes.items():
            if isinstance(value, np.ndarray):  # The helper would check the type of each of millions of items.
                node.attribute.add(name=name, type=onnx.AttributeProto.INTS, ints=value.tolist())
            else:
                node.attribute.append(helper.make_attribute(name, value))
        return Tensor(self, node.output[0])

    def concatenate_columns(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else self.add_node("Concat", *parts, axis=1)

    def serialize(self, output: Tensor, name: str, column_count: int, metadata: Mapping[str, str]) -> bytes:
        self._model.graph.node.add(op_type="Identity", input=[output.name], output=[name])
        self._model.graph.output.append(
            helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["N", column_count])
        )
        helper.set_model_props(self._model, dict(metadata))
        return bytes(self._model.SerializeToString())


def make_int64_array(*values: Any) -> Ints:
    return np.array(values, dtype=np.int64).ravel()


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Its first axis indexes the rows."""

    graph: Graph
    name: str

    __array_ufunc__ = None  # Stops NumPy from applying `array + tensor` element by element.

    def apply(self, operator: str, *others: Operand, **attributes: Any) -> Tensor:
        return self.graph.add_node(operator, self, *others, **attributes)

    def _protect_scalar(self, operand: Operand) -> Operand:
        """Return `operand`, broadcast to this tensor's shape at run time if it is a scalar that float32 would round.

        onnxruntime's optimiser reads scalar constants as float32: it drops `+ 1e-50` and `* (1 + 1e-9)`, and fuses
        a rounded factor into a neighbouring MatMul.
        """
        if isinstance(operand, Tensor):
            return operand
        array = np.asarray(operand)
        with np.errstate(over="ignore"):
            is_rounded = array.size == 1 and array.dtype == np.float64 and array.astype(np.float32) != array
        return self.graph.add_node("Expand", operand, self.apply("Shape")) if is_rounded else operand

    def __add__(self, other: Operand) -> Tensor:
        return self.apply("Add", self._protect_scalar(other))

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply("Sub", self._protect_scalar(other))

    def __rsub__(self, other: Operand) -> Tensor:
        return self.graph.add_node("Sub", self._protect_scalar(other), self)

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply("Mul", self._protect_scalar(other))

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply("Div", self._protect_scalar(other))

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.graph.add_node("Div", self._protect_scalar(other), self)

    def __floordiv__(self, other: Operand) -> Tensor:
        return (self / other).apply("Floor")

    def __mod__(self, other: float) -> Tensor:
        return self - self // other * other

    def __matmul__(self, other: Operand) -> Tensor:
        return self.apply("MatMul", other)

    def __neg__(self) -> Tensor:
        return self.apply("Neg")

    def exp(self) -> Tensor:
        return self.apply("Exp")

    def clip(self, low: float, high: float) -> Tensor:
        return self.apply("Clip", low, high)

    def sum(self, axis: int = 1) -> Tensor:
        """Return the sum over `axis`, which is retained with length one."""
        return self.apply("ReduceSum", make_int64_array(axis))

    def reshape(self, *lengths: int) -> Tensor:
        """Return this tensor with each row reshaped to `lengths`."""
        return self.apply("Reshape", make_int64_array(0, *lengths))

    def select_columns(self, indices: Ints | Sequence[int]) -> Tensor:
        return self.apply("Gather", make_int64_array(indices), axis=1)

    def to_float64(self) -> Tensor:
        return self.apply("Cast", to=TensorProto.DOUBLE)

    def to_int64(self) -> Tensor:
        return self.apply("Cast", to=TensorProto.INT64)

    def fill_missing(self, fill: Operand, otherwise: Tensor | None = None) -> Tensor:
        """Return `fill` where this tensor is NaN, and elsewhere `otherwise` or this tensor."""
        return self.apply("IsNaN").apply("Where", fill, otherwise or self)

    def count_below(self, edges: Array, comparison: str = "Greater") -> Tensor:
        """Return, for each (rows, columns) element, the count of its column's ascending `edges` below it."""
        n_steps = edges.shape[1].bit_length()
        padded = np.pad(edges, [(0, 0), (0, 2**n_steps - edges.shape[1])], constant_values=np.inf)
        table, offsets = self.graph.add_constant(padded.ravel()), np.arange(len(edges)) * 2**n_steps
        indices = self.graph.add_constant(offsets)
        # A binary search needs no more memory than its output.
        for step in 2 ** np.arange(n_steps)[::-1]:
            is_above = self.apply(comparison, table.apply("Gather", indices + make_int64_array(step - 1)))
            indices += is_above.to_int64() * make_int64_array(step)
        return indices.apply("Sub", offsets)

    def look_up(self, table: Array) -> Tensor:
        """Return `table` indexed on its first axis by this integer tensor."""
        return self.graph.add_node("Gather", table, self)
