"""Activations, which may end in a cast, and dropout."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...binding import accepts
from ...call import Call, require
from .. import CAST, CLAMP
from ..errors import refusals
from ..generator import seed_generator
from .kernels import kernel
from .quantizers import Outputs, parts, quantizer_for

#: The halves of a gate lie side by side, and not in alternating pieces.
NOT_INTERLEAVED = 0


def _activation(call: Call, name: str, *operands: Tensor) -> Outputs:
    act, is_backward, is_scaled = call.params["act"], name == "dx", call.params["row_scales"]
    quantizer = quantizer_for(call, name, fused=True)
    require(quantizer or call.dtypes[name] == call.dtypes["x"], "a plain output has the dtype of x")
    prefix, _, base = act.rpartition("_") if act == "clamped_swiglu" else ("", "", act)
    function = kernel("_".join(filter(None, ["scaled" * is_scaled, prefix, "d" * is_backward + base])))
    settings: list[Any] = [call.params[it] for it in CLAMP] if prefix else []
    if is_scaled:
        operands += (call.tensors["row_scales"],)
        settings += [NOT_INTERLEAVED] * act.endswith("glu") + [True] * is_backward
    elif prefix and "glu_linear_offset" not in function.__doc__:
        require(settings.pop() == 1, "this release always adds 1 to the linear half")
    with refusals():
        result = function(*operands, quantizer, *settings)
    result, dscales = result if is_scaled and is_backward else (result, None)
    return {**parts(call, name, result, quantizer), "drow_scales": dscales}


@accepts(*CAST, *CLAMP, "act", "row_scales")
def activation_fwd(call: Call, x: Tensor) -> Outputs:
    return _activation(call, "y", x)


@accepts(*CAST, *CLAMP, "act", "row_scales")
def activation_bwd(call: Call, x: Tensor, dy: Tensor) -> Outputs:
    return _activation(call, "dx", dy, x)


def _bit_places(like: Tensor) -> Tensor:
    """The library keeps its mask as bits, the lowest first."""
    require(like.numel() and like.numel() % 16 == 0, "the library's dropout takes a multiple of 16 elements")
    return torch.arange(8, dtype=torch.uint8, device=like.device)


def dropout_fwd(call: Call, x: Tensor, rng_state: Tensor, dropout: float) -> Outputs:
    places = _bit_places(x)
    seed_generator(call, rng_state)
    with refusals():
        y, bits = kernel("dropout_fwd")(x, dropout)
    return {"y": y, "keep": (bits[:, None] >> places & 1).view(x.shape)}


def dropout_bwd(dy: Tensor, keep: Tensor, dropout: float) -> Any:
    places = _bit_places(dy)
    with refusals():
        return kernel("dropout_bwd")(dy, (keep.view(-1, 8) << places).sum(1, dtype=torch.uint8), dropout)
