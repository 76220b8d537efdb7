"""Between te-check's logical tensors and Transformer Engine's quantized ones."""

from __future__ import annotations

from typing import Any

import torch
import transformer_engine_torch as tex
from torch import Tensor
from torch.nn import functional
from transformer_engine.pytorch import fp8
from transformer_engine.pytorch.constants import TE_DType
from transformer_engine.pytorch.tensor.float8_blockwise_tensor import Float8BlockQuantizer, Float8BlockwiseQTensor
from transformer_engine.pytorch.tensor.float8_tensor import Float8CurrentScalingQuantizer, Float8Quantizer, Float8Tensor
from transformer_engine.pytorch.tensor.mxfp8_tensor import MXFP8Quantizer

from ...call import Call, require
from ...frameworks.torch import dtype_of

#: The rows of block scales are padded to a multiple of this.
SCALE_ALIGNMENT = 4
RECIPES = ("delayed", "current", "block_1x128", "block_128x128", "mxfp8")

Outputs = dict[str, Any]


def te_dtype(name: str) -> Any:
    """One enum value covers both FP8 flavours, and the GPU decides which it means."""
    is_fnuz = bool(torch.version.hip) and torch.cuda.get_device_capability() == (9, 4)
    require(name[0] != "e" or name.endswith("fnuz") == is_fnuz, f"on this GPU Transformer Engine has no {name}")
    narrow = {"e4m3": tex.DType.kFloat8E4M3, "e5m2": tex.DType.kFloat8E5M2}
    return narrow[name[:4]] if name[:4] in narrow else TE_DType[dtype_of(name)]


def quantizer_for(call: Call, name: str, fused: bool, group: int = 0) -> Any:
    """`None` for a plain output. With `fused`, the op computes the values that it quantizes."""
    params, recipe = call.params, call.params["recipe"]
    if dtype_of(call.dtypes[name]).itemsize > 1:
        return None
    require(recipe in RECIPES, f"the adapter has no {recipe} scaling")
    require(params["scale_layout"] == "logical", "the adapter reads scales in the logical layout alone")
    require(
        not fused or recipe in ("delayed", "mxfp8"), f"Transformer Engine has no kernel that fuses {recipe} scaling"
    )
    dtype, usage = te_dtype(call.dtypes[name]), {"rowwise": True, "columnwise": params["direction"] != "rowwise"}
    if recipe == "delayed":
        scale, amax = (call.tensors[it][group : group + 1] for it in ("scale", "amax"))
        return Float8Quantizer(scale, amax, dtype, **usage)
    if recipe == "mxfp8":
        require(*fp8.check_mxfp8_support())
        return MXFP8Quantizer(dtype, **usage)
    rule = {"force_pow_2_scales": params["pow2"], "amax_epsilon": params["amax_epsilon"]}
    if recipe == "current":
        return Float8CurrentScalingQuantizer(dtype, torch.device("cuda"), **usage, **rule)
    return Float8BlockQuantizer(dtype, **usage, **rule, block_scaling_dim=1 if recipe == "block_1x128" else 2)


def parts(call: Call, name: str, result: Any, quantizer: Any) -> Outputs:
    """The outputs that a result holds."""
    recipe = call.params["recipe"]
    if quantizer is None:
        return {name: result}
    if recipe in ("delayed", "current"):
        return {
            name: result._data,
            f"{name}_t": result._transpose,
            # From 2.21 on, current scaling keeps no amax.
            "amax": getattr(quantizer, "amax", None),
            "scale_inv": result._scale_inv,
        }
    outputs = {}
    for ending, side in (("", "rowwise"), ("_t", "columnwise")):
        if f"{name}{ending}" in call.specs:
            data, scales = getattr(result, f"_{side}_data"), getattr(result, f"_{side}_scale_inv")
            turned = recipe == "mxfp8" and side == "columnwise"
            scales = scales.t() if turned or recipe == "block_1x128" else scales
            lines, blocks = call.specs[f"scale_inv{ending}"].shape
            outputs[f"{name}{ending}"], outputs[f"scale_inv{ending}"] = (
                data.t() if turned else data,
                scales[:lines, :blocks],
            )
    return outputs


def per_tensor(data: Tensor, dtype: str, scale_inv: Tensor) -> Any:
    """With its transposed copy, which FP8 cores need for all but one layout."""
    data = data.view(torch.uint8)
    stored = {"data": data, "data_transpose": data.t().contiguous(), "fp8_scale_inv": scale_inv.clone()}
    return Float8Tensor(shape=data.shape, dtype=torch.float32, fp8_dtype=te_dtype(dtype), **stored)


def by_blocks(data: Tensor, dtype: str, scale_inv: Tensor, is_square: bool) -> Any:
    """`data` has its blocks along its rows."""
    scales = scale_inv if is_square else scale_inv.t()
    return Float8BlockwiseQTensor(
        shape=data.shape,
        dtype=torch.float32,
        rowwise_data=data.view(torch.uint8).contiguous(),
        rowwise_scale_inv=functional.pad(scales, (0, -scales.shape[1] % SCALE_ALIGNMENT)).contiguous(),
        columnwise_data=None,
        columnwise_scale_inv=None,
        fp8_dtype=te_dtype(dtype),
        quantizer=None,
        is_2D_scaled=is_square,
    )
