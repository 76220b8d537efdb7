"""Transformer Engine through its PyTorch package, which chooses among attention kernels and has the Triton ones."""

from __future__ import annotations

import importlib
import os
from typing import Any

import torch
import transformer_engine
import transformer_engine.pytorch

from ...binding import Binding, Function
from ...call import require
from ...frameworks import Framework
from .activations import activation_bwd, activation_fwd, dropout_bwd, dropout_fwd
from .attention import PATH, attention_bwd, attention_fwd, kv_cache_copy
from .casts import (
    dequantize,
    grouped_quantize,
    pad_groups,
    partial_amax,
    partial_cast,
    quantize,
    transpose,
    unpad_groups,
)
from .experts import router_aux_loss_fwd, router_bwd, router_fwd, router_scores_bwd, router_scores_fwd
from .gemm import gemm, grouped_gemm
from .optimizers import adam, l2norm, scale, scales_from_amax, sgd
from .permutations import permute, permute_bwd, sort_chunks, sort_chunks_bwd, unpermute, unpermute_bwd
from .rope import qkv_rope_bwd, qkv_rope_fwd, rope_bwd, rope_fwd
from .rows import cross_entropy, layernorm_bwd, layernorm_fwd, rmsnorm_bwd, rmsnorm_fwd, softmax_bwd, softmax_fwd

__all__ = [
    "activation_bwd",
    "activation_fwd",
    "adam",
    "attention_bwd",
    "attention_fwd",
    "cross_entropy",
    "dequantize",
    "dropout_bwd",
    "dropout_fwd",
    "gemm",
    "grouped_gemm",
    "grouped_quantize",
    "kv_cache_copy",
    "l2norm",
    "layernorm_bwd",
    "layernorm_fwd",
    "pad_groups",
    "partial_amax",
    "partial_cast",
    "permute",
    "permute_bwd",
    "qkv_rope_bwd",
    "qkv_rope_fwd",
    "quantize",
    "rmsnorm_bwd",
    "rmsnorm_fwd",
    "rope_bwd",
    "rope_fwd",
    "router_aux_loss_fwd",
    "router_bwd",
    "router_fwd",
    "router_scores_bwd",
    "router_scores_fwd",
    "scale",
    "scales_from_amax",
    "sgd",
    "softmax_bwd",
    "softmax_fwd",
    "sort_chunks",
    "sort_chunks_bwd",
    "transpose",
    "unpad_groups",
    "unpermute",
    "unpermute_bwd",
]
__version__ = str(transformer_engine.__version__)
TENSORS = "torch"

#: The package takes the tensors of every other op to be dense and aligned, without a check.
STRIDED = ("rope", "cross_entropy", "permute", "unpermute", "adam", "sgd", "scale", "l2norm")
ALIGNMENT = 16


def prepare(framework: Framework) -> Function:
    wants_triton = "TE_CHECK_TE_TRITON" in os.environ
    require(torch.version.hip or not wants_triton, "the Triton norms, casts and GEMM are in ROCm's builds alone")
    require(framework.on_gpu, "Transformer Engine needs a GPU, and PyTorch has none")
    require(torch.version.hip or PATH not in ("ck", "aotriton"), f"{PATH} attention is in ROCm's builds alone")
    # ROCm's builds refuse MXFP8 without it, even on a GPU that has it.
    os.environ.setdefault("NVTE_ROCM_ENABLE_MXFP8", "1")
    framework.versions["transformer_engine"] = __version__
    if not torch.version.hip:
        # It may load another than PyTorch's own.
        framework.versions["cudnn"] = str(importlib.import_module("transformer_engine_torch").get_cudnn_version())
    framework.notes.append("most outputs are allocated by PyTorch, so a write past one of them is not seen")
    return _invoke


def _invoke(binding: Binding) -> Any:
    call = binding.call
    if not call.op.startswith(STRIDED):
        dense = all(it.is_contiguous() and it.data_ptr() % ALIGNMENT == 0 for it in call.tensors.values())
        require(dense, "Transformer Engine takes dense, aligned tensors")
    return binding.invoke()
