"""Runs the own code of one module of the reference, on the tensors of a real call.

Its children do not run. Each returns what the real child returned, and what it is given counts as a result. So a
module is judged only on what it computes itself, and no error of a child reaches it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..errors import CannotJudge
from ..tracing.mode import Mode
from ..tracing.recorder import tensors_in
from .module_call import ModuleCall, Snapshot
from .operation import Operation, is_composite, is_view, run_composite
from .places import joined, named_modules
from .state import STATE
from .structures import by_parameter, copied, leaves, storage_of, tensors_of


@contextlib.contextmanager
def diverted(module: torch.nn.Module, function: Callable[..., Any]) -> Iterator[None]:
    """Sends the module's calls to `function(run, args, kwargs)`.

    It takes the slot of `Module.compile`. Unlike a hook, that encloses the module's hooks, is not copied or saved with
    the module, and does not show in a region that `torch.compile` traces.
    """
    before = module._compiled_call_impl
    run = before or module._call_impl
    module._compiled_call_impl = lambda *args, **kwargs: function(run, args, kwargs)
    try:
        yield
    finally:
        module._compiled_call_impl = before


class Log(Mode):
    """What a module of the reference does, to tell whether the real one does the same."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Any] = []
        self.read: set[Any] = set()
        self.written: set[Any] = set()
        self.is_random = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_composite(func):
            with self:
                return run_composite(func, args, kwargs or {})
        operation = Operation.of(func, args, kwargs or {})
        operation.result = func(*args, **kwargs or {})
        self.read.update(map(storage_of, tensors_in(list(operation.given.values()))))
        if not is_view(func):
            self.operations.append(operation.outline())
            self.written.update(map(storage_of, operation.written()))
            self.is_random |= operation.is_random() or bool(operation.given.get("dropout_p"))
        return operation.result


def arguments_of(call: ModuleCall) -> dict[str, Any]:
    assert call.arguments, "a call that has a twin keeps its arguments"
    return dict(leaves(by_parameter(call.twin, *call.arguments.tree)))


def child_name(call: ModuleCall, child: ModuleCall) -> str:
    """Such as `q_proj`, or `act#2` for the second call of `act`."""
    number = [it for it in call.children if it.twin is child.twin].index(child)
    return child.place.module.removeprefix(call.place.module + ".") + (f"#{number + 1}" if number else "")


def _are_alike(own: dict[str, Any], real: dict[str, Any]) -> bool:
    """Whether two calls differ in no more than the values of their tensors."""
    shapes = [{name: it.shape for name, it in side.items() if isinstance(it, torch.Tensor)} for side in (own, real)]
    numbers = [{name: it for name, it in side.items() if isinstance(it, (int, float))} for side in (own, real)]
    return shapes[0] == shapes[1] and all(
        numbers[0][it] == numbers[1][it] for it in numbers[0].keys() & numbers[1].keys()
    )


class Replay:
    """`state` has the parameters and buffers to use, by path. `enter` gives the tensor that stands for a real one."""

    def __init__(
        self,
        call: ModuleCall,
        state: dict[str, torch.Tensor],
        modes: dict[str, bool],
        enter: Callable[[torch.Tensor], torch.Tensor],
        keep: Callable[[str, torch.Tensor], None],
    ) -> None:
        self._call, self._state, self._modes, self._enter, self._keep = call, state, modes, enter, keep
        self._waiting = [it for it in call.children if it.result]
        #: The real calls that stood in for the reference's children.
        self.replayed: list[ModuleCall] = []

    def run(self) -> None:
        """Hands each tensor that the module returns, or passes to a child, to `keep`."""
        call, outer = self._call, STATE.replay
        assert call.arguments, "a call that has a twin keeps its arguments"
        with contextlib.ExitStack() as undo:
            undo.callback(setattr, STATE, "replay", outer)
            STATE.replay = self
            for path, module in named_modules(call.twin) if isinstance(call.twin, torch.nn.Module) else ():
                self._lend_state(path, module, undo)
            for twin in {it.twin for it in self._waiting if isinstance(it.twin, torch.nn.Module)} - {call.twin}:
                undo.enter_context(diverted(twin, functools.partial(self.child, twin)))
            args, kwargs = copied(call.arguments.tree, self._enter)
            for name, tensor in tensors_of(call.twin(*args, **kwargs), "out").items():
                self._keep(name, tensor)

    def _lend_state(self, path: str, module: torch.nn.Module, undo: contextlib.ExitStack) -> None:
        """The reference takes the model's weights, so it need not follow the optimizer, or be on the same device."""
        undo.callback(setattr, module, "training", module.training)
        module.training = self._modes.get(path, self._modes[""])
        for table in (module._parameters, module._buffers):
            undo.callback(table.update, dict(table))
            for name, own in table.items():
                real = self._state.get(joined(path, name))
                if own is not None and real is not None and real.shape == own.shape:
                    table[name] = self._enter(real)
                elif own is not None and table is module._buffers:
                    table[name] = own.clone()

    def child(self, twin: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A child that the real module did not call in this way runs, as a part of its parent."""
        real = next((it for it in self._waiting if it.twin is twin), None)
        own = dict(leaves(by_parameter(twin, args, kwargs)))
        if real is None or not _are_alike(own, given := arguments_of(real)):
            return run(*args, **kwargs)
        self._waiting.remove(real)
        self.replayed.append(real)
        for name, tensor in tensors_of(own, child_name(self._call, real)).items():
            self._keep(name, tensor)
        arguments, result = real.arguments, real.result
        if not (isinstance(arguments, Snapshot) and isinstance(result, Snapshot)):
            raise CannotJudge(f"{real.place.module} did not return")
        # An argument that the child only hands back stays the reference's own tensor.
        handed_back = {arguments.originals[id(it)]: own[name] for name, it in tensors_of(given).items()}
        return copied(
            result.tree,
            lambda it: handed_back[key] if (key := result.originals[id(it)]) in handed_back else self._enter(it),
        )
