"""The pytest plugin, in runs of pytest of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest, te_check, torch
x = torch.linspace(-3, 3, 200).bfloat16()

def test_right():
    te_check.assert_correct(x.exp(), torch.exp, x)
    te_check.assert_correct(x.tanh(), torch.tanh, x)

@pytest.mark.parametrize("factor", ["1.1/x"])
def test_wrong(factor):
    te_check.assert_correct(x.exp() * 1.1, torch.exp, x)

@pytest.mark.xfail(reason="a known fault")
def test_known():
    te_check.assert_correct(-x.exp(), torch.exp, x)

def test_crash():
    raise RuntimeError("an illegal memory access")
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("test_kernel.py").write_text(TESTS)


def run_pytest(*flags):
    command = [sys.executable, "-m", "pytest", "-p", "te_check.pytest_plugin", *flags]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(
        command, capture_output=True, text=True, check=False, env=environment
    )


def test_a_failure_leaves_a_case_file_that_check_fails_too():
    ran = run_pytest("-k", "right or wrong")
    [case_file] = Path("te-check-results/cases").iterdir()
    assert (
        f"te-check check {case_file}" in ran.stdout
        and "200 of 200 elements are wrong" in ran.stdout
    ), ran.stdout
    assert (
        subprocess.run(
            [os.environ["TE_CHECK"], "check", case_file], check=False
        ).returncode
        == 1
    )


@pytest.mark.parametrize(
    "flags", [(), ("-p", "xdist.plugin", "-n", "1")], ids=["alone", "xdist"]
)
def test_the_reports_hold_every_verdict_and_every_other_failure(flags):
    ran = run_pytest("--te-check-out", "out", *flags)
    cases = json.loads(Path("out/results.json").read_text())["cases"]
    assert [(case["id"], case["status"], case.get("kind")) for case in cases] == [
        ("exp/test_kernel.py::test_right/cpu/pytest", "pass", None),
        ("tanh/test_kernel.py::test_right#2/cpu/pytest", "pass", None),
        ("exp/test_kernel.py::test_wrong[1.1/x]/cpu/pytest", "fail", "mismatch"),
        ("exp/test_kernel.py::test_known/cpu/pytest", "known", "mismatch"),
        ("pytest/test_kernel.py::test_crash::call/cpu/pytest", "fail", "crash"),
    ], ran.stdout
    assert Path("out", cases[2]["case_file"]).exists()
    assert all(
        Path("out", name).exists()
        for name in ("junit.xml", "summary.md", "report.html")
    )


def test_a_run_that_stops_early_leaves_no_green_reports():
    Path("test_kernel.py").write_text(
        TESTS.split("@pytest")[0] + "def test_stop():\n    raise KeyboardInterrupt\n"
    )
    run_pytest("--te-check-out", "out")
    assert "INCOMPLETE" in Path("out/summary.md").read_text()
