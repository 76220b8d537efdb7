"""Casts of whole tensors, of groups and of slices, and the padding of groups."""

from __future__ import annotations

import torch
import transformer_engine_torch as tex
from torch import Tensor

from ...binding import accepts
from ...call import Call, require
from ...frameworks.torch import dtype_of
from .. import CAST
from ..errors import refusals
from .kernels import kernel
from .quantizers import Outputs, by_blocks, parts, per_tensor, quantizer_for, te_dtype

SLICE = ("start", "length", "block_rows", "block_cols")


@accepts(*CAST, "dbias")
def quantize(call: Call, x: Tensor, dact: str, dy: Tensor | None = None) -> Outputs:
    quantizer, dbias = quantizer_for(call, "y", fused=dact != "none"), None
    with refusals():
        if call.params["dbias"]:
            operands = (x,) if dy is None else (dy, x)
            dbias, y = getattr(tex, "bgrad_quantize" if dy is None else f"dbias_d{dact}")(*operands, quantizer)
        else:
            y = quantizer(x) if dy is None else getattr(tex, f"d{dact}")(dy, x, quantizer)
    return {**parts(call, "y", y, quantizer), "dbias": dbias}


@accepts(*CAST, "groups")
def grouped_quantize(call: Call, x: Tensor, recipe: str) -> Outputs:
    require(recipe in ("delayed", "current"), "the adapter has groups for per-tensor scaling alone")
    sizes = call.params["groups"]
    require(all(sizes) or recipe == "delayed", "the library leaves the scale of an empty group unwritten")
    quantizers = [quantizer_for(call, "y", fused=False, group=group) for group in range(len(sizes))]
    with refusals():
        results = tex.split_quantize(x, sizes, quantizers)
    groups = [parts(call, "y", result, quantizer) for result, quantizer in zip(results, quantizers)]
    # The library leaves the scalars of an empty group alone.
    given = [name for name in call.outputs if all(sizes) or name in ("y", "y_t")]
    given = [name for name in given if groups[0][name] is not None]
    return {name: torch.cat([group[name] for group in groups], int(name == "y_t")) for name in given}


def dequantize(call: Call, x: Tensor, scale_inv: Tensor, recipe: str) -> Tensor:
    require(recipe == "tensor" or recipe.startswith("block"), f"the adapter does not dequantize {recipe}")
    dtype = call.dtypes["x"]
    stored = per_tensor(x, dtype, scale_inv) if recipe == "tensor" else by_blocks(x, dtype, scale_inv, "128x" in recipe)
    with refusals():
        y: Tensor = stored.dequantize(dtype=dtype_of(call.dtypes["y"]))
    return y


def transpose(call: Call, x: Tensor, y: Tensor) -> None:
    require(x.element_size() == 1, "Transformer Engine's PyTorch package transposes FP8 alone")
    with refusals():
        tex.fp8_transpose(x.view(torch.uint8), te_dtype(call.dtypes["x"]), out=y.view(torch.uint8))


def _slice(call: Call) -> tuple[int, ...]:
    """The matrix's shape, where the slice starts, and the side of a block."""
    side = call.params["block_rows"]
    require(
        side == call.params["block_cols"] == 128, "the adapter has slices for 128x128 blocks; the backend te has more"
    )
    return call.shape["rows"], call.shape["cols"], call.params["start"], side


@accepts(*SLICE)
def partial_amax(call: Call, x: Tensor, amax: Tensor) -> None:
    require(amax.dtype == torch.float32, "the library keeps the amax of a square block in f32")
    with refusals():
        kernel("fp8_block_scaling_compute_partial_amax")(x, amax, *_slice(call))


@accepts(*SLICE, "pow2")
def partial_cast(call: Call, x: Tensor, scale: Tensor, rows: int, cols: int, start: int) -> Tensor:
    # The function writes whole rows of a block, and so takes its slice to lie within the whole matrix.
    y = torch.zeros(rows * cols, dtype=torch.uint8, device=x.device)[start : start + len(x)]
    with refusals():
        kernel("fp8_block_scaling_partial_cast")(x, y, scale, *_slice(call), te_dtype(call.dtypes["y"]))
    return y


def _sizes(call: Call, data: Tensor) -> tuple[list[int], list[int]]:
    """Of the groups, without and with their padding."""
    require(data.numel() and data.element_size() > 1, "the package pads tensors of 16 or 32 bits that are not empty")
    return call.params["groups"], [size + -size % call.params["align"] for size in call.params["groups"]]


@accepts("groups", "align")
def pad_groups(call: Call, x: Tensor, y: Tensor) -> None:
    with refusals():
        kernel("fused_multi_row_padding")(x, y, *_sizes(call, x))


@accepts("groups", "align")
def unpad_groups(call: Call, x: Tensor, y: Tensor) -> None:
    with refusals():
        kernel("fused_multi_row_unpadding")(x, y, *reversed(_sizes(call, x)))
