"""Finds the first call that made a NaN or an infinity."""

from __future__ import annotations

import math
from typing import Any

import torch

from .structures import is_dense, leaves

FINITE, INFINITE, NAN = range(3)
SOURCES = {
    FINITE: "the first call that made a NaN or an infinity from finite inputs",
    INFINITE: "the first call that made a NaN from infinite inputs",
}


def worst_value(tree: Any) -> int:
    """`NAN` if any of these tensors and numbers holds a NaN, or else `INFINITE` if any holds an infinity."""
    worst = FINITE
    for _, leaf in leaves(tree):
        numbers = [leaf] if isinstance(leaf, float) else []
        if isinstance(leaf, torch.Tensor) and leaf.is_floating_point() and is_dense(leaf) and leaf.numel():
            is_packed = "_x2" in str(leaf.dtype)
            wide = leaf.detach() if leaf.element_size() > 1 or is_packed else leaf.detach().float()
            numbers = [] if is_packed else [float(wide.amin()), float(wide.amax())]
        worst = max([worst, *(NAN if math.isnan(it) else INFINITE for it in numbers if not math.isfinite(it))])
    return worst


class NonFinite:
    def __init__(self) -> None:
        #: By the worst value among its inputs, the first call whose outputs held a worse one.
        self.calls: dict[int, str] = {}

    def source_of(self, inputs: Any, outputs: Any) -> int | None:
        """The worst value among the inputs, if the outputs hold a worse one and no earlier call's did."""
        if len(self.calls) == len(SOURCES) or (made := worst_value(outputs)) == FINITE:
            return None
        given = worst_value(inputs)
        return given if given < made and given not in self.calls else None

    def notes(self) -> list[str]:
        return [f"{SOURCES[source]}: {call}" for source, call in self.calls.items()]
