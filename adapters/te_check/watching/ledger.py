"""Has te-check judge each case, keeps a record for each place in the step, and has the reports written."""

from __future__ import annotations

import contextlib
import datetime
import hashlib
import json
import os
import re
import shlex
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch

from ..case_file import save_copy, write_tensors
from ..errors import CannotJudge
from ..server import Server, current_gpu
from ..tracing.formats import NAMES
from .cases import Case

BACKEND = "torch"
MOST_CASE_FILES = 10
MOST_CASE_FILE_BYTES = 256 << 20
MOST_FAILURES_SHOWN = 10
MOST_TENSORS_NAMED = 6
#: Of the calls at one place in the step, the record is that of the one whose status comes last here.
STATUSES = ("skipped", "unsupported", "pass", "known", "ignored", "not_run", "fail")


class Place(NamedTuple):
    #: The path of a module, or of a parameter in the optimizer. It is empty for the model itself, and outside it.
    module: str
    #: "forward", "recompute", "backward" or "optimizer".
    phase: str


class Call(NamedTuple):
    op: str
    place: Place
    device: str
    #: Among the step's calls of this op at this place, from 1.
    number: int
    step: int
    #: Among all calls of the step.
    order: int

    @property
    def id(self) -> str:
        number = f"#{self.number}" if self.number > 1 else ""
        op, module = (it.replace("/", "_") for it in (self.op, self.place.module or "-"))
        return f"{op}/{module}/{self.place.phase}{number}/{self.device}/{BACKEND}"


@dataclass
class Entry:
    #: A call with a higher rank replaces the record.
    rank: tuple[int, float]
    #: As JSON, which takes a tenth of the memory.
    record: str
    order: int
    calls: int = 0


