"""Sums and products along axes, and the statistics and softmaxes that are made from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Union

import torch

from ..value import Value, join, positions
from .registry import Step, rule

Axes = Union[int, Sequence[int], None]
#: How many 16-bit numbers a CPU's vector holds at most.
WIDEST_VECTOR = 32


def reduce(x: Value, axes: Axes, of_rows: Callable[[Value], Value]) -> Value:
    """Applies `of_rows` to `x` with these axes merged into a last one. The result keeps them, with size 1."""
    given = [axes] if isinstance(axes, int) else axes or range(x.ndim)
    chosen = sorted(axis % x.ndim for axis in given) if x.ndim else []
    kept = [axis for axis in range(x.ndim) if axis not in chosen]
    rows, length = (math.prod(x.shape[axis] for axis in part) for part in (kept, chosen))
    result = of_rows(x.permute(*kept, *chosen).reshape(rows, length))
    return result.reshape(*(1 if axis in chosen else size for axis, size in enumerate(x.shape)))


def along(x: Value, axis: int, of_rows: Callable[[Value], Value]) -> Value:
    """Applies `of_rows` to `x` with this axis moved to the end, and moves it back."""
    return of_rows(x.move_axis(axis, -1)).move_axis(-1, axis) if x.ndim else of_rows(x.reshape(1))


def _wide(x: Value) -> torch.dtype:
    return torch.float32 if x.is_float else torch.int64


def row_sums(x: Value) -> Value:
    return x.make({"sum": {"length": x.shape[-1]}}, [x], x.shape[:-1], _wide(x))


def largest(x: Value, count: int = 1) -> Value:
    return x.move({"largest": {"length": x.shape[-1]}}, [x], (*x.shape[:-1], count), [x])


def total(x: Value, axes: Axes) -> Value:
    return reduce(x, axes, row_sums)


def average(x: Value, axes: Axes, correction: float = 0) -> Value:
    # A running mean rounds even where the sum is exact, so this is a division also by a power of two.
    return reduce(x, axes, lambda rows: row_sums(rows).map("div", float(max(rows.shape[-1] - correction, 0))))


def _converted(x: Value, dtype: torch.dtype | None) -> Value:
    return x if dtype is None else x.to(dtype)


@rule("sum")
def sum_of(_: Step, x: Value, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return total(_converted(x, dtype), dim)


@rule("mean")
def mean(_: Step, x: Value, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return average(_converted(x, dtype), dim)


@rule("any")
def any_of(_: Step, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return total(x.to(torch.bool), dim) > 0


@rule("all")
def all_of(_: Step, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return total(x.map("equal", 0), dim) < 1


@rule("amax")
def amax(_: Step, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return reduce(x, dim, largest)


@rule("amin")
def amin(_: Step, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return -reduce(-x, dim, largest)


@rule("cumsum")
def cumsum(_: Step, x: Value, dim: int, dtype: Any = None) -> Value:
    return along(_converted(x, dtype), dim, lambda rows: rows.make("running_sum", [rows], rows.shape, _wide(rows)))


def _running_products(rows: Value) -> Value:
    return rows.make("running_product", [rows], rows.shape, _wide(rows))


@rule("cumprod")
def cumprod(_: Step, x: Value, dim: int, dtype: Any = None) -> Value:
    return along(_converted(x, dtype), dim, _running_products)


@rule("prod")
def prod(step: Step, x: Value, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Value:
    if x.size == 0:
        return step.value(1)
    return reduce(_converted(x, dtype), dim, lambda rows: _running_products(rows).narrow(1, rows.shape[1] - 1, 1))


@rule("var_mean")
def var_mean(
    _: Step, x: Value, dim: Axes = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    centre = average(x, dim)
    deviations = x - centre
    return average(deviations * deviations, dim, 1 if correction is None else correction), centre


@rule("var")
def var(step: Step, *args: Any, **kwargs: Any) -> Value:
    return var_mean(step, *args, **kwargs)[0]


@rule("std_mean")
def std_mean(step: Step, *args: Any, **kwargs: Any) -> tuple[Value, Value]:
    variance, centre = var_mean(step, *args, **kwargs)
    return variance.map("sqrt"), centre


@rule("std")
def std(step: Step, *args: Any, **kwargs: Any) -> Value:
    return std_mean(step, *args, **kwargs)[0]


@rule("linalg_vector_norm")
def vector_norm(_: Step, x: Value, ord: float = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Value:
    if ord == 2:
        return total(x * x, dim).map("sqrt")
    if ord in (0, 1):
        return total(x.map("abs") if ord else x.to(torch.bool), dim)
    if math.isinf(ord):
        return reduce(x.map("abs"), dim, largest) if ord > 0 else -reduce(-x.map("abs"), dim, largest)
    return total(x.map("abs") ** float(ord), dim) ** (1 / ord)


def _shift(x: Value, axes: Axes) -> Value:
    """The maximum, which softmax subtracts. It cancels, so its own error does not matter."""
    return reduce(x, axes, largest).map("exact") if x.size else x.of(0.0)


def _numerators(step: Step, weights: Value, axis: int) -> Value:
    """Along any axis but the last, PyTorch's CPU kernel stores those that do not fill a vector before it divides."""
    columns = math.prod(weights.shape[axis % max(weights.ndim, 1) + 1 :])
    return step.stored(weights) if step.on_cpu and columns > 1 and columns % WIDEST_VECTOR else weights


