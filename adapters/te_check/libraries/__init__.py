"""The adapters that are built in. Each is a module of functions, as a user's is, with a `prepare` besides."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..call import require

#: The parameters and the input of an op's last stage, which may quantize.
CAST = ("recipe", "direction", "pow2", "amax_epsilon", "scale", "scale_layout")
#: The function behind each gated activation.
GATED = {"geglu": "gelu", "qgeglu": "qgelu", "swiglu": "silu", "reglu": "relu", "sreglu": "srelu"}
GATED |= {"geglu_erf": "gelu_erf", "glu": "sigmoid"}
#: The parameters of `clamped_swiglu`, in the order in which Transformer Engine takes them.
CLAMP = ("limit", "alpha", "linear_offset")
QUICK_GELU_SLOPE = 1.702


def chosen(variable: str, valid: Sequence[str]) -> str:
    """The value of a variable that selects among a library's paths. The first is the default."""
    value = os.environ.get(variable) or valid[0]
    require(value in valid, f"{variable} is `{value}`; valid: {', '.join(valid)}")
    return value
