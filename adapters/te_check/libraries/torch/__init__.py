"""PyTorch. An op that has one kernel runs it in the case's dtypes. Any other is composed in f32, and rounded once."""

from __future__ import annotations

import torch

from ...binding import Binding, Function
from ...call import require
from ...frameworks import Framework
from .activations import activation_bwd, activation_fwd, dropout_bwd, dropout_fwd
from .attention import attention_bwd, attention_fwd
from .casts import dequantize, quantize, transpose
from .compiled import Compiler
from .gemm import gemm, grouped_gemm
from .norms import layernorm_bwd, layernorm_fwd, rmsnorm_bwd, rmsnorm_fwd
from .optimizers import adam, l2norm, scale, sgd
from .paths import PATH
from .rope import rope_bwd, rope_fwd
from .softmax import cross_entropy, softmax_bwd, softmax_fwd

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
    "l2norm",
    "layernorm_bwd",
    "layernorm_fwd",
    "quantize",
    "rmsnorm_bwd",
    "rmsnorm_fwd",
    "rope_bwd",
    "rope_fwd",
    "scale",
    "sgd",
    "softmax_bwd",
    "softmax_fwd",
    "transpose",
]
__version__ = str(torch.__version__)
TENSORS = "torch"


def prepare(framework: Framework) -> Function:
    require(framework.on_gpu or PATH not in ("cudnn", "efficient", "fp8"), f"PyTorch's {PATH} path needs a GPU")
    # By default cuBLAS may add the parts of a split sum in 16 bits.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    framework.notes.append("most outputs are allocated by PyTorch, so a write past one of them is not seen")
    return Compiler().invoke if PATH == "compile" else _invoke


def _invoke(binding: Binding) -> object:
    family = {"any": "", "fp8": "gemm"}.get(PATH, "attention")
    require(family in binding.call.op, f"PyTorch's {PATH} path is for {family} alone")
    return binding.invoke()
