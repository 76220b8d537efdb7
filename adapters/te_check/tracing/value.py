"""A tensor of the formula. Its methods add nodes to the graph, and compute nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Union

import torch

from .formats import INTEGERS, common_type, holds_number, holds_type, name_of
from .graph import Graph, Node

Operand = Union["Value", float]

#: Functions that give integers for integers, functions that give truths, and functions that only pass a value on.
KEEP_INTEGERS = {"add", "sub", "mul", "neg", "abs", "max", "min", "floor_div", "bit_and", "bit_or", "bit_xor", "where"}
COMPARISONS = {"less", "less_equal", "equal"}
PASS_ON = {"neg", "abs", "max", "min", "where"}


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Value:
    """A strided view of a node's elements. `dtype` is the tensor's type in PyTorch, which may be wider than the node's."""

    #: The tensor of the traced call, if this value was read from one.
    real: torch.Tensor

    def __init__(
        self,
        graph: Graph,
        base: Node,
        dtype: torch.dtype,
        shape: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> None:
        self.graph, self.base, self.dtype, self.offset = graph, base, dtype, offset
        self.shape = base.shape if shape is None else tuple(shape)
        self.strides = dense_strides(self.shape) if strides is None else tuple(strides)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def _merged_axes(self) -> list[tuple[int, int]]:
        """Each axis's size and stride, with neighbours merged wherever that leaves the order as it is."""
        axes: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides):
            if axes and axes[-1][1] == size * stride:
                axes[-1] = (axes[-1][0] * size, stride)
            elif size != 1:
                axes.append((size, stride))
        return axes

    def node(self) -> Node:
        """A node with its elements in row-major order."""
        axes = self._merged_axes()
        if self.size == math.prod(self.base.shape) and (self.size == 0 or [stride for _, stride in axes] in ([], [1])):
            return self.base
        op = {"view": {"strides": [stride for _, stride in axes], "offset": self.offset}}
        return self.graph.add_once(op, (self.base,), tuple(size for size, _ in axes), self.base.dtype)

    # Views

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Value:
        return Value(self.graph, self.base, self.dtype, shape, strides, self.offset + offset)

    def reshape(self, *shape: int) -> Value:
        axes = self._merged_axes()
        if len(axes) <= 1:
            return self.strided(shape, [step * (axes[0][1] if axes else 1) for step in dense_strides(shape)])
        return Value(self.graph, self.node(), self.dtype, shape)

    def permute(self, *order: int) -> Value:
        return self.strided([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def move_axis(self, source: int, target: int) -> Value:
        order = [axis for axis in range(self.ndim) if axis != source % self.ndim]
        order.insert(target % self.ndim, source % self.ndim)
        return self.permute(*order)

    def expand(self, shape: Sequence[int]) -> Value:
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return self.strided(shape, ([0] * len(shape) + strides)[len(strides) :])

    def narrow(self, axis: int, start: int, length: int) -> Value:
        shape = list(self.shape)
        shape[axis] = length
        return self.strided(shape, self.strides, start * self.strides[axis])

    # New values

    def make(self, op: Any, args: Sequence[Value], shape: Sequence[int], dtype: torch.dtype) -> Value:
        """Arithmetic, which is done in f32 or in integers."""
        stored = "f32" if dtype.is_floating_point else "u8" if dtype == torch.bool else "i64"
        node = self.graph.add(op, tuple(arg.node() for arg in args), tuple(shape), stored)
        return Value(self.graph, node, dtype)

    def move(self, op: Any, args: Sequence[Value], shape: Sequence[int], data: Sequence[Value]) -> Value:
        """A step that passes on elements of `data`, and so needs no wider type than they do."""
        stored = common_type(it.base.dtype for it in data if it.base.number is None)
        if not all(it.fits(stored) for it in data):
            stored = "f32" if any(it.is_float for it in data) else "i64"
        node = self.graph.add(op, tuple(arg.node() for arg in args), tuple(shape), stored, moves=True)
        return Value(self.graph, node, next((it.dtype for it in data if it.is_float), data[0].dtype))

    def of(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else number(self.graph, operand)

    def fits(self, dtype: str) -> bool:
        base = self.base
        return holds_type(dtype, base.dtype) if base.number is None else holds_number(dtype, base.number)

    def map(self, function: str, *others: Operand) -> Value:
        args = [self, *map(self.of, others)]
        shape = broadcast_shape([arg.shape for arg in args])
        wide = [arg.reshape() if arg.size == 1 else arg.expand(shape) for arg in args]
        data = args[1:] if function == "where" else args
        is_integer = function in KEEP_INTEGERS and not any(arg.is_float for arg in data)
        if function in PASS_ON and not (function in ("neg", "abs") and self.base.dtype in INTEGERS):
            return self.move({"map": function}, wide, shape, data)
        dtype = torch.bool if function in COMPARISONS else torch.int64 if is_integer else torch.float32
        return self.make({"map": function}, wide, shape, dtype)

    def to(self, dtype: torch.dtype) -> Value:
        """The only step at which a kernel may round to a narrow type."""
        value, stored = self, name_of(dtype)
        if dtype == torch.bool and self.dtype != torch.bool:
            value = 1 - self.map("equal", 0)
        elif self.is_float and not dtype.is_floating_point:
            value = self.map("trunc")
        if dtype == torch.bool or stored == "f64" or (stored == "f32" and not value.base.number) or value.fits(stored):
            return Value(self.graph, value.base, dtype, value.shape, value.strides, value.offset)
        # Rounding before a broadcast gives all copies the same error.
        compact = value.strided(
            [min(size, 1) if step == 0 else size for size, step in zip(value.shape, value.strides)], value.strides
        )
        node = self.graph.add({"map": "cast"}, (compact.node(),), compact.shape, stored)
        return Value(self.graph, node, dtype).expand(value.shape)

    def where(self, if_true: Operand, if_false: Operand) -> Value:
        return self.map("where", if_true, if_false)

    def __neg__(self) -> Value:
        return self.map("neg")

    def __add__(self, other: Operand) -> Value:
        return self.map("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.map("sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.of(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self if isinstance(other, (int, float)) and other == 1 else self.map("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        is_power_of_two = isinstance(other, (int, float)) and abs(math.frexp(other)[0]) == 0.5
        return (
            self.map("mul", 1 / other)
            if isinstance(other, (int, float)) and is_power_of_two
            else self.map("div", other)
        )

    def __rtruediv__(self, other: float) -> Value:
        return self.of(other).map("div", self)

    def __pow__(self, other: Operand) -> Value:
        return self.map("pow", other)

    def __lt__(self, other: Operand) -> Value:
        return self.map("less", other)

    def __gt__(self, other: Operand) -> Value:
        return self.of(other) < self

    __radd__ = __add__
    __rmul__ = __mul__


def broadcast_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    rank = max(map(len, shapes))
    columns = zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes))
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)


def number(graph: Graph, value: float) -> Value:
    if isinstance(value, float) and value in graph.items:
        return Value(graph, graph.items[value], torch.float32, ())
    is_float = isinstance(value, float)
    node = graph.add_once({"number": repr(value if is_float else int(value))}, (), (), "f32" if is_float else "i64")
    node.number, node.is_exact = value, not is_float or holds_number("f32", value)
    return Value(graph, node, torch.float32 if is_float else torch.int64)


def positions(graph: Graph, shape: Sequence[int]) -> Value:
    """Each element's own flat position."""
    return Value(graph, graph.add_once("positions", (), (math.prod(shape),), "i64"), torch.int64, shape)


def constant(graph: Graph, tensor: torch.Tensor, name: str = "constant") -> Value:
    """The tensor's data goes into the case file as it lies in memory, with each broadcast element only once."""
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
    sizes = [min(tensor.shape[axis], 1) if tensor.stride(axis) == 0 else tensor.shape[axis] for axis in order]
    stored = tensor.detach().as_strided(sizes, [tensor.stride(axis) for axis in order])
    value = Value(graph, graph.add_input(name, stored, name_of(tensor.dtype)), tensor.dtype)
    return value.permute(*(order.index(axis) for axis in range(tensor.dim()))).expand(tensor.shape)


def join(parts: Sequence[Value], axis: int) -> Value:
    first = parts[0]
    shape = list(first.shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    rows = math.prod(shape[: axis % first.ndim])
    return first if len(parts) == 1 else first.move({"join": {"rows": max(rows, 1)}}, parts, shape, parts)
