"""LayerNorm and RMSNorm, by the kernels that give and take the saved statistics."""

from __future__ import annotations

import torch
from torch import Tensor

from ...binding import accepts
from ...call import Call
from .. import CAST
from .casts import Outputs, amax_of, is_native, last_stage

aten = torch.ops.aten
FORWARD = (*CAST, "zero_centered_gamma", "amax")
BACKWARD = ("zero_centered_gamma", "eps")


def _operands(call: Call, other: str, x: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    """`x` and `gamma` as the kernel takes them. `other` is the op's third dtype key."""
    if call.params["zero_centered_gamma"]:
        return x.float(), gamma.float() + 1
    if not is_native(call, "x", "gamma", other):
        return x.float(), gamma.float()
    # On the CPU, LayerNorm keeps its statistics in the dtype of its weights.
    return x, gamma.float() if call.op.startswith("layernorm") and not x.is_cuda else gamma


def _finish(call: Call, y: Tensor) -> Outputs:
    outputs = last_stage(call, "y", y)
    if "amax" in call.specs and "amax" not in outputs:
        outputs["amax"] = amax_of(outputs["y"].float())
    return outputs


@accepts(*FORWARD, "no_beta")
def layernorm_fwd(call: Call, x: Tensor, gamma: Tensor, eps: float, beta: Tensor | None = None) -> Outputs:
    x, gamma = _operands(call, "y", x, gamma)
    y, mu, rsigma = aten.native_layer_norm(x, gamma.shape, gamma, None if beta is None else beta.to(gamma.dtype), eps)
    return {**_finish(call, y), "mu": mu, "rsigma": rsigma}


@accepts(*BACKWARD, "no_beta")
def layernorm_bwd(call: Call, dy: Tensor, x: Tensor, gamma: Tensor, mu: Tensor, rsigma: Tensor) -> Outputs:
    x, gamma = _operands(call, "dy", x, gamma)
    saved, beta = (mu[:, None], rsigma[:, None]), torch.zeros_like(gamma)
    gradients = aten.native_layer_norm_backward(dy.to(x.dtype), x, gamma.shape, *saved, gamma, beta, [True] * 3)
    return {"dx": gradients[0], "dgamma": gradients[1], "dbeta": gradients[2]}


@accepts(*FORWARD)
def rmsnorm_fwd(call: Call, x: Tensor, gamma: Tensor, eps: float) -> Outputs:
    x, gamma = _operands(call, "y", x, gamma)
    if not hasattr(aten, "_fused_rms_norm_backward"):
        return _finish(call, torch.rms_norm(x, gamma.shape, gamma, eps))
    y, rsigma = aten._fused_rms_norm(x, gamma.shape, gamma, eps)
    return {**_finish(call, y), "rsigma": rsigma}


@accepts(*BACKWARD)
def rmsnorm_bwd(call: Call, dy: Tensor, x: Tensor, gamma: Tensor, rsigma: Tensor) -> Outputs:
    x, gamma = _operands(call, "dy", x, gamma)
    rsigma = rsigma[:, None]
    if x.is_cuda and hasattr(aten, "_fused_rms_norm_backward"):
        dx, dgamma = aten._fused_rms_norm_backward(dy.to(x.dtype), x, gamma.shape, rsigma, gamma, [True] * 2)
        return {"dx": dx, "dgamma": dgamma}
    call.path = "composed"
    normalised, weighted = x.float() * rsigma, dy.float() * gamma.float()
    dx = (weighted - normalised * (weighted * normalised).mean(1, keepdim=True)) * rsigma
    return {"dx": dx, "dgamma": (dy.float() * normalised).sum(0)}
