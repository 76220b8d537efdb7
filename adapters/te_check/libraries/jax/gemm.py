"""Matrix products, for which XLA picks cuBLAS, a Triton kernel of its own, or its CPU library."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array

from ...binding import accepts
from ...call import Call
from .casts import f32, rounded


@accepts("accumulate", "a_scale_inv", "b_scale_inv", "c", "bias", "aux")
def gemm(
    call: Call, a: Array, b: Array, trans_a: bool, trans_b: bool, alpha: float, beta: float, epilogue: str
) -> dict[str, Array]:
    tensors, outputs = call.tensors, {}
    a, b, a_scale = a.T if trans_a else a, b.T if trans_b else b, tensors.get("a_scale_inv", 1.0)
    d = jax.lax.dot(a, b, preferred_element_type=jnp.float32) * (alpha * a_scale * tensors.get("b_scale_inv", 1.0))
    d = d + (beta or 1.0) * f32(tensors["c"]) if "c" in tensors else d
    d = d + f32(tensors["bias"]) if "bias" in tensors else d
    if epilogue in ("gelu", "bias_gelu"):
        outputs["aux"], d = d, jax.nn.gelu(d)
    elif epilogue.startswith("dgelu"):
        d = jax.vjp(jax.nn.gelu, f32(tensors["aux"]))[1](d)[0]
        outputs["dbias"] = d.sum(0)
    elif epilogue == "dbias":
        outputs["dbias"] = f32(a).sum(1) * a_scale
    return {name: rounded(call, "d", values) for name, values in {**outputs, "d": d}.items()}


@accepts("on_device")
def grouped_gemm(call: Call, a: Array, b: Array, groups: Array, split: str, trans_a: bool, trans_b: bool) -> Array:
    a = a.T if trans_a else a
    if split == "m":
        b = b.reshape(len(groups), b.shape[0] // len(groups), b.shape[1])
        d = jax.lax.ragged_dot(a, b.mT if trans_b else b, groups, preferred_element_type=jnp.float32)
        return rounded(call, "d", d)
    along_k = jax.lax.RaggedDotDimensionNumbers((([1], [0]), ([], [])), [1], [])
    d = jax.lax.ragged_dot_general(a, b.T if trans_b else b, groups, along_k, preferred_element_type=jnp.float32)
    return rounded(call, "d", d)
