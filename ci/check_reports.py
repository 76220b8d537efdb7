"""Has independent parsers read the reports of a run with every status and hostile text.

Usage: python3 ci/check_reports.py TE_CHECK
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from junitparser import JUnitXml
from markdown_it import MarkdownIt

HOSTILE = "<b>x</b> | ``` *y* [z](u) ]]> \x1b[31m\x08\n::error forged\r\n# title"
OUTCOMES = {
    "pass": [],
    "fail": ["Failure"],
    "ignored": ["Skipped"],
    "known": ["Skipped"],
    "flaky": [],
    "skipped": ["Skipped"],
    "not_run": ["Error"],
}


def suite() -> dict[str, Any]:
    """A command test for each status that a command can have, named after it."""

    def pytest(body: str) -> list[str]:
        script = 'echo "$0" >{tmp}/test_it.py; "$1" -m pytest --junitxml={junit} {tmp}'
        source = f"import os, pytest\ndef test_it(): {body}(os.environ['TEXT'])"
        return ["sh", "-c", script, source, sys.executable]

    fails = ["sh", "-c", 'echo "$TEXT"; exit 1']
    commands = {
        "pass": pytest("print"),
        "fail": pytest("pytest.fail"),
        "ignored": pytest("pytest.fail"),
        "known": fails,
        "flaky": ["sh", "-c", 'echo "$TEXT"; test -e tried || ! touch tried'],
        "skipped": fails,
        "not_run": [HOSTILE],
    }
    policies: dict[str, dict[str, Any]] = {
        "ignored": {"ignore": "mismatch"},
        "known": {"expect": "mismatch"},
        "flaky": {"retries": 1},
        "skipped": {"skip": True},
    }
    return {
        "backends": {"plain": {"env": {"TEXT": HOSTILE}}},
        "tests": [{"name": name, "command": it} for name, it in commands.items()],
        "policies": [
            {"when": {"test": name}, "reason": HOSTILE, **effect}
            for name, effect in policies.items()
        ],
    }


def check_junit(path: Path) -> None:
    cases = [case for suite in JUnitXml.fromfile(str(path)) for case in suite]
    by_name = {case.name: case for case in cases}
    assert len(by_name) == len(cases) == len(OUTCOMES) + 3, list(by_name)
    for suite in JUnitXml.fromfile(str(path)):
        kinds = [type(outcome).__name__ for case in suite for outcome in case.result]
        counted = [kinds.count(kind) for kind in ("Failure", "Error", "Skipped")]
        assert [suite.failures, suite.errors, suite.skipped] == counted, suite.name
    for status, expected in OUTCOMES.items():
        outcomes = by_name[f"command/{status}/cpu/plain"].result
        assert [type(outcome).__name__ for outcome in outcomes] == expected, status
        for outcome in outcomes:
            assert "<b>x</b> | ```" in (outcome.text or ""), status


def check_markdown(path: Path) -> None:
    html = MarkdownIt("commonmark").enable("table").render(path.read_text())
    assert "&lt;b&gt;x&lt;/b&gt; | ``` *y* [z](u)" in html
    for markup in ("<b>", "<em>", "<a ", "<h1>title", "\x1b"):
        assert markup not in html, markup
    assert html.count("<td>") == 2 * len(OUTCOMES)


def check_log(log: str) -> None:
    commands = [line for line in log.splitlines() if line.lstrip().startswith("::")]
    starts = [line.split("=")[0] for line in commands]
    assert starts == 2 * ["::error title"] + 2 * ["::warning title"], commands
    assert all("<b>x</b>" in line for line in commands), commands
    assert "%0A  ::error forged" in log and "\x1b" not in log


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "suite.yaml").write_text(json.dumps(suite()))
        options = "run --suite suite.yaml --arch cpu --backend plain --out out"
        github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "step.md"}
        run = subprocess.run(
            [Path(sys.argv[1]).resolve(), *options.split()],
            cwd=folder,
            env={"PATH": os.environ["PATH"], **github},
            capture_output=True,
            text=True,
            check=False,
        )
        assert run.returncode == 2 and "Reports are in" in run.stdout, run
        cases = json.loads((folder / "out/results.json").read_text())["cases"]
        assert [case["status"] for case in cases] == list(OUTCOMES), run.stdout
        check_junit(folder / "out/junit.xml")
        check_markdown(folder / "step.md")
        check_log(run.stdout + run.stderr)
    print("The JUnit, the Markdown and the annotations hold every status as text.")


if __name__ == "__main__":
    main()
