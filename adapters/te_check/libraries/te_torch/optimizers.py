"""The multi-tensor kernels."""

from __future__ import annotations

from typing import Any

import torch
import transformer_engine_torch as tex
from torch import Tensor

from ...binding import accepts
from ...call import Call, require
from ..errors import refusals
from .quantizers import Outputs

#: The elements for each block, as in the package's optimizers.
CHUNK = 2048 * 32


def _apply(call: Call, kernel: Any, lists: list[Tensor], *settings: Any) -> Any:
    require(call.sizes, "Transformer Engine takes no empty list")
    flag = call.tensors.get("found_inf", torch.zeros(1, dtype=torch.int32, device="cuda"))
    with refusals():
        return kernel(CHUNK, flag, [list(flat.split(call.sizes)) for flat in lists], *settings)


@accepts("sizes", "lr", "beta1", "beta2", "eps", "step", "decoupled", "bias_correction", "weight_decay")
def adam(call: Call, p: Tensor, g: Tensor, m: Tensor, v: Tensor, master: Tensor | bool) -> None:
    settings = (call.params[name] for name in ("lr", "beta1", "beta2", "eps", "step", "decoupled", "bias_correction"))
    lists = [g, p, m, v, master] if isinstance(master, Tensor) else [g, p, m, v]
    _apply(call, tex.multi_tensor_adam, lists, *settings, call.params["weight_decay"])


SGD = ("weight_decay", "momentum", "dampening", "lr", "nesterov", "first_step", "decoupled", "grad_scale")


@accepts("sizes", *SGD)
def sgd(call: Call, p: Tensor, g: Tensor, master: Tensor | bool, m: Tensor | None = None) -> None:
    weights = master if isinstance(master, Tensor) else p
    # The kernel reads the momentum as the weights' dtype, and their copy as f16, without a check.
    require(m is None or m.dtype == weights.dtype, "Transformer Engine keeps the momentum in the weights' dtype")
    require(weights is p or p.dtype == torch.float16, "Transformer Engine copies master weights to f16 alone")
    lists = [g, weights, torch.zeros_like(weights) if m is None else m]
    _apply(call, tex.multi_tensor_sgd, lists if weights is p else [*lists, p], *(call.params[name] for name in SGD))


@accepts("sizes")
def scale(call: Call, x: Tensor, y: Tensor, found_inf: Tensor, scale: float) -> None:
    _apply(call, tex.multi_tensor_scale, [x, y], scale)


@accepts("sizes")
def l2norm(call: Call, x: Tensor, found_inf: Tensor, per_tensor: bool) -> Outputs:
    norm, norms = _apply(call, tex.multi_tensor_l2norm, [x], per_tensor)
    return {"norm": norm, "norms": norms}
