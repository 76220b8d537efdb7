"""The dispatch mode that sees every operation, runs it as it is, and has it judged."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ..errors import CannotJudge
from ..tracing.recorder import tensors_in
from .cases import device_of
from .ledger import Call
from .operation import ALLOCATIONS, Operation, is_composite, is_view, outline, run_composite
from .state import STATE
from .structures import storage_of

if TYPE_CHECKING:
    from .block import Watch


def has_no_data() -> bool:
    """Whether operations only work out shapes, or are recorded into a CUDA graph and do not run yet."""
    is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    return is_fake or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


class Operations(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self.watch = watch
        #: By name, the calls that only make constants, integers and truths.
        self.without_arithmetic: Counter[str] = Counter()
        self.without_data = 0
        #: The outputs of this step's attention calls that failed.
        self.failed_attention: set[Any] = set()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` would run its regions eagerly, and the run would not be the one under test."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, watch = kwargs or {}, self.watch
        is_op = isinstance(func, torch._ops.OpOverload)
        if not watch.is_on or (is_op and is_view(func) and not is_composite(func)):
            return func(*args, **kwargs)
        if has_no_data():
            self.without_data += torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
            return func(*args, **kwargs)
        if not is_op:
            call = watch.ledger.call(func.name(), watch.places.current(), device_of(tensors_in(args)))
            watch.ledger.refuse(call, "unsupported", f"{func.name()} runs a graph; give it a `reference` or a formula")
            return func(*args, **kwargs)
        if any(it.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for it in types):
            # A subclass such as DTensor turns the call into operations on plain tensors, which come here in turn.
            return NotImplemented
        if is_composite(func):
            with self:
                return run_composite(func, args, kwargs)

        operation = Operation.of(func, args, kwargs)
        with _disable_current_modes():
            watch.note_unseen(tensors_in(operation.read()))
            operation.save_what_it_updates()
        operation.result = func(*args, **kwargs)
        with _disable_current_modes():
            if STATE.stack and STATE.stack[-1].twin is not None:
                STATE.stack[-1].operations.append(operation.outline())
            if operation.name in ALLOCATIONS:
                watch.unseen.enter(operation.written(), watch.places.current(operation.tensors()))
                return operation.result
            watch.unseen.enter(operation.written())
            for part in operation.parts():
                self._look_at(part)
        return operation.result

    def _look_at(self, operation: Operation) -> None:
        watch, tensors = self.watch, operation.tensors()
        place = watch.places.current(tensors)
        if any(it.is_meta for it in tensors):
            return
        if not (operation.has_arithmetic() or operation.is_random()):
            self.without_arithmetic[operation.name] += 1
            return
        call = watch.ledger.call(operation.op, place, device_of(tensors))
        watch.note_non_finite(call, operation.read(), operation.written())
        if watch.selection.takes({call.op, operation.name}, place.module, (operation.func, outline(tensors))):
            self._judge(call, operation)

    def _judge(self, call: Call, operation: Operation) -> None:
        ledger = self.watch.ledger
        try:
            case = operation.case(call.device)
        except CannotJudge as refusal:
            ledger.refuse(call, "unsupported", str(refusal))
            return
        except Exception as error:  # noqa: BLE001 (the user's run must go on)
            ledger.refuse(call, "not_run", f"{operation.name} could not be traced: {error!r}")
            return
        # The built-in backward pass is judged against the true forward pass, and not against the one that it is given.
        inherits = call.op == "attention_bwd" and storage_of(operation.given["out"]) in self.failed_attention
        if (
            ledger.judge(call, case, "it reads the output of a forward pass that failed" if inherits else None)
            == "fail"
        ):
            self.watch.failed_places.add(call.place)
            self.failed_attention.update([storage_of(operation.result[0])] if call.op == "attention_fwd" else [])
