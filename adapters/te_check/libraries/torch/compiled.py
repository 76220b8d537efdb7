"""The same functions through `torch.compile`: Triton on a GPU, and C++ on the CPU."""

from __future__ import annotations

import os
from typing import Any

import torch

from ...binding import Binding, Function
from ...call import require

#: The other ops are mere copies and casts, or go back to the kernels of eager mode.
GENERATED = ("activation", "norm_", "softmax", "cross_entropy", "rope")

#: A kernel that is chosen by its timing may be another one when the case is repeated.
OPTIONS: dict[str, str | int | bool] = {"triton.autotune_pointwise": False}


class Compiler:
    """Compiles for each shape on its own, so that a result does not depend on the cases before it."""

    def __init__(self) -> None:
        # Each worker would otherwise start a compiler process for every core.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        self.form = ""
        self.compiled: Function

    def invoke(self, binding: Binding) -> Any:
        call = binding.call
        require(any(part in call.op for part in GENERATED), f"torch.compile generates no kernel for {call.op}")
        per_tensor = call.params.get("recipe", "delayed") in ("delayed", "current")
        require(per_tensor, "the adapter compiles per-tensor scaling alone")
        require(not call.params.get("amax"), "the compiler drops the rounding before the amax of a plain output")
        if call.form != self.form:
            # A refusal cannot be raised through the compiler.
            binding.invoke()
            with call.compiling():
                self.form = ""
                torch.compiler.reset()
                # With `fullgraph`, what cannot be compiled is an error and never runs in eager mode.
                self.compiled = torch.compile(binding.function, fullgraph=True, dynamic=False, options=OPTIONS)
                self.compiled(**binding.arguments())
            self.form = call.form
        returned = self.compiled(**binding.arguments())
        call.path = "inductor"
        return returned
