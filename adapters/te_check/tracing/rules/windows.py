"""Convolutions and pooling, of any rank. Both work on a view of the input that has an axis for each side of the window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..value import Operand, Value, constant, dense_strides, positions
from .indexing import gather, pad, scatter
from .products import product
from .ranking import ranks
from .reductions import largest, row_sums, total
from .registry import RULES, Step, rule


@dataclass
class Window:
    """Each field has an entry for each spatial axis. Those are the last axes of a tensor."""

    sides: Sequence[int]
    strides: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    #: How many places the window takes along each axis.
    counts: Sequence[int]

    @staticmethod
    def of(counts: Sequence[int], sides: Any, strides: Any, padding: Any, dilation: Any) -> Window:
        """PyTorch takes one number for all axes, and no strides for windows that touch."""
        lists = ([it] if isinstance(it, int) else it for it in (sides, strides or sides, padding, dilation))
        sides, strides, padding, dilation = (list(it) * (len(counts) // len(it)) for it in lists)
        return Window(sides, strides, padding, dilation, counts)

    def _padded(self, x: Value, filler: Operand) -> Value:
        for axis in range(-len(self.counts), 0):
            span = (self.counts[axis] - 1) * self.strides[axis] + (self.sides[axis] - 1) * self.dilation[axis] + 1
            x = pad(x, x.ndim + axis, self.padding[axis], max(span - self.padding[axis] - x.shape[axis], 0), filler)
        return x

    def _unfolded(self, x: Value) -> Value:
        lead = x.ndim - len(self.counts)
        steps = [[step * factor for step, factor in zip(x.strides[lead:], it)] for it in (self.strides, self.dilation)]
        return x.strided([*x.shape[:lead], *self.counts, *self.sides], [*x.strides[:lead], *steps[0], *steps[1]])

    def patches(self, x: Value, filler: Operand = 0) -> Value:
        """`[..., *counts, *sides]`."""
        return self._unfolded(self._padded(x, filler))

    def add_up(self, patches: Value, shape: Sequence[int]) -> Value:
        """The transpose of `patches`: a tensor of `shape`, with each element the sum of its copies."""
        padded = self._padded(patches.of(0.0).expand(shape), 0.0).shape
        places = self._unfolded(positions(patches.graph, padded))
        sums = scatter(patches.of(0.0).expand(padded), places, patches, adds=True)
        for axis in range(-len(self.counts), 0):
            sums = sums.narrow(axis, self.padding[axis], shape[axis])
        return sums


def _by_group(x: Value, groups: int, rank: int) -> Value:
    """`[batch, channels, *counts, ...]` as `[groups, batch * counts, channels of a group * ...]`."""
    batch, channels = x.shape[0], x.shape[1] // groups
    split = x.strided([batch, groups, channels, *x.shape[2:]], [x.strides[0], x.strides[1] * channels, *x.strides[1:]])
    ordered = split.permute(1, 0, *range(3, 3 + rank), 2, *range(3 + rank, split.ndim))
    return ordered.reshape(groups, batch * math.prod(x.shape[2 : 2 + rank]), channels * math.prod(x.shape[2 + rank :]))


def _from_groups(x: Value, shape: Sequence[int], rank: int) -> Value:
    """The inverse of `_by_group`."""
    groups = x.shape[0]
    split = x.reshape(groups, shape[0], *shape[2 : 2 + rank], shape[1] // groups, *shape[2 + rank :])
    return split.permute(1, 0, 2 + rank, *range(2, 2 + rank), *range(3 + rank, split.ndim)).reshape(*shape)


def _filters(weight: Value, groups: int) -> Value:
    return weight.reshape(groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))


def _convolved(x: Value, weight: Value, window: Window, groups: int) -> Value:
    rank = len(window.counts)
    result = product(_by_group(window.patches(x), groups, rank), _filters(weight, groups))
    return _from_groups(result, (x.shape[0], weight.shape[0], *window.counts), rank)


def _convolved_back(y: Value, weight: Value, window: Window, groups: int, shape: Sequence[int]) -> Value:
    rank = len(window.counts)
    patches = product(_by_group(y, groups, rank), _filters(weight, groups).permute(0, 2, 1))
    return window.add_up(_from_groups(patches, (*shape[:2], *window.counts, *window.sides), rank), shape)


@rule("convolution", "_convolution")
def convolution(
    step: Step, x: Value, weight: Value, bias: Value | None, stride: Any, padding: Any, dilation: Any,
    transposed: bool, output_padding: Any, groups: int, *_: Any,
) -> Value:  # fmt: skip
    window = Window.of((x.shape if transposed else step.shape)[2:], weight.shape[2:], stride, padding, dilation)
    result = (
        _convolved_back(x, weight, window, groups, step.shape) if transposed else _convolved(x, weight, window, groups)
    )
    # After cuDNN's convolution, PyTorch adds the bias in a kernel of its own.
    return result if bias is None else step.stored(result) + bias.reshape(bias.size, *[1] * len(window.counts))


@rule("convolution_backward")
def convolution_backward(
    _: Step, dy: Value, x: Value, weight: Value, bias_shape: Any, stride: Any, padding: Any, dilation: Any,
    transposed: bool, output_padding: Any, groups: int, wanted: Sequence[bool],
) -> tuple[Value, Value, Value]:  # fmt: skip
    dense, sparse = (dy, x) if transposed else (x, dy)
    window, rank = Window.of(sparse.shape[2:], weight.shape[2:], stride, padding, dilation), x.ndim - 2
    dx = _convolved(dy, weight, window, groups) if transposed else _convolved_back(dy, weight, window, groups, x.shape)
    sides = (_by_group(it, groups, rank).permute(0, 2, 1) for it in (sparse, window.patches(dense)))
    return dx, product(*sides), total(dy, [0, *range(2, dy.ndim)])


def _rows(window: Window, x: Value, filler: Operand) -> Value:
    patches = window.patches(x, filler)
    return patches.reshape(*patches.shape[: x.ndim], math.prod(window.sides))


def _enter_pools(rank: int) -> None:
    def max_pool(
        step: Step, x: Value, sides: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, *_: Any
    ) -> Any:
        window = Window.of(step.shape[-rank:], sides, stride, padding, dilation)
        rows = _rows(window, x, -math.inf)
        # PyTorch's indices count within one channel.
        places = _rows(window, positions(step.graph, x.shape[-rank:]).expand(x.shape), 0)
        chosen = ranks(rows, x.of(0).expand((*step.shape, 1)))
        return largest(rows), gather(places, positions(step.graph, rows.shape).narrow(-1, 0, 1) + chosen)

    def max_pool_backward(step: Step, dy: Value, x: Value, *rest: Any) -> Value:
        starts = positions(step.graph, x.shape).strided([*x.shape[:-rank], *[1] * rank], dense_strides(x.shape))
        return scatter(step.stored(0).expand(x.shape), starts + rest[-1], dy, adds=True)

    def divisors(step: Step, x: Value, window: Window, options: Sequence[Any]) -> Value:
        """What each window's sum is divided by, as PyTorch itself works it out at the edges."""
        ones, pool = torch.ones(1, *x.shape[-rank:], dtype=torch.float64), getattr(torch.ops.aten, f"avg_pool{rank}d")
        geometry = (window.sides, window.strides, window.padding)
        sums = pool(ones, *geometry, *options[:1] or [False], True, 1)
        return constant(step.graph, (sums / pool(ones, *geometry, *options)).round().float()[0])

    def avg_pool(step: Step, x: Value, sides: Any, stride: Any = (), padding: Any = 0, *options: Any) -> Value:
        window = Window.of(step.shape[-rank:], sides, stride, padding, 1)
        return row_sums(_rows(window, x, 0)) / divisors(step, x, window, options)

    def avg_pool_backward(
        step: Step, dy: Value, x: Value, sides: Any, stride: Any, padding: Any, *options: Any
    ) -> Value:
        window = Window.of(dy.shape[-rank:], sides, stride, padding, 1)
        shares = step.stored(dy / divisors(step, x, window, options))
        return window.add_up(shares.reshape(*dy.shape, *[1] * rank), x.shape)

    RULES[f"max_pool{rank}d_with_indices"], RULES[f"max_pool{rank}d_with_indices_backward"] = (
        max_pool,
        max_pool_backward,
    )
    RULES[f"adaptive_max_pool{rank}d_backward"] = max_pool_backward
    RULES[f"avg_pool{rank}d"], RULES[f"avg_pool{rank}d_backward"] = avg_pool, avg_pool_backward


_enter_pools(2)
_enter_pools(3)
