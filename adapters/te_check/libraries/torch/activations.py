"""Activations and their gradients."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ...binding import accepts
from ...call import Call
from .. import CAST, GATED, QUICK_GELU_SLOPE
from .casts import Outputs, is_native, last_stage

aten = torch.ops.aten
#: Those that have a kernel of their own in both directions.
FUSED = ("gelu", "silu", "relu")


def apply(act: str, x: Tensor) -> Tensor:
    if act == "gelu":
        return functional.gelu(x, approximate="tanh")
    if act == "qgelu":
        return x * torch.sigmoid(QUICK_GELU_SLOPE * x)
    if act == "silu":
        return functional.silu(x)
    return x.relu() if act == "relu" else x.relu().square()


def gradient(act: str, x: Tensor, dy: Tensor) -> Tensor:
    if act == "gelu":
        return aten.gelu_backward(dy, x, approximate="tanh")
    if act == "qgelu":
        # The slope of `x * sigmoid(k * x)` is that of SiLU at `k * x`.
        return aten.silu_backward(dy, (QUICK_GELU_SLOPE * x).nan_to_num(nan=torch.nan))
    if act == "silu":
        return aten.silu_backward(dy, x)
    return aten.threshold_backward(dy, x, 0) if act == "relu" else 2 * x.relu() * dy


def _finish(call: Call, name: str, values: Tensor, x: Tensor) -> Outputs:
    return last_stage(call, name, values.to(x.dtype) if call.params["recipe"] == "mxfp8" else values)


@accepts(*CAST)
def activation_fwd(call: Call, x: Tensor, act: str) -> Outputs:
    if act in GATED:
        a, b = x.float().tensor_split(2, 1)
        return _finish(call, "y", apply(GATED[act], a) * b, x)
    return _finish(call, "y", apply(act, x if act in FUSED and is_native(call, "x", "y") else x.float()), x)


@accepts(*CAST)
def activation_bwd(call: Call, x: Tensor, dy: Tensor, act: str) -> Outputs:
    if act in GATED:
        a, b = x.float().tensor_split(2, 1)
        dx = torch.cat([gradient(GATED[act], a, dy.float()) * b, apply(GATED[act], a) * dy.float()], 1)
    elif act in FUSED and is_native(call, "x", "dx"):
        dx = gradient(act, x, dy)
    else:
        dx = gradient(act, x.float(), dy.float())
    return _finish(call, "dx", dx, x)
