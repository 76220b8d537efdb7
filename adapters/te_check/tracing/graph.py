"""The graph that is being recorded, in the terms of `references/src/formula/graph.rs`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from .formats import FP8
from .sources import Source


@dataclass(eq=False)
class Node:
    op: Any
    args: tuple[Node, ...]
    shape: tuple[int, ...]
    #: The type in which the result may be stored.
    dtype: str
    #: Whether the traced call has its exact value, so that whatever is derived from it in integers needs no tracing.
    is_exact: bool
    #: Whether it is FP8 data, perhaps scaled.
    is_fp8: bool
    #: Whether it depends on how a tie was broken.
    is_ranked: bool
    source: Source | None = None
    #: Its value, if it is one number.
    number: float | None = None

    @property
    def name(self) -> str:
        """Its primitive, or its function."""
        return self.op if isinstance(self.op, str) else str(self.op.get("map") or next(iter(self.op)))


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str, torch.Tensor] = {}
        #: The nodes behind the floats that `.item()` has handed to Python.
        self.items: dict[float, Node] = {}
        self._alike: dict[Any, Node] = {}

    def add(self, op: Any, args: tuple[Node, ...], shape: tuple[int, ...], dtype: str, *, moves: bool = False) -> Node:
        """With `moves`, the node makes no new values, so it is exact if its arguments are."""
        is_sum = isinstance(op, dict) and ("product" in op or "sum" in op)
        node = Node(
            op,
            args,
            shape,
            dtype,
            is_exact=moves and all(arg.is_exact for arg in args),
            is_fp8=dtype in FP8 or (not is_sum and any(arg.is_fp8 for arg in args)),
            is_ranked=any(arg.is_ranked for arg in args),
        )
        self.nodes.append(node)
        return node

    def add_once(self, op: Any, args: tuple[Node, ...], shape: tuple[int, ...], dtype: str) -> Node:
        """A node that only moves data, or the equal one that is there already."""
        key = (repr(op), args, shape, dtype)
        if key not in self._alike:
            self._alike[key] = self.add(op, args, shape, dtype, moves=True)
        return self._alike[key]

    def add_input(self, name: str, tensor: torch.Tensor, dtype: str) -> Node:
        unique, count = name, 1
        while unique in self.inputs:
            count += 1
            unique = f"{name}#{count}"
        self.inputs[unique] = tensor
        return self.add({"input": unique}, (), tuple(tensor.shape), dtype, moves=True)

    def describe(self, outputs: list[Node]) -> tuple[dict[str, Any], list[int], dict[str, torch.Tensor]]:
        """The `nodes` and `sources` that these outputs need, each output's place among them, and the inputs they read."""
        needed = set(outputs)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.args)
        places = {node: place for place, node in enumerate(it for it in self.nodes if it in needed)}
        sources: dict[Source, int] = {}
        nodes = []
        for node in places:
            entry = {"op": node.op, "args": [places[it] for it in node.args], "shape": node.shape, "dtype": node.dtype}
            nodes.append({**entry, "source": sources.setdefault(node.source, len(sources))} if node.source else entry)
        names = [node.op["input"] for node in places if node.name == "input"]
        described = {"nodes": nodes, "sources": [source.describe() for source in sources]}
        return described, [places[node] for node in outputs], {name: self.inputs[name] for name in names}
