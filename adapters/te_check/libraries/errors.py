"""Tells a library's argument checks from its faults. Both raise the same exceptions, so only the text can."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..call import Unsupported


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


#: What XLA and Transformer Engine put before a message, to say where it came from.
ORIGIN = re.compile(r"^(\w+: XLA FFI call failed: )?\S+:\d+ in function \S+: ")
#: A message with one of these is a fault, whatever else it says.
FAULT = _any_of(
    r"(CUDA|HIP|NCCL|NVRTC|hipRTC)( driver)?[ _]error",
    r"(cuDNN|cuBLAS|hipBLASLt|rocBLAS|MIOpen)( frontend)? error(?!.*(support|no valid engine))",
    r"(BLAS|CUDNN)_STATUS_(?!NOT_SUPPORTED)",
    r"out of memory|(cannot|can't|failed to) allocate|RESOURCE_EXHAUSTED|bad_alloc",
    r"stream is capturing|illegal|internal (error|assert|operation)|^INTERNAL:",
    r"returned an invalid gradient",
    # A PyTorch check without a message of its own, such as that of the status of a launch.
    r"to be true, but got false",
)
#: A library has no kernel for these arguments, although the message also looks like a fault.
NO_KERNEL = _any_of(
    r"Cannot convert ScalarType \w+ to (cuda|hip)DataType",
    r"CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `?\s*cublasLtMatmulAlgoGetHeuristic",
)
#: The phrases of argument checks in PyTorch, JAX and Transformer Engine.
ARGUMENT_CHECK = _any_of(
    r"\bunsupported\b|(\bnot|n't|\bno|\bonly|\byet|\bcurrently)[ _]support|\bsupported (only|on|for|with)\b",
    r"\bnot (yet )?implemented\b|\bunavailable kernel\b|\bno valid engine\b|\bsuitable (\w+ )*algorithm",
    r"\bno (\w+ )*backend is available\b",
    r"\b(must|should|needs? to|has to|have to) (be|have|match|pad)\b|\b(divisible by|multiples? of)\b|\brequires?\b",
    r"\bexpect(ed|s)\b.*\b(dtype|type|shape|size|dimension|stride|aligned|contiguous)",
    r"\bincompatible (data )?types\b",
    r"\binvalid (\w+ )?(d?type|shape|scaling|combination|epilogue)",
    # Transformer Engine's NVTE_CHECK, unless it is about the status of a call.
    r"^Assertion failed: (?!.*(status|success|error|execute\())",
)


@contextmanager
def refusals(*also: type[Exception]) -> Iterator[None]:
    """Around one call of a library. A recognised argument check makes the case unsupported, and all else is a crash.

    `also` are further types of error with which this call checks its arguments.
    """
    checks: tuple[type[Exception], ...] = (RuntimeError, ValueError, AssertionError, *also)
    try:
        yield
    except checks as error:
        message = ORIGIN.sub("", str(error).strip())
        first_line = message.partition("\n")[0]
        is_check = isinstance(error, NotImplementedError) or ARGUMENT_CHECK.search(first_line)
        if NO_KERNEL.search(first_line) or (is_check and not FAULT.search(message)):
            raise Unsupported(f"the library refuses it: {without_sizes(first_line)}") from error
        if isinstance(error, NotImplementedError):
            # The server takes this type for a refusal.
            raise RuntimeError(message) from error  # noqa: TRY004
        raise


def without_sizes(message: str) -> str:
    """So that reports can state a refusal once for all shapes."""
    return re.sub(r"(?<=[(\[x=])\d+|(?<=, )\d+|(?<=got )\d+", "_", message)
