"""Linear interpolation and adaptive pooling, of any rank. The spatial axes are the last ones of a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..value import Value, constant, positions
from .indexing import gather, scatter
from .ranking import ranks
from .reductions import largest, row_sums
from .registry import RULES, Step, rule

LINEAR = ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")


def _windows(step: Step, shape: Sequence[int], taps: Sequence[torch.Tensor]) -> tuple[Value, Value]:
    """`taps` has a table for each spatial axis, with a row of the places that each result reads along it.

    Returns the place of each channel's first element, and `[*results, taps]` places within a channel.
    """
    rank = len(taps)
    inner = sum(
        _spread(constant(step.graph, table), axis, rank) * math.prod(shape[len(shape) - rank + axis + 1 :])
        for axis, table in enumerate(taps)
    )
    assert isinstance(inner, Value)
    everything = positions(step.graph, shape)
    starts = everything.strided([*shape[:-rank], *[1] * (rank + 1)], [*everything.strides[:-rank], *[0] * (rank + 1)])
    return starts, _merged(inner, rank)


def _spread(table: Value, axis: int, rank: int) -> Value:
    """The table of one axis, as `[*results, *taps]` with a size of 1 for all other axes."""
    return table.reshape(*(size if other == axis else 1 for size in table.shape for other in range(rank)))


def _merged(x: Value, rank: int) -> Value:
    return x.reshape(*x.shape[:rank], math.prod(x.shape[rank:]))


def _outer(weights: Sequence[Value]) -> Value:
    spread = [_spread(table, axis, len(weights)) for axis, table in enumerate(weights)]
    result = spread[0]
    for table in spread[1:]:
        result = result * table
    return _merged(result, len(weights))


def _linear_taps(step: Step, size: int, count: int, aligned: bool, scale: float | None) -> tuple[torch.Tensor, Value]:
    """The three elements around each point, and their weights, which move with the point's own rounding error."""
    half = 0.0 if aligned else 0.5
    ratio = (size - 1) / max(count - 1, 1) if aligned else 1 / scale if scale and size != count else size / count
    exact = ((torch.arange(count, dtype=torch.float64) + half) * ratio - half).clamp(0, size - 1)
    taps = exact.round().long()[:, None] + torch.arange(-1, 2)
    points = ((positions(step.graph, (count, 1)) + half) * ratio - half).map("max", 0.0).map("min", size - 1.0)
    weights = (1 - (points - constant(step.graph, taps)).map("abs")).map("max", 0.0)
    # On the CPU, PyTorch keeps a table of the weights in the tensor's dtype.
    return taps.clamp(0, size - 1), step.stored(weights) if step.on_cpu else weights


def _linear(
    step: Step, shape: Sequence[int], counts: Sequence[int], aligned: bool, scales: Sequence[float | None]
) -> tuple[Value, Value]:
    scales = [*scales, *[None] * len(counts)]
    axes = [_linear_taps(step, *it[:2], aligned, it[2]) for it in zip(shape[2:], counts, scales)]
    starts, inner = _windows(step, shape, [taps for taps, _ in axes])
    return starts + inner, _outer([weights for _, weights in axes])


@rule(*LINEAR)
def interpolate(step: Step, x: Value, _: Any, aligned: bool, *scales: Any) -> Value:
    listed = scales[0] if scales and isinstance(scales[0], list) else scales
    places, weights = _linear(step, x.shape, step.shape[2:], aligned, listed)
    return row_sums(gather(x, places) * weights)


@rule(*(f"{name}_backward" for name in LINEAR))
def interpolate_backward(step: Step, dy: Value, counts: Any, shape: Any, aligned: bool, *scales: Any) -> Value:
    places, weights = _linear(step, shape, counts, aligned, scales)
    return scatter(step.stored(0).expand(shape), places, step.stored(dy.reshape(*dy.shape, 1) * weights), adds=True)


def _adaptive(step: Step, shape: Sequence[int], counts: Sequence[int]) -> tuple[Value, Value, Value]:
    """As `_windows`, and which taps count. A window that is shorter than others repeats its last element."""
    tables, masks = [], []
    for size, count in zip(shape[-len(counts) :], counts):
        index = torch.arange(count)[:, None]
        first, end = index * size // count, -(-(index + 1) * size // count)
        taps = first + torch.arange(int((end - first).max()))
        tables.append(torch.minimum(taps, end - 1))
        masks.append(constant(step.graph, taps < end))
    return *_windows(step, shape, tables), _outer(masks)


def _enter_pools(rank: int) -> None:
    def avg_pool(step: Step, x: Value, _: Any) -> Value:
        starts, inner, inside = _adaptive(step, x.shape, step.shape[-rank:])
        return row_sums(inside.where(gather(x, starts + inner), 0.0)) / row_sums(inside)

    def avg_pool_backward(step: Step, dy: Value, x: Value) -> Value:
        starts, inner, inside = _adaptive(step, x.shape, dy.shape[-rank:])
        shares = step.stored(dy / row_sums(inside)).reshape(*dy.shape, 1)
        return scatter(step.stored(0).expand(x.shape), starts + inner, inside.where(shares, 0.0), adds=True)

    def max_pool(step: Step, x: Value, _: Any) -> tuple[Value, Value]:
        starts, inner, _ = _adaptive(step, x.shape, step.shape[-rank:])
        rows = gather(x, starts + inner)
        chosen = ranks(rows, x.of(0).expand((*step.shape, 1)))
        return largest(rows), gather(inner, positions(step.graph, inner.shape).narrow(-1, 0, 1) + chosen)

    RULES[f"_adaptive_avg_pool{rank}d"], RULES[f"_adaptive_avg_pool{rank}d_backward"] = avg_pool, avg_pool_backward
    RULES[f"adaptive_max_pool{rank}d"] = max_pool


_enter_pools(2)
_enter_pools(3)
