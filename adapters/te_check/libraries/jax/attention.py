"""`jax.nn.dot_product_attention`, by XLA or by cuDNN. Neither falls back to the other."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...binding import accepts
from ...call import Call, require
from .. import chosen
from ..attention import BACKWARD, FORWARD, Attention
from ..errors import refusals

PATH = chosen("TE_CHECK_JAX_PATH", ("xla", "cudnn"))


def _forward(call: Call, tensors: dict[str, Array]) -> dict[str, Array]:
    case = Attention(call, {**call.tensors, **tensors}, jnp.arange)
    q, k, v = (case.as_bshd(operand) for operand in case.operands())
    bias = case.bias()
    require(case.sq and case.sk and q.size, "JAX's attention takes no empty tensor")
    require(PATH == "xla" or bias is None or bias.dtype == q.dtype, "cuDNN takes a bias in the dtype of q alone")
    visible = None if case.is_plain else case.geometry()[0]
    # JAX rounds the log-sum-exp to the dtype of k.
    with_lse = "lse" in call.outputs and k.dtype == jnp.float32
    options: dict[str, Any] = {"scale": case.scale, "implementation": PATH, "return_residual": with_lse}
    with refusals():
        result: Any = jax.nn.dot_product_attention(
            q, k, v, bias, visible, is_causal=case.is_plain and case.window == (-1, 0), **options
        )
    o = result[0] if with_lse else result
    if visible is not None:
        # For a query that sees no key, JAX gives the mean of all values.
        o = jnp.where(visible.any(-1).swapaxes(1, 2)[..., None], o, 0)
    return {"o": case.from_bshd(o), **({"lse": result[1].swapaxes(1, 2)} if with_lse else {})}


@accepts(*FORWARD)
def attention_fwd(call: Call) -> dict[str, Array]:
    require(call.dtypes["q"] == call.dtypes["o"], "JAX's attention keeps the dtype of q")
    return _forward(call, {})


@accepts(*BACKWARD)
def attention_bwd(call: Call, do: Array) -> dict[str, Array]:
    require(PATH == "xla" or not call.params["deterministic"], "JAX has no switch for cuDNN's deterministic backward")
    leaves = {name: call.tensors[name] for name in Attention.differentiable(call)}
    (gradients,) = jax.vjp(lambda tensors: _forward(call, tensors)["o"], leaves)[1](do)
    return {f"d{name}": gradient for name, gradient in gradients.items()}
