"""PyTorch's fused kernels as cases of the built-in ops, whose known faults are then the same as in `te-check run`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from ..errors import CannotJudge
from .cases import Case, built_in_case

#: The kernel's arguments by their names in its schema, as they were before the call.
Arguments = dict[str, Any]
#: It also gets what the kernel returned, and the arguments that it updated.
Maker = Callable[[Arguments, Any, Arguments], Case]


def _masking(given: Arguments, is_gpu_flash: bool) -> tuple[dict[str, Any], str]:
    """The tensor that hides keys or is added to the scores, and the parameter `mask`."""
    q, k = given["query"], given["key"]
    # FlashAttention aligns a causal mask to the last key, and every other kernel to the first.
    causal = "causal_bottom_right" if is_gpu_flash and q.shape[2] != k.shape[2] else "causal"
    mask = causal if given["is_causal"] else "none"
    added = given.get("attn_mask", given.get("attn_bias"))
    if added is None:
        return {}, mask
    added = added[(None,) * (4 - added.dim())]
    added = added.expand(*added.shape[:2], q.shape[2], k.shape[2])
    hidden = added == -math.inf
    is_learned = any(given.get("grad_input_mask", [])[3:])
    if mask == "none" and not is_learned and bool((hidden | (added == 0)).all()):
        return {"mask": hidden}, "arbitrary"
    return {"bias": added}, mask


def _attention(kernel: str, is_gpu_flash: bool, is_backward: bool) -> Maker:
    def make(given: Arguments, result: Any, _: Arguments) -> Case:
        if given["dropout_p"]:
            raise CannotJudge("fused attention keeps its dropout mask to itself; set the dropout to 0")
        if given["scale"] == 0:
            raise CannotJudge("the built-in attention has no scale of 0")
        tensors, mask = _masking(given, is_gpu_flash)
        tensors.update(q=given["query"], k=given["key"], v=given["value"])
        params = {"format": "bhsd", "mask": mask, "scale": given["scale"]}
        if is_backward:
            tensors.update(zip(("dq", "dk", "dv"), result), do=given.get("grad_out", given.get("grad_out_")))
            if len(result) > 3 and "bias" in tensors and getattr(result[3], "shape", None) == tensors["bias"].shape:
                tensors["dbias"] = result[3]
            return built_in_case("attention_bwd", tensors, kernel, **params)
        o, lse = result[:2]
        # One kernel pads the queries, another adds an axis, and without a backward pass there may be no `lse`.
        lse = lse[:, :, : o.shape[2]].reshape(o.shape[:3]) if lse is not None and lse.numel() else None
        return built_in_case("attention_fwd", {**tensors, "o": o, "lse": lse}, kernel, inference=lse is None, **params)

    return make


def _norm_backward(op: str) -> Maker:
    def make(given: Arguments, result: Any, _: Arguments) -> Case:
        x, cols = given["input"], math.prod(given["normalized_shape"])
        gamma = x.new_ones(cols) if given["weight"] is None else given["weight"]
        by_row = {"x": x, "dy": given["grad_out"], "dx": result[0]}
        by_column = {"gamma": gamma, **dict(zip(("dgamma", "dbeta"), result[1:]))}
        statistics = {"mu": given.get("mean"), "rsigma": given["rstd"]}
        tensors = {name: it.reshape(-1, cols) for name, it in by_row.items() if it is not None}
        tensors.update({name: it.flatten() for name, it in by_column.items() if it is not None})
        tensors.update({name: it.flatten().float() for name, it in statistics.items() if it is not None})
        return built_in_case(op, tensors)

    return make


def _optimizer_state(given: Arguments, updated: Arguments, names: dict[str, str]) -> dict[str, torch.Tensor]:
    """The lists hold one parameter each, because a list is judged tensor by tensor."""
    if given.get("amsgrad"):
        raise CannotJudge("the built-in adam has no `amsgrad`")
    if given["found_inf"] is not None and bool(given["found_inf"]):
        raise CannotJudge("the gradient scaler made the optimizer skip this step")
    # The kernel stores the gradient that it has unscaled.
    gradient = (given if given["grad_scale"] is None else updated)["grads"][0].flatten()
    state = {"g": -gradient if given["maximize"] else gradient}
    for name, argument in names.items():
        if given[argument]:
            state.update({name: given[argument][0].flatten(), f"{name}_out": updated[argument][0].flatten()})
    return state


def _adam(decoupled: bool) -> Maker:
    def make(given: Arguments, _: Any, updated: Arguments) -> Case:
        state = _optimizer_state(given, updated, {"p": "self", "m": "exp_avgs", "v": "exp_avg_sqs"})
        params: dict[str, Any] = {name: float(given[name]) for name in ("lr", "beta1", "beta2", "eps", "weight_decay")}
        return built_in_case("adam", state, step=int(given["state_steps"][0]), decoupled=decoupled, **params)

    return make


def _sgd(given: Arguments, _: Any, updated: Arguments) -> Case:
    state = _optimizer_state(given, updated, {"p": "self", "m": "momentum_buffer_list"})
    params: dict[str, Any] = {name: float(given[name]) for name in ("lr", "momentum", "dampening", "weight_decay")}
    return built_in_case("sgd", state, nesterov=given["nesterov"], first_step=given["is_first_step"], **params)


ATTENTION_KERNELS = {
    "_scaled_dot_product_flash_attention_for_cpu": "flash",
    "_scaled_dot_product_flash_attention": "flash",
    "_scaled_dot_product_efficient_attention": "efficient",
    "_scaled_dot_product_cudnn_attention": "cudnn",
    "_scaled_dot_product_fused_attention_overrideable": "overrideable",
}
#: By the name of the operation in `torch.ops.aten`: the built-in op, and how to make its case.
BUILT_IN: dict[str, tuple[str, Maker]] = {
    **{
        name + suffix: (op, _attention(kernel, name.endswith("flash_attention"), bool(suffix)))
        for name, kernel in ATTENTION_KERNELS.items()
        for suffix, op in (("", "attention_fwd"), ("_backward", "attention_bwd"))
    },
    "native_layer_norm_backward": ("layernorm_bwd", _norm_backward("layernorm_bwd")),
    "_fused_rms_norm_backward": ("rmsnorm_bwd", _norm_backward("rmsnorm_bwd")),
    "_fused_adam_": ("adam", _adam(decoupled=False)),
    "_fused_adamw_": ("adam", _adam(decoupled=True)),
    "_fused_sgd_": ("sgd", _sgd),
}