class Ledger:
    """Every step repeats the calls of the first, so the number of records does not grow with the number of steps."""

    def __init__(self, out: str | None, suites: list[str], rank: tuple[int, int] | None, show: Callable[[str], None]):
        self.out = os.path.join(out, f"rank{rank[0]}") if out and rank else out
        self.step, self.judged, self.failures = 0, 0, 0
        self._suites, self._rank, self._show = suites, rank, show
        self._entries: dict[str, Entry] = {}
        self._numbers: Counter[tuple[str, Place]] = Counter()
        self._order, self._saved, self._shown = 0, 0, 0
        self._clock, self._started = time.monotonic(), datetime.datetime.now(datetime.timezone.utc)
        self._lock = threading.Lock()
        with contextlib.ExitStack() as resources:
            # The process that holds the folder is not lost with a verdict that runs out of memory.
            self._judge, self._reporter = (resources.enter_context(contextlib.closing(Server())) for _ in range(2))
            self._file = resources.enter_context(_file_in_memory())
            if self.out:
                self._reporter.ask({"request": "begin", "out": self.out})
            rules = self._judge.ask({"request": "rules", "suites": suites})
            self._notes, self._archs = rules["notes"], {"cpu", *rules["archs"]}
            self._resources = resources.pop_all()

    def next_step(self) -> None:
        self.step, self._order = self.step + 1, 0
        self._numbers.clear()

    def call(self, op: str, place: Place, device: str) -> Call:
        with self._lock:
            self._numbers[op, place] += 1
            self._order += 1
            return Call(op, place, device, self._numbers[op, place], self.step, self._order)

    def judge(self, call: Call, case: Case, excuse: str | None = None) -> str:
        """Returns the status. With an `excuse`, a failure is that of an earlier call, and this one is skipped."""
        with self._lock:
            self._file.seek(0)
            # On a device that te-check does not know, whatever any known arch may produce passes.
            where = {"arch" if call.device in self._archs else "device": call.device}
            origin = {
                "backend": BACKEND,
                "backend_version": str(torch.__version__),
                **({"path": case.path} if case.path else {}),
            }
            write_tensors(self._file, case.tensors, {**case.metadata, **where, **origin})
            self._file.truncate()
            self._file.flush()
            request = {
                "request": "judge_call",
                "path": f"/proc/{os.getpid()}/fd/{self._file.fileno()}",
                "suites": self._suites,
                "case": self._identity(call),
                "gpu": current_gpu(),
            }
            try:
                reply = self._judge.ask(request)
            except CannotJudge as error:
                reply = {"record": {"status": "not_run", "reason": str(error)}}
            record = reply["record"]
            if record["status"] == "fail" and excuse:
                record = {"status": "skipped", "reason": excuse}
            self.judged += record["status"] in ("pass", "fail", "known", "ignored")
            self.failures += record["status"] == "fail"
            record["left_out"] = [*record.get("left_out", []), *case.left_out]
            self._enter(call, record, _described(case.tensors.items()), reply.get("text", ""))
            return str(record["status"])

    def refuse(self, call: Call, status: str, reason: str) -> None:
        with self._lock:
            self._enter(call, {"status": status, "reason": reason}, "", "")

    def forget(self, is_wanted: Callable[[dict[str, Any]], bool], op: str) -> None:
        """Drops those records of `op` that are not wanted."""
        for key in [it for it in self._entries if it.startswith(f"{op}/")]:
            if not is_wanted(json.loads(self._entries[key].record)):
                del self._entries[key]

    def _identity(self, call: Call) -> dict[str, Any]:
        return {
            "id": call.id,
            "op": call.op,
            "arch": call.device,
            "backend": BACKEND,
            "execution": "cpu" if call.device == "cpu" else "hardware",
            "suite": "watch",
            "test": call.place.module,
            "scope": "sgpu",
        }

    def _enter(self, call: Call, record: dict[str, Any], tensors: str, text: str) -> None:
        status, entry = record["status"], self._entries.get(call.id)
        # Of failures the first is kept, and of passes the one with the largest error.
        share = max((it["share"] or 0.0 for it in record.get("outputs", ()) if status != "fail"), default=0.0)
        rank = (STATUSES.index(status), share)
        if entry is None or rank > entry.rank:
            where = {**call.place._asdict(), "step": call.step, "tensors": tensors}
            device = "the CPU" if call.device == "cpu" else call.device
            record = {**record, **self._identity(call), "call": where, "device": device, "attempts": 1}
            if status == "fail":
                self._keep_failure(call, record, text)
            order = call.order if entry is None or status == "fail" else entry.order
            entry = Entry(rank, json.dumps(record, separators=(",", ":")), order, entry.calls if entry else 0)
            self._entries[call.id] = entry
        entry.calls += 1

    def _keep_failure(self, call: Call, record: dict[str, Any], text: str) -> None:
        lines = [text, f"  call: step {call.step}, on {record['call']['tensors']}"]
        if self.out and self._saved < MOST_CASE_FILES and self._file.tell() <= MOST_CASE_FILE_BYTES:
            words = re.sub(r"\W+", "-", call.op, flags=re.ASCII).strip("-")
            name = f"cases/{words}-{hashlib.sha256(call.id.encode()).hexdigest()[:8]}.safetensors"
            path = os.path.join(self.out, name)
            try:
                save_copy(self._file, Path(path))
                record.update(case_file=name, repeat=f"te-check check {shlex.quote(os.path.relpath(path))}")
                lines.append(f"  repeat: {record['repeat']}")
                self._saved += 1
            except OSError as error:
                record.setdefault("warnings", []).append(f"its case file could not be saved: {error}")
        self._shown += 1
        if self._shown <= MOST_FAILURES_SHOWN:
            self._show("\n".join(lines))

    def records(self) -> list[dict[str, Any]]:
        """In the order of execution."""
        records = []
        for entry in self._entries.values():
            record = json.loads(entry.record)
            record["call"].update(order=entry.order, calls=entry.calls)
            records.append({**record, "runner": f"rank{self._rank[0]}"} if self._rank else record)
        return sorted(
            records, key=lambda it: (it["call"]["step"] if it["status"] == "fail" else 0, it["call"]["order"])
        )

    def close(self, notes: list[str], gaps: list[str]) -> dict[str, Any]:
        """Writes the reports, and returns te-check's reply, with `passed` and the summary as `text`."""
        with self._resources:
            request = {
                "request": "report",
                "started": self._started.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
                "seconds": time.monotonic() - self._clock,
                "cases": self.records(),
                "notes": [*notes, *self._notes],
                "gaps": gaps,
                "versions": {"torch": torch.__version__},
                "rank": self._rank,
                "summary_only": not self.out,
            }
            return self._reporter.ask(request)


def _file_in_memory() -> BinaryIO:
    return open(os.memfd_create("te-check case"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _described(tensors: Iterable[tuple[str, torch.Tensor]]) -> str:
    """Such as "x bf16 128x576, out bf16 128x576"."""
    words = [f"{name} {NAMES.get(it.dtype, it.dtype)} {'x'.join(map(str, it.shape))}".strip() for name, it in tensors]
    return ", ".join(words[:MOST_TENSORS_NAMED]) + (", ..." if len(words) > MOST_TENSORS_NAMED else "")
