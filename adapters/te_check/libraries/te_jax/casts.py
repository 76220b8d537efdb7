"""Casts, and the activations that may end in one."""

from __future__ import annotations

from typing import Any

from jax import Array
from transformer_engine.jax import cpp_extensions as tex

from ...binding import accepts
from ...call import Call, require
from .. import CAST, CLAMP, GATED
from .quantizers import Outputs, parts, quantizer_for

NAMES = {"gelu": "gelu", "qgelu": "quick_gelu", "silu": "silu", "relu": "relu", "srelu": "squared_relu"}
NAMES["sigmoid"] = "sigmoid"
CLAMPED = ("clamped_silu", "clamped_linear")
#: The elements that a thread of a fused transpose takes at once.
VECTOR = 8


def _activation(act: str, x: Array) -> tuple[Array, tuple[str, ...]]:
    """The package takes a gate's two halves along an axis of their own, with a function for each."""
    require("erf" not in act, "Transformer Engine's GELU is the tanh approximation")
    kind = CLAMPED if act == "clamped_swiglu" else (NAMES[GATED[act]], "linear") if act in GATED else (NAMES[act],)
    require(kind in tex.activation.ActivationEnum, f"this release of the package has no {act}")
    return x.reshape(len(x), len(kind), -1), kind


def _clamp(call: Call) -> dict[str, Any]:
    if call.params["act"] != "clamped_swiglu":
        return {}
    settings = [call.params[name] for name in CLAMP]
    own = tex.activation.ClampedSwigluParams
    require(settings[2] == 1 or hasattr(own, "glu_linear_offset"), "this release always adds 1 to the linear half")
    return {"act_params": tex.activation.ActivationParams(own(*settings[: 2 if settings[2] == 1 else 3]))}


def _require_whole_vectors(call: Call, x: Array) -> None:
    """The kernel that fuses a transpose checks this too, but the package cannot go on after a kernel's check has failed."""
    is_whole = len(x) % VECTOR == 0 and x.shape[1] % (2 * VECTOR) == 0
    require(is_whole or call.params["direction"] == "rowwise", "a fused transpose takes rows in 8s and columns in 16s")


@accepts(*CAST)
def quantize(call: Call, x: Array, dbias: bool) -> Outputs:
    quantizer = quantizer_for(call, "y")
    if dbias:
        _require_whole_vectors(call, x)
    y, sums = tex.quantize_dbias(x, quantizer, is_dbias=dbias)
    return {**parts(call, "y", y, quantizer), "dbias": sums if dbias else None}


@accepts(*CAST, *CLAMP)
def activation_fwd(call: Call, x: Array, act: str) -> Outputs:
    quantizer = quantizer_for(call, "y")
    return parts(call, "y", tex.act_lu(*_activation(act, x), quantizer, **_clamp(call)), quantizer)


@accepts(*CAST, *CLAMP)
def activation_bwd(call: Call, x: Array, dy: Array, act: str) -> Outputs:
    require(dy.dtype == x.dtype, "the gradient has the dtype of x")
    quantizer = quantizer_for(call, "dx")
    _require_whole_vectors(call, x)
    return parts(call, "dx", tex.dact_lu(dy, *_activation(act, x), quantizer, **_clamp(call)), quantizer)
