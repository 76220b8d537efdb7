"""Between te-check's logical tensors and the package's quantized ones."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array
from transformer_engine.jax.quantize import QuantizeLayout, QuantizerFactory, ScaledTensorFactory, ScalingMode

from ...call import Call, require
from ...frameworks.numpy import dtype_of

Outputs = dict[str, Any]


def quantizer_for(call: Call, name: str) -> Any:
    """`None` for a plain output, which has the dtype of x."""
    dtype = dtype_of(call.dtypes[name])
    if dtype.itemsize > 1:
        require(call.dtypes[name] == call.dtypes["x"], "a plain output has the dtype of x")
        return None
    require(call.params["recipe"] == "delayed", "the adapter has delayed scaling alone; the backend te has the rest")
    layout = QuantizeLayout.ROWWISE if call.params["direction"] == "rowwise" else QuantizeLayout.ROWWISE_COLWISE
    state = {"scale": call.tensors["scale"], "amax_history": jnp.zeros(2)}
    return QuantizerFactory.create(1, ScalingMode.DELAYED_TENSOR_SCALING, dtype.type, layout, **state)


def parts(call: Call, name: str, result: Any, quantizer: Any) -> Outputs:
    """The outputs that a result holds."""
    rows, cols = call.specs[name].shape if name in call.specs else call.specs[f"{name}_t"].shape[::-1]
    if quantizer is None:
        return {name: result.data.reshape(rows, cols)}
    rowwise = getattr(result, "rowwise_tensor", result)
    # The call has moved its amax to the end of the history.
    outputs = {name: rowwise.data.reshape(rows, cols), "amax": quantizer.amax_history[-1:]}
    if f"{name}_t" in call.specs:
        outputs[f"{name}_t"] = result.colwise_tensor.data.reshape(cols, rows)
    return {**outputs, "scale_inv": rowwise.scale_inv}


def per_tensor(data: Array, scale_inv: Array, wide: Any) -> Any:
    """`wide` is the dtype that an op on it returns."""
    return ScaledTensorFactory.create_1x(
        data, scale_inv, scaling_mode=ScalingMode.DELAYED_TENSOR_SCALING, dq_dtype=wide
    )
