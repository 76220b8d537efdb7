"""Case files in the forms in which PyTorch programs have their tensors."""

import json
import os
import subprocess

import pytest
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import save_file

BF16 = torch.bfloat16


def randn(*shape, dtype=torch.float32):
    return torch.randn(
        *shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape))
    ).to(dtype)


@pytest.fixture
def check(tmp_path):
    def run(op, tensors, params=None, command="check", **metadata):
        path = tmp_path / "case.safetensors"
        metadata = {"op": op, "params": json.dumps(params or {}), **metadata}
        save_file(
            {name: it.contiguous().clone() for name, it in tensors.items()},
            path,
            metadata,
        )
        words = [os.environ["TE_CHECK"], command, path]
        ran = subprocess.run(
            words, capture_output=True, text=True, check=False, cwd=tmp_path
        )
        return ran.returncode, ran.stdout + ran.stderr

    return run


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def forms():
    a, b = randn(2, 3, 8, 16), randn(2, 3, 16, 5)
    yield "batched", "gemm", {"a": a, "b": b, "d": a @ b}, {}
    yield "batched and broadcast", "gemm", {"a": a, "b": b[0], "d": a @ b[0]}, {}
    yield (
        "batched, transposed",
        "gemm",
        {"a": a.mT, "b": b.mT, "d": a @ b},
        {"trans_a": True, "trans_b": True},
    )
    x, gamma, weight, dy = randn(2, 6, 32), randn(32), randn(7, 32), randn(2, 6, 7)
    yield (
        "no beta",
        "layernorm_fwd",
        {"x": x, "gamma": gamma, "y": F.layer_norm(x, [32], gamma)},
        {},
    )
    yield (
        "no bias",
        "linear_fwd",
        {"x": x, "weight": weight, "y": F.linear(x, weight)},
        {},
    )
    gradients = {"dweight": dy.flatten(0, 1).T @ x.flatten(0, 1), "dx": dy @ weight}
    yield (
        "no dbias",
        "linear_bwd",
        {"x": x, "weight": weight, "dy": dy, **gradients},
        {},
    )
    wide = {"x": x.double() / 3, "gamma": gamma.double()}
    yield (
        "f64",
        "rmsnorm_fwd",
        {**wide, "y": F.rms_norm(wide["x"], [32], wide["gamma"], 1e-5)},
        {},
    )

    q, k, v = randn(2, 3, 8, 16), randn(2, 3, 9, 16), randn(2, 3, 9, 16) + 1
    angles = torch.outer(torch.arange(12.0), 0.5 ** torch.arange(8.0))
    cos, sin = (it(torch.cat([angles, angles], -1)) for it in (torch.cos, torch.sin))
    y, heads_first = rotate(q, cos[:8], sin[:8]), {"format": "bhsd"}
    yield (
        "tables",
        "rope_fwd",
        {"x": q, "cos": cos[None, :8], "sin": sin[None, :8], "y": y},
        heads_first,
    )
    yield (
        "long half tables",
        "rope_fwd",
        {"x": q, "cos": cos[:, :8], "sin": sin[:, :8], "y": y},
        heads_first,
    )
    partly = {
        "x": torch.cat([q, q], -1),
        "cos": cos,
        "sin": sin,
        "y": torch.cat([y, q], -1),
    }
    yield "partial tables", "rope_fwd", partly, heads_first
    yield (
        "angles",
        "rope_fwd",
        {"x": q, "freqs": torch.cat([angles, angles], -1), "y": y},
        heads_first,
    )
    yield (
        "tables backward",
        "rope_bwd",
        {"dy": q, "cos": cos, "sin": sin, "dx": rotate(q, cos[:8], -sin[:8])},
        heads_first,
    )

    for shape in [(2, 1, 1, 9), (8, 9), (3, 8, 9), (2, 9)]:
        hidden = (randn(*shape) > 0.5) & (torch.arange(9) > 0)
        wide = hidden[:, None, None] if shape == (2, 9) else hidden
        o = F.scaled_dot_product_attention(q, k, v, ~wide)
        yield (
            f"mask {shape}",
            "attention_fwd",
            {"q": q, "k": k, "v": v, "mask": hidden, "o": o},
            heads_first,
        )
        scores = q @ k.mT
        yield (
            f"softmax {shape}",
            "softmax_fwd",
            {
                "x": scores,
                "mask": hidden,
                "y": scores.masked_fill(wide, -torch.inf).softmax(-1),
            },
            {},
        )


