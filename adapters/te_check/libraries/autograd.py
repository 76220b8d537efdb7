"""Gradients by PyTorch's autograd, for the two libraries that stand on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ..call import Call
from .attention import Attention
from .errors import refusals


def attention_case(call: Call, with_gradients: bool) -> Attention:
    leaves = {
        name: call.tensors[name].detach().requires_grad_(with_gradients) for name in Attention.differentiable(call)
    }
    device = next(iter(leaves.values())).device
    return Attention(call, {**call.tensors, **leaves}, lambda count: torch.arange(count, device=device))


def attention_gradients(call: Call, do: Tensor, forward: Callable[[Attention], Tensor]) -> dict[str, Tensor]:
    case, names = attention_case(call, True), Attention.differentiable(call)
    with _determinism(call.params["deterministic"]):
        o = forward(case)
        with refusals():
            gradients = torch.autograd.grad(o, [case.tensors[name] for name in names], do)
    return {f"d{name}": gradient for name, gradient in zip(names, gradients)}


@contextmanager
def _determinism(required: bool) -> Iterator[None]:
    # The switch imports the compiler, which takes seconds.
    if required:
        torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        if required:
            torch.use_deterministic_algorithms(False)
