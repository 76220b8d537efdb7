"""Activations and dropout, and their gradients."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ...binding import accepts
from ...call import Call, require
from .. import CAST, GATED, QUICK_GELU_SLOPE
from ..generator import seed_generator
from .casts import Outputs, is_native, last_stage

aten = torch.ops.aten
#: Those that have a kernel of their own in both directions.
FUSED = ("gelu", "gelu_erf", "silu", "relu")
GELUS = {"gelu": "tanh", "gelu_erf": "none"}


def apply(act: str, x: Tensor) -> Tensor:
    require(act != "clamped_swiglu", "PyTorch has no clamped SwiGLU")
    if act in GELUS:
        return functional.gelu(x, approximate=GELUS[act])
    if act == "sigmoid":
        return x.sigmoid()
    if act == "qgelu":
        return x * torch.sigmoid(QUICK_GELU_SLOPE * x)
    if act == "silu":
        return functional.silu(x)
    return x.relu() if act == "relu" else x.relu().square()


def gradient(act: str, x: Tensor, dy: Tensor) -> Tensor:
    require(act != "clamped_swiglu", "PyTorch has no clamped SwiGLU")
    if act in GELUS:
        return aten.gelu_backward(dy, x, approximate=GELUS[act])
    if act == "sigmoid":
        return aten.sigmoid_backward(dy, x.sigmoid())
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


def dropout_fwd(call: Call, x: Tensor, rng_state: Tensor, dropout: float) -> Outputs:
    seed_generator(call, rng_state)
    y, keep = aten.native_dropout(x, dropout, True)
    return {"y": y, "keep": keep.to(torch.uint8)}


def dropout_bwd(dy: Tensor, keep: Tensor, dropout: float) -> Tensor:
    return aten.native_dropout_backward(dy, keep != 0, 1 / (1 - dropout))
