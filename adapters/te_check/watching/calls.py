"""Follows the calls of a model's modules, and of the functions that have a formula."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .comparison import Comparison
from .ledger import Place
from .module_call import ModuleCall, Snapshot
from .operations import has_no_data
from .places import joined, named_modules, sequence_number, unwrapped
from .replay import diverted
from .state import STATE
from .structures import tensors_of

if TYPE_CHECKING:
    import contextlib

    from .block import Watch


def _is_compiled(module: torch.nn.Module) -> bool:
    is_wrapper = "_orig_mod" in module._modules or module._compiled_call_impl is not None
    return is_wrapper or hasattr(module.forward, "_torchdynamo_orig_callable")


class Calls:
    def __init__(self, watch: Watch, reference: torch.nn.Module | None) -> None:
        self.watch = watch
        self.twins = {} if reference is None else dict(named_modules(reference))
        self._followed: set[torch.nn.Module] = set()

    def follow(self, module: torch.nn.Module, path: str, undo: contextlib.ExitStack) -> None:
        """A compiled module counts as one, because a step into it would change what is compiled."""
        inner = unwrapped(module)
        if module in self._followed:
            return
        self._followed.add(module)
        layers = [it for it in module.modules() if unwrapped(it) is inner]
        compiled = next(filter(_is_compiled, layers), None)
        followed = inner if compiled is None else compiled
        undo.enter_context(diverted(followed, functools.partial(self._run_module, inner, path)))
        for name, child in inner._modules.items() if compiled is None else ():
            if child is not None:
                self.follow(child, joined(path, name), undo)

    def _run_module(self, module: Any, path: str, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or STATE.replay or has_no_data():
            return run(*args, **kwargs)
        if not STATE.stack and torch._C._current_autograd_node() is None:
            self.watch.note_outermost_call(is_model=not path)
        twin = self.twins.get(path)
        return self._run(type(module).__name__, path, module, None if twin is module else twin, run, args, kwargs)

    def run_function(self, name: str, kernel: Any, formula: Any, args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or has_no_data():
            return kernel(*args, **kwargs)
        return self._run(name, joined(self.watch.places.current().module, name), None, formula, kernel, args, kwargs)

    def _run(self, op: str, path: str, module: Any, twin: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        watch, during = self.watch, sequence_number(torch._C._current_autograd_node())
        parent, outer = STATE.stack[-1] if STATE.stack else None, watch.places.current()
        phase = outer.phase if module is None else "forward" if during is None else "recompute"
        call = ModuleCall(Place(path, phase), torch.autograd._get_sequence_nr(), during)
        comparison = None
        if watch.is_on:
            with _disable_current_modes():
                watch.note_unseen(tensors_of([args, kwargs]).values())
                if parent:
                    watch.places.label([args, kwargs], parent.place.module, parent.since)
                if twin is not None and watch.selection.has_module(path):
                    call.twin, call.arguments = twin, Snapshot((args, kwargs))
                    comparison = Comparison(watch, op, call, module)
                if parent and parent.twin is not None:
                    parent.children.append(call)
                    parent.keep_nodes([args, kwargs])
        STATE.stack.append(call)
        try:
            result = run(*args, **kwargs)
        finally:
            STATE.stack.pop()
        if watch.is_on:
            with _disable_current_modes():
                watch.places.label(result, path, call.since)
                # A tensor that has a gradient function from this call is no cached one, so something has just made it.
                made = [it for it in tensors_of(result).values() if _is_new(it, call.since)]
                watch.note_unseen(made, call.place, [args, kwargs])
                watch.note_unseen(tensors_of(result).values(), None, [args, kwargs])
                if comparison:
                    call.result = Snapshot(result)
                    call.keep_nodes(result)
                    comparison.run()
        return result


def _is_new(tensor: torch.Tensor, since: int) -> bool:
    return tensor.grad_fn is not None and not tensor._is_view() and tensor.grad_fn._sequence_nr() >= since
