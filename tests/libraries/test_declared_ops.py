"""Ops that an adapter declares with `@te_check.op`, under each command of te-check."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/adapters/formula_ops.py"
ADAPTER = """
import ctypes
import os, te_check, torch

@te_check.op(x="rows 2*cols", scale="f32 rows 1")
def gated(x, scale, swap=False):
    gate, up = x.float().chunk(2, -1)[:: -1 if swap else 1]
    return {"y": (gate.sigmoid() * up * scale).to(x.dtype), "top": up.amax(-1)}

@gated.kernel
def mine(x, scale, swap, y, top):
    for name, result in gated(x, scale, swap).items():
        {"y": y, "top": top}[name].copy_(result)
    bug = os.environ.get("BUG")
    if bug == "tail" and y.shape[1] > 32:
        y[:, 32:] = 0
    if bug == "rounds":
        gate, up = x.chunk(2, -1)
        y.copy_(gate.sigmoid().float() * up.float() * scale)
    if bug == "strays":
        ctypes.memset(y.data_ptr() + y.nbytes, 1, 2)
"""
CASE = "gated/bf16,scale=f32/9x100/normal/s0/cpu/adapter"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.py").write_text(ADAPTER)


def te_check(*arguments, bug=""):
    command = [os.environ["TE_CHECK"], *arguments]
    environment = {**os.environ, "BUG": bug, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
        env=environment,
    )


def run(*arguments, bug=""):
    ran = te_check("run", "--jobs", "1", *arguments, bug=bug)
    results = Path("te-check-results/results.json")
    return ran, json.loads(results.read_text())["cases"] if results.exists() else []


def test_a_declared_op_needs_no_suite():
    ran, cases = run(
        "--adapter",
        str(EXAMPLE),
        "--arch",
        "cpu",
        "--level",
        "2",
        "--filter",
        "llama_rmsnorm",
    )
    assert ran.returncode == 0, ran.stdout
    passed = [case for case in cases if case["status"] == "pass"]
    assert {case["dtype"] for case in passed} == {"bf16", "f16", "f32"}
    assert {case["layout"] for case in passed} == {"contiguous", "padded", "unaligned"}
    assert {"integers", "special", "offset"} <= {case["fill"] for case in passed}
    assert {1, 129, 4099} <= {case["shape"]["cols"] for case in passed}


def test_a_function_makes_an_input_that_no_fill_can():
    ran, cases = run(
        "--adapter",
        str(EXAMPLE),
        "--arch",
        "cpu",
        "--level",
        "1",
        "--filter",
        "paged_decode",
    )
    assert ran.returncode == 0 and {case["status"] for case in cases} == {"pass"}, (
        ran.stdout
    )
    Path("b.py").write_text(EXAMPLE.read_text().replace(">= lengths", "> lengths"))
    ran, _ = run("--adapter", "b.py", "--case", cases[0]["id"])
    assert ran.returncode == 1, ran.stdout


def test_a_failure_is_graded_and_its_case_file_needs_no_python():
    ran, [case] = run("--adapter", "a.py", "--case", CASE, bug="rounds")
    assert (ran.returncode, case["failures"][0]["grade"]) == (1, "imprecise"), (
        ran.stdout
    )
    assert "passes if `gate.sigmoid()` (a.py:8) may be rounded to bf16" in ran.stdout
    checked = subprocess.run(
        [os.environ["TE_CHECK"], "check", f"te-check-results/{case['case_file']}"],
        env={},
        capture_output=True,
        text=True,
        check=False,
    )
    assert checked.returncode == 1 and "imprecise: passes if" in checked.stdout, (
        checked.stderr
    )


def test_a_suite_can_name_the_op_and_the_guards_apply():
    Path("s.yaml").write_text(
        "backends: {mine: {adapter: a.py}}\n"
        "tests: [{op: gated, dtype: f16, shape: {rows: 5, cols: 33}, params: {swap: [true, false]}}]\n"
    )
    ran, cases = run(
        "--suite", "s.yaml", "--backend", "mine", "--arch", "cpu", bug="strays"
    )
    assert [(case["params"], case["kind"]) for case in cases] == [
        ({"swap": it}, "memory") for it in (True, False)
    ], ran.stdout


def test_shrink_and_explain_take_the_op():
    shrunk = te_check("shrink", CASE, "--adapter", "a.py", bug="tail")
    assert "/1x33/" in shrunk.stdout, shrunk.stdout
    explained = te_check("explain", CASE, "--adapter", "a.py", bug="tail")
    assert "allowed" in explained.stdout and "wrong" in explained.stdout, (
        explained.stdout
    )


def test_bisect_names_the_commit_that_broke_the_kernel():
    def commit(subject):
        Path("repo/a.py").write_text(
            ADAPTER.replace('os.environ.get("BUG")', repr(subject.split()[0]))
            + f"# {subject}\n"
        )
        git = [
            "git",
            "-C",
            "repo",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
        ]
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "--quiet", "--message", subject], check=True)

    subprocess.run(["git", "init", "--quiet", "repo"], check=True)
    for subject in ("right first", "tail is dropped", "tail again"):
        commit(subject)
    os.chdir("repo")
    found = te_check(
        "bisect",
        "--good",
        "HEAD~2",
        "--bad",
        "HEAD",
        "--case",
        CASE,
        "--adapter",
        "a.py",
    )
    assert "tail is dropped" in found.stdout.rsplit("first bad", 1)[-1], found.stdout


def test_a_formula_that_updates_an_input_in_place_gets_that_buffer():
    Path("b.py").write_text(
        "import os, te_check, torch\n"
        "@te_check.op(p='f32 n', g='n', frozen=lambda n: torch.rand(n) < 0.3)\n"
        "def step(p, g, frozen, lr=0.1):\n    return {'p': p.sub_(lr * g.float() * ~frozen)}\n"
        "@step.kernel\n"
        "def mine(p, g, frozen, lr):\n    if not os.environ['BUG']: p[~frozen] -= lr * g[~frozen].float()\n"
    )
    flags = ("--adapter", "b.py", "--case", "step/bf16,p=f32/300/normal/s0/cpu/adapter")
    assert [run(*flags, bug=bug)[0].returncode for bug in ("", "idle")] == [0, 1]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("@gated.kernel\n", "", "gated has no kernel"),
        (
            "gate.sigmoid() * up * scale).to",
            "gate.lgamma() * up * scale).to",
            "uses aten.lgamma at a.py:8",
        ),
        ("gated", "rmsnorm_fwd", "there is already an op called `rmsnorm_fwd`"),
        ('scale="f32 rows 1"', 'weight="rows"', "gated has no argument `weight`"),
    ],
)
def test_an_op_that_cannot_be_judged_is_no_pass(old, new, words):
    Path("a.py").write_text(ADAPTER.replace(old, new))
    ran, _ = run("--adapter", "a.py", "--case", CASE)
    assert ran.returncode == 2 and words in ran.stdout, ran.stdout


def test_an_op_that_is_declared_out_of_sight_is_not_passed_over():
    shutil.move("a.py", "ops.py")
    Path("a.py").write_text("import ops\ndef transpose(x, y): y[...] = x.T\n")
    ran, _ = run("--adapter", "a.py", "--arch", "cpu", "--level", "1")
    assert ran.returncode == 2 and "declares the op `gated`" in ran.stdout, ran.stdout
