"""Operations that are taken apart into simpler ones, where PyTorch has no decomposition or its kernels differ from it."""

from __future__ import annotations

import math
from typing import Any

import torch

from .registry import composite

#: PyTorch runs these as several steps in the tensor's own dtype, so each step inside them may round.
UNFUSED = {
    *(f"{loss}{way}" for loss in ("mse_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss") for way in ("", "_backward")),
    "binary_cross_entropy", "binary_cross_entropy_backward", "binary_cross_entropy_with_logits",
    "sigmoid_backward", "tanh_backward", "glu_backward",
}  # fmt: skip


@composite("slice_scatter")
def slice_scatter(x: Any, source: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    result = x.clone()
    torch.ops.aten.slice(result, dim, start, end, step).copy_(source)
    return result


@composite("select_scatter")
def select_scatter(x: Any, source: Any, dim: int, index: int) -> Any:
    result = x.clone()
    result.select(dim, index).copy_(source)
    return result


@composite("masked_select")
def masked_select(x: Any, mask: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return x[mask]


@composite("masked_scatter")
def masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    mask = mask.expand(x.shape)
    return x.index_put([mask], source.flatten()[: int(mask.sum())])


@composite("kthvalue")
def kthvalue(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    smallest = x.topk(k, dim, largest=False)
    return tuple(it.narrow(dim, k - 1, 1) if keepdim else it.select(dim, k - 1) for it in smallest)


@composite("median")
def median(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two middle elements, or a NaN if there is one."""
    if dim is None:
        return median(x.flatten(), 0)[0] if x.numel() else x.new_full((), math.nan)
    rows = x if x.dim() else x.reshape(1)
    keepdim = keepdim and x.dim() > 0
    values, places = kthvalue(rows, (rows.shape[dim] + 1) // 2, dim, keepdim)
    if not x.is_floating_point():
        return values, places
    # A NaN ranks above everything.
    top, top_places = rows.max(dim, keepdim)
    return torch.where(top.isnan(), top, values), torch.where(top.isnan(), top_places, places)


@composite("put")
def put(x: Any, index: Any, source: Any, accumulate: bool = False) -> Any:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).reshape(x.shape)


@composite("softshrink_backward")
def softshrink_backward(dy: Any, x: Any, threshold: float) -> Any:
    return dy.masked_fill(x.abs() <= threshold, 0)


@composite("_cdist_forward")
def cdist(a: Any, b: Any, p: float, compute_mode: int | None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@composite("addbmm")
def addbmm(c: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
    """PyTorch adds the products one by one, and stores the total after each."""
    if not len(a):
        return torch.addmm(c, a.new_zeros(a.shape[1], 0), b.new_zeros(0, b.shape[2]), beta=beta)
    for index in range(len(a)):
        c = torch.addmm(c, a[index], b[index], beta=1 if index else beta, alpha=alpha)
    return c


@composite("_grouped_mm")
def grouped_mm(a: Any, b: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    """`offs` has the end of each group. Whatever lies past the last one is never written."""
    if bias is not None or out_dtype not in (None, a.dtype):
        return NotImplemented
    if offs is None:
        return a @ b
    ends = [int(end) for end in offs]
    groups = [slice(start, end) for start, end in zip([0, *ends], ends)]
    if a.dim() == b.dim():
        return torch.stack([a[:, group] @ b[group] for group in groups])
    result = a.new_empty(a.shape[-2], b.shape[-1])
    for index, group in enumerate(groups):
        if a.dim() == 2:
            result[group] = a[group] @ b[index]
        else:
            result[:, group] = a[index] @ b[:, group]
    return result


@composite("linalg_solve_triangular")
def solve_triangular(a: Any, b: Any, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    """By substitution, one row after another."""
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    count = a.shape[-1]
    x = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]).clone()
    for row in reversed(range(count)) if upper else range(count):
        known = slice(row + 1, count) if upper else slice(row)
        rest = x[..., row, :] - (a[..., row, known, None] * x[..., known, :]).sum(-2)
        x[..., row, :] = rest if unitriangular else rest / a[..., row, row, None]
    return x


def _fake_quantized(x: Any, scale: Any, zero: Any, least: int, most: int) -> Any:
    levels = (x.float() / scale).round() + zero
    return ((levels.clamp(least, most) - zero) * scale).to(x.dtype), (levels >= least) & (levels <= most)


composite("fake_quantize_per_tensor_affine_cachemask")(_fake_quantized)


@composite("fake_quantize_per_channel_affine_cachemask")
def fake_quantize_per_channel(x: Any, scale: Any, zero: Any, axis: int, least: int, most: int) -> Any:
    if zero.is_floating_point():
        return NotImplemented
    shape = [-1, *[1] * (x.dim() - 1 - axis % x.dim())]
    return _fake_quantized(x, scale.reshape(shape), zero.reshape(shape), least, most)


@composite("logaddexp")
def logaddexp(x: Any, y: Any) -> Any:
    """PyTorch's decomposition orders the two with `where`, which loses the bound when either may be the larger."""
    return torch.stack(torch.broadcast_tensors(x.float(), y.float()), -1).logsumexp(-1).to(torch.result_type(x, y))
