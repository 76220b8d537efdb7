"""`DotProductAttention`, which picks a kernel by the case and by the NVTE_ variables."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

import torch
import transformer_engine_torch as tex
from torch import Tensor
from transformer_engine.pytorch import DotProductAttention
from transformer_engine.pytorch.cpp_extensions.fused_attn import QKVFormat

from ...binding import accepts
from ...call import Call, require
from .. import chosen
from ..attention import BACKWARD, FORWARD, SINKS_AND_GAPS, Attention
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


def _variants(call: Call) -> dict[str, Any]:
    """The options that only later releases have, where the case needs them."""
    sink, logit = call.params["sink"], call.params.get("max_logit", "none")
    require(logit != "per_query", "DotProductAttention gives the largest logit of each head alone")
    options = {"softmax_type": sink != "none" and sink.replace("_", "-"), "softcap": call.params["softcap"]}
    needed = {name: value for name, value in {**options, "return_max_logit": logit != "none"}.items() if value}
    for name in needed:
        require(name in inspect.signature(DotProductAttention).parameters, f"this release's attention has no {name}")
    return needed


def _forward(case: Attention, training: bool = True) -> Outputs:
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
    form |= _variants(case.call)
    given = {name: tensor for name, tensor in tensors.items() if name.startswith("cu_seqlens")}
    given |= {"max_seqlen_q": case.sq, "max_seqlen_kv": case.sk, "core_attention_bias": tensors.get("bias")}
    given |= {"attention_mask": tensors["mask"] != 0 if case.has_mask else None}
    # The cache does not notice every change, such as one of the lengths.
    _state._alibi_cache.update(_alibi_slopes_require_update=True, _alibi_bias_require_update=True)
    with refusals():
        module = DotProductAttention(q.shape[-2], (q.shape[-1], v.shape[-1]), k.shape[-2], **form).train(training)
        if "sinks" in tensors:
            # A plain attribute takes the place of the parameter, so that the gradient goes to the case's tensor.
            del module.softmax_offset
            module.softmax_offset = tensors["sinks"]
        result = module(q, k, v, core_attention_bias_type=BIAS_TYPES[case.bias_type], **given)
    o, largest = result if "max_logit" in case.call.specs else (result, None)
    case.call.path = taken = _path_taken()
    require(PATH == "any" or PATH in taken.split(), f"Transformer Engine took its {taken} attention, and not {PATH}")
    return {"o": o.unflatten(-1, (q.shape[-2], v.shape[-1])), "max_logit": largest}


@accepts(*FORWARD, *SINKS_AND_GAPS, "softcap", "max_logit")
def attention_fwd(call: Call, inference: bool) -> Outputs:
    require(call.dtypes["q"] == call.dtypes["o"], "the adapter's attention keeps the dtype of q")
    with torch.no_grad():
        return _forward(attention_case(call, False), not inference)


@accepts(*BACKWARD, *SINKS_AND_GAPS, "softcap")
def attention_bwd(call: Call, do: Tensor) -> Outputs:
    return attention_gradients(call, do, lambda case: _forward(case)["o"])


@accepts("page_size", "pages", "pages_per_sequence", "d_v", "format", "k", "v", "cu_seqlens_q", "cu_seqlens_kv")
def kv_cache_copy(call: Call, k_cache: Tensor, v_cache: Tensor, page_table: Tensor, batch: int, sq: int) -> None:
    require(k_cache.element_size() > 1, "the library's cache has the 16-bit or f32 dtype of `k`")
    new, sums = ([call.tensors[it] for it in names] for names in ("kv", ("cu_seqlens_q", "cu_seqlens_kv")))
    pages = page_table.shape[1]
    sizes = batch, sq, pages * call.params["page_size"], pages
    with refusals():
        tex.copy_to_kv_cache(*new, k_cache, v_cache, page_table, *sums, QKVFormat[call.params["format"]], *sizes, False)
