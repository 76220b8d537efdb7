"""The fused router."""

from __future__ import annotations

import inspect
import re
from typing import Any

import torch
import transformer_engine_torch as tex
from torch import Tensor
from transformer_engine.pytorch import router

from ...binding import accepts
from ...call import Call, require
from ..errors import refusals
from .quantizers import Outputs

SELECTION = ("expert_groups", "top_groups", "expert_bias")


def _gradient(function: Any, upstream: Tensor, **known: Any) -> Any:
    """Each release's kernel takes some of `known`, and either returns the gradient or writes `grad_logits`."""
    known |= {"num_tokens": len(upstream), "num_experts": upstream.shape[1], "grad_logits": torch.empty_like(upstream)}
    # pybind11 gives a function's signature only as the first line of its text.
    names = re.findall(r"(\w+): ", function.__doc__.partition("\n")[0])
    with refusals():
        returned = function(**{name: known[name] for name in names if name in known})
    return known["grad_logits"] if "grad_logits" in names else returned


def _require_indices() -> None:
    is_offered = "topk_indices" in inspect.signature(router.fused_topk_with_score_function).parameters
    require(is_offered, "this release's router has no index output")


@accepts(*SELECTION, "index_output")
def router_fwd(call: Call, logits: Tensor, top_k: int, score: str, pre_softmax: bool, scale: float) -> Outputs:
    groups = [call.params[name] if call.params["expert_groups"] > 1 else None for name in SELECTION[:2]]
    bias = call.tensors.get("expert_bias")
    settings, options = (top_k, pre_softmax, *groups, scale, score, bias), {}
    if call.params["index_output"]:
        _require_indices()
        options["topk_indices"] = call.tensors["indices"]
    with refusals():
        probs, chosen = router.fused_topk_with_score_function(logits, *settings, **options)
    return {"probs": probs, "indices": chosen, "routing_map": chosen.view(torch.uint8)}


@accepts(*SELECTION, "logits", "top_k", "score", "pre_softmax", "scale", "index_output", "indices", "routing_map")
def router_bwd(call: Call, intermediate: Tensor, dprobs: Tensor) -> Any:
    require(dprobs.dtype == intermediate.dtype, "the adapter has the router's gradient in f32 alone")
    settings = {"topk": "top_k", "use_pre_softmax": "pre_softmax", "scaling_factor": "scale", "score_function": "score"}
    if by_index := call.params["index_output"]:
        _require_indices()
    chosen = call.tensors["indices"] if by_index else call.tensors["routing_map"].bool()
    saved = {"routing_map": chosen, "intermediate_output": intermediate, "grad_probs": dprobs}
    known = {name: call.params[own] for name, own in settings.items()} | {"use_dense_indices": by_index}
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
