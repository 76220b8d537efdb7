"""Batch normalization, and with it instance normalization, which PyTorch runs as a batch of one."""

from __future__ import annotations

from typing import Any

import torch

from ..value import Value
from .reductions import average, total
from .registry import Step, composite, rule


@composite("native_batch_norm")
def batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> Any:
    """A rule changes no argument, so the running statistics are updated here."""
    like = x if weight is None else weight
    running = [like.new_zeros(x.shape[1]) if it is None else it for it in (mean, variance)]
    *results, new_mean, new_variance = torch.ops.aten._native_batch_norm_legit_functional(
        x, weight, bias, *running, training, momentum, eps
    )
    if training and mean is not None:
        mean.copy_(new_mean)
        variance.copy_(new_variance)
    return tuple(results)


@rule("_native_batch_norm_legit_functional")
def functional_batch_norm(
    step: Step, x: Value, weight: Value | None, bias: Value | None, running_mean: Value, running_variance: Value,
    training: bool, momentum: float, eps: float,
) -> tuple[Value | None, ...]:  # fmt: skip
    def by_channel(values: Value) -> Value:
        return values.reshape(values.size, *[1] * (x.ndim - 2))

    def normalized(mean: Value, rstd: Value) -> Value:
        # Kernels fold everything into one factor and one offset for each channel.
        factor = rstd if weight is None else rstd * weight
        offset = -(mean * factor) if bias is None else bias - mean * factor
        return x * by_channel(factor) + by_channel(offset)

    if not training:
        result = normalized(running_mean, (running_variance + eps).map("rsqrt"))
        return result, None, None, running_mean, running_variance
    axes, count, saved = [0, *range(2, x.ndim)], x.size // x.shape[1], step.results[1].dtype
    mean = average(x, axes).reshape(x.shape[1])
    deviations = x - by_channel(mean)
    squares = total(deviations * deviations, axes).reshape(x.shape[1])
    # On the CPU, PyTorch returns the statistics in the parameters' dtype, and normalizes with what it has stored.
    # In bf16 it also stores the sum of squares and the variance.
    inner = saved if step.on_cpu and saved == torch.bfloat16 else torch.float32
    variance = squares.to(inner).map("div", float(count)).to(inner)
    rstd = (variance + eps).map("rsqrt")
    updated = (
        running_mean * (1 - momentum) + mean * momentum,
        running_variance * (1 - momentum) + variance * (momentum * count / max(count - 1, 1)),
    )
    if step.on_cpu:
        mean, rstd = mean.to(saved), rstd.to(saved)
    return normalized(mean, rstd), mean, rstd, *updated
