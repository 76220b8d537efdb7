"""The fused router, and the Triton kernels that move tokens to their experts."""

from __future__ import annotations

import re
from typing import Any

import torch
import transformer_engine_torch as tex
from torch import Tensor
from transformer_engine.pytorch import moe_permute, moe_unpermute, router

from ...binding import accepts
from ...call import Call, require
from ..errors import refusals
from .quantizers import Outputs

ROUTING = ("top_k", "experts", "dropped", "out_rows")
SELECTION = ("expert_groups", "top_groups", "expert_bias")


def _gradient(kernel: Any, upstream: Tensor, **known: Any) -> Any:
    """Each release's kernel takes some of `known`, and either returns the gradient or writes `grad_logits`."""
    known |= {"num_tokens": len(upstream), "num_experts": upstream.shape[1], "grad_logits": torch.empty_like(upstream)}
    # pybind11 gives a function's signature only as the first line of its text.
    names = re.findall(r"(\w+): ", kernel.__doc__.partition("\n")[0])
    with refusals():
        returned = kernel(**{name: known[name] for name in names if name in known})
    return known["grad_logits"] if "grad_logits" in names else returned


@accepts(*SELECTION)
def router_fwd(call: Call, logits: Tensor, top_k: int, score: str, pre_softmax: bool, scale: float) -> Outputs:
    groups = [call.params[name] if call.params["expert_groups"] > 1 else None for name in SELECTION[:2]]
    bias = call.tensors.get("expert_bias")
    with refusals():
        probs, chosen = router.fused_topk_with_score_function(logits, top_k, pre_softmax, *groups, scale, score, bias)
    return {"probs": probs, "routing_map": chosen.view(torch.uint8)}


@accepts(*SELECTION, "logits", "top_k", "score", "pre_softmax", "scale")
def router_bwd(call: Call, routing_map: Tensor, intermediate: Tensor, dprobs: Tensor) -> Any:
    require(dprobs.dtype == intermediate.dtype, "the adapter has the router's gradient in f32 alone")
    settings = {"topk": "top_k", "use_pre_softmax": "pre_softmax", "scaling_factor": "scale", "score_function": "score"}
    saved = {"routing_map": routing_map.bool(), "intermediate_output": intermediate, "grad_probs": dprobs}
    known = {name: call.params[own] for name, own in settings.items()}
    return _gradient(tex.fused_topk_with_score_function_bwd, dprobs, **saved, **known)


def router_scores_fwd(call: Call, logits: Tensor, top_k: int, score: str) -> Outputs:
    with refusals():
        chosen, scores = router.fused_compute_score_for_moe_aux_loss(logits, top_k, score)
    require(scores.dtype == call.tensors["scores"].dtype, f"this version gives the scores in {scores.dtype}")
    return {"scores": scores, "routing_map": chosen.view(torch.uint8)}


def router_scores_bwd(logits: Tensor, intermediate: Tensor, dscores: Tensor, top_k: int, score: str) -> Any:
    require(logits.dtype == dscores.dtype == intermediate.dtype, "the adapter has the router's gradient in f32 alone")
    known = {"intermediate_output": intermediate, "grad_scores": dscores, "topk": top_k, "score_function": score}
    return _gradient(tex.fused_score_for_moe_aux_loss_bwd, dscores, **known)


def router_aux_loss_fwd(probs: Tensor, tokens_per_expert: Tensor, top_k: int, coeff: float, total_tokens: int) -> Any:
    tokens, experts = probs.shape
    with refusals():
        return router.fused_moe_aux_loss(probs, tokens_per_expert, total_tokens or tokens, experts, top_k, coeff)


@accepts(*ROUTING)
def permute(call: Call, x: Tensor, indices: Tensor, top_k: int, experts: int, dropped: int) -> Any:
    rows = call.specs["y"].shape[0]
    whole = top_k <= experts and rows == indices.numel() - dropped and rows and x.numel()
    require(whole, "the Triton permutation takes tokens, each expert once, and keeps every routed row")
    routed = (indices[..., None] == torch.arange(experts, device=x.device)).any(1).int()
    call.path = "triton"
    with call.compiling():
        return moe_permute(x.view(torch.uint8) if x.element_size() == 1 else x, routed, rows, map_type="mask")[0]


def _merge(call: Call, x: Tensor, row_map: Tensor, probs: Tensor | None) -> Any:
    """The package's map has each token's rows, their experts and their number. Here a slot stands for an expert."""
    require(x.numel() and row_map.numel(), "the Triton permutation takes no empty tensor")
    rows, slots = row_map.t().sort(descending=True)
    own_map = torch.cat([rows, slots.int(), (rows >= 0).sum(1, keepdim=True).int()], 1)
    call.path = "triton"
    # The kernels are tuned on their first call.
    with call.compiling():
        return moe_unpermute(x, own_map, probs, torch.Size([len(rows), x.shape[1]]), map_type="mask")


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
