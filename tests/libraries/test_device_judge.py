"""A formula gets the same verdict on the device as on the CPU. Without a GPU, the device is emulated."""

import os

import pytest
import te_check
import torch
import torch.nn.functional as F
from te_check.server import SERVER
from test_operations import CASES

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TAKEN = {
    "gated-mlp": (
        lambda x, up, down: (F.silu(x @ up) * (x @ up)) @ down / 99,
        [(40, 48), (48, 70), (70, 33)],
    ),
    "softmax": (lambda x: x.float().softmax(-1).to(x.dtype), [(30, 200)]),
}
#: Each compiles kernels of its own, so only ci/nightly.sh takes them all.
FORMULAS = {**CASES, **TAKEN} if os.environ.get("TE_CHECK_ALL_FORMULAS") else TAKEN


@pytest.fixture
def judge_on(monkeypatch):
    def judge(place, *call, fault=""):
        monkeypatch.setenv("TE_CHECK_JUDGE", place)
        monkeypatch.setenv("TE_CHECK_FAULT_IN_JUDGE", fault)
        SERVER.close()
        return te_check.judge(*call, arch="sm90")

    yield judge
    SERVER.close()


def call_of(name):
    formula, shapes = FORMULAS[name]
    torch.manual_seed(0)
    args = [torch.randn(shape).bfloat16() for shape in shapes]
    # This makes the GPU known to te-check.
    torch.zeros(1, device=DEVICE)
    return formula(*[it.clone() for it in args]), formula, *args


@pytest.mark.parametrize("name", FORMULAS)
def test_both_give_the_same_verdict(judge_on, name):
    cpu, device = (judge_on(place, *call_of(name)) for place in ("cpu", "device"))
    assert cpu.grade == device.grade
    assert cpu.record.get("warnings") == device.record.get("warnings")
    for own, other in zip(cpu.record["outputs"], device.record["outputs"]):
        assert own["share"] == pytest.approx(other["share"], abs=0.05)
    assert cpu.record["judged_on"] == "cpu"
    if name in TAKEN:
        assert device.record["judged_on"] == ("emu" if DEVICE == "cpu" else "gpu")


def test_a_wrong_element_and_a_small_bias_fail_as_on_the_cpu(judge_on):
    got, *rest = call_of("softmax")
    one_wrong = got.clone()
    one_wrong[17, 100] *= 1.03
    for wrong in (one_wrong, got * 1.004):
        cpu, device = (judge_on(place, wrong, *rest) for place in ("cpu", "device"))
        assert not device.passed and str(device) == str(cpu)


def test_a_fault_in_the_devices_judge_is_noticed(judge_on):
    fault = "steps.cu\nat < lesser(start + Rows::kRun,\nat < lesser(start + 7,"
    verdict = judge_on("device", *call_of("softmax"), fault=fault)
    assert verdict.passed and verdict.record["judged_on"] == "cpu"
    assert "the device and the CPU disagree" in str(verdict)
