"""The pytest plugin: a case file for each failure of `assert_correct`, and te-check's reports for a whole run."""

from __future__ import annotations

import datetime
import hashlib
import os
import re
import shlex
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any, BinaryIO

import pytest

from .case_file import save_copy
from .errors import CannotJudge
from .server import Server
from .verdicts import OBSERVERS, Verdict

DEFAULT_FOLDER = "te-check-results"
BACKEND = "pytest"
MOST_NAME_CHARS = 80


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("te-check").addoption(
        "--te-check-out",
        metavar="DIR",
        help="write results.json, junit.xml, summary.md and report.html for every call of te_check.assert_correct to "
        f"this folder. Without it, only the case files of failures are saved, in {DEFAULT_FOLDER}",
    )


def pytest_configure(config: pytest.Config) -> None:
    out = config.getoption("te_check_out")
    folder = config.invocation_params.dir / (out or DEFAULT_FOLDER)
    config.pluginmanager.register(CaseFiles(folder))
    # With pytest-xdist the workers judge, and their records reach the controller with each test's report.
    if out and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Reports(folder))


def _record(test: str, op: str, arch: str, number: int, **known: Any) -> dict[str, Any]:
    call = f"#{number + 1}" if number else ""
    return {
        "id": f"{op}/{test}{call}/{arch}/{BACKEND}",
        "op": op,
        "arch": arch,
        "backend": BACKEND,
        "suite": test.partition("::")[0],
        "test": test,
        "scope": "sgpu",
        "execution": "cpu",
        "attempts": 1,
        **known,
    }


class CaseFiles:
    """Watches the verdicts of the running test."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.test, self.calls = folder, "", 0
        self.records: list[dict[str, Any]] = []
        OBSERVERS.append(self.observe)

    def pytest_unconfigure(self) -> None:
        OBSERVERS.remove(self.observe)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.test, self.calls = nodeid, 0

    def observe(self, verdict: Verdict, case_file: BinaryIO) -> None:
        own = {key: it for key, it in verdict.record.items() if it not in ("", None) and key != "attempts"}
        record = _record(self.test, own.pop("op"), own.pop("arch"), self.calls, **own)
        self.calls += 1
        self.records.append(record)
        if verdict.passed:
            return
        words = re.sub(r"\W+", "-", self.test.rpartition("::")[2], flags=re.ASCII).strip("-")[:MOST_NAME_CHARS]
        name = f"cases/{words}-{hashlib.sha256(record['id'].encode()).hexdigest()[:8]}.safetensors"
        try:
            save_copy(case_file, self.folder / name)
        except OSError as error:
            verdict.text += f"\n  its case file could not be saved: {error}"
            return
        record.update(case_file=name, repeat=f"pytest {shlex.quote(self.test)}")
        verdict.text += f"\n  judge it again: te-check check {shlex.quote(os.path.relpath(self.folder / name))}"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        report.te_check_records, self.records = self.records, []


class Reports:
    """Collects the records of a run. Whatever makes pytest fail makes the reports fail too."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.clock, self.started = folder, time.monotonic(), datetime.datetime.now(datetime.timezone.utc)
        self.records: list[dict[str, Any]] = []
        # It holds the folder for the whole run, and a process of its own is not lost with a verdict that runs out of memory.
        self.server = Server()
        try:
            self.server.ask({"request": "begin", "out": str(folder)})
        except CannotJudge as error:
            raise pytest.UsageError(f"--te-check-out: {error}") from error

    def pytest_runtest_logreport(self, report: Any) -> None:
        records = getattr(report, "te_check_records", [])
        failed = [record for record in records if record["status"] != "pass"]
        for record in [] if report.failed else failed:
            reason = getattr(report, "wasxfail", "") or "the test expects this failure"
            record.update(status="known" if record["status"] == "fail" else "skipped", reason=reason)
        self.records.extend(records)
        if report.failed and not failed:
            self._add_crash(report)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._add_crash(report)

    def _add_crash(self, report: Any) -> None:
        error = getattr(getattr(report.longrepr, "reprcrash", None), "message", None) or report.longreprtext
        known = {"status": "fail", "crash": error, "repeat": f"pytest {shlex.quote(report.nodeid)}"}
        self.records.append(_record(f"{report.nodeid}::{report.when}", BACKEND, "cpu", 0, **known))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if (
            exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            or session.shouldstop
            or session.shouldfail
        ):
            self.records.append(_record("the rest", BACKEND, "cpu", 0, status="not_run", reason="pytest stopped early"))
        started = self.started.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        seconds = time.monotonic() - self.clock
        self.server.ask({"request": "report", "started": started, "seconds": seconds, "cases": self.records})

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(f"te-check's reports are in {self.folder}")
