"""Casts, and the activations that may end in one."""

from __future__ import annotations

import torch
import transformer_engine_torch as tex
from torch import Tensor

from ...binding import accepts
from ...call import Call, require
from ...frameworks.torch import dtype_of
from .. import CAST
from ..errors import refusals
from .quantizers import Outputs, by_blocks, parts, per_tensor, quantizer_for, te_dtype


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


def _activation(call: Call, name: str, kernel: str, *operands: Tensor) -> Outputs:
    quantizer = quantizer_for(call, name, fused=True)
    require(quantizer or call.dtypes[name] == call.dtypes["x"], "a plain output has the dtype of x")
    with refusals():
        return parts(call, name, getattr(tex, kernel)(*operands, quantizer), quantizer)


@accepts(*CAST)
def activation_fwd(call: Call, x: Tensor, act: str) -> Outputs:
    return _activation(call, "y", act, x)


@accepts(*CAST)
def activation_bwd(call: Call, x: Tensor, dy: Tensor, act: str) -> Outputs:
    return _activation(call, "dx", f"d{act}", dy, x)
