"""The fused optimizers, and the other kernels that take a list of tensors."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ...binding import accepts
from ...call import Call, require
from ..errors import refusals
from .casts import Outputs, is_native


def _state(call: Call, *names: str) -> dict[str, Tensor]:
    """The kernels take one dtype. A case that mixes them is stepped on f32 copies."""
    tensors = {name: call.tensors[name] for name in names if name in call.specs}
    if call.params["master"]:
        tensors["p"] = call.tensors["master"]
    mixed = len({tensor.dtype for tensor in tensors.values()}) > 1
    return {name: tensor.float() if mixed else tensor for name, tensor in tensors.items()}


def _lists(call: Call, state: dict[str, Tensor], *names: str) -> list[list[Tensor]]:
    require(call.sizes, "PyTorch takes no empty list")
    return [list(state[name].split(call.sizes)) if name in state else [] for name in names]


def _stepped(state: dict[str, Tensor]) -> Outputs:
    return {"master_out": state["p"], **{f"{name}_out": tensor for name, tensor in state.items()}}


@accepts("sizes", "master", "p", "g", "m", "v", "capturable", "inv_scale", "skip", "noop")
def adam(
    call: Call, lr: Any, beta1: float, beta2: float, eps: float, step: Any, weight_decay: float, decoupled: bool
) -> Outputs:
    """With `capturable`, `lr` and `step` are tensors."""
    state = _state(call, "p", "g", "m", "v")
    steps = list(torch.ones(len(call.sizes), device=state["p"].device) * step)
    kernel = torch.ops.aten._fused_adamw_ if decoupled else torch.ops.aten._fused_adam_
    settings = {"lr": lr, "beta1": beta1, "beta2": beta2, "weight_decay": weight_decay, "eps": eps}
    if call.params["capturable"]:
        require(math.frexp(call.params["inv_scale"])[0] == 0.5, "PyTorch divides by a scale, and takes no inverse")
        settings |= {"grad_scale": 1 / call.tensors["inv_scale"][0], "found_inf": call.tensors["noop"][0].float()}
        kernel, settings["lr"] = kernel.tensor_lr, lr[0]
    with refusals():
        kernel(*_lists(call, state, "p", "g", "m", "v"), [], steps, **settings, amsgrad=False, maximize=False)
    return _stepped(state)


@accepts("sizes", "master", "p", "g", "m")
def sgd(
    call: Call, lr: float, momentum: float, dampening: float, nesterov: bool, first_step: bool, weight_decay: float
) -> Outputs:
    state = _state(call, "p", "g", "m")
    settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
    with refusals():
        torch.ops.aten._fused_sgd_(
            *_lists(call, state, "p", "g", "m"), **settings, nesterov=nesterov, maximize=False, is_first_step=first_step
        )
    return _stepped(state)


@accepts("sizes")
def scale(call: Call, x: Tensor, scale: float) -> Outputs:
    # Gradient scaling is for f16, and its kernel has no bf16.
    y = x.to(x.dtype if is_native(call, "x", "y") and x.dtype == torch.float16 else torch.float32, copy=True)
    found, factor = torch.zeros(1, device=x.device), torch.full([1], scale, device=x.device)
    torch.ops.aten._amp_foreach_non_finite_check_and_unscale_(*_lists(call, {"y": y}, "y"), found, factor)
    return {"y": y, "found_inf": found}


@accepts("sizes", "per_tensor")
def l2norm(call: Call, x: Tensor) -> Outputs:
    norms = torch.stack(torch.ops.aten._foreach_norm(*_lists(call, {"x": x}, "x"), 2, torch.float32))
    norm = torch.linalg.vector_norm(norms)
    return {"norm": norm, "norms": norms, "found_inf": ~norm.isfinite()}
