"""What one call of a module, or of a function with a formula, took and gave."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Optional

import torch

from .ledger import Place
from .structures import copied, tensors_of

#: Where a tensor's gradient goes: a node's sequence number and one of its inputs, or the id of a leaf and -1.
Edge = Optional[tuple[int, int]]


def edge_of(tensor: torch.Tensor) -> Edge:
    if not tensor.requires_grad:
        return None
    return (id(tensor), -1) if tensor.grad_fn is None else (tensor.grad_fn._sequence_nr(), tensor.output_nr)


def edge_into(node: Any, slot: int) -> Edge:
    """That of an item of a node's `next_functions`."""
    if node is None:
        return None
    return (id(node.variable), -1) if node.name().endswith("AccumulateGrad") else (node._sequence_nr(), slot)


def version_of(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else int(tensor._version)


class Snapshot:
    """Arguments or results with a copy of each tensor, because a kernel may overwrite its input."""

    def __init__(self, tree: Any) -> None:
        #: By the id of each copy: its original's edge, and that original's id and version.
        self.edges: dict[int, Edge] = {}
        self.originals: dict[int, tuple[int, int | None]] = {}
        self.tree = copied(tree, self._copy)

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        copy = tensor.detach().clone()
        self.edges[id(copy)], self.originals[id(copy)] = edge_of(tensor), (id(tensor), version_of(tensor))
        return copy


@dataclass(eq=False)
class ModuleCall:
    place: Place
    #: The sequence number of the first autograd node that it can have made.
    since: int
    #: That of the node which was running when it began. A checkpoint runs modules inside the backward pass.
    during: int | None
    #: Its counterpart in the reference, or its formula. It is `None` unless this call or its caller is compared.
    twin: Any = None
    #: The arguments, by position and by keyword.
    arguments: Snapshot | None = None
    result: Snapshot | None = None
    #: The outlines of the operations in its own code, and not in that of its children.
    operations: list[Any] = field(default_factory=list)
    children: list[ModuleCall] = field(default_factory=list)
    #: The autograd nodes behind its results and its children's arguments.
    nodes: list[Any] = field(default_factory=list)

    def keep_nodes(self, tree: Any) -> None:
        self.nodes.extend(it.grad_fn for it in tensors_of(tree).values() if it.grad_fn is not None)


def is_within(path: str, others: Iterable[str]) -> bool:
    return any(not other or path == other or path.startswith(other + ".") for other in others)