@rule("_softmax")
def softmax(step: Step, x: Value, dim: int, half_to_float: bool) -> Value:
    weights = (x - _shift(x, dim)).map("exp")
    return _numerators(step, weights, dim) / total(weights, dim)


@rule("_softmax_backward_data")
def softmax_backward(step: Step, dy: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    """On a GPU, PyTorch forms `dy * y` in a kernel of its own, in their dtype."""
    products = dy * y if step.on_cpu else (dy * y).to(y.dtype)
    return products - y * total(products, dim)


@rule("_safe_softmax")
def safe_softmax(step: Step, x: Value, dim: int, dtype: Any = None) -> Value:
    """A row that is all minus infinity gives zeros."""
    shift = _shift(x, dim)
    is_empty = shift.map("equal", -math.inf)
    weights = (x - is_empty.where(0.0, shift)).map("exp")
    return _numerators(step, weights, dim) / is_empty.where(1.0, total(weights, dim))


@rule("_log_softmax")
def log_softmax(step: Step, x: Value, dim: int, half_to_float: bool) -> Value:
    # Kernels also subtract the whole log-sum-exp at once, which rounds at the size of the maximum.
    shift = _shift(x, dim)
    sums = total((x - shift).map("exp"), dim)
    return x - (shift + (step.stored(step.stored(sums).map("log")) if step.on_cpu else sums.map("log")))


@rule("logsumexp")
def logsumexp(step: Step, x: Value, dim: Axes, keepdim: bool = False) -> Value:
    """PyTorch runs each of its steps as a kernel of its own, in the tensor's dtype."""
    shift = _shift(x, dim)
    shift = shift.map("abs").map("equal", math.inf).where(0.0, shift)
    weights = step.stored(step.stored(x - shift).map("exp"))
    return step.stored(step.stored(total(weights, dim)).map("log")) + shift


def _scanned(parts: list[Value], combine: Callable[[list[Value], list[Value]], list[Value]]) -> list[Value]:
    """A scan along the last axis. Each pass combines every element with one that lies twice as far back."""
    length, distance = parts[0].shape[-1], 1
    while distance < length:
        earlier, later = ([it.narrow(-1, start, length - distance) for it in parts] for start in (0, distance))
        parts = [join([old.narrow(-1, 0, distance), new], -1) for old, new in zip(parts, combine(earlier, later))]
        distance *= 2
    return parts


@rule("cummax")
def cummax(step: Step, x: Value, dim: int) -> tuple[Value, Value]:
    def combine(earlier: list[Value], later: list[Value]) -> list[Value]:
        # Of equal elements, PyTorch returns the last. A NaN ranks above everything.
        wins = earlier[0].map("less_equal", later[0]).map("bit_or", 1 - later[0].map("equal", later[0]))
        return [earlier[0].map("max", later[0]), wins.where(later[1], earlier[1])]

    rows = (x if x.ndim else x.reshape(1)).move_axis(dim, -1)
    values, places = _scanned([rows, positions(step.graph, rows.shape[-1:]).expand(rows.shape)], combine)
    return values.move_axis(-1, dim), places.move_axis(-1, dim)


@rule("cummin")
def cummin(step: Step, x: Value, dim: int) -> tuple[Value, Value]:
    values, places = cummax(step, -x, dim)
    return -values, places


@rule("logcumsumexp", "_logcumsumexp")
def logcumsumexp(_: Step, x: Value, dim: int) -> Value:
    def combine(earlier: list[Value], later: list[Value]) -> list[Value]:
        top = earlier[0].map("max", later[0]).map("exact")
        shift = top.map("abs").map("equal", math.inf).where(0.0, top)
        return [shift + ((earlier[0] - shift).map("exp") + (later[0] - shift).map("exp")).map("log")]

    return along(x, dim, lambda rows: _scanned([rows], combine)[0])
