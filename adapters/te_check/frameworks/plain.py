"""Tensors for a Python that has no packages, and for handing addresses to `ctypes`."""

from __future__ import annotations

import ctypes
import itertools
import math
import struct
from collections.abc import Iterator
from typing import Any

from ..call import Call, Spec, Unsupported
from . import Framework

FORMATS = {"f32": "<f", "f16": "<e", "i32": "<i", "i64": "<q"}
LARGEST_BF16 = 3.3895313892515355e38


class Tensor:
    """Indexed by a number for each axis. Types of 8 bits or fewer read and write as their bytes."""

    def __init__(self, memory: memoryview, spec: Spec) -> None:
        self._memory, self._spec = memory, spec
        self.dtype, self.shape, self.strides = spec.dtype, spec.shape, spec.strides

    @property
    def address(self) -> int:
        return ctypes.addressof(ctypes.c_char.from_buffer(self._memory)) + self._spec.offset

    def _place(self, index: int | tuple[int, ...]) -> int:
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) != len(self.shape):
            raise IndexError(f"`{self._spec.name}` has shape {list(self.shape)}, and takes an index for each axis")
        return self._spec.offset + self._spec.item_bytes * sum(i * step for i, step in zip(indices, self.strides))

    def __getitem__(self, index: int | tuple[int, ...]) -> Any:
        """As in a kernel, an index past an axis reaches what lies there."""
        at = self._place(index)
        if self.dtype == "bf16":
            return struct.unpack("<f", b"\0\0" + self._memory[at : at + 2])[0]
        return struct.unpack_from(FORMATS.get(self.dtype, "B"), self._memory, at)[0]

    def __setitem__(self, index: int | tuple[int, ...], value: Any) -> None:
        at = self._place(index)
        if self.dtype == "bf16":
            self._memory[at : at + 2] = struct.pack("<f", _rounded_to_bf16(value))[2:]
            return
        if isinstance(value, float) and self.dtype not in FORMATS:
            raise Unsupported(f"plain tensors cannot round to {self.dtype}")
        try:
            struct.pack_into(FORMATS.get(self.dtype, "B"), self._memory, at, value)
        except OverflowError:
            self[index] = math.copysign(math.inf, value)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        yield from self.tolist()

    def indices(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*map(range, self.shape))

    def tolist(self, start: tuple[int, ...] = ()) -> Any:
        if len(start) == len(self.shape):
            return self[start]
        return [self.tolist((*start, i)) for i in range(self.shape[len(start)])]


def _rounded_to_bf16(value: float) -> float:
    if not math.isfinite(value):
        return value
    step = 2.0 ** max(math.frexp(value)[1] - 8, -133)
    size = round(abs(value) / step) * step
    return math.copysign(size if size <= LARGEST_BF16 else math.inf, value)


def _flat(value: Any) -> list[Any]:
    if isinstance(value, (list, Tensor)):
        return [element for part in value for element in _flat(part)]
    return [value]


class Tensors(Framework):
    def stage(self, memory: memoryview, call: Call) -> dict[str, Any]:
        return {name: Tensor(memory, spec) for name, spec in call.specs.items()}

    def store(self, call: Call, name: str, value: Any) -> None:
        tensor, elements = call.tensors[name], _flat(value)
        if len(elements) != math.prod(tensor.shape):
            raise ValueError(f"`{name}` came back with {len(elements)} elements, where {list(tensor.shape)} is needed")
        for index, element in zip(tensor.indices(), elements):
            tensor[index] = element