@pytest.mark.parametrize(
    ("op", "tensors", "params"), [pytest.param(*it[1:], id=it[0]) for it in forms()]
)
def test_a_right_file_passes_and_fails_with_one_wrong_element(
    check, op, tensors, params
):
    code, text = check(op, tensors, params)
    assert code == 0, text
    name, output = list(tensors.items())[-1]
    wrong = output.clone().contiguous()
    wrong.view(-1)[wrong.abs().argmax()] *= 1.001
    code, text = check(op, {**tensors, name: wrong}, params)
    assert code == 1, text


def test_a_bias_under_another_name_is_not_taken_for_zero(check):
    x, weight = randn(6, 32), randn(7, 32)
    code, text = check(
        "linear_fwd",
        {"x": x, "weight": weight, "b": randn(7), "y": F.linear(x, weight)},
    )
    assert code == 2 and "call it `bias`" in text


def test_a_file_that_fails_wholesale_is_told_the_reading_that_would_pass(check):
    q, k, v = (randn(2, 4, 12, 16) * it for it in (1, -0.5, 2))
    tensors = {"q": q, "k": k.flip(2), "v": v.flip(3)}
    code, text = check(
        "attention_fwd",
        {**tensors, "o": F.scaled_dot_product_attention(*tensors.values())},
    )
    assert (
        code == 1
        and '{"format":"bhsd"} in `params`, which has heads before tokens' in text
    )

    keeps = (randn(12, 12) > 0) | torch.eye(12, dtype=torch.bool)
    o = F.scaled_dot_product_attention(*tensors.values(), keeps)
    code, text = check(
        "attention_fwd", {**tensors, "mask": keeps, "o": o}, {"format": "bhsd"}
    )
    assert code == 1 and "save `~mask`" in text

    code, text = check("attention_fwd", {**tensors, "o": o}, {"format": "bhsd"})
    assert code == 1 and "would pass" not in text

    shorter = {"q": q[:, :, :5], "k": k, "v": v}
    code, text = check(
        "attention_fwd",
        {**shorter, "o": F.scaled_dot_product_attention(*shorter.values())},
    )
    assert code == 2 and 'would fit with {"format":"bhsd"}' in text


def test_a_setting_in_a_frameworks_spelling_or_place_is_told_what_to_write(check):
    x = randn(1, 4, 2, 8)
    code, text = check("attention_fwd", dict.fromkeys("qkvo", x), {"is_causal": True})
    assert code == 2 and 'write {"mask":"causal"} in `params`' in text
    code, text = check("attention_fwd", dict.fromkeys("qkvo", x), is_causal="True")
    assert code == 2 and 'write {"mask":"causal"} there' in text
    code, text = check("rmsnorm_fwd", {"x": x, "gamma": randn(8), "y": x}, eps="1e-6")
    assert code == 2 and 'write {"eps":1e-6} there' in text
    code, text = check("torch.nn.functional.layer_norm", {"x": x})
    assert code == 2 and "write `layernorm_fwd`" in text


def test_explain_and_shrink_take_a_file(check, tmp_path):
    a, b = randn(64, 48), randn(48, 40)
    d = a @ b
    d[37, 11] += 0.01
    code, text = check("gemm", {"a": a, "b": b, "d": d}, command="explain")
    assert code == 1 and "exact value at [37, 11]" in text and "= reach" in text
    code, text = check("gemm", {"a": a, "b": b, "d": d}, command="shrink")
    assert code == 0, text
    with safe_open(tmp_path / text.splitlines()[-1], "pt") as shrunk:
        assert torch.equal(shrunk.get_tensor("a"), a[37:38]) and shrunk.get_tensor(
            "d"
        ).tolist() == [[d[37, 11].item()]]
    assert check("gemm", {"a": a, "b": b, "d": a @ b}, command="shrink")[0] == 2
