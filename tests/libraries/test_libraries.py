"""The adapters that need PyTorch and JAX. ci/check-libraries.sh runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "adapters"))
from te_check import save_case


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def te_check(*arguments):
    command = [os.environ["TE_CHECK"], *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def run(problems, *flags):
    cases = [f"{problem}/normal/s0/cpu/torch" for problem in problems]
    ran = te_check("run", "--jobs", "1", *flags, "--case", *cases)
    results = Path("te-check-results/results.json")
    assert results.exists(), ran.stderr
    return json.loads(results.read_text())["cases"]


def test_a_backend_runs_its_own_path_or_none():
    plain, biased = "attention_bwd/f32/1x9x9x2x8", "/bias_type=post_scale"
    records = run([plain, plain + biased], "--backend", "torch-flash,torch-math")
    assert [(record["status"], record.get("path")) for record in records] == [
        ("pass", "flash"),
        ("pass", "math"),
        ("unsupported", None),
        ("pass", "math"),
    ]


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        ("torch-cudnn", "needs a GPU"),
        ("te-torch", "pip install 'transformer_engine"),
        ("te-jax", "pip install 'transformer_engine"),
    ],
)
def test_a_backend_that_cannot_work_here_says_why(backend, message):
    ran = te_check("run", "--backend", backend, "--arch", "cpu", "--level", "1")
    assert (ran.returncode, message in ran.stderr) == (2, True), ran.stderr


def test_jax_passes_a_case_of_each_op():
    problems = [
        "quantize/bf16/9x17/direction=both",
        "dequantize/e4m3/9x17",
        "transpose/e4m3/9x17/layout=padded",
        "activation_fwd/bf16/9x17/act=swiglu",
        "activation_bwd/f16/9x17",
        "layernorm_fwd/bf16/9x17",
        "rmsnorm_fwd/f32/9x17",
        "softmax_fwd/bf16/1x2x9x17/mask=arbitrary",
        "softmax_bwd/bf16/1x2x9x17",
        "cross_entropy/bf16/9x17/reduction=mean,ignored=some",
        "gemm/bf16/9x17x8/epilogue=bias_gelu",
        "grouped_gemm/bf16/9x16x8/groups=4+0+5",
        "attention_fwd/f32/2x9x17x2x8/mask=causal,format=thd,lengths=ragged",
        "attention_bwd/bf16/2x9x9x2x8/packing=h3d",
    ]
    records = run(problems, "--backend", "jax")
    assert [record["id"] for record in records if record["status"] != "pass"] == []


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("import torch\ndef transpose(x, y): y.copy_(x.T)", "pass"),
        ("import torch\ndef transpose(x): return x.as_strided((7, 5), (1, 7))", "fail"),
        ("import numpy\ndef transpose(x): return x.T", "pass"),
        ("import jax\ndef transpose(x): return x.T", "pass"),
        ("import numpy\ndef transpose(x): return x", "fail"),
    ],
)
def test_a_function_gets_the_tensors_of_what_it_imports(source, status):
    Path("kernel.py").write_text(source)
    (record,) = run(["transpose/bf16/5x7/layout=unaligned"], "--adapter", "kernel.py")
    assert record["status"] == status, record


@pytest.mark.parametrize(("eps", "code"), [(0.5, 0), (1e-5, 1)])
def test_a_case_saved_from_pytorch_is_judged_by_its_parameters(eps, code):
    x = torch.linspace(-1, 2, 24 * 6).bfloat16().view(24, 2, 3).permute(2, 1, 0)
    gamma = torch.linspace(1, 2, 24).bfloat16().requires_grad_()
    y = torch.rms_norm(x.float(), [24], gamma.float(), 0.5).bfloat16()
    tensors = {"x": x, "gamma": gamma, "y": y, "rsigma": None}
    save_case("case.safetensors", "rmsnorm_fwd", tensors, eps=eps)
    assert te_check("check", "case.safetensors").returncode == code


def test_a_case_is_saved_from_jax_and_a_bad_one_replaces_nothing():
    x = jnp.arange(12).reshape(3, 4).astype(jnp.float8_e4m3fn)
    save_case("case.safetensors", "transpose", {"x": x, "y": x.T})
    with pytest.raises(TypeError, match="`x` is complex64"):
        save_case("case.safetensors", "transpose", {"x": torch.ones(1).cfloat()})
    assert te_check("check", "case.safetensors").returncode == 0
