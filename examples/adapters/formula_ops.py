"""Two ops that te-check has never seen, each with a stand-in for a kernel.

te-check run --adapter examples/adapters/formula_ops.py --filter llama_rmsnorm paged_decode --level 2
"""

from typing import Any

import te_check
import torch


@te_check.op(x="rows cols", w="cols")
def llama_rmsnorm(x: Any, w: Any, eps: float = 1e-6) -> Any:
    """RMSNorm that rounds before it applies the weight"""
    h = x.float()
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


@llama_rmsnorm.kernel
def fused_rmsnorm(x: Any, w: Any, eps: float, out: Any) -> None:
    """It names the output, so it gets a poisoned buffer with guard bytes around it."""
    h = x.float()
    out.copy_(
        h / (h.square().sum(-1, keepdim=True) / x.shape[-1] + eps).sqrt() * w.float()
    )


def page_table(batch: int, pages: int) -> Any:
    return torch.randperm(batch * pages, dtype=torch.int32).reshape(batch, pages)


def lengths(batch: int, pages: int) -> Any:
    return torch.randint(1, 16 * pages + 1, (batch,), dtype=torch.int32)


@te_check.op(
    q="batch d",
    k="batch*pages 16 d",
    v="batch*pages 16 d",
    table=page_table,
    lengths=lengths,
)
def paged_decode(q: Any, k: Any, v: Any, table: Any, lengths: Any) -> Any:
    """One query for each sequence, against a cache of pages with 16 tokens"""
    rows = []
    for row, length in enumerate(lengths.tolist()):
        keys, values = (
            cache[table[row].long()].flatten(0, 1)[:length].float() for cache in (k, v)
        )
        rows.append((keys @ q[row].float() * q.shape[-1] ** -0.5).softmax(0) @ values)
    return torch.stack(rows).to(q.dtype)


@paged_decode.kernel
def batched_decode(q: Any, k: Any, v: Any, table: Any, lengths: Any) -> Any:
    keys, values = (cache[table.long()].flatten(1, 2).float() for cache in (k, v))
    scores = torch.einsum("bd,bnd->bn", q.float(), keys) * q.shape[-1] ** -0.5
    beyond = torch.arange(scores.shape[1], device=q.device) >= lengths[:, None]
    return torch.einsum(
        "bn,bnd->bd", scores.masked_fill(beyond, -torch.inf).softmax(1), values
    )
