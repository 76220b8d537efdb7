"""Finds the expression in the user's file that an operation comes from."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

#: Those of PyTorch and of this package.
LIBRARY_FOLDERS = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__)))
#: Frames beyond these belong to whoever started the trace or the backward pass.
OUTERMOST = ("_call_formula", "_engine_run_backward")
MOST_CHARS = 60


class Place(NamedTuple):
    code: CodeType
    instruction: int
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.line}"


class Source(NamedTuple):
    """Steps with equal sources are one step of the user's, as in a loop."""

    place: Place | None
    #: What to call it if the expression cannot be found.
    operation: str
    is_gradient: bool = False
    #: For a step inside a composite such as softmax: its function, and its position there.
    inside: tuple[str, int] | None = None

    def describe(self) -> dict[str, str]:
        expression = _expression(self.place) if self.place else None
        what = f"`{expression}`" if expression else self.operation
        what = f"the gradient of {what}" if self.is_gradient else what
        what = f"the {self.inside[0]} inside {what}" if self.inside else what
        return {"what": what, "place": str(self.place)} if self.place else {"what": what}


def users_place() -> Place | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name not in OUTERMOST:
        if not frame.f_code.co_filename.startswith(LIBRARY_FOLDERS):
            return Place(frame.f_code, frame.f_lasti, frame.f_lineno)
        frame = frame.f_back
    return None


@functools.lru_cache(maxsize=4096)
def _expression(place: Place) -> str | None:
    """Python records the columns of an instruction from 3.11 on. Before that, the whole line stands for it."""
    positions: Any = getattr(place.code, "co_positions", tuple)()
    first, last, start, end = next(itertools.islice(positions, place.instruction // 2, None), (None,) * 4)
    if first is None or last is None or start is None:
        first, last, start, end = place.line, place.line, 0, None
    lines = [linecache.getline(place.code.co_filename, number).encode() for number in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    text = " ".join(b" ".join(lines)[start:].decode(errors="replace").split())
    return text if len(text) <= MOST_CHARS else f"{text[: MOST_CHARS // 2]} ... {text[-MOST_CHARS // 2 :]}"
