"""The package's GEMM, which has a bias and no other epilogue."""

from __future__ import annotations

import os
from typing import Any

from jax import Array
from transformer_engine.jax import cpp_extensions as tex

from ...binding import accepts
from ...call import Call, require
from ...frameworks.numpy import dtype_of
from .quantizers import per_tensor

VARIABLE = "NVTE_FP8_GEMM_HIGH_PRECISION_ACCUMULATION"
#: The package reads the variable once. Most cases ask for a split accumulator.
SPLITS = os.environ.setdefault(VARIABLE, "1") == "1"


@accepts("a_scale_inv", "b_scale_inv", "split_accumulator")
def gemm(call: Call, a: Array, b: Array, trans_a: bool, trans_b: bool, epilogue: str, bias: Array | None = None) -> Any:
    require(epilogue in ("none", "bias"), f"the package's GEMM has no epilogue {epilogue}")
    wide, operands = dtype_of(call.dtypes["d"]), [a, b]
    if a.dtype.itemsize == 1:
        require(wide.itemsize > 1, "the package's GEMM has no FP8 output")
        require(call.params["split_accumulator"] == SPLITS, f"the package splits its accumulator by {VARIABLE} alone")
        operands = [per_tensor(it, call.tensors[f"{name}_scale_inv"], wide) for name, it in zip("ab", operands)]
    else:
        require(wide == a.dtype == b.dtype, "the package's GEMM keeps the dtype of its operands")
    return tex.gemm(*operands, bias=bias, contracting_dims=((int(not trans_a),), (int(trans_b),)))
