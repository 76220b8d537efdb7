"""`judge` and `assert_correct`: the verdict on a kernel's result, against a reference written in PyTorch."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO

from .case_file import arch_of, write_tensors
from .errors import CannotJudge
from .results import named_results
from .server import SERVER, current_gpu

if TYPE_CHECKING:
    from .tracing import Trace

#: Each is called with every verdict of `assert_correct` and its case file. The pytest plugin adds one.
OBSERVERS: list[Callable[[Verdict, BinaryIO], None]] = []


@dataclass
class Verdict:
    """`str(verdict)` says which elements are wrong and how, as `te-check check` does."""

    #: "pass", "imprecise" if a few further roundings explain the failure, or "wrong" if none does.
    #: It is "unjudged", which does not pass either, if with these inputs even an output of zeros would be allowed.
    grade: str
    text: str
    #: The figures, as an entry of `cases` in `results.json`.
    record: dict[str, Any] = field(repr=False)

    @property
    def passed(self) -> bool:
        return self.grade == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text


def judge(got: Any, formula: Callable[..., Any], /, *args: Any, arch: str | None = None, **kwargs: Any) -> Verdict:
    """Decides whether `got` is a correct result of `formula(*args, **kwargs)`.

    `got` is a tensor, or a tuple or dict like the formula's result. It passes if its errors are no larger than those
    that the formula, as it is written, could make. `arch` says whose matrix cores computed it, and by default is that
    of the tensors' device. Raises `CannotJudge` if the formula cannot be traced, or `got` does not fit its result.
    """
    return _judge(got, formula, args, kwargs, arch, [])


def assert_correct(
    got: Any, formula: Callable[..., Any], /, *args: Any, arch: str | None = None, **kwargs: Any
) -> None:
    """Raises an `AssertionError` unless `judge` passes. It takes the place of `torch.testing.assert_close`."""
    __tracebackhide__ = True
    verdict = _judge(got, formula, args, kwargs, arch, OBSERVERS)
    if not verdict.passed:
        raise AssertionError(str(verdict))


def _judge(got: Any, formula: Any, args: Any, kwargs: Any, arch: str | None, observers: list[Any]) -> Verdict:
    from .tracing import trace

    # The kernel's result may have been copied to the CPU, so its arguments count too.
    tensors = [it for _, it in named_results([got, args, kwargs])]
    device = next(filter(None, map(arch_of, tensors)), "cpu")
    on_cpu, where = (arch or device) == "cpu", {"device": device, **({"arch": arch} if arch else {})}
    traced = trace(formula, args, kwargs, on_cpu)
    with tempfile.TemporaryFile() as file:
        verdict = _ask(traced, got, where, file)
        # A loop over the experts that `topk` chose holds one tie-break. Kernels prefer the first index or the last.
        for ties in ("first", "last") if traced.decided_on_tie else ():
            if not verdict.passed:
                with tempfile.TemporaryFile() as other_file:
                    other = _ask(trace(formula, args, kwargs, on_cpu, ties), got, where, other_file)
                verdict = other if other.passed else verdict
        if traced.decisions and not verdict.passed:
            source = traced.decisions[0].describe()
            place = " ".join([source["what"], *([f"({source['place']})"] if "place" in source else [])])
            verdict.text += (
                f"\n  note: Python took a decision from a computed value in {place}. A kernel whose rounding errors"
                " lead to the other decision fails here; `torch.where` and `gather` allow both"
            )
        for observer in observers:
            observer(verdict, file)
    return verdict


def _ask(traced: Trace, got: Any, where: dict[str, str], file: BinaryIO) -> Verdict:
    write_tensors(file, {**traced.inputs, **outputs_for(traced, got)}, {"formula": traced.json(), **where})
    file.flush()
    reply = SERVER.ask({"request": "judge", "path": f"/proc/{os.getpid()}/fd/{file.fileno()}", "gpu": current_gpu()})
    device = where["device"]
    ran = {"execution": "cpu", "device": "the CPU"} if device == "cpu" else {"execution": "hardware", "device": device}
    return Verdict(reply["grade"], reply["text"], {**reply["record"], **ran})


def outputs_for(traced: Trace, got: Any) -> dict[str, Any]:
    """The kernel's results by the names of the formula's outputs, all of which must be there."""
    import torch

    given = dict(named_results(got))
    if given.keys() != traced.results.keys():
        wanted, own = (", ".join(f"`{name}`" for name in names) or "nothing" for names in (traced.results, given))
        raise CannotJudge(f"the formula returns {wanted}, and the kernel's result has {own}")
    outputs = {name: torch.as_tensor(result) for name, result in given.items()}
    return {name: it.float() if it.dtype == torch.float64 else it for name, it in outputs.items()}
