"""Collects the gradients that enter and leave one module in the real backward pass.

It only listens to the nodes of the autograd graph. A node of its own at the module's edge would change the order in
which gradients are added, and so their last bits.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .module_call import Edge, edge_into, edge_of

Tensors = dict[str, torch.Tensor]


class Region:
    """The autograd nodes that lie behind `starts`, up to the edges in `stops` or a node from before `since`."""

    def __init__(self, nodes: list[Any], starts: Iterable[Edge], stops: set[Edge], since: int) -> None:
        by_number = {node._sequence_nr(): node for node in nodes}
        waiting: list[tuple[Any, tuple[int, int]]] = [
            (by_number.get(edge[0]), edge) for edge in starts if edge and edge[1] >= 0
        ]
        self.nodes: dict[int, Any] = {}
        #: The edges that leave it. It is closed if they all lead to a stop or to a leaf.
        self.exits: set[Edge] = set()
        self.stops, self.is_closed = stops, True
        while waiting:
            node, edge = waiting.pop()
            if edge in stops or edge[1] < 0 or edge[0] < since:
                self.exits.add(edge)
                self.is_closed &= edge in stops or edge[1] < 0
            elif edge[0] not in self.nodes:
                self.nodes[edge[0]] = node
                waiting.extend((it, own) for it, slot in node.next_functions if (own := edge_into(it, slot)))

    @classmethod
    def behind(cls, tensors: Iterable[torch.Tensor]) -> Region:
        made = [it for it in tensors if it.grad_fn is not None]
        return cls([it.grad_fn for it in made], map(edge_of, made), set(), 0)

    def kinds(self) -> Counter[Any]:
        """How many nodes of each class it has. Copies do not count, because the twin runs on copies."""
        return Counter(type(it) for it in self.nodes.values() if not it.name().startswith("CloneBackward"))


class Gradients:
    """Calls `judge` with the gradients of `sources`, and with those that the region gave to `targets`.

    The nodes' hooks keep this object alive. It holds no node, so it is freed with the graph.
    """

    def __init__(
        self,
        region: Region,
        sources: dict[str, Edge],
        targets: dict[str, Edge],
        inputs: Tensors,
        judge: Callable[[Tensors, Tensors], None],
    ) -> None:
        inside = {name: it for name, it in sources.items() if it and it not in region.exits and it[0] in region.nodes}
        # Results that are one tensor have one gradient.
        self._sources: dict[Edge, str] = {edge: name for name, edge in reversed(inside.items())}
        self._targets: dict[Edge, str] = {edge: name for name, edge in targets.items() if edge}
        # An input from which no node leads on gets no gradient, which is wrong if the reference gives it one.
        self._cut_off = [edge for edge in self._targets if region.is_closed and edge not in region.exits]
        self._inputs, self._judge, self._count = inputs, judge, len(region.nodes)
        self._reset()
        for number, node in region.nodes.items():
            node.register_prehook(functools.partial(self._before, number))
            node.register_hook(functools.partial(self._after, [edge_into(*it) for it in node.next_functions]))

    def _reset(self) -> None:
        self._done = 0
        #: By edge: the whole gradient that a node got, and the part of it that came from the region.
        self._received: dict[Edge, torch.Tensor] = {}
        self._given: dict[Edge, torch.Tensor] = {}

    def _before(self, number: int, gradients: Any) -> None:
        if not self._done:
            # A node that this backward pass does not need never runs.
            torch.autograd.Variable._execution_engine.queue_callback(self._finish)
        with _disable_current_modes():
            for slot, gradient in enumerate(gradients):
                if gradient is not None and (number, slot) in self._sources:
                    self._received[number, slot] = gradient.detach().clone()

    def _after(self, edges: list[Edge], gradients: Any, _: Any) -> None:
        node = torch._C._current_autograd_node()
        with _disable_current_modes():
            for edge, gradient, (following, _) in zip(edges, gradients, node.next_functions):
                if gradient is None and edge in self._targets and _will_run(following):
                    gradient = torch.zeros_like(self._inputs[self._targets[edge]])
                if gradient is not None and (edge in self._targets or edge in self._sources):
                    own = gradient.detach().to_dense()
                    self._given[edge] = self._given[edge] + own if edge in self._given else own.clone()
        self._done += 1
        if self._done == self._count:
            self._finish()

    def _finish(self) -> None:
        received, given = self._received, self._given
        self._reset()
        with _disable_current_modes():
            # The formula works out for itself what the module's own code adds to the gradient of a result.
            incoming = {
                self._sources[edge]: it.float() - given[edge].float() if edge in given else it
                for edge, it in received.items()
            }
            got = {name: given[edge] for edge, name in self._targets.items() if edge in given}
            if incoming and got:
                got.update(
                    {self._targets[it]: torch.zeros_like(self._inputs[self._targets[it]]) for it in self._cut_off}
                )
                self._judge(incoming, got)


def _will_run(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # It is a leaf whose gradient `torch.autograd.grad` returns.
        return True
