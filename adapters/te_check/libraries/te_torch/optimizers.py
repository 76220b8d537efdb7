"""The multi-tensor kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import transformer_engine_torch as tex
from torch import Tensor

from ...binding import accepts
from ...call import Call, require
from ...frameworks.torch import dtype_of
from ..errors import refusals
from .kernels import kernel
from .quantizers import Outputs, te_dtype

#: The elements for each block, as in the package's optimizers.
CHUNK = 2048 * 32


def _apply(call: Call, function: Any, lists: list[Tensor], *settings: Any, scalars: Sequence[Tensor] = ()) -> Any:
    """Each of `scalars` has one element for each tensor."""
    require(call.sizes, "Transformer Engine takes no empty list")
    flag = call.tensors.get("found_inf", call.tensors.get("noop", torch.zeros(1, dtype=torch.int32, device="cuda")))
    pieces = [list(flat.split(call.sizes)) for flat in lists] + [list(flat.split(1)) for flat in scalars]
    with refusals():
        return function(CHUNK, flag, pieces, *settings)


ADAM = ("lr", "beta1", "beta2", "eps", "step", "decoupled", "bias_correction", "weight_decay")


@accepts("sizes", *ADAM, "master", "remainder", "capturable", "inv_scale", "skip", "noop", "scale")
def adam(call: Call, p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> Outputs | None:
    tensors, is_fp8 = call.tensors, p.element_size() == 1
    # With `capturable`, two of them are tensors.
    settings = [tensors.get(name, call.params[name]) for name in ADAM]
    lists = [
        g,
        p.view(torch.uint8) if is_fp8 else p,
        m,
        v,
        *(tensors[it] for it in ("master", "remainder") if it in tensors),
    ]
    if is_fp8:
        scalars = [tensors[name] for name in ("scale", "amax", "scale_inv")]
        _apply(call, tex.multi_tensor_adam_fp8, lists, *settings, te_dtype(call.dtypes["p"]), scalars=scalars)
        return {name: tensors[spec.updates or name] for name, spec in call.specs.items() if not spec.is_input}
    if call.params["capturable"]:
        name = "multi_tensor_adam_capturable" + "_master" * call.params["master"]
        _apply(call, kernel(name), lists, *settings, tensors["inv_scale"])
    else:
        _apply(call, kernel("multi_tensor_adam" + "_param_remainder" * call.params["remainder"]), lists, *settings)
    return None


SGD = ("weight_decay", "momentum", "dampening", "lr", "nesterov", "first_step", "decoupled", "grad_scale")


@accepts("sizes", *SGD)
def sgd(call: Call, p: Tensor, g: Tensor, master: Tensor | bool, m: Tensor | None = None) -> None:
    weights = master if isinstance(master, Tensor) else p
    # The kernel reads the momentum as the weights' dtype, and their copy as f16, without a check.
    require(m is None or m.dtype == weights.dtype, "Transformer Engine keeps the momentum in the weights' dtype")
    require(weights is p or p.dtype == torch.float16, "Transformer Engine copies master weights to f16 alone")
    lists = [g, weights, torch.zeros_like(weights) if m is None else m]
    _apply(call, tex.multi_tensor_sgd, lists if weights is p else [*lists, p], *(call.params[name] for name in SGD))


@accepts("sizes")
def scale(call: Call, x: Tensor, y: Tensor, found_inf: Tensor, scale: float) -> None:
    _apply(call, tex.multi_tensor_scale, [x, y], scale)


@accepts("sizes", "inv_scale")
def l2norm(call: Call, x: Tensor, found_inf: Tensor, per_tensor: bool) -> Outputs:
    if "inv_scale" in call.tensors:
        norm, norms = _apply(call, tex.multi_tensor_unscale_l2norm, [x], call.tensors["inv_scale"], per_tensor)
    else:
        norm, norms = _apply(call, tex.multi_tensor_l2norm, [x], per_tensor)
    return {"norm": norm, "norms": norms}


@accepts("sizes", "pow2", "amax_epsilon")
def scales_from_amax(call: Call, amax: Tensor, scale: Tensor, scale_inv: Tensor) -> None:
    require(amax.dtype == torch.float32, "the library reads each amax as an f32")
    rule = torch.finfo(dtype_of(call.dtypes["fp8"])).max, call.params["pow2"], call.params["amax_epsilon"]
    _apply(call, tex.multi_tensor_compute_scale_and_scale_inv, [amax, scale, scale_inv], *rule)
