"""Softmax and cross entropy."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ...binding import accepts
from ...call import Call
from .casts import Outputs, is_native


@accepts("mask", "mask_shape")
def softmax_fwd(call: Call, x: Tensor, scale: float, sq: int, sk: int) -> Tensor:
    logits, kind = x if scale == 1 and is_native(call, "x", "y") else x.float() * scale, call.params["mask"]
    if kind == "none":
        return logits.softmax(-1)
    if kind == "arbitrary":
        hidden = call.tensors["mask"] != 0
    else:
        hidden = torch.ones(sq, sk, dtype=torch.bool, device=x.device).triu(1 if kind == "causal" else 1 + sk - sq)
    return logits.masked_fill(hidden, -torch.inf).softmax(-1).masked_fill(hidden.all(-1, keepdim=True), 0)


@accepts("mask")
def softmax_bwd(dy: Tensor, y: Tensor, scale: float) -> Tensor:
    if scale == 1 and dy.dtype == y.dtype:
        return torch.ops.aten._softmax_backward_data(dy, y, -1, y.dtype)
    return torch.ops.aten._softmax_backward_data(dy.float(), y.float(), -1, torch.float32) * scale


@accepts("scalar_dloss", "ignored")
def cross_entropy(
    logits: Tensor, target: Tensor, dloss: Tensor, reduction: str, label_smoothing: float, ignore_index: int
) -> Outputs:
    def loss_of(logits: Tensor) -> Tensor:
        how = "none" if reduction == "none" else "sum"
        loss = functional.cross_entropy(
            logits, target, ignore_index=ignore_index, reduction=how, label_smoothing=label_smoothing
        )
        # PyTorch's own mean is NaN where every row is ignored.
        return loss / (target != ignore_index).sum().clamp(min=1) if reduction == "mean" else loss

    loss, backward = torch.func.vjp(loss_of, logits.float())[:2]
    upstream = dloss.expand(loss.shape) if reduction == "none" else dloss[0]
    return {"loss": loss, "dlogits": backward(upstream)[0]}
