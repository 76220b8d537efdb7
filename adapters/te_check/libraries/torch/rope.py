"""Rotary position embedding, composed as models write it."""

from __future__ import annotations

import torch
from torch import Tensor

from ...binding import accepts
from ...call import Call

SETTINGS = ("interleaved", "rotary", "start_positions", "positions", "format", "angles")


def _angles(call: Call, freqs: Tensor) -> Tensor:
    """With axes for the batch and the heads, in the order of the data's."""
    positions = torch.arange(call.shape["seq"], device=freqs.device)[:, None]
    if call.params["start_positions"]:
        positions = positions + call.tensors["start_positions"]
    return freqs[positions.t() if call.params["format"] == "bshd" else positions].unsqueeze(2)


def _quarter_turn(call: Call, x: Tensor) -> Tensor:
    if call.params["interleaved"]:
        return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    first, second = x.tensor_split(2, -1)
    return torch.cat([-second, first], -1)


@accepts(*SETTINGS)
def rope_fwd(call: Call, x: Tensor, freqs: Tensor) -> Tensor:
    angles, (turning, rest) = _angles(call, freqs), x.float().tensor_split([freqs.shape[1]], -1)
    return torch.cat([turning * angles.cos() + _quarter_turn(call, turning) * angles.sin(), rest], -1)


@accepts(*SETTINGS)
def rope_bwd(call: Call, dy: Tensor, freqs: Tensor) -> Tensor:
    angles, (turning, rest) = _angles(call, freqs), dy.float().tensor_split([freqs.shape[1]], -1)
    return torch.cat([turning * angles.cos() - _quarter_turn(call, turning * angles.sin()), rest], -1)
