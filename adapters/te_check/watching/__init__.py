"""`watch`: judges the calls of a running PyTorch program. Importing this needs no PyTorch."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, Union, cast

from .selection import Selection
from .state import STATE, WATCHES

if TYPE_CHECKING:
    from .block import Watch

Function = TypeVar("Function", bound=Callable[..., Any])
Path = Union[str, "os.PathLike[str]"]


def watch(
    model: Any = None,
    *,
    reference: Any = None,
    out: Path | None = None,
    modules: str | Iterable[str] | None = None,
    ops: str | Iterable[str] | None = None,
    steps: int | Iterable[int] | None = None,
    first: int | None = None,
    suite: Path | Iterable[Path] = (),
    quiet: bool = False,
) -> Watch:
    """A `with` block in which every PyTorch operation is judged, on the inputs that it really got.

    `reference` is a plain copy of `model`. A module that computes differently from its copy is judged against it.
    `out` is the folder for the reports, and `suite` names files with further rules. `modules` and `ops` are globs,
    `steps` count from 0, and `first` is the number of calls to judge of each op, dtype and shape.

    A failure raises nothing: after the block, the returned object has `.passed`.
    """
    from .block import Watch

    suites = [suite] if isinstance(suite, (str, os.PathLike)) else suite
    selection = Selection(modules, ops, steps, first)
    return Watch(
        model, reference, selection, os.path.abspath(out) if out else None, [*map(os.path.abspath, suites)], quiet
    )


def watched(kernel: Function, formula: Callable[..., Any]) -> Function:
    """Returns `kernel` as a function that `watch` judges against `formula`, forward and backward.

    The two take the same arguments. Outside a `watch` block, the function only calls `kernel`.
    """
    if not (callable(kernel) and callable(formula)):
        raise TypeError("te_check.watched takes two functions: the kernel, and its formula")
    name = getattr(formula, "__name__", type(formula).__name__).strip("<>")

    @functools.wraps(kernel, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if not WATCHES:
            return kernel(*args, **kwargs)
        if STATE.replay:
            return STATE.replay.child(formula, formula, args, kwargs)
        return WATCHES[0].calls.run_function(name, kernel, formula, args, kwargs)

    return cast(Function, function)
