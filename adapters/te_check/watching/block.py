"""One `watch` block: its steps, its hooks and its outcome."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from . import triton_launches
from .calls import Calls
from .cases import device_of
from .ledger import Call, Ledger, Place
from .module_call import is_within
from .non_finite import FINITE, NonFinite
from .operations import Operations
from .places import Places, named_modules
from .selection import Selection
from .state import WATCHES
from .unseen import REASON, UNSEEN, Unseen

MOST_NAMES = 8


class Watch:
    """What `te_check.watch` returns. After the block, `str()` of it is the failures and the summary."""

    def __init__(
        self, model: Any, reference: Any, selection: Selection, out: str | None, suites: list[str], quiet: bool
    ) -> None:
        for name, module in (("model", model), ("reference", reference)):
            if module is not None and not isinstance(module, torch.nn.Module):
                raise TypeError(f"`{name}` must be a torch.nn.Module, and is a {type(module).__name__}")
        if reference is not None and (
            model is None or next(named_modules(model))[1] is next(named_modules(reference))[1]
        ):
            raise ValueError("`reference` must be a plain copy of `model`, made before its kernels were replaced")
        self._model, self._out, self._suites, self._quiet = model, out, suites, quiet
        self.selection, self.places, self.unseen = selection, Places(model), Unseen()
        self.calls, self._operations, self._non_finite = Calls(self, reference), Operations(self), NonFinite()
        #: Where a call of this step has failed.
        self.failed_places: set[Place] = set()
        #: The modules that were judged against the reference, and those that ran as parts of them.
        self._covered: set[str] = set()
        self._absorbed: set[str] = set()
        self._texts: list[str] = []
        self._passed: bool | None = None
        self._model_has_run = self._optimizer_has_run = self.is_open = False
        self._empty_steps: list[int] = []
        self._judged_before_step = 0

    def __enter__(self) -> Watch:  # noqa: PYI034
        if WATCHES or hasattr(self, "ledger"):
            raise RuntimeError("`watch` blocks cannot be nested, and each needs a call of `te_check.watch` of its own")
        self.ledger = Ledger(self._out, self._suites, _rank(), self._show)
        with contextlib.ExitStack() as undo:
            WATCHES.append(self)
            undo.callback(WATCHES.clear)
            if self._model is not None:
                self.calls.follow(self._model, "", undo)
            undo.enter_context(register_optimizer_step_pre_hook(lambda it, *_: self.places.enter_optimizer(it)))
            undo.enter_context(register_optimizer_step_post_hook(self._after_optimizer))
            undo.enter_context(triton_launches.noticed_by(self))
            undo.enter_context(self._operations)
            self._undo, self.is_open = undo.pop_all(), True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.is_open = False
        self._undo.close()
        self._end_step(is_last=True)
        self.ledger.forget(lambda it: not self._is_covered(it["call"]["module"]), UNSEEN)
        gaps = self.selection.gaps(self.ledger.step)
        gaps += [f"nothing was judged in step {it}" for it in self._empty_steps]
        gaps += [f"the block ended with {kind.__name__}"] if kind else []
        reply = self.ledger.close(self._notes(), gaps)
        self._passed = reply["passed"]
        self._show(reply["text"] + (f"\nReports are in {os.path.relpath(self.ledger.out)}" if self.ledger.out else ""))

    @property
    def passed(self) -> bool:
        """Whether no call failed, and all that was asked for was judged."""
        if self._passed is None:
            raise RuntimeError("`passed` is known only after the `with` block")
        return self._passed

    @property
    def records(self) -> list[dict[str, Any]]:
        """The `cases` of `results.json`, in the order of execution."""
        return self.ledger.records()

    @property
    def failures(self) -> list[str]:
        """The ids of the cases that failed, in the order of execution."""
        return [it["id"] for it in self.records if it["status"] == "fail"]

    @property
    def first_non_finite(self) -> str | None:
        """The id and the step of the first call that made a NaN or an infinity from finite inputs."""
        return self._non_finite.calls.get(FINITE)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(self._texts)

    def step(self) -> None:
        """Begins the next step. Only a loop that calls neither the model nor an optimizer needs this."""
        self._end_step(is_last=False)
        self.ledger.next_step()
        self.failed_places.clear()
        self._operations.failed_attention.clear()
        self._model_has_run = self._optimizer_has_run = False

    @property
    def is_on(self) -> bool:
        return self.is_open and self.selection.has_step(self.ledger.step)

    def note_outermost_call(self, is_model: bool) -> None:
        if self._optimizer_has_run or (is_model and self._model_has_run):
            self.step()
        self._model_has_run |= is_model

    def note_non_finite(self, call: Call, inputs: Any, outputs: Any) -> None:
        source = self._non_finite.source_of(inputs, outputs)
        if source is not None:
            self._non_finite.calls[source] = f"{call.id}, in step {call.step}"

    def note_unseen(self, tensors: Iterable[torch.Tensor], strangers_at: Place | None = None, inputs: Any = ()) -> None:
        """`inputs` are those of the module that returned the tensors."""
        for place, tensor in self.unseen.among(tensors, strangers_at):
            call = self.ledger.call(UNSEEN, place, device_of([tensor]))
            self.note_non_finite(call, inputs, tensor)
            if self.selection.has_module(place.module):
                self.ledger.refuse(call, "unsupported", REASON)

    def cover(self, path: str, absorbed: list[str]) -> None:
        self._covered.add(path)
        self._absorbed.update(absorbed)

    def _is_covered(self, path: str) -> bool:
        return path in self._covered or is_within(path, self._absorbed)

    def _after_optimizer(self, *_: Any) -> None:
        self.places.leave_optimizer()
        self._optimizer_has_run = True

    def _end_step(self, is_last: bool) -> None:
        """Once `first` is used up, a step rightly has nothing left to judge."""
        step, is_empty = self.ledger.step, self.ledger.judged == self._judged_before_step
        is_due = self.selection.has_step(step) and not self.selection.first and (self._model_has_run or not is_last)
        if is_empty and is_due and len(self._empty_steps) < MOST_NAMES:
            self._empty_steps.append(step)
        self._judged_before_step = self.ledger.judged

    def _notes(self) -> list[str]:
        plain, captured = self._operations.without_arithmetic, self._operations.without_data
        names = ", ".join(f"{name} ({count})" for name, count in plain.most_common())
        counted = [
            (self.ledger.step, f"{self.ledger.judged} calls were judged in {self.ledger.step + 1} steps"),
            (plain, f"not judged, because they only make constants, integers or truths: {names}"),
            (
                self.selection.left_out,
                f"not judged, because of `modules`, `ops` or `first`: {self.selection.left_out} calls",
            ),
            (captured, f"not judged, because they were captured into a CUDA graph: {captured} calls"),
        ]
        return self._non_finite.notes() + [note for count, note in counted if count]

    def _show(self, text: str) -> None:
        self._texts.append(text)
        if not self._quiet:
            print(text, flush=True)


def _rank() -> tuple[int, int] | None:
    """This process's rank and the number of ranks, in a distributed job."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank, count = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        rank, count = int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)
    return (rank, count) if count > 1 else None
