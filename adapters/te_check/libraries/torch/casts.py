"""The scaling recipes around PyTorch's FP8 conversions, which do not saturate by themselves."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...binding import accepts
from ...call import Call, require
from ...frameworks.torch import dtype_of
from .. import CAST

#: The rows and columns that share a scale.
BLOCKS = {"block_1x128": (1, 128), "block_128x128": (128, 128), "mxfp8": (1, 32)}
E8M0_BIAS = 127
F32_FRACTION_BITS = 23

Outputs = dict[str, Any]


def saturated(values: Tensor, dtype: torch.dtype) -> Tensor:
    largest = torch.finfo(dtype).max
    return values.clamp(-largest, largest).to(dtype)


def magnitudes(values: Tensor) -> Tensor:
    """NaNs do not count in an amax."""
    return values.abs().nan_to_num(nan=0.0, posinf=math.inf)


def amax_of(values: Tensor) -> Tensor:
    return magnitudes(values).amax() if values.numel() else values.new_zeros(())


def quotient(numerator: float, denominator: Tensor) -> Tensor:
    """Correctly rounded, which neither `number / tensor` nor Triton's f32 division is."""
    wide = denominator.double()
    return (torch.full_like(wide, numerator) / wide).float()


def _scale_for(amax: Tensor, call: Call, dtype: torch.dtype, cap: float) -> Tensor:
    amax = amax.clamp(min=call.params["amax_epsilon"])
    scale = quotient(torch.finfo(dtype).max, amax)
    scale = torch.where(scale.isinf(), cap, scale)
    if call.params["pow2"]:
        scale = (scale.view(torch.int32) >> F32_FRACTION_BITS << F32_FRACTION_BITS).view(torch.float32)
    return torch.where((amax == 0) | amax.isinf(), 1.0, scale)


def _power_of_two(exponent: Tensor) -> Tensor:
    """From a biased exponent. The least is a subnormal number."""
    return torch.where(exponent == 0, 1 << F32_FRACTION_BITS - 1, exponent << F32_FRACTION_BITS).view(torch.float32)


def _block(recipe: str, values: Tensor) -> tuple[int, int]:
    return (1, max(values.shape[1], 1)) if recipe == "per_row" else BLOCKS[recipe]


def _spread(scales: Tensor, block: tuple[int, int], like: Tensor) -> Tensor:
    return scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[: like.shape[0], : like.shape[1]]


def _by_blocks(values: Tensor, call: Call, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    (rows, cols), (high, wide) = values.shape, _block(call.params["recipe"], values)
    require(cols or call.params["recipe"] in BLOCKS, "PyTorch takes no maximum of an empty row")
    padded = functional.pad(magnitudes(values), (0, -cols % wide, 0, -rows % high))
    amax = padded.reshape(padded.shape[0] // high, high, padded.shape[1] // wide, wide).amax((1, 3))
    if call.params["recipe"] == "mxfp8":
        bits = (amax * (1 / torch.finfo(dtype).max)).view(torch.int32)
        rounded_up = (bits + (1 << F32_FRACTION_BITS) - 1) >> F32_FRACTION_BITS
        exponent = torch.where(bits <= 1 << F32_FRACTION_BITS - 1, 0, rounded_up).clamp(max=2 * E8M0_BIAS)
        scale, scale_inv = _power_of_two(2 * E8M0_BIAS - exponent), exponent.to(torch.uint8)
    else:
        scale = _scale_for(amax, call, dtype, torch.finfo(dtype_of(call.dtypes["x"])).max)
        scale_inv = quotient(1.0, scale)
    return saturated(values * _spread(scale, (high, wide), values), dtype), scale_inv


def last_stage(call: Call, name: str, values: Tensor) -> Outputs:
    """The output `name` of an op that may quantize it, with its column-wise copy and its scales."""
    dtype, recipe = dtype_of(call.dtypes[name]), call.params["recipe"]
    if dtype.itemsize > 1:
        return {name: values.to(dtype)}
    require("fp4" not in recipe, "PyTorch has no conversion to FP4")
    require(recipe in ("delayed", "current", "per_row", *BLOCKS), f"PyTorch has no {recipe} scaling")
    require(call.params["scale_layout"] == "logical", "PyTorch has no kernel that pads or swizzles scales")
    values, outputs = values.float(), {}
    if recipe not in ("delayed", "current"):
        if name in call.specs:
            outputs[name], outputs["scale_inv"] = _by_blocks(values, call, dtype)
        if f"{name}_t" in call.specs:
            outputs[f"{name}_t"], outputs["scale_inv_t"] = _by_blocks(values.t(), call, dtype)
        return outputs
    amax, cap = amax_of(values), torch.finfo(torch.float32).max
    scale = call.tensors["scale"] if recipe == "delayed" else _scale_for(amax, call, dtype, cap)
    data = saturated(values * scale, dtype)
    return {name: data, f"{name}_t": data.t(), "amax": amax, "scale_inv": quotient(1.0, scale)}


def is_native(call: Call, *tensors: str) -> bool:
    """Whether all these dtype keys are one, so that a kernel can take the case as it is."""
    return all(call.dtypes[name] == call.dtypes[tensors[0]] for name in tensors)


@accepts(*CAST, "dbias")
def quantize(call: Call, x: Tensor) -> Outputs:
    return {**last_stage(call, "y", x), "dbias": x.sum(0) if call.params["dbias"] else None}


def dequantize(x: Tensor, scale_inv: Tensor, recipe: str, direction: str) -> Tensor:
    require("fp4" not in recipe, "PyTorch has no conversion from FP4")
    if recipe == "mxfp8":
        scale_inv = scale_inv.float()
    values = x.float() * (scale_inv if recipe == "tensor" else _spread(scale_inv, _block(recipe, x), x))
    return values if direction == "rowwise" else values.t()


def transpose(x: Tensor) -> Tensor:
    return x.t().contiguous()
