"""`DotProductAttention`, which picks a kernel by the case and by the NVTE_ variables."""

from __future__ import annotations

import importlib
from typing import Any

import torch
import transformer_engine_torch as tex
from torch import Tensor
from transformer_engine.pytorch import DotProductAttention

from ...binding import accepts
from ...call import Call, require
from .. import chosen
from ..attention import BACKWARD, FORWARD, Attention
from ..autograd import attention_case, attention_gradients
from ..errors import refusals
from .quantizers import Outputs

#: The kernel that a backend stands for. A case for which the library takes another is unsupported.
PATH = chosen("TE_CHECK_TE_ATTENTION", ("any", "flash", "fused", "ck", "aotriton", "unfused"))
BIAS_TYPES = {"none": "no_bias", "post_scale": "post_scale_bias", "alibi": "alibi"}

#: The module that keeps the last choice of a kernel, and the last ALiBi tensors.
_state = importlib.import_module(DotProductAttention.__module__)


def _mask_type(case: Attention) -> str:
    if case.has_mask:
        require(not case.has_lengths, "Transformer Engine takes an arbitrary mask or lengths, and not both")
        return "arbitrary"
    causal = ("causal_bottom_right" if case.bottom_right else "causal") if case.is_causal else ""
    return "_".join(filter(None, ["padding" if case.has_lengths else "", causal])) or "no_mask"


def _window(case: Attention) -> tuple[int, int]:
    """With no causal mask, a window has both ends or none."""
    if case.is_causal or case.window == (-1, -1):
        return case.window
    left, right = (size if size >= 0 else max(case.sq, case.sk) for size in case.window)
    return left, right


def _path_taken() -> str:
    choice = _state._attention_backends
    if choice["use_flash_attention"]:
        return f"flash {choice['flash_attention_backend']}"
    if not choice["use_fused_attention"]:
        return "unfused"
    kernel = tex.NVTE_Fused_Attn_Backend(int(choice["fused_attention_backend"]))
    return f"fused {kernel.name.removeprefix('NVTE_').lower()}"


def _forward(case: Attention, training: bool = True) -> Tensor:
    (q, k, v), tensors = case.operands(), case.tensors
    require(case.format != "bhsd", "DotProductAttention has no format bhsd")
    require(q.numel() and k.numel(), "DotProductAttention takes no empty tensor")
    require(case.is_causal or case.ends_at_last_key, "with no causal mask, the diagonal ends at the last key")
    require("bias" not in tensors or tensors["bias"].dtype == q.dtype, "the bias must have the dtype of q")
    require(case.format != "thd" or "bias" not in tensors, "a bias is indexed within each sequence, and not by token")
    # The call before a capture has made the same choice.
    waits = case.call.capturing and case.has_lengths and _path_taken() == "unfused"
    require(not waits, "unfused attention reads the lengths on the host, and so cannot be captured")
    form: dict[str, Any] = {"qkv_format": case.format, "attn_mask_type": _mask_type(case), "window_size": _window(case)}
    form |= {"softmax_scale": case.scale, "attention_type": "self" if case.sq == case.sk else "cross"}
    given = {name: tensors.get(name) for name in ("cu_seqlens_q", "cu_seqlens_kv")}
    given |= {"max_seqlen_q": case.sq, "max_seqlen_kv": case.sk, "core_attention_bias": tensors.get("bias")}
    given |= {"attention_mask": tensors["mask"] != 0 if case.has_mask else None}
    # The cache does not notice every change, such as one of the lengths.
    _state._alibi_cache.update(_alibi_slopes_require_update=True, _alibi_bias_require_update=True)
    with refusals():
        module = DotProductAttention(q.shape[-2], (q.shape[-1], v.shape[-1]), k.shape[-2], **form).train(training)
        o: Tensor = module(q, k, v, core_attention_bias_type=BIAS_TYPES[case.bias_type], **given)
    case.call.path = taken = _path_taken()
    require(PATH == "any" or PATH in taken.split(), f"Transformer Engine took its {taken} attention, and not {PATH}")
    return o.unflatten(-1, (q.shape[-2], v.shape[-1]))


@accepts(*FORWARD)
def attention_fwd(call: Call, inference: bool) -> Tensor:
    require(call.dtypes["q"] == call.dtypes["o"], "the adapter's attention keeps the dtype of q")
    with torch.no_grad():
        return _forward(attention_case(call, False), not inference)


@accepts(*BACKWARD)
def attention_bwd(call: Call, do: Tensor) -> Outputs:
    return attention_gradients(call, do, _forward)
