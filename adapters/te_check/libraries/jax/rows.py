"""The functions of `jax.nn`, and their gradients by `jax.vjp`."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ...binding import accepts
from ...call import Call, require
from .. import GATED, QUICK_GELU_SLOPE
from .casts import f32, rounded

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": jax.nn.gelu,
    "gelu_erf": lambda x: jax.nn.gelu(x, approximate=False),
    "sigmoid": jax.nn.sigmoid,
    "qgelu": lambda x: x * jax.nn.sigmoid(QUICK_GELU_SLOPE * x),
    "silu": jax.nn.silu,
    "relu": jax.nn.relu,
    "srelu": lambda x: jnp.square(jax.nn.relu(x)),
}


def _activate(act: str, x: Array) -> Array:
    require(act != "clamped_swiglu", "JAX has no clamped SwiGLU")
    if act not in GATED:
        return ACTIVATIONS[act](x)
    a, b = jnp.split(x, 2, 1)
    return ACTIVATIONS[GATED[act]](a) * b


def activation_fwd(call: Call, x: Array, act: str) -> Array:
    return rounded(call, "y", _activate(act, f32(x)))


def activation_bwd(call: Call, x: Array, dy: Array, act: str) -> Array:
    return rounded(call, "dx", jax.vjp(lambda x: _activate(act, x), f32(x))[1](f32(dy))[0])


@accepts("no_beta")
def layernorm_fwd(
    call: Call, x: Array, gamma: Array, eps: float, zero_centered_gamma: bool, beta: Array | None = None
) -> dict[str, Array]:
    x = f32(x)
    mu, variance = x.mean(1, keepdims=True), x.var(1, keepdims=True)
    y = jax.nn.standardize(x, 1, mu, variance, eps) * (f32(gamma) + zero_centered_gamma)
    y = y if beta is None else y + f32(beta)
    return {"y": rounded(call, "y", y), "mu": mu, "rsigma": jax.lax.rsqrt(variance + eps)}


def rmsnorm_fwd(call: Call, x: Array, gamma: Array, eps: float, zero_centered_gamma: bool) -> dict[str, Array]:
    rsigma = jax.lax.rsqrt(jnp.square(f32(x)).mean(1, keepdims=True) + eps)
    return {"y": rounded(call, "y", f32(x) * rsigma * (f32(gamma) + zero_centered_gamma)), "rsigma": rsigma}


@accepts("mask", "mask_shape")
def softmax_fwd(call: Call, x: Array, scale: float, sq: int, sk: int) -> Array:
    kind, visible = call.params["mask"], None
    if kind == "arbitrary":
        visible = call.tensors["mask"] == 0
    elif kind != "none":
        visible = jnp.tri(sq, sk, 0 if kind == "causal" else sk - sq, dtype=bool)
    return rounded(call, "y", jax.nn.softmax(f32(x) * scale, where=visible))


@accepts("mask")
def softmax_bwd(call: Call, dy: Array, y: Array, scale: float) -> Array:
    return rounded(call, "dy", scale * f32(y) * (f32(dy) - (f32(dy) * f32(y)).sum(-1, keepdims=True)))


@accepts("scalar_dloss", "ignored")
def cross_entropy(
    call: Call, logits: Array, target: Array, dloss: Array, reduction: str, label_smoothing: float, ignore_index: int
) -> dict[str, Array]:
    counted = target != ignore_index

    def loss_of(logits: Array) -> Array:
        logs = jax.nn.log_softmax(jnp.where(counted[:, None], logits, 0))
        loss = -jnp.take_along_axis(logs, jnp.where(counted, target, 0)[:, None], 1)[:, 0]
        if label_smoothing:
            loss = (1 - label_smoothing) * loss - label_smoothing * logs.mean(1)
        loss = jnp.where(counted, loss, 0)
        if reduction == "none":
            return loss
        return loss.sum(keepdims=True) / (jnp.maximum(counted.sum(), 1) if reduction == "mean" else 1)

    loss, backward = jax.vjp(loss_of, f32(logits))
    return {"loss": loss, "dlogits": rounded(call, "dlogits", backward(jnp.broadcast_to(dloss, loss.shape))[0])}
