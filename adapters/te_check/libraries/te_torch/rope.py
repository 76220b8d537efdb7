"""Rotary position embedding."""

from __future__ import annotations

from typing import Any

import transformer_engine_torch as tex
from torch import Tensor
from transformer_engine.pytorch.cpp_extensions.fused_attn import QKVFormat

from ...binding import accepts
from ...call import Call, require
from ..errors import refusals
from .kernels import kernel
from .quantizers import Outputs

ROPE = ("interleaved", "rotary", "start_positions", "positions", "format", "angles", "cp_ranks", "cp_rank", "freqs")
PACKED = (*ROPE, "k_freqs", "q_per_kv")


def _tables(call: Call) -> list[Tensor]:
    return [call.tensors[name].contiguous()[:, None, None] for name in ("freqs", "k_freqs") if name in call.tensors]


def _form(call: Call) -> tuple[Any, bool]:
    return QKVFormat[call.params["format"]], call.params["interleaved"]


def _ranks(call: Call) -> tuple[int, int]:
    return call.params["cp_ranks"], call.params["cp_rank"]


def _rope(call: Call, function: Any, data: Tensor) -> Any:
    starts, sums = call.tensors.get("start_positions"), call.tensors.get("cu_seqlens")
    with refusals():
        return function(data, *_tables(call), starts, *_form(call), sums, *_ranks(call))


@accepts(*ROPE, "cu_seqlens")
def rope_fwd(call: Call, x: Tensor) -> Any:
    return _rope(call, tex.fused_rope_forward, x)


@accepts(*ROPE, "cu_seqlens")
def rope_bwd(call: Call, dy: Tensor) -> Any:
    return _rope(call, tex.fused_rope_backward, dy)


def _widths(call: Call) -> list[int]:
    """Of a head's queries, its key and its value."""
    return [call.shape["dim"] * count for count in (call.params["q_per_kv"], 1, 1)]


@accepts(*PACKED)
def qkv_rope_fwd(call: Call, qkv: Tensor) -> Outputs:
    settings = call.tensors.get("start_positions"), _widths(call), *_form(call), *_ranks(call)
    with refusals():
        return dict(zip("qkv", kernel("fused_qkv_rope_forward")(qkv, *_tables(call), *settings)))


@accepts(*PACKED)
def qkv_rope_bwd(call: Call, dq: Tensor, dk: Tensor, dv: Tensor) -> Any:
    require(not call.params["start_positions"], "the library's fused backward takes no start positions")
    with refusals():
        return kernel("fused_qkv_rope_backward")(dq, dk, dv, *_tables(call), _widths(call), *_form(call), *_ranks(call))
