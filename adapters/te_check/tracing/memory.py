"""Which value of the formula each real tensor holds.

It goes by storage and not by tensor. So a view needs no rule, and a write through one view shows in all the others.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..errors import Untraceable
from .graph import Graph
from .sources import Source
from .value import Value, constant, positions


@dataclass
class Content:
    """What was last written to the whole of a storage."""

    value: Value
    #: The strides under which it was written.
    strides: tuple[int, ...]

    def flat(self) -> Value:
        order = sorted(range(self.value.ndim), key=lambda axis: -self.strides[axis])
        ordered = self.value.permute(*order)
        return Value(ordered.graph, ordered.node(), ordered.dtype, (ordered.size,))


class Memory:
    """A storage that has no content here holds exact data, such as a weight or a mask, and is read as it is."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._contents: dict[StorageWeakRef, Content] = {}
        self._constants: dict[StorageWeakRef, dict[Any, Value]] = {}
        self._names: dict[StorageWeakRef, str] = {}

    def name(self, tensor: torch.Tensor, name: str) -> None:
        self._names.setdefault(_key(tensor), name)

    def is_from_outside(self, tensor: torch.Tensor) -> bool:
        """Whether no traced operation has written it."""
        return _key(tensor) not in self._contents

    def is_exact(self, tensor: torch.Tensor) -> bool:
        content = self._contents.get(_key(tensor))
        return content is None or content.value.base.is_exact

    def read(self, tensor: torch.Tensor) -> Value:
        content = self._contents.get(_key(tensor))
        if content and content.value.dtype != tensor.dtype and not content.value.base.is_exact:
            raise Untraceable(f"a view of the bits of a computed {content.value.dtype} tensor as {tensor.dtype}")
        if content is None or content.value.dtype != tensor.dtype:
            value = self._read_constant(tensor)
        elif (tensor.shape, tensor.stride(), tensor.storage_offset()) == (content.value.shape, content.strides, 0):
            value = content.value
        else:
            value = content.flat().strided(tensor.shape, tensor.stride(), int(tensor.storage_offset()))
        read = value.strided(value.shape, value.strides)
        read.real = tensor
        return read

    def _read_constant(self, tensor: torch.Tensor) -> Value:
        key, view = _key(tensor), (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())
        known = self._constants.setdefault(key, {})
        if view not in known:
            known[view] = constant(self.graph, tensor, self._names.get(key, "constant"))
            if key in self._names:
                known[view].base.source = Source(None, f"the input `{self._names[key]}`")
        return known[view]

    def before_write(self, tensor: torch.Tensor, *, stays_exact: bool = False) -> None:
        """Saves what the graph needs of a storage that an operation is about to change."""
        key = _key(tensor)
        if stays_exact:
            self._contents.pop(key, None)
        elif key not in self._contents and not _is_whole(tensor):
            count = tensor.untyped_storage().nbytes() // tensor.element_size()
            self._contents[key] = Content(self._read_constant(tensor.as_strided((count,), (1,), 0)), (1,))
        for value in self._constants.pop(key, {}).values():
            name = value.base.op["input"]
            self.graph.inputs[name] = self.graph.inputs[name].clone()

    def write(self, tensor: torch.Tensor, value: Value) -> None:
        """`value` is broadcast to the tensor's shape, and cast to its dtype."""
        key, value = _key(tensor), value.to(tensor.dtype)
        value = value.reshape(*tensor.shape) if value.size == tensor.numel() else value.expand(tensor.shape)
        if key not in self._contents or _is_whole(tensor):
            self._contents[key] = Content(value, tensor.stride())
            return
        old = self._contents[key].flat()
        if old.dtype != tensor.dtype:
            raise Untraceable(f"a write of {tensor.dtype} into a tensor of {old.dtype}")
        places = positions(self.graph, old.shape).strided(tensor.shape, tensor.stride(), int(tensor.storage_offset()))
        self._contents[key] = Content(old.move("scatter", [old, places, value], old.shape, [old, value]), (1,))


def _key(tensor: torch.Tensor) -> StorageWeakRef:
    """While the reference exists no other storage gets the same key, although the memory itself is freed."""
    if tensor.layout != torch.strided or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Untraceable(f"a {type(tensor).__name__} with layout {tensor.layout}; give a plain dense tensor")
    return StorageWeakRef(tensor.untyped_storage())


def _is_whole(tensor: torch.Tensor) -> bool:
    """Whether it has every element of its storage. PyTorch writes to no tensor whose elements overlap."""
    return bool(tensor.nbytes == tensor.untyped_storage().nbytes())
