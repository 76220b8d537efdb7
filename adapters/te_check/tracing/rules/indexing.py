"""Operations that move elements: joining, padding, gathering and scattering."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..formats import name_of
from ..graph import Graph
from ..value import Operand, Value, broadcast_shape, constant, dense_strides, join, positions
from .registry import RULES, Step, rule

PADS = [f"{name}_pad{rank}d" for name in ("reflection", "replication") for rank in (1, 2, 3)]
NEAREST = [f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)]
#: They move the elements of their first argument, and fill in zeros at most. Run on positions, they show where to.
MOVES = (
    "flip", "roll", "repeat", "im2col", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "diag_embed",
    *PADS, *NEAREST,
)  # fmt: skip


def gather(x: Value, places: Value) -> Value:
    return x.move("gather", [x, places], places.shape, [x])


def scatter(x: Value, places: Value, values: Value, *, adds: bool) -> Value:
    """Adding into a tensor of a narrow type rounds after every term, as its atomic additions do."""
    values = values.expand(places.shape)
    if not adds:
        return x.move("scatter", [x, places, values], x.shape, [x, values])
    stored = "f32" if x.dtype == torch.float64 else name_of(x.dtype) if x.is_float else "i64"
    node = x.graph.add("scatter_add", (x.node(), places.node(), values.node()), x.shape, stored)
    return Value(x.graph, node, x.dtype if x.is_float else torch.int64)


def pad(x: Value, axis: int, before: int, after: int, filler: Operand) -> Value:
    """A negative amount cuts elements off."""
    x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    parts = [x.of(filler).expand(x.narrow(axis, 0, max(size, 0)).shape) for size in (before, after)]
    return join([part for part in (parts[0], x, parts[1]) if part is x or part.size], axis)


def _origins(step: Step, name: str, shape: Sequence[int], *args: Any, **kwargs: Any) -> Value:
    """Where an operation of `MOVES` takes each element from, counted from 1. A zero that it fills in has 0."""
    counted = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64).reshape(shape)
    return constant(step.graph, getattr(torch.ops.aten, name)(counted, *args, **kwargs).long())


def _moved(name: str) -> Any:
    def moved(step: Step, x: Value, *args: Any, **kwargs: Any) -> Value:
        return gather(pad(x.reshape(x.size), 0, 1, 0, 0), _origins(step, name, x.shape, *args, **kwargs))

    return moved


def _pad_backward(name: str) -> Any:
    def backward(step: Step, dy: Value, x: Value, padding: Sequence[int]) -> Value:
        return scatter(step.stored(0).expand(x.shape), _origins(step, name, x.shape, padding) - 1, dy, adds=True)

    return backward


def _nearest_backward(name: str) -> Any:
    def backward(step: Step, dy: Value, sizes: Any, shape: Sequence[int], *scales: Any, **named: Any) -> Value:
        places = _origins(step, name, shape, sizes, *scales, **named) - 1
        return scatter(dy.of(0.0).expand(shape), places, dy, adds=True)

    return backward


RULES.update({name: _moved(name) for name in MOVES})
RULES.update({f"{name}_backward": _pad_backward(name) for name in PADS})
RULES.update({f"{name}_backward": _nearest_backward(name) for name in NEAREST})


@rule("cat")
def cat(step: Step, parts: list[Value], dim: int = 0) -> Value:
    return join([step.stored(part) for part in parts if part.size] or [step.value(0).expand(step.shape)], dim)


@rule("constant_pad_nd")
def constant_pad(step: Step, x: Value, amounts: Sequence[int], value: float = 0) -> Value:
    for index in range(len(amounts) // 2):
        x = pad(x, x.ndim - 1 - index, amounts[2 * index], amounts[2 * index + 1], step.stored(value))
    return x


def _places_along(graph: Graph, shape: Sequence[int], axis: int, index: Value) -> Value:
    """The flat positions in a tensor of `shape` that `torch.gather` reads."""
    shape, index = shape or (1,), index if index.ndim else index.reshape(1)
    strides = list(dense_strides(shape))
    step, strides[axis] = strides[axis], 0
    return positions(graph, shape).strided(index.shape, strides) + index * step


def _places_of_slices(x: Value, axis: int, index: Value) -> Value:
    """Those that `index_select` reads."""
    shape = list(x.shape or (1,))
    line = [1] * len(shape)
    line[axis] = shape[axis] = index.size
    return _places_along(x.graph, x.shape, axis, index.reshape(*line).expand(shape))


def _places_of_subscript(step: Step, x: Value, indices: Sequence[Value | None]) -> Value:
    """Those of `x[indices]`."""
    by_axis: list[Value | None] = []
    for index in indices:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            step.note_decision([index.real])
            by_axis.extend(constant(step.graph, column.clone()) for column in index.real.nonzero().unbind(1))
        else:
            by_axis.append(index)
    used = {axis: index for axis, index in enumerate(by_axis) if index is not None}
    strides, free = dense_strides(x.shape), [axis for axis in range(x.ndim) if axis not in used]
    terms = [(index < 0).where(index + x.shape[axis], index) * strides[axis] for axis, index in used.items()]
    offsets, shape = sum(terms[1:], terms[0]), broadcast_shape([term.shape for term in terms])
    # Indices on neighbouring axes leave their shape in that place, and any others in front.
    at = min(used) if max(used) - min(used) + 1 == len(used) else 0
    sizes, steps = [x.shape[axis] for axis in free], [strides[axis] for axis in free]
    rest = positions(step.graph, x.shape).strided(
        [*sizes[:at], *shape, *sizes[at:]], [*steps[:at], *[0] * len(shape), *steps[at:]]
    )
    return rest + offsets.reshape(*shape, *[1] * (len(free) - at))


@rule("gather")
def gather_along(step: Step, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return gather(x, _places_along(step.graph, x.shape, dim, index))


@rule("index_select")
def index_select(_: Step, x: Value, dim: int, index: Value) -> Value:
    return gather(x, _places_of_slices(x, dim, index))


@rule("embedding")
def embedding(step: Step, weight: Value, index: Value, *_: Any, **__: Any) -> Value:
    return index_select(step, weight, 0, index)


@rule("index", "_unsafe_index")
def subscript(step: Step, x: Value, indices: list[Value | None]) -> Value:
    return gather(x, _places_of_subscript(step, x, indices))


@rule("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(
    step: Step, x: Value, indices: list[Value | None], values: Value, accumulate: bool = False, *_: Any
) -> Value:
    mask = indices[0] if len(indices) == 1 and values.size == 1 and not accumulate else None
    if mask is not None and mask.dtype == torch.bool:
        return mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)).where(step.stored(values).reshape(), x)
    return scatter(x, _places_of_subscript(step, x, indices), step.stored(values), adds=accumulate)


def _reduced(step: Step, x: Value, targets: torch.Tensor, values: Value, reduce: str, include_self: bool) -> Value:
    """`x`, with the values that go to each flat position in `targets` multiplied, or their extreme taken."""
    if not targets.numel():
        return x
    ordered, order = targets.flatten().sort(stable=True)
    hit, rows, counts = ordered.unique_consecutive(return_inverse=True, return_counts=True)
    # A row for each target lists its values, and is filled up with one that changes nothing.
    table = torch.full((len(hit), int(counts.max())), values.size)
    table[rows, torch.arange(len(rows)) - (counts.cumsum(0) - counts)[rows]] = order
    if reduce != "prod":
        table = torch.where(table == values.size, table[:, :1], table)
    places = constant(step.graph, hit).reshape(len(hit), 1)
    terms = gather(pad(values.reshape(values.size), 0, 0, 1, 1), constant(step.graph, table))
    terms = join([gather(x, places), terms], 1) if include_self else terms
    return scatter(x, places, step.stored(RULES[reduce](step, terms, 1)), adds=False)


def _averaged(step: Step, x: Value, places: Value, values: Value, include_self: bool) -> Value:
    start = x if include_self else scatter(x, places, step.stored(0), adds=False)
    counts = scatter(x.of(int(include_self)).expand(x.shape), places, x.of(1), adds=True).map("max", 1)
    sums = scatter(start, places, values, adds=True)
    return sums / step.stored(counts) if x.is_float else sums.map("floor_div", counts)


def _numbered(step: Step, x: Value, index: Value) -> tuple[torch.Tensor, torch.Tensor]:
    """The flat positions of `x`, and the real index, on which the formula then relies."""
    step.note_decision([index.real])
    return torch.arange(x.size).reshape(x.shape), index.real.cpu()


@rule("scatter_reduce")
def scatter_reduce(
    step: Step, x: Value, dim: int, index: Value, src: Operand, reduce: str | None, include_self: bool = True
) -> Value:
    values, places = step.stored(src), _places_along(step.graph, x.shape, dim, index)
    values = values.strided(index.shape, values.strides) if values.ndim else values.expand(index.shape)
    if reduce == "mean":
        return _averaged(step, x, places, values, include_self)
    if reduce in ("amax", "amin", "prod"):
        numbers, real = _numbered(step, x, index)
        return _reduced(step, x, numbers.gather(dim, real), values, reduce, include_self)
    start = x if include_self else scatter(x, places, step.stored(0), adds=False)
    return scatter(start, places, values, adds=reduce is not None)


@rule("scatter")
def scatter_along(step: Step, x: Value, dim: int, index: Value, src: Operand, reduce: str | None = None) -> Value:
    return scatter_reduce(step, x, dim, index, src, "prod" if reduce == "multiply" else reduce)


@rule("scatter_add")
def scatter_add(step: Step, x: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter_reduce(step, x, dim, index, src, "sum")


@rule("index_reduce")
def index_reduce(
    step: Step, x: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    if reduce == "mean":
        return _averaged(step, x, _places_of_slices(x, dim, index), source, include_self)
    numbers, real = _numbered(step, x, index)
    return _reduced(step, x, numbers.index_select(dim, real), source, reduce, include_self)


@rule("index_add")
def index_add(step: Step, x: Value, dim: int, index: Value, source: Value, alpha: float = 1) -> Value:
    return scatter(x, _places_of_slices(x, dim, index), step.stored(source * alpha), adds=True)


@rule("index_copy", "index_fill")
def index_copy(step: Step, x: Value, dim: int, index: Value, source: Operand) -> Value:
    return scatter(x, _places_of_slices(x, dim, index), step.stored(source), adds=False)
