"""`general_gemm` and its grouped form. The library's A is `b`, and its B is `a`."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import Tensor
from transformer_engine.pytorch.cpp_extensions import general_gemm, general_grouped_gemm
from transformer_engine.pytorch.tensor.float8_tensor import Float8Quantizer

from ...binding import accepts
from ...call import Call, require
from ..errors import refusals
from .quantizers import Outputs, by_blocks, per_tensor, te_dtype

PRODUCT = ("trans_a", "trans_b", "accumulate", "a_scale_inv", "b_scale_inv")


def _layout(call: Call) -> str:
    require("workspace" not in inspect.signature(general_gemm).parameters, "the adapter's GEMM needs version 2.10")
    layout = "NT"[call.params["trans_b"]] + "NT"[call.params["trans_a"]]
    require(layout != "TT", "Transformer Engine does not transpose both operands")
    return layout


def _operand(call: Call, name: str, data: Tensor, group: int = 0) -> Any:
    if data.element_size() > 1:
        return data
    return per_tensor(data, call.dtypes[name], call.tensors[f"{name}_scale_inv"][group : group + 1])


def _accumulates(call: Call, c: Tensor | None) -> bool:
    """The library adds to `d` alone."""
    d = call.tensors["d"]
    if c is not None and not call.params["accumulate"]:
        require(c.dtype == d.dtype, "Transformer Engine cannot add to an FP8 output")
        d.copy_(c)
    return c is not None


@accepts(*PRODUCT, "aux", "d_scale")
def gemm(
    call: Call,
    a: Tensor,
    b: Tensor,
    alpha: float,
    beta: float,
    recipe: str,
    epilogue: str,
    split_accumulator: bool,
    c: Tensor | None = None,
    bias: Tensor | None = None,
) -> Outputs:
    layout, d, tensors = _layout(call), call.tensors["d"], call.tensors
    require(recipe == "tensor" or recipe.startswith("block"), f"the adapter has no {recipe} GEMM; the backend te has")
    require(epilogue != "dgelu_dbias", "the package sizes a bias gradient for the weight gradient alone")
    require(epilogue != "dbias" or layout == "NT", "the package sizes a bias gradient for the weight gradient alone")
    if recipe == "tensor":
        operands = [_operand(call, "b", b), _operand(call, "a", a)]
    else:
        require(layout == "TN", "the adapter has block scales for the forward layout alone")
        operands = [by_blocks(b, call.dtypes["b"], tensors["b_scale_inv"], "128x" in recipe)]
        operands.append(by_blocks(a, call.dtypes["a"], tensors["a_scale_inv"], False))
    options: dict[str, Any] = {"layout": layout, "alpha": alpha, "use_split_accumulator": split_accumulator}
    options |= {"gelu": "gelu" in epilogue, "grad": epilogue.startswith("d"), "bias": bias}
    if epilogue.startswith("d"):
        options |= {"gelu_in": tensors.get("aux"), "bias": tensors.get("dbias")}
    if _accumulates(call, c):
        options |= {"accumulate": True, "beta": beta or 1.0}
    if d.element_size() > 1:
        with refusals():
            _, dbias, aux, _ = general_gemm(*operands, out=d, out_dtype=d.dtype, **options)
        return {"d": d, "dbias": dbias, "aux": aux}
    require(a.element_size() == 1 and recipe == "tensor", "an FP8 output is fused for per-tensor FP8 operands alone")
    quantizer = Float8Quantizer(tensors["d_scale"], tensors["amax"], te_dtype(call.dtypes["d"]), columnwise=False)
    with refusals():
        stored, dbias, aux, _ = general_gemm(
            *operands, out_dtype=torch.bfloat16, quantization_params=quantizer, **options
        )
    return {"d": stored._data, "amax": quantizer.amax, "d_scale_inv": stored._scale_inv, "dbias": dbias, "aux": aux}


@accepts(*PRODUCT, "groups", "epilogue")
def grouped_gemm(
    call: Call,
    a: Tensor,
    b: Tensor,
    d: Tensor,
    split: str,
    split_accumulator: bool,
    c: Tensor | None = None,
    bias: Tensor | None = None,
) -> None:
    layout, sizes, by_m = _layout(call), call.params["groups"], split == "m"
    require(by_m != (layout == "NT"), "Transformer Engine's groups divide stored rows")
    require(
        call.params["epilogue"] in ("none", "bias"),
        "the adapter's groups take a bias and no other epilogue; the backend te has more",
    )
    require(by_m or bias is None, "Transformer Engine adds no bias to a weight gradient")
    a_parts, b_parts = a.split(sizes), b.tensor_split(len(sizes)) if by_m else b.split(sizes)
    lists = [
        [_operand(call, name, part, group) for group, part in enumerate(parts)]
        for name, parts in (("b", b_parts), ("a", a_parts))
    ]
    options = {"layout": layout, "m_splits": sizes, "single_output": by_m, "use_split_accumulator": split_accumulator}
    options |= {"accumulate": _accumulates(call, c), "out": [d] if by_m else list(d.tensor_split(len(sizes)))}
    if bias is not None:
        options |= {"bias": list(bias.tensor_split(len(sizes))), "use_bias": True}
    with refusals():
        general_grouped_gemm(*lists, quantization_params=[None] * len(sizes), out_dtype=d.dtype, **options)
