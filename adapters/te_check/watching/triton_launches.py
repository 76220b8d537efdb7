"""Notices each launch of a Triton kernel. One that works in place leaves no new tensor by which to find it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..errors import CannotJudge
from ..tracing.recorder import tensors_in
from .cases import device_of
from .operations import has_no_data
from .state import STATE
from .unseen import ADVICE, UNSEEN

if TYPE_CHECKING:
    from .block import Watch

#: The classes of a function under `@triton.jit`, on a GPU and under TRITON_INTERPRET.
KERNEL_CLASSES = {"triton.runtime.jit": "JITFunction", "triton.runtime.interpreter": "InterpretedFunction"}


@contextlib.contextmanager
def noticed_by(watch: Watch) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for module in KERNEL_CLASSES.keys() & sys.modules.keys():
            kernels = getattr(sys.modules[module], KERNEL_CLASSES[module])
            undo.callback(setattr, kernels, "run", kernels.run)
            kernels.run = _noticing(watch, kernels.run)
        yield


def _noticing(watch: Watch, run: Callable[..., Any]) -> Callable[..., Any]:
    def launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        name = f"the Triton kernel {kernel.fn.__name__}"
        if STATE.replay:
            raise CannotJudge(f"its reference runs {name} too, and must be plain PyTorch")
        if kwargs.get("warmup") or not watch.is_on or torch.compiler.is_compiling() or has_no_data():
            return run(kernel, *args, **kwargs)
        with _disable_current_modes():
            result = run(kernel, *args, **kwargs)
            tensors = tensors_in([args, list(kwargs.values())])
            place, fresh = watch.places.current(tensors), [it for _, it in watch.unseen.among(tensors)]
            call = watch.ledger.call(UNSEEN, place, device_of(tensors))
            watch.note_non_finite(call, [it for it in tensors if not any(it is new for new in fresh)], fresh)
        if STATE.stack and STATE.stack[-1].twin is not None:
            STATE.stack[-1].operations.append(name)
        if watch.selection.has_module(place.module):
            watch.ledger.refuse(call, "unsupported", f"{name} ran; {ADVICE}")
        return result

    return launch
