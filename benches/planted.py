"""Faults that `watch.py` can plant in one decoder layer of a Llama."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear


def norm_over_n_minus_1(layer: Any) -> None:
    norm = layer.post_attention_layernorm

    def forward(hidden_states: Tensor) -> Tensor:
        x = hidden_states.float()
        variance = x.pow(2).sum(-1, keepdim=True) / (x.shape[-1] - 1)
        x = x * torch.rsqrt(variance + norm.variance_epsilon)
        return norm.weight * x.to(hidden_states.dtype)

    norm.forward = forward


def larger_attention_scale(layer: Any) -> None:
    layer.self_attn.scaling *= 1.01


def product_in_bf16_parts(layer: Any) -> None:
    down = layer.mlp.down_proj

    def forward(input: Tensor) -> Any:
        return sum(map(linear, input.chunk(4, -1), down.weight.chunk(4, -1)))

    down.forward = forward


class WrongRow(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return linear(x, weight)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = context.saved_tensors
        dweight = dy.flatten(0, 1).T @ x.flatten(0, 1)
        dweight[7] = dweight[8]
        return dy @ weight, dweight


def wrong_row_of_a_weight_gradient(layer: Any) -> None:
    up = layer.mlp.up_proj
    up.forward = lambda input: WrongRow.apply(input, up.weight)


FAULTS: dict[str, Callable[[Any], None]] = {
    "norm": norm_over_n_minus_1,
    "scale": larger_attention_scale,
    "parts": product_in_bf16_parts,
    "row": wrong_row_of_a_weight_gradient,
}
