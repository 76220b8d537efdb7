"""Matrix products."""

from __future__ import annotations

from typing import Any

import torch

from ...errors import Untraceable
from ..value import Value
from .registry import Step, rule


def product(a: Value, b: Value) -> Value:
    """`[batch, m, length]` times the transpose of `[batch, n, length]`."""
    op = {"product": {"length": a.shape[2], "fp8": a.base.is_fp8 and b.base.is_fp8}}
    return a.make(op, [a, b], (a.shape[0], a.shape[1], b.shape[1]), torch.float32 if a.is_float else torch.int64)


def _as_batch(x: Value) -> Value:
    return x.expand((1,) * (3 - x.ndim) + x.shape)


@rule("mm", "bmm", "_int_mm", "mv", "dot", "vdot")
def matmul(step: Step, a: Value, b: Value, out_dtype: Any = None) -> Value:
    return product(_as_batch(a), _as_batch(b.move_axis(-1, -2) if b.ndim > 1 else b)).reshape(*step.shape)


@rule("addmm", "baddbmm", "addmv")
def addmm(step: Step, c: Value, a: Value, b: Value, out_dtype: Any = None, beta: float = 1, alpha: float = 1) -> Value:
    result = matmul(step, a, b) * alpha
    return result + c * beta if beta else result


@rule("_scaled_mm")
def scaled_mm(
    step: Step, a: Value, b: Value, scale_a: Value, scale_b: Value, bias: Value | None = None, *_: Any, **__: Any
) -> Value:
    rows, cols = step.shape
    if scale_a.size not in (1, rows) or scale_b.size not in (1, cols):
        raise Untraceable("aten._scaled_mm with block scales", "has no rule; dequantize the operands and multiply them")
    result = matmul(step, a, b) * scale_a.reshape(scale_a.size, 1) * scale_b.reshape(1, scale_b.size)
    return result if bias is None else result + bias
