"""The Triton kernels that move tokens to their experts and back."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformer_engine.pytorch import moe_permute, moe_unpermute, permutation

from ...binding import accepts
from ...call import Call, require
from .kernels import kernel
from .quantizers import Outputs

ROUTING = ("top_k", "experts", "dropped", "out_rows", "align")


@accepts(*ROUTING, "probs")
def permute(call: Call, x: Tensor, indices: Tensor, top_k: int, experts: int, dropped: int, align: int) -> Outputs:
    rows, routed_rows = call.specs["y"].shape[0], indices.numel() - dropped
    whole = top_k <= experts and (rows == routed_rows or (align > 1 and call.params["out_rows"] < 0))
    require(
        whole and rows and x.numel(),
        "the Triton permutation takes tokens, each expert once, and keeps every routed row",
    )
    is_chosen = indices[..., None] == torch.arange(experts, device=x.device)
    routed, x = is_chosen.any(1).int(), x.view(torch.uint8) if x.element_size() == 1 else x
    call.path = "triton"
    if not call.params["probs"]:
        require(align == 1, "the package pads only where it also moves probabilities")
        with call.compiling():
            return {"y": moe_permute(x, routed, rows, map_type="mask")[0]}
    probs = torch.where(is_chosen, call.tensors["probs"][..., None], 0).sum(1)
    if align == 1:
        with call.compiling():
            return dict(zip(("y", "permuted_probs"), permutation.moe_permute_with_probs(x, probs, routed, rows)))
    require(not call.capturing, "the padding reads its sizes on the host, and so cannot be captured")
    padded = kernel("moe_permute_and_pad_with_probs", permutation)
    with call.compiling():
        y, moved, *_ = padded(x, probs, routed, routed.sum(0), align)
    # The package gives just the rows that this routing needs, and the op those that any routing could.
    return {
        "y": functional.pad(y, (0, 0, 0, rows - len(y))),
        "permuted_probs": functional.pad(moved, (0, rows - len(y))),
    }


def _merge(call: Call, x: Tensor, row_map: Tensor, probs: Tensor | None) -> Any:
    """The package's map has each token's rows, their experts and their number. Here a slot stands for an expert."""
    require(x.numel() and row_map.numel(), "the Triton permutation takes no empty tensor")
    rows, slots = row_map.t().sort(descending=True)
    own_map = torch.cat([rows, slots.int(), (rows >= 0).sum(1, keepdim=True).int()], 1)
    options = {}
    if call.params["align"] > 1:
        is_offered = "pad_offsets" in inspect.signature(moe_unpermute).parameters
        require(is_offered, "this release's permutation has no padding")
        # The rows of the map include the padding already. With offsets, the gradient of the padding is zeroed.
        options["pad_offsets"] = torch.zeros(rows.shape[1], dtype=torch.int64, device=x.device)
    call.path = "triton"
    # The kernels are tuned on their first call.
    with call.compiling():
        return moe_unpermute(x, own_map, probs, torch.Size([len(rows), x.shape[1]]), map_type="mask", **options)


@accepts(*ROUTING)
def permute_bwd(call: Call, dy: Tensor, row_map: Tensor) -> Any:
    return _merge(call, dy, row_map, None)


@accepts(*ROUTING, "probs")
def unpermute(call: Call, x: Tensor, row_map: Tensor) -> Any:
    return _merge(call, x, row_map, call.tensors.get("probs"))


@accepts(*ROUTING, "probs", "x")
def unpermute_bwd(call: Call, dy: Tensor, row_map: Tensor) -> Outputs:
    x = call.tensors["x"] if "x" in call.specs else torch.zeros_like(call.tensors["dx"])
    leaves = [it.detach().requires_grad_() for it in (x, call.tensors.get("probs")) if it is not None]
    y = _merge(call, leaves[0], row_map, leaves[1] if len(leaves) > 1 else None)
    with call.compiling():
        return dict(zip(("dx", "dprobs"), torch.autograd.grad(y, leaves, dy)))


def _sorted(call: Call, x: Tensor, probs: Tensor | None) -> list[Tensor]:
    require(x.numel() and x.element_size() > 1, "the adapter sorts tensors of 16 or 32 bits that are not empty")
    chunks, call.path = (call.tensors["groups"], call.tensors["order"]), "triton"
    with call.compiling():
        if probs is None:
            return [permutation.moe_sort_chunks_by_index(x, *chunks)]
        return list(permutation.moe_sort_chunks_by_index_with_probs(x, probs, *chunks))


@accepts("groups", "order", "probs")
def sort_chunks(call: Call, x: Tensor) -> Outputs:
    return dict(zip(("y", "permuted_probs"), _sorted(call, x, call.tensors.get("probs"))))


@accepts("groups", "order", "probs", "dpermuted_probs")
def sort_chunks_bwd(call: Call, dy: Tensor) -> Outputs:
    upstream = [dy, call.tensors["dpermuted_probs"]] if call.params["probs"] else [dy]
    leaves = [torch.zeros_like(it).requires_grad_() for it in upstream]
    results = _sorted(call, leaves[0], leaves[1] if len(leaves) > 1 else None)
    with call.compiling():
        return dict(zip(("dx", "dprobs"), torch.autograd.grad(results, leaves, upstream)))
