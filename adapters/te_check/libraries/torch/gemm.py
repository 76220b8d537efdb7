"""Matrix products: cuBLAS, hipBLASLt, or the CPU's BLAS and oneDNN."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ...binding import accepts
from ...call import Call, require
from ...frameworks.torch import dtype_of
from ..errors import refusals
from . import activations
from .casts import Outputs, amax_of, quotient, saturated
from .paths import PATH

PRODUCT = ("trans_a", "trans_b", "recipe", "a_scale_inv", "b_scale_inv")
#: cuBLAS reads the scales of 128x128 tiles in groups of this many along k.
SCALE_GROUP = 4


def _operands(call: Call, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    require(PATH != "fp8" or a.element_size() == 1, "PyTorch's fp8 path takes FP8 operands alone")
    torch.backends.cuda.matmul.allow_tf32 = call.params["tf32"]
    return a.mT if call.params["trans_a"] else a, b.mT if call.params["trans_b"] else b


def _by_columns(matrix: Tensor) -> Tensor:
    return matrix.t().clone(memory_format=torch.contiguous_format).t()


def _scaled_product(call: Call, a: Tensor, b: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """FP8 cores take both operands along k, and aligned, so the others are copied."""
    recipe, (a_scales, b_scales) = call.params["recipe"], (call.tensors[f"{name}_scale_inv"].clone() for name in "ab")
    require(recipe != "mxfp8" and "fp4" not in recipe, f"the adapter does not hand {recipe} to PyTorch")
    a, b, bias = _by_columns(a.t()).t(), _by_columns(b), None if bias is None else bias.clone()
    call.path = "scaled_mm"
    with refusals():
        if recipe in ("tensor", "per_row"):
            fast, b_scales = not call.params["split_accumulator"], b_scales.t()
            return torch._scaled_mm(a, b, a_scales, b_scales, bias, out_dtype=dtype, use_fast_accum=fast)
        require(a.is_cuda and hasattr(functional, "scaled_mm"), "block scales need a GPU, and PyTorch 2.10")
        a_kind = b_kind = functional.ScalingType.BlockWise1x128
        if recipe == "block_128x128":
            b_kind = functional.ScalingType.BlockWise128x128
            b_scales = functional.pad(b_scales, (0, -b_scales.shape[1] % SCALE_GROUP)).t()
        scales = (_by_columns(a_scales), a_kind, _by_columns(b_scales), b_kind)
        return functional.scaled_mm(a, b, *scales, bias=bias, output_dtype=dtype)


def _f32_product(call: Call, a: Tensor, b: Tensor) -> Tensor:
    if a.element_size() == 1:
        return _scaled_product(call, a, b, None, torch.float32)
    if a.is_cuda and a.dtype != torch.float32:
        return torch.mm(a, b, out_dtype=torch.float32)
    return torch.mm(a.float(), b.float())


@accepts(*PRODUCT, "accumulate", "aux", "d_scale")
def gemm(
    call: Call,
    a: Tensor,
    b: Tensor,
    alpha: float,
    beta: float,
    epilogue: str,
    c: Tensor | None = None,
    bias: Tensor | None = None,
) -> Outputs:
    (a, b), d, beta = _operands(call, a, b), call.tensors["d"], beta or 1.0
    is_linear = epilogue in ("none", "bias") and (c is None or bias is None) and d.element_size() > 1
    if is_linear and a.dtype == d.dtype:
        added = c if bias is None else bias
        call.path = "addmm"
        return {
            "d": torch.addmm(d if added is None else added, a, b, beta=0 if added is None else beta, alpha=alpha, out=d)
        }
    if is_linear and a.element_size() == 1 and alpha == 1 and c is None and (bias is None or d.element_size() == 2):
        return {"d": _scaled_product(call, a, b, bias, d.dtype)}
    values = alpha * _f32_product(call, a, b)
    values = values if c is None else values + beta * c.float()
    return _epilogue(call, values if bias is None else values + bias.float(), a)


def _epilogue(call: Call, values: Tensor, a: Tensor) -> Outputs:
    epilogue, dtype = call.params["epilogue"], dtype_of(call.dtypes["d"])
    outputs = {}
    if epilogue in ("gelu", "bias_gelu"):
        outputs["aux"], values = values, activations.apply("gelu", values)
    elif epilogue.startswith("dgelu"):
        values = activations.gradient("gelu", call.tensors["aux"].float(), values)
        outputs["dbias"] = values.sum(0)
    elif epilogue == "dbias":
        outputs["dbias"] = a.float().sum(1) * call.tensors.get("a_scale_inv", 1.0)
    if dtype.itemsize > 1:
        return {**outputs, "d": values}
    scale = call.tensors["d_scale"]
    return {
        **outputs,
        "d": saturated(values * scale, dtype),
        "amax": amax_of(values),
        "d_scale_inv": quotient(1, scale),
    }


def _scaled_groups(call: Call, a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    is_forward = call.params["split"] == "m" and call.params["trans_b"] and not call.params["trans_a"]
    require(call.params["recipe"] == "per_row", "PyTorch's grouped FP8 product has a scale for each row")
    require(is_forward and a.is_cuda, "the adapter has the grouped FP8 product in the forward layout, on a GPU")
    a_scales, b_scales = (call.tensors[f"{name}_scale_inv"] for name in "ab")
    scales = a_scales.flatten(), b_scales.view(len(ends), -1)
    with refusals():
        return torch._scaled_grouped_mm(a, b, *scales, ends, out_dtype=dtype_of(call.dtypes["d"]))


@accepts(*PRODUCT, "on_device")
def grouped_gemm(call: Call, a: Tensor, b: Tensor, groups: Tensor, split: str) -> Tensor:
    require(hasattr(torch, "_grouped_mm"), "this PyTorch has no grouped product")
    is_fp8 = a.element_size() == 1
    require(is_fp8 or call.dtypes["a"] == call.dtypes["d"], "PyTorch's grouped product keeps its operands' dtype")
    # The kernel checks these on the device, where a failed check ends the process.
    aligned = all(size * a.element_size() % 16 == 0 for size in call.params["groups"])
    require(aligned or (split == "m" and not call.params["trans_a"]), "PyTorch needs groups that start at 16 bytes")
    a, b = _operands(call, a, b.unflatten(0, (len(groups), b.shape[0] // len(groups))) if split == "m" else b)
    if is_fp8:
        return _scaled_groups(call, a, b, groups.cumsum(0).int())
    with refusals():
        return torch._grouped_mm(a, b, groups.cumsum(0).int()).flatten(0, -2)
