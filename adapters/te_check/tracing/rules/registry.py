"""The tables of rules, by the name of the operation in `torch.ops.aten`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ..graph import Graph
from ..value import Operand, Value, number

Function = TypeVar("Function", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
#: Functions on real tensors, which do what the operation does in simpler operations.
COMPOSITES: dict[str, Callable[..., Any]] = {}


@dataclass
class Step:
    """The operation that a rule is recording."""

    graph: Graph
    #: Whether the kernel under test ran on a CPU, where a few of PyTorch's own kernels round more often.
    on_cpu: bool
    #: What it really returned.
    results: list[torch.Tensor]
    #: To be called with the tensors whose real values the rule relies on.
    note_decision: Callable[[list[torch.Tensor]], None]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.results[0].shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype

    def value(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else number(self.graph, operand)

    def stored(self, operand: Operand) -> Value:
        """The operand in the result's dtype, as PyTorch converts it before it computes."""
        return self.value(operand).to(self.dtype)


def _entering(table: dict[str, Callable[..., Any]], names: tuple[str, ...]) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        table.update(dict.fromkeys(names, function))
        return function

    return enter


def rule(*names: str) -> Callable[[Function], Function]:
    return _entering(RULES, names)


def composite(*names: str) -> Callable[[Function], Function]:
    return _entering(COMPOSITES, names)
