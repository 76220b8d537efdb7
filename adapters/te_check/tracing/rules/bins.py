"""Operations that find the interval in which a value lies. Next to an edge, a kernel may choose either."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..value import Operand, Value, constant, positions
from .indexing import gather, scatter
from .reductions import amax, amin, row_sums
from .registry import Step, rule

#: The exponents of the least and the largest power of two in f32.
LEAST_EXPONENT, LARGEST_EXPONENT = -149, 127


def _count_below(edges: Value, x: Value, *, or_equal: bool) -> Value:
    """How many of the last axis of `edges` lie below each element of `x`. All of them lie below a NaN."""
    above = x.reshape(*x.shape, 1).map("less" if or_equal else "less_equal", edges)
    return edges.shape[-1] - row_sums(above)


@rule("searchsorted")
def searchsorted(
    step: Step, edges: Value, x: Operand, right: bool = False, side: Any = None, sorter: Value | None = None, **_: Any
) -> Value:
    common = torch.result_type(edges.real, x.real if isinstance(x, Value) else x)
    if sorter is not None:
        edges = gather(edges, positions(step.graph, edges.shape).narrow(-1, 0, 1) + sorter)
    edges = edges.reshape(*edges.shape[:-1], 1, edges.shape[-1])
    return _count_below(edges.to(common), step.value(x).to(common), or_equal=right or side == "right")


@rule("histc")
def histc(step: Step, x: Value, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    # Whole numbers, such as the experts that tokens go to, lie on the edges, and still have one right answer.
    if x.base.is_exact and torch.equal(x.real, x.real.round()):
        return constant(step.graph, step.results[0].clone())
    low, high = step.value(float(min)), step.value(float(max))
    inside = low.map("less_equal", x).map("bit_and", x.map("less_equal", high))
    if min == max:
        low, high, inside = amin(step, x), amax(step, x), x.map("equal", x)
        margin = low.map("equal", high)
        low, high = low - margin, high + margin
    places = inside.where((x - low) * bins / (high - low), 0.0).to(torch.int64).map("max", 0).map("min", bins - 1)
    return scatter(step.stored(0).expand((bins,)), places, step.stored(inside), adds=True)


@rule("frexp")
def frexp(step: Step, x: Value) -> tuple[Value, Value]:
    # A logarithm has an error, which would give every power of two a choice of exponents.
    powers = constant(step.graph, torch.tensor([2.0**it for it in range(LEAST_EXPONENT, LARGEST_EXPONENT + 1)]))
    size = x.map("abs")
    index = (_count_below(powers, size, or_equal=True) - 1).map("max", 0)
    is_regular = (size > 0).map("bit_and", size < math.inf)
    return is_regular.where(x / gather(powers, index) / 2, x), is_regular.where(index + (LEAST_EXPONENT + 1), 0)
