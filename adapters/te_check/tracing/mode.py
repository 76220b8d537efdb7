"""The base of the modes that watch PyTorch's operations."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode


class Mode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would import its compiler for this, which takes seconds. A trace turns compiling off by itself."""
        return False


@contextlib.contextmanager
def plain_operations() -> Iterator[None]:
    """Makes a formula run as simple eager operations: `torch.compile` is off, and no fused attention is chosen."""
    can_compile = "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance")
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.compiler.set_stance("force_eager") if can_compile else contextlib.nullcontext(),
    ):
        yield
