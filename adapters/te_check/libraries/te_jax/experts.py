"""The fused router. Older releases of the package have none."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

import jax.numpy as jnp
from jax import Array

from ...binding import accepts
from ...call import Call, require
from .quantizers import Outputs

MODULE = "transformer_engine.jax.router"
GROUPS = ("expert_groups", "top_groups")


def _router() -> Any:
    require(importlib.util.find_spec(MODULE), "this release of the package has no router")
    return importlib.import_module(MODULE)


@accepts(*GROUPS, "expert_bias")
def router_fwd(call: Call, logits: Array, top_k: int, score: str, pre_softmax: bool, scale: float) -> Outputs:
    groups = [call.params[name] if call.params["expert_groups"] > 1 else -1 for name in GROUPS]
    bias = call.tensors.get("expert_bias")
    probs, chosen = _router().fused_topk_with_score_function(logits, top_k, pre_softmax, *groups, scale, score, bias)
    return {"probs": probs, "routing_map": chosen.astype(jnp.uint8)}


def router_scores_fwd(call: Call, logits: Array, top_k: int, score: str) -> Outputs:
    options = {"score_function": score, "compute_aux_scores": True}
    scores, chosen = _router().fused_topk_with_score_function(logits, top_k, **options)
    require(scores.dtype == logits.dtype == jnp.float32, "the adapter has the router's scores in f32 alone")
    return {"scores": scores, "routing_map": chosen.astype(jnp.uint8)}


def router_aux_loss_fwd(probs: Array, tokens_per_expert: Array, top_k: int, coeff: float) -> Any:
    return _router().fused_moe_aux_loss(probs, tokens_per_expert, top_k, coeff).reshape(1)
