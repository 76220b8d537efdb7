"""Answers te-check's questions about an adapter's declared ops: their tensors, their inputs, and their traces."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

from .case_file import read_tensors, write_tensors
from .declaration import Op, declared_in
from .errors import CannotJudge
from .loading import from_file


def answer(target: str, question: dict[str, Any]) -> Any:
    ops = _ops_of(target)
    if not ops:
        return []
    # Only an adapter that declares an op needs PyTorch.
    from .tracing.declared import Case, output_names

    if question["question"] == "declare":
        return [{**op.signature(), "outputs": output_names(op)} for op in ops.values()]
    case = Case(ops[question["op"]], question)
    if question["question"] == "describe":
        return case.describe(question["most_work"])
    given, folder = read_tensors(question["path"]), os.path.dirname(question["path"])
    files = [(case.made(given), {})] if question["question"] == "make" else case.traces(given, question["on_cpu"])
    paths = [os.path.join(folder, f"{index}.safetensors") for index in range(len(files))]
    for path, (tensors, metadata) in zip(paths, files):
        with open(path, "wb") as file:
            write_tensors(file, tensors, metadata)
    return paths


@functools.cache
def _ops_of(target: str) -> dict[str, Op]:
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    ops = declared_in(from_file(Path(target)))
    for op in ops:
        if [other.name for other in ops].count(op.name) > 1:
            raise CannotJudge(f"{target} declares two ops called `{op.name}`")
    return {op.name: op for op in ops}
