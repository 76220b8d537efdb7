"""Per-tensor scaling around XLA's FP8 conversions, which do not saturate by themselves."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array

from ...call import Call, require
from ...frameworks.numpy import dtype_of


def f32(values: Array) -> Array:
    return values.astype(jnp.float32)


def rounded(call: Call, name: str, values: Array) -> Array:
    """As the dtype key `name` says."""
    dtype = dtype_of(call.dtypes[name])
    require(dtype.itemsize > 1, "JAX has no op with a quantized output")
    return values.astype(dtype)


def quantize(call: Call, x: Array, scale: Array, direction: str) -> dict[str, Any]:
    """There is no `scale_inv`, because XLA's division on a GPU is not correctly rounded."""
    dtype = dtype_of(call.dtypes["y"])
    largest = float(jnp.finfo(dtype).max)
    y = jnp.clip(f32(x) * scale, -largest, largest).astype(dtype)
    return {"y": y, "y_t": y.T, "amax": jnp.where(jnp.isnan(x), 0, abs(f32(x))).max(initial=0)}


def dequantize(call: Call, x: Array, scale_inv: Array, direction: str) -> Array:
    return rounded(call, "y", f32(x if direction == "rowwise" else x.T) * scale_inv)


def transpose(x: Array) -> Array:
    return x.T
