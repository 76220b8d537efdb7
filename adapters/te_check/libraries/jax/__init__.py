"""JAX. Each function is compiled by XLA as a whole. Elementwise work is in f32, and is rounded once."""

from __future__ import annotations

from typing import Any

import jax

from ...binding import Binding, Function
from ...call import require
from ...frameworks import Framework
from ..jitted import Programs
from .attention import PATH, attention_bwd, attention_fwd
from .casts import dequantize, quantize, transpose
from .gemm import gemm, grouped_gemm
from .rows import (
    activation_bwd,
    activation_fwd,
    cross_entropy,
    layernorm_fwd,
    rmsnorm_fwd,
    softmax_bwd,
    softmax_fwd,
)

__all__ = [
    "activation_bwd",
    "activation_fwd",
    "attention_bwd",
    "attention_fwd",
    "cross_entropy",
    "dequantize",
    "gemm",
    "grouped_gemm",
    "layernorm_fwd",
    "quantize",
    "rmsnorm_fwd",
    "softmax_bwd",
    "softmax_fwd",
    "transpose",
]
__version__ = jax.__version__
TENSORS = "jax"


def prepare(framework: Framework) -> Function:
    require(framework.on_gpu or PATH == "xla", f"JAX's {PATH} attention needs a GPU")
    programs = Programs()

    def invoke(binding: Binding) -> Any:
        require(PATH == "xla" or "attention" in binding.call.op, f"JAX's {PATH} path is for attention alone")
        binding.call.path = PATH
        return programs.run(binding)

    return invoke
