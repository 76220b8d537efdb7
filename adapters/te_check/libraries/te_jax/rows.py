"""Norms and softmax."""

from __future__ import annotations

from typing import Any

from jax import Array
from transformer_engine.jax import cpp_extensions as tex
from transformer_engine.jax.attention import AttnSoftmaxType
from transformer_engine.jax.softmax import SoftmaxFusionType

from ...binding import accepts
from ...call import Call, require
from .. import CAST
from .quantizers import Outputs, parts, quantizer_for

SOFTMAXES = {"none": "scaled", "arbitrary": "scaled_masked", "causal": "scaled_upper_triang_masked"}


@accepts(*CAST)
def layernorm_fwd(call: Call, x: Array, gamma: Array, beta: Array, eps: float, zero_centered_gamma: bool) -> Outputs:
    quantizer = quantizer_for(call, "y")
    y, mu, rsigma = tex.layernorm_fwd(x, gamma, beta, zero_centered_gamma, eps, quantizer)
    return {**parts(call, "y", y, quantizer), "mu": mu, "rsigma": rsigma}


@accepts(*CAST)
def rmsnorm_fwd(call: Call, x: Array, gamma: Array, eps: float, zero_centered_gamma: bool) -> Outputs:
    quantizer = quantizer_for(call, "y")
    y, rsigma = tex.rmsnorm_fwd(x, gamma, zero_centered_gamma, eps, quantizer)
    return {**parts(call, "y", y, quantizer), "rsigma": rsigma}


def layernorm_bwd(
    dy: Array, x: Array, gamma: Array, mu: Array, rsigma: Array, eps: float, zero_centered_gamma: bool
) -> Outputs:
    require(dy.dtype == x.dtype, "the gradient has the dtype of x")
    # The kernel does not read beta.
    gradients = tex.layernorm_bwd(dy, x, mu, rsigma, gamma, gamma, zero_centered_gamma, eps)
    return dict(zip(("dx", "dgamma", "dbeta"), gradients))


def rmsnorm_bwd(dy: Array, x: Array, gamma: Array, rsigma: Array, eps: float, zero_centered_gamma: bool) -> Outputs:
    require(dy.dtype == x.dtype, "the gradient has the dtype of x")
    return dict(zip(("dx", "dgamma"), tex.rmsnorm_bwd(dy, x, rsigma, gamma, zero_centered_gamma, eps)))


def _softmax(call: Call, direction: str, scores: Array) -> Any:
    """The kernel, within the shapes for which the package's own softmax module takes it."""
    require(call.params["mask"] in SOFTMAXES, "the package has no bottom-right causal softmax")
    require(len(set(call.dtypes.values())) == 1, "Transformer Engine's softmax takes one dtype")
    kind = SoftmaxFusionType(SOFTMAXES[call.params["mask"]])
    fits = tex.is_softmax_kernel_available(kind, AttnSoftmaxType.VANILLA_SOFTMAX, *scores.shape, scores.dtype)
    require(fits, "the package uses its softmax for 16 bits, 16 to 16384 keys, and queries and heads in fours")
    return getattr(tex, f"{kind.value}_softmax_{direction}")


@accepts("mask")
def softmax_fwd(call: Call, x: Array, scale: float, mask_shape: str) -> Any:
    require(mask_shape in ("b1ss", "11ss"), "Transformer Engine's mask is b1ss or 11ss")
    masks = [call.tensors["mask"]] if "mask" in call.specs else []
    return _softmax(call, "fwd", x)(x, *masks, scale)


@accepts("mask")
def softmax_bwd(call: Call, dy: Array, y: Array, scale: float) -> Any:
    require(
        tex.softmax.ScaledSoftmaxBwdPrimitive.enabled(), "without its kernel, the package starts again from the logits"
    )
    # The kernel reads neither the logits nor their mask.
    unread = [None] * (2 if call.params["mask"] == "arbitrary" else 1)
    return _softmax(call, "bwd", y)(dy, y, *unread, scale)
