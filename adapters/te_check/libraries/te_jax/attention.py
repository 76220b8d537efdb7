"""`fused_attn`, which is cuDNN on CUDA, and CK or AOTriton on ROCm. It falls back to no other kernel."""

from __future__ import annotations

import inspect
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from transformer_engine.jax.attention import (
    AttnBiasType,
    AttnMaskType,
    AttnSoftmaxType,
    QKVLayout,
    SequenceDescriptor,
    fused_attn,
)

from ...binding import accepts
from ...call import Call, require
from ..attention import BACKWARD, FORWARD, SINKS_AND_GAPS, Attention

LAYOUTS = {
    "bshd": {"separate": "BSHD_BSHD_BSHD", "2hd": "BSHD_BS2HD", "3hd": "BS3HD"},
    "thd": {"separate": "THD_THD_THD", "2hd": "THD_T2HD", "3hd": "T3HD"},
}


def _mask_type(case: Attention) -> Any:
    causal = ("CAUSAL_BOTTOM_RIGHT" if case.bottom_right else "CAUSAL") if case.is_causal else ""
    kind = "_".join(filter(None, ["PADDING" if case.has_lengths else "", causal])) or "NO"
    return AttnMaskType[f"{kind}_MASK"]


def _sequences(case: Attention) -> Any:
    """Packed sequences are the segments of one entry of a batch."""
    if not case.has_lengths:
        batch = case.call.shape["batch"]
        return SequenceDescriptor.from_seqlens((jnp.full(batch, case.sq), jnp.full(batch, case.sk)))
    sums = [case.tensors[name] for name in ("cu_seqlens_q", "cu_seqlens_kv")]
    if case.format != "thd":
        return SequenceDescriptor.from_seqlens(tuple(map(jnp.diff, sums)))
    starts = [case.tensors.get(f"cu_seqlens_{side}_padded", own) for side, own in zip(("q", "kv"), sums)]
    return SequenceDescriptor.from_seqlens_and_offsets(
        tuple(jnp.diff(it)[None] for it in sums), tuple(it[None] for it in starts)
    )


def require_tokens_in_each_segment(call: Call) -> None:
    """This reads the lengths, so it cannot be a part of the compiled program."""
    if call.params.get("format") == "thd":
        lengths = (jnp.diff(call.tensors[name]) for name in ("cu_seqlens_q", "cu_seqlens_kv"))
        require(all(it.all() for it in lengths), "the package takes a length of 0 for an unused segment")


def _forward(call: Call, tensors: dict[str, Array], training: bool = True) -> dict[str, Array]:
    case, packing = Attention(call, {**call.tensors, **tensors}, jnp.arange), call.params["packing"]
    require(packing in LAYOUTS.get(case.format, ()), "the package has bshd and thd, packed as 2hd or 3hd or not at all")
    require(not case.has_mask and case.bias_type != "alibi", "the package's attention has no arbitrary mask or ALiBi")
    require(case.is_causal or case.window == (-1, -1), "the adapter has a window under a causal mask alone")
    require(
        case.format != "thd" or "bias" not in case.tensors, "a bias is indexed within each sequence, and not by token"
    )
    operands = [case.tensors[name] for name in Attention.differentiable(call) if name not in ("bias", "sinks")]
    bias, is_packed = case.tensors.get("bias"), case.format == "thd"
    require(bias is None or bias.dtype == operands[0].dtype, "the bias must have the dtype of q")
    options: dict[str, Any] = (
        {"softmax_offset": case.tensors["sinks"].reshape(1, -1, 1, 1)} if "sinks" in case.tensors else {}
    )
    if "max_logit" in call.specs:
        is_offered = "return_max_logit" in inspect.signature(fused_attn).parameters
        require(is_offered and call.params["max_logit"] == "per_head", "the package gives no such largest logit")
        options["return_max_logit"] = True
    result = fused_attn(
        tuple(it[None] if is_packed else it for it in operands),
        bias,
        _sequences(case),
        None,
        attn_bias_type=AttnBiasType.NO_BIAS if bias is None else AttnBiasType.POST_SCALE_BIAS,
        attn_mask_type=_mask_type(case),
        qkv_layout=QKVLayout[LAYOUTS[case.format][packing]],
        softmax_type=AttnSoftmaxType[f"{call.params['sink'].replace('none', 'vanilla').upper()}_SOFTMAX"],
        scaling_factor=case.scale,
        dropout_probability=0.0,
        is_training=training,
        max_segments_per_seq=call.shape["batch"] if is_packed else 1,
        window_size=case.window if case.window[0] >= 0 else None,
        **options,
    )
    o, largest = result if "max_logit" in call.specs else (result, None)
    return {"o": o[0] if is_packed else o, "max_logit": largest}


@accepts(*FORWARD, *SINKS_AND_GAPS, "max_logit")
def attention_fwd(call: Call, inference: bool) -> dict[str, Array]:
    require(
        call.dtypes["q"] == call.dtypes["o"] in ("f16", "bf16"), "the package's attention takes 16 bits, and keeps them"
    )
    return _forward(call, {}, not inference)


@accepts(*BACKWARD, *SINKS_AND_GAPS)
def attention_bwd(call: Call, do: Array) -> dict[str, Array]:
    require(not call.params["deterministic"], "the package is deterministic only by NVTE_ALLOW_NONDETERMINISTIC_ALGO=0")
    leaves = {name: call.tensors[name] for name in Attention.differentiable(call)}
    (gradients,) = jax.vjp(lambda tensors: _forward(call, tensors)["o"], leaves)[1](do)
    return {f"d{name}": gradient for name, gradient in gradients.items()}
