"""The adapters that are built in. Each is a module of functions, as a user's is, with a `prepare` besides."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..call import Unsupported, require

#: The parameters and the input of an op's last stage, which may quantize.
CAST = ("recipe", "direction", "pow2", "amax_epsilon", "scale", "scale_layout")
#: The function behind each gated activation.
GATED = {"geglu": "gelu", "qgeglu": "qgelu", "swiglu": "silu", "reglu": "relu", "sreglu": "srelu"}
QUICK_GELU_SLOPE = 1.702

DEVICE_ERROR = re.compile(
    r"(CUDA|HIP) error|cuDNN error:(?!.*supported)|(BLAS|CUDNN)_STATUS_(?!NOT_SUPPORTED)|out of memory|stream is capturing",
    re.IGNORECASE,
)


@contextmanager
def refusals() -> Iterator[None]:
    """Around one call of a library: what its argument checks throw is a refusal, and a device error is not."""
    try:
        yield
    except (RuntimeError, ValueError, AssertionError) as error:
        if DEVICE_ERROR.search(str(error)):
            raise
        first_line = re.sub(r"^\S+:\d+ in function \w+: ", "", str(error).strip().partition("\n")[0])
        raise Unsupported(f"the library refuses it: {without_sizes(first_line)}") from error


def without_sizes(message: str) -> str:
    """So that reports can state a refusal once for all shapes."""
    return re.sub(r"(?<=[(\[x=])\d+|(?<=, )\d+|(?<=got )\d+", "_", message)


def chosen(variable: str, valid: Sequence[str]) -> str:
    """The value of a variable that selects among a library's paths. The first is the default."""
    value = os.environ.get(variable) or valid[0]
    require(value in valid, f"{variable} is `{value}`; valid: {', '.join(valid)}")
    return value
