"""`scaled_dot_product_attention`, held to one of its kernels. The kernel that really ran is watched and reported."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from ...binding import accepts
from ...call import Call, Unsupported, require
from ..attention import BACKWARD, FORWARD, Attention
from ..autograd import attention_case, attention_gradients
from ..errors import refusals, without_sizes
from .casts import Outputs
from .paths import PATH

KERNELS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "math": SDPBackend.MATH,
}


class Witness(TorchDispatchMode):  # type: ignore[misc]
    """Sees which fused kernel is dispatched, and keeps the log-sum-exp that the public function drops."""

    path = "math"
    lse: Tensor | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for path in KERNELS:
            if f"_scaled_dot_product_{path}_attention" in str(func):
                self.path, self.lse = path, result[1]
        return result

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first use imports the compiler."""
        return False


def _sdpa(case: Attention) -> tuple[Tensor, Tensor | None]:
    q, k, v = (case.as_bshd(operand).swapaxes(1, 2) for operand in case.operands())
    mask = case.bias()
    causal = case.is_plain and mask is None and case.window == (-1, 0)
    if not causal and not (case.is_plain and case.window == (-1, -1)):
        visible = case.geometry()[0]
        mask = visible if mask is None else torch.where(visible, mask, -torch.inf)
    allowed = [PATH] if PATH in KERNELS else list(KERNELS)
    if mask is not None and mask.dtype not in (torch.bool, q.dtype):
        require("math" in allowed, f"PyTorch's {PATH} attention takes a bias in the dtype of q alone")
        allowed, mask = ["math"], mask.float()
    if allowed == ["efficient"] and k.shape[1] != q.shape[1]:
        k, v = (shared.repeat_interleave(q.shape[1] // k.shape[1], 1) for shared in (k, v))

    witness, grouped = Witness(), k.shape[1] != q.shape[1]
    with warnings.catch_warnings(record=True) as objections, sdpa_kernel([KERNELS[it] for it in allowed]), witness:
        warnings.simplefilter("always")
        try:
            o = functional.scaled_dot_product_attention(
                q, k, v, mask, is_causal=causal, scale=case.scale, enable_gqa=grouped
            )
        except RuntimeError as error:
            if "No available kernel" not in str(error) and "No viable backend" not in str(error):
                with refusals():
                    raise
            raise Unsupported(f"PyTorch's {PATH} attention refuses it: {_reason(objections)}") from error
    if o is None:
        raise TypeError(f"PyTorch's {witness.path} attention returned None")
    require(witness.path in allowed, f"PyTorch took its {witness.path} attention, and not {PATH}")
    case.call.path = witness.path
    if witness.path == "cudnn" and not case.is_plain and not case.has_mask:
        # The mask is the adapter's own, and so is the job of zeroing a query that sees no key.
        o = torch.where(case.geometry()[0].any(-1, keepdim=True), o, 0)
    # One kernel pads the queries, and another adds an axis.
    lse = witness.lse[:, :, : case.sq] if witness.lse is not None and witness.lse.numel() else None
    return case.from_bshd(o.swapaxes(1, 2)), lse


def _reason(objections: list[warnings.WarningMessage]) -> str:
    """PyTorch warns about every kernel in turn, also about those that are switched off."""
    texts = (str(objection.message).partition(" (Triggered")[0] for objection in objections)
    reasons = (text for text in texts if "not used because" not in text and "runtime disabled" not in text)
    return without_sizes(next(reasons, "it gives no reason").partition("\n")[0])


def _flash_kernel(case: Attention) -> tuple[Tensor, Tensor]:
    """FlashAttention takes no mask tensor, but has windows and packed sequences of its own."""
    packed = case.format == "thd"
    require(not case.has_mask and case.bias_type == "none", "PyTorch's flash attention takes no mask or bias tensor")
    require(packed or not case.has_lengths, "PyTorch's flash attention takes lengths only in the format thd")
    require(case.ends_at_last_key, "PyTorch's flash attention aligns a window to the last key")
    require(all(it.numel() for it in case.operands()), "PyTorch's flash attention takes no empty tensor")
    operands = case.operands() if packed else [case.as_bshd(operand) for operand in case.operands()]
    require(operands[0].shape[-1] == operands[2].shape[-1], "PyTorch's flash attention needs one head size")
    sums = [case.tensors.get(name) for name in ("cu_seqlens_q", "cu_seqlens_kv")]
    window = {"window_size_left": case.window[0], "window_size_right": case.window[1]}
    with refusals():
        o, lse, *_ = torch.ops.aten._flash_attention_forward(
            *operands, *sums, case.sq, case.sk, 0.0, case.is_causal, False, scale=case.scale, **window
        )
    case.call.path = "flash"
    return o if packed else case.from_bshd(o), lse


def _forward(case: Attention) -> tuple[Tensor, Tensor | None]:
    on_gpu = case.operands()[0].is_cuda
    return (
        _flash_kernel(case)
        if PATH == "flash" and on_gpu and not (case.is_plain and case.ends_at_last_key)
        else _sdpa(case)
    )


@accepts(*FORWARD)
def attention_fwd(call: Call) -> Outputs:
    require(call.dtypes["q"] == call.dtypes["o"], "PyTorch's attention keeps the dtype of q")
    # The kernels give the log-sum-exp only if a backward pass may follow.
    case = attention_case(call, not call.params["inference"])
    if "bias" in case.tensors:
        case.tensors["bias"].requires_grad_(False)
    o, lse = _forward(case)
    return {"o": o, "lse": None if lse is None else lse.reshape(call.specs["lse"].shape if "lse" in call.specs else -1)}


@accepts(*BACKWARD)
def attention_bwd(call: Call, do: Tensor) -> Outputs:
    return attention_gradients(call, do, lambda case: _forward(case)[0])
