"""JAX. Each function is compiled by XLA as a whole. Elementwise work is in f32, and is rounded once."""

from __future__ import annotations

import copy
from typing import Any

import jax

from ...binding import Binding, Function
from ...call import require
from ...frameworks import Framework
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
MOST_PROGRAMS = 32


def prepare(framework: Framework) -> Function:
    require(framework.on_gpu or PATH == "xla", f"JAX's {PATH} attention needs a GPU")
    programs: dict[str, Function] = {}

    def invoke(binding: Binding) -> Any:
        call = binding.call
        require(PATH == "xla" or "attention" in call.op, f"JAX's {PATH} path is for attention alone")
        if call.form not in programs:
            with call.compiling():
                programs[call.form] = _compile(binding)
            if len(programs) > MOST_PROGRAMS:
                del programs[next(iter(programs))]
        call.path = PATH
        return programs[call.form](call.tensors)

    return invoke


def _compile(binding: Binding) -> Function:
    def traced(tensors: dict[str, Any]) -> Any:
        call = copy.copy(binding.call)
        call.tensors = tensors
        return binding.results(Binding(binding.function, call).invoke())

    # Left to itself, JAX multiplies f32 matrices as TF32.
    with jax.default_matmul_precision("tensorfloat32" if binding.call.params.get("tf32") else "highest"):
        program: Function = jax.jit(traced).lower(binding.call.tensors).compile()
    return program
