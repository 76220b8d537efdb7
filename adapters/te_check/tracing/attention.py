"""`scaled_dot_product_attention` as fused kernels compute it, whichever of them PyTorch would have chosen."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..errors import Untraceable
from .sources import users_place


class Attention(torch.autograd.Function):  # type: ignore[misc]
    """Scores and softmax are in f32. The weights may be rounded on their way into a product, as any operand may."""

    @staticmethod
    def forward(ctx: Any, q: Any, k: Any, v: Any, bias: Any, hidden: Any, scale: float) -> Any:
        scores = q.float() @ k.float().mT * scale
        scores = scores if bias is None else scores + bias
        scores = scores if hidden is None else scores.masked_fill(hidden, -math.inf)
        out = (torch.ops.aten._safe_softmax(scores, -1) @ v.float()).to(q.dtype)
        ctx.save_for_backward(q, k, v, out, bias)
        ctx.scores, ctx.scale = scores, scale
        return out

    @staticmethod
    def backward(ctx: Any, dout: Any) -> Any:
        """Kernels work the weights out again from the log-sum-exp, and take `delta` from the rounded output."""
        q, k, v, out, bias = ctx.saved_tensors
        lse = ctx.scores.logsumexp(-1, keepdim=True)
        weights = (ctx.scores - lse.masked_fill(lse == -math.inf, 0)).exp()
        delta = (out.float() * dout.float()).sum(-1, keepdim=True)
        # PyTorch's memory-efficient kernel reads its weights back from the inputs' type.
        dscores = weights.to(q.dtype).float() * (dout.float() @ v.float().mT - delta)
        scaled = dscores * ctx.scale
        dq, dk, dv = scaled @ k.float(), scaled.mT @ q.float(), weights.mT @ dout.float()
        dbias = dscores.to(bias.dtype).sum_to_size(bias.shape) if ctx.needs_input_grad[3] else None
        return dq.to(q.dtype), dk.to(k.dtype), dv.to(v.dtype), dbias, None, None


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p:
        raise Untraceable("attention with dropout", "draws random numbers").at(users_place())
    if torch.is_autocast_enabled(query.device.type):
        dtype = torch.get_autocast_dtype(query.device.type)
        with torch.autocast(query.device.type, enabled=False):
            operands = (it.to(dtype) for it in (query, key, value))
            return attention(*operands, attn_mask, dropout_p, is_causal, scale, enable_gqa)  # type: ignore[call-arg]
    if enable_gqa:
        # Each head's share of `dk` and `dv` is then rounded before the shares are added, as in FlashAttention.
        key, value = (it.repeat_interleave(query.shape[-3] // it.shape[-3], -3) for it in (key, value))
    is_boolean = attn_mask is not None and attn_mask.dtype == torch.bool
    hidden = ~attn_mask if is_boolean else None
    if is_causal:
        later = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=query.device).triu(1)
        hidden = later if hidden is None else hidden | later
    batch = torch.broadcast_shapes(*(it.shape[:-2] for it in (query, key, value)))
    q, k, v = (it.expand(*batch, *it.shape[-2:]) for it in (query, key, value))
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale
    return Attention.apply(q, k, v, None if is_boolean else attn_mask, hidden, scale)
