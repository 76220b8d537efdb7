"""PyTorch's random generator, from which it and Transformer Engine draw a dropout mask."""

from __future__ import annotations

import torch
from torch import Tensor

from ..call import Call, require


def seed_generator(call: Call, rng_state: Tensor) -> None:
    """So that every launch of a case draws the same mask."""
    require(not call.capturing, "each replay of a graph draws another mask")
    torch.manual_seed(int(rng_state.sum()))
