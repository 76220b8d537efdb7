"""Norms, softmax and cross entropy."""

from __future__ import annotations

from typing import Any

import torch
import transformer_engine_torch as tex
from torch import Tensor
from transformer_engine.pytorch import jit, parallel_cross_entropy

# The modules pick their norm by this function, which on ROCm may be Triton's.
from transformer_engine.pytorch.module._common import _get_normalization_func

from ...binding import accepts
from ...call import Call, require
from .. import CAST
from ..errors import refusals
from .kernels import kernel
from .quantizers import Outputs, parts, quantizer_for, te_dtype

#: The SMs that a norm leaves free.
NO_MARGIN = 0


def _norm(call: Call, kind: str, *operands: Any) -> Outputs:
    function = _get_normalization_func(kind, forward=True)
    quantizer = quantizer_for(call, "y", fused=True)
    dtype = te_dtype(call.dtypes["x" if quantizer else "y"])
    with refusals():
        y, mu, rsigma = function(*operands, None, quantizer, dtype, NO_MARGIN, call.params["zero_centered_gamma"])
    return {**parts(call, "y", y, quantizer), "mu": mu, "rsigma": rsigma}


@accepts(*CAST, "zero_centered_gamma")
def layernorm_fwd(call: Call, x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> Outputs:
    return _norm(call, "LayerNorm", x, gamma, beta, eps)


@accepts(*CAST, "zero_centered_gamma", "l2")
def rmsnorm_fwd(call: Call, x: Tensor, eps: float, gamma: Tensor | None = None) -> Outputs:
    if gamma is None:
        require(call.dtypes["y"] == call.dtypes["x"], "L2 normalisation keeps the dtype of x")
        with call.compiling():
            return dict(zip(("y", "rsigma"), kernel("l2normalization_fwd_fused", jit)(x, eps)))
    return _norm(call, "RMSNorm", x, gamma, eps)


@accepts("eps")
def layernorm_bwd(
    dy: Tensor, x: Tensor, gamma: Tensor, mu: Tensor, rsigma: Tensor, zero_centered_gamma: bool
) -> Outputs:
    function = _get_normalization_func("LayerNorm", forward=False)
    with refusals():
        dx, dgamma, dbeta = function(dy, x, mu, rsigma, gamma, NO_MARGIN, zero_centered_gamma)
    return {"dx": dx, "dgamma": dgamma, "dbeta": dbeta}


@accepts("eps", "l2", "residual", "gamma", "dresidual")
def rmsnorm_bwd(call: Call, dy: Tensor, x: Tensor, rsigma: Tensor, zero_centered_gamma: bool) -> Outputs:
    if call.params["l2"]:
        with call.compiling():
            return {"dx": kernel("l2normalization_backward_fused", jit)(dy, x, rsigma[:, None], call.params["eps"])}
    added = [call.tensors["dresidual"]] if call.params["residual"] else []
    function = kernel("rmsnorm_bwd_add") if added else _get_normalization_func("RMSNorm", forward=False)
    with refusals():
        dx, dgamma = function(dy, x, *added, rsigma, call.tensors["gamma"], NO_MARGIN, zero_centered_gamma)
    return {"dx": dx, "dgamma": dgamma}


def _softmax(call: Call, direction: str, *operands: Tensor) -> Any:
    """Within the shapes for which the package's own softmax module takes these kernels."""
    batch, heads, sq, sk = operands[0].shape
    require(set(call.dtypes.values()) in ({"f16"}, {"bf16"}), "Transformer Engine's softmax takes one 16-bit dtype")
    fits = 16 < sk < 16384 and sk % 8 == 0 and sq % 4 == 0 and batch * heads % 4 == 0 and operands[0].numel()
    require(fits, "the package uses its softmax for 24 to 16376 keys in eights, with queries and heads in fours")
    mask = call.params["mask"]
    require(mask != "causal" or sq == sk, "Transformer Engine's top-left causal softmax is square")
    kernels = {"none": "", "arbitrary": "masked_", "causal": "upper_triang_masked_"}
    call.path = f"scaled_{kernels.get(mask, 'aligned_causal_masked_')}softmax_{direction}"
    with refusals():
        return getattr(tex, call.path)(*(it.flatten(0, int(mask == "causal")) for it in operands), call.params["scale"])


@accepts("mask", "mask_shape", "scale")
def softmax_fwd(call: Call, x: Tensor) -> Any:
    masks = [call.tensors["mask"]] if "mask" in call.specs else []
    require(call.params["mask_shape"] in ("b1ss", "11ss"), "Transformer Engine's mask is b1ss or 11ss")
    return _softmax(call, "forward", x, *masks)


@accepts("mask", "scale")
def softmax_bwd(call: Call, dy: Tensor, y: Tensor) -> Any:
    # The kernel works in place.
    return _softmax(call, "backward", dy.clone(), y)


@accepts("scalar_dloss", "ignored")
def cross_entropy(
    call: Call, logits: Tensor, target: Tensor, dloss: Tensor, reduction: str, label_smoothing: float, ignore_index: int
) -> Outputs:
    require(reduction != "sum", "Transformer Engine's cross entropy has no sum")
    require(call.dtypes["logits"] == call.dtypes["dlogits"] and len(logits), "it takes rows, and keeps their dtype")
    # Some versions write the gradient over the logits.
    own = torch.empty_strided(logits.shape, logits.stride(), dtype=logits.dtype, device=logits.device).copy_(logits)
    own = own[None].requires_grad_()
    with refusals(TypeError):
        loss = parallel_cross_entropy(own, target[None], label_smoothing, reduction == "mean", None, ignore_index, True)
    upstream = (dloss[0] if reduction == "mean" else dloss).expand(loss.shape)
    call.path = "triton"
    return {"loss": loss, "dlogits": torch.autograd.grad(loss, own, upstream)[0]}
