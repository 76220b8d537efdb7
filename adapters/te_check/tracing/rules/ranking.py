"""`max`, `argmax`, `topk`, `sort` and their kin. Among equal values a kernel may choose any."""

from __future__ import annotations

from typing import Any

import torch

from ..value import Value, constant, positions
from .reductions import largest, reduce
from .registry import RULES, Step, rule

#: They are traced even on exact data, because another tie-break is as right as PyTorch's.
RANKINGS = {
    "max", "min", "argmax", "argmin", "topk", "sort",
    "max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d",
}  # fmt: skip


def ranks(rows: Value, traced: Value, *, ordered: bool = True) -> Value:
    """Where the largest elements of each row are. `traced` is the answer of the traced call."""
    result = rows.make(
        {"ranks": {"length": rows.shape[-1], "sorted": ordered}}, [rows, traced], traced.shape, torch.int64
    )
    result.base.is_ranked = True
    return result


def _top(step: Step, x: Value, axis: int, count: int, *, falling: bool, ordered: bool = True) -> tuple[Value, Value]:
    x = x if x.ndim else x.reshape(1)
    rows = (x if falling else -x).move_axis(axis, -1)
    shape = list(x.shape)
    shape[axis] = count
    places = ranks(
        rows, constant(step.graph, step.results[-1].clone()).reshape(*shape).move_axis(axis, -1), ordered=ordered
    )
    if ordered:
        values = largest(rows, count)
    else:
        starts = positions(step.graph, rows.shape).narrow(-1, 0, 1)
        values = rows.move("gather", [rows, starts + places], places.shape, [rows])
    return (values if falling else -values).move_axis(-1, axis), places.move_axis(-1, axis)


def _extreme(falling: bool) -> Any:
    def extreme(step: Step, x: Value, dim: int | Value | None = None, keepdim: bool = False) -> Any:
        if isinstance(dim, Value):
            return step.stored(x).map("max" if falling else "min", step.stored(dim))
        if dim is None:
            return reduce(x, None, largest) if falling else -reduce(-x, None, largest)
        return _top(step, x, dim, 1, falling=falling)

    return extreme


def _place_of_extreme(falling: bool) -> Any:
    def place(step: Step, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        return _top(step, x.reshape(x.size) if dim is None else x, dim or 0, 1, falling=falling)[1]

    return place


RULES.update(max=_extreme(True), min=_extreme(False), argmax=_place_of_extreme(True), argmin=_place_of_extreme(False))


@rule("topk")
def topk(step: Step, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Value, Value]:
    return _top(step, x, dim, k, falling=largest, ordered=sorted)


@rule("sort")
def sort(
    step: Step, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[Value, Value]:
    values, places = _top(step, x, dim, x.shape[dim] if x.ndim else 1, falling=descending)
    # A stable sort says how ties are broken, so on exact data it has one answer.
    return values, constant(step.graph, step.results[1].clone()) if stable and x.base.is_exact else places


def with_ties_broken(name: str, ties: str, result: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """The result of a ranking, if among equal values the "first" or the "last" comes first."""
    if name not in ("max", "min", "argmax", "argmin", "topk", "sort") or kwargs.get("stable") or not x.dim():
        return result
    if name in ("max", "min") and not isinstance(result, tuple):
        return result
    given = dict(
        zip({"topk": ("k", "dim", "largest"), "sort": ("dim", "descending")}.get(name, ("dim",)), args), **kwargs
    )
    axis = given.get("dim", None if name.startswith("arg") else -1)
    rows, axis = (x.flatten(), 0) if axis is None else (x, axis)
    falling = given.get("largest", given.get("descending", "max" in name or name == "topk"))
    values, places = (rows.flip(axis) if ties == "last" else rows).sort(dim=axis, descending=falling, stable=True)
    places = rows.shape[axis] - 1 - places if ties == "last" else places
    count = rows.shape[axis] if name == "sort" else given.get("k", 1)
    shape = result.shape if name.startswith("arg") else result[0].shape
    values, places = (it.narrow(axis, 0, count).reshape(shape).clone() for it in (values, places))
    return places if name.startswith("arg") else (values, places)
