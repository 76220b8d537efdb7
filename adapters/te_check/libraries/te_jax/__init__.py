"""Transformer Engine through its JAX package, whose kernels are custom calls in a program that XLA compiles."""

from __future__ import annotations

from typing import Any

import jax
import transformer_engine
from transformer_engine.jax.sharding import MeshResource, global_shard_guard

from ...binding import Binding, Function
from ...call import require
from ...frameworks import Framework
from ..errors import refusals
from ..jitted import Programs
from .attention import attention_bwd, attention_fwd, require_tokens_in_each_segment
from .casts import activation_bwd, activation_fwd, quantize
from .experts import router_aux_loss_fwd, router_fwd, router_scores_fwd
from .gemm import gemm
from .rows import layernorm_bwd, layernorm_fwd, rmsnorm_bwd, rmsnorm_fwd, softmax_bwd, softmax_fwd

__all__ = [
    "activation_bwd",
    "activation_fwd",
    "attention_bwd",
    "attention_fwd",
    "gemm",
    "layernorm_bwd",
    "layernorm_fwd",
    "quantize",
    "rmsnorm_bwd",
    "rmsnorm_fwd",
    "router_aux_loss_fwd",
    "router_fwd",
    "router_scores_fwd",
    "softmax_bwd",
    "softmax_fwd",
]
__version__ = str(transformer_engine.__version__)
TENSORS = "jax"


def prepare(framework: Framework) -> Function:
    require(framework.on_gpu, "Transformer Engine needs a GPU, and JAX has none")
    framework.versions["transformer_engine"] = __version__
    programs = Programs()

    def invoke(binding: Binding) -> Any:
        require(all(it.size for it in binding.call.tensors.values()), "the adapter passes no empty tensor")
        require_tokens_in_each_segment(binding.call)
        # The library checks some arguments while it is traced, and others when its kernel runs.
        with refusals(), global_shard_guard(MeshResource()):
            return jax.block_until_ready(programs.run(binding))

    return invoke
