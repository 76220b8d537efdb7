"""Finds and replaces the tensors in the arguments and results of modules."""

from __future__ import annotations

import copy
import dataclasses
import enum
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef


def leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Whatever the lists, tuples, dicts and dataclasses in `tree` hold, each under its dotted path."""
    items: Any
    if isinstance(tree, Mapping):
        items = tree.items()
    elif isinstance(tree, (list, tuple)):
        items = enumerate(tree)
    elif dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        items = ((field.name, getattr(tree, field.name, None)) for field in dataclasses.fields(tree))
    else:
        yield name, tree
        return
    for key, item in items:
        yield from leaves(item, f"{name}.{key}" if name else str(key))


def tensors_of(tree: Any, name: str = "") -> dict[str, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(tree, name) if isinstance(leaf, torch.Tensor)}


def copied(tree: Any, replace: Callable[[torch.Tensor], Any], copies: dict[int, Any] | None = None) -> Any:
    """A copy with each tensor replaced. It copies other objects too, because a module may update one, such as a cache."""
    copies = {} if copies is None else copies
    if id(tree) in copies:
        return copies[id(tree)]
    if isinstance(tree, torch.Tensor):
        return copies.setdefault(id(tree), replace(tree))
    if isinstance(tree, tuple) and not isinstance(tree, torch.Size):
        items = [copied(item, replace, copies) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    is_data = isinstance(tree, (list, dict)) or hasattr(tree, "__dict__")
    if not is_data or callable(tree) or isinstance(tree, enum.Enum) or inspect.ismodule(tree):
        return tree
    try:
        own = copies[id(tree)] = copy.copy(tree)
    except (TypeError, copy.Error):  # A handle, such as a process group, stands for itself.
        return tree
    if own is not tree:
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
            own[key] = copied(item, replace, copies)
        for key, item in getattr(tree, "__dict__", {}).items():
            own.__dict__[key] = copied(item, replace, copies)
    return own


def by_parameter(function: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call by name, however they were passed."""
    try:
        parameters = list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except (TypeError, ValueError):  # PyTorch's built-in functions have no signature.
        parameters = []
    names = [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
    return {**{names[at] if at < len(names) else f"arg{at}": it for at, it in enumerate(args)}, **kwargs}


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it has data of its own, in one strided block."""
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_plain and tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested)


def storage_of(tensor: torch.Tensor) -> StorageWeakRef | None:
    """A key that all views of a tensor share, and that does not keep its memory."""
    return StorageWeakRef(tensor.untyped_storage()) if is_dense(tensor) else None


def have_same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)

    return (a.dtype, a.shape, a.device) == (b.dtype, b.shape, b.device) and torch.equal(as_bytes(a), as_bytes(b))
