"""`te_check.watch` on a small transformer, with faults planted in one layer."""

import copy
import json
import math
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
import te_check
import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, TOKENS, VOCABULARY = 256, 4, 24, 96


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x):
        wide = x.float()
        return self.weight * (
            wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        ).to(x.dtype)


def sharpened(x):
    return 3 * x


class Attention(nn.Module):
    scale = (WIDTH // HEADS) ** -0.5

    def __init__(self):
        super().__init__()
        self.qkv, self.out = (
            nn.Linear(WIDTH, 3 * WIDTH),
            nn.Linear(WIDTH, WIDTH, bias=False),
        )

    def forward(self, x):
        q, k, v = (
            sharpened(self.qkv(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        )
        return self.out(
            F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=self.scale)
            .transpose(1, 2)
            .flatten(2)
        )


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention, self.dropout = Norm(), Attention(), nn.Dropout(0.1)
        self.up, self.down = (
            nn.Linear(WIDTH, WIDTH, bias=False),
            nn.Linear(WIDTH, WIDTH, bias=False),
        )

    def forward(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.dropout(self.down(F.gelu(self.up(x))))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.layers = (
            nn.Embedding(VOCABULARY, WIDTH),
            nn.ModuleList(Block() for _ in range(2)),
        )
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids):
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x)
        return F.cross_entropy(
            self.head(self.norm(x)).float().flatten(0, 1), ids.roll(-1).flatten()
        )


def made(dtype=torch.bfloat16):
    torch.manual_seed(0)
    return Model().to(dtype), torch.randint(VOCABULARY // 4, (2, TOKENS))


def step(model, ids, **options):
    with te_check.watch(model, quiet=True, **options) as watched:
        model(ids).backward()
    return watched


def run(*words):
    ran = subprocess.run(
        [os.environ["TE_CHECK"], *map(str, words)],
        capture_output=True,
        text=True,
        check=False,
    )
    return ran.returncode, ran.stdout + ran.stderr


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("optimizer", [{}, {"foreach": True}, {"fused": True}], ids=str)
def test_a_stock_step_passes_and_keeps_every_bit(dtype, optimizer):
    def train(watch):
        model, ids = made(dtype)
        adam = torch.optim.AdamW(model.parameters(), **optimizer)
        with watch(model) as watched:
            for _ in range(2):
                model(ids).backward()
                adam.step()
                adam.zero_grad()
        return watched, [*model.parameters(), torch.rand(1)]

    watched, parameters = train(
        lambda model: te_check.watch(model, quiet=True, first=2)
    )
    assert watched.passed, str(watched)
    assert all(map(torch.equal, parameters, train(lambda _: torch.enable_grad())[1]))
    assert {
        it["call"]["phase"] for it in watched.records if it["status"] == "pass"
    } == {"forward", "backward", "optimizer"}


class WrongRow(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return F.linear(x, weight)

    @staticmethod
    def backward(context, dy):
        x, weight = context.saved_tensors
        dweight = dy.flatten(0, 1).T @ x.flatten(0, 1)
        dweight[7] = dweight[8]
        return dy @ weight, dweight


def norm_over_n_minus_1(self, x):
    wide = x.float()
    return self.weight * (
        wide * torch.rsqrt(wide.pow(2).sum(-1, keepdim=True) / (WIDTH - 1) + 1e-6)
    ).to(x.dtype)


def summed_in_parts(self, x):
    return sum(F.linear(a, b) for a, b in zip(x.chunk(4, -1), self.weight.chunk(4, -1)))


def plant(module, forward):
    module.forward = forward.__get__(module)


FAULTS = {
    "layers.1.norm": lambda it: plant(it, norm_over_n_minus_1),
    "layers.0.attention": lambda it: setattr(it, "scale", 1.01 * it.scale),
    "layers.1.down": lambda it: plant(it, summed_in_parts),
    "layers.0.up": lambda it: plant(it, lambda self, x: WrongRow.apply(x, self.weight)),
}


@pytest.mark.parametrize("path", FAULTS)
def test_a_planted_fault_is_blamed_on_its_module_alone(path, tmp_path):
    model, ids = made()
    reference = copy.deepcopy(model)
    FAULTS[path](model.get_submodule(path))
    watched = step(model, ids, reference=reference, out=tmp_path)
    failed = [it for it in watched.records if it["status"] == "fail"]
    assert not watched.passed and {it["call"]["module"] for it in failed} == {path}, (
        str(watched)
    )
    assert not [it for it in watched.records if it["status"] == "not_run"], str(watched)
    assert run("check", tmp_path / failed[0]["case_file"])[0] == 1
    assert run("explain", tmp_path / failed[0]["case_file"])[0] == 1
    assert path in (tmp_path / "junit.xml").read_text()


def test_a_copy_of_the_same_model_blames_nothing():
    model, ids = made()
    watched = step(model, ids, reference=copy.deepcopy(model))
    assert watched.passed, str(watched)


def test_a_function_is_judged_against_its_formula_and_its_case_file_shrinks(tmp_path):
    def kernel(x, weight):
        y = F.silu(x @ weight)
        return y + (torch.arange(len(x))[:, None] == 21) * 0.01

    function = te_check.watched(kernel, lambda x, weight: F.silu(x @ weight))
    torch.manual_seed(0)
    x, weight = torch.randn(32, 32), torch.randn(32, 32)
    with te_check.watch(quiet=True, out=tmp_path) as watched:
        function(x, weight)
    (failed,) = [it for it in watched.records if it["status"] == "fail"]
    code, text = run(
        "shrink", tmp_path / failed["case_file"], "--out", tmp_path / "small"
    )
    assert code == 0 and "f32 1x32" in text, text


def test_a_block_in_which_nothing_was_judged_does_not_pass():
    model, ids = made()
    with te_check.watch(model, quiet=True) as watched:
        pass
    assert not watched.passed
    watched = step(model, ids, modules="layer.0")
    assert not watched.passed and "no call matched `layer.0`" in str(watched)


def test_it_can_be_held_to_modules_ops_and_steps():
    model, ids = made()
    with te_check.watch(
        model, quiet=True, modules="layers.1", ops=["mm", "attention_*"], steps=1
    ) as watched:
        for _ in range(3):
            model(ids).backward()
    calls = {
        (it["op"], it["call"]["module"][:8], it["call"]["step"])
        for it in watched.records
    }
    assert watched.passed and calls == {
        (op, "layers.1", 1) for op in ("mm", "attention_fwd", "attention_bwd")
    }


def test_the_first_call_that_overflows_is_named():
    model, ids = made(torch.float16)
    with torch.no_grad():
        model.layers[1].up.weight.mul_(4e5).clamp_(-6e4, 6e4)
    assert step(model, ids).first_non_finite.startswith("mm/layers.1.up/forward")


def test_a_kernel_that_pytorch_does_not_dispatch_is_counted():
    def unseen(self, x):
        y = torch.empty_like(x)
        y.numpy()[...] = x.detach().numpy()
        return y

    model, ids = made(torch.float32)
    plant(model.layers[0].norm, unseen)
    watched = step(model, ids)
    assert [
        it["call"]["module"] for it in watched.records if it["op"] == "unseen_kernel"
    ] == ["layers.0.norm"]
    assert "unseen_kernel" in str(watched)


def test_a_triton_kernel_that_works_in_place_is_counted(monkeypatch):
    class JITFunction:
        """As much of Triton as `watch` knows."""

        def __init__(self, fn):
            self.fn = fn

        def run(self, *args, grid, warmup):
            self.fn(*args)

    def double(x):
        x.detach().numpy()[...] *= 2

    def forward(self, x):
        y = x.clone()
        JITFunction(double).run(y, grid=(1,), warmup=False)
        return y

    monkeypatch.setitem(
        sys.modules,
        "triton.runtime.jit",
        types.SimpleNamespace(JITFunction=JITFunction),
    )
    model, ids = made(torch.float32)
    reference, plain_run = copy.deepcopy(model), JITFunction.run
    plant(model.layers[0].norm, forward)
    assert "the Triton kernel double ran" in str(step(model, ids))
    assert JITFunction.run is plain_run
    failed = [
        it
        for it in step(model, ids, reference=reference).records
        if it["status"] == "fail"
    ]
    assert {it["call"]["module"] for it in failed} == {"layers.0.norm"}


def test_a_function_that_a_library_replaced_is_judged_against_the_original(monkeypatch):
    model, ids = made(torch.float32)
    reference = copy.deepcopy(model)
    # The copy's attention now calls this too.
    monkeypatch.setattr(sys.modules[__name__], "sharpened", torch.neg)
    failed = [
        it
        for it in step(model, ids, reference=reference).records
        if it["status"] == "fail"
    ]
    assert {it["call"]["module"] for it in failed} == {
        "layers.0.attention",
        "layers.1.attention",
    }


def test_the_records_do_not_grow_with_the_steps():
    model, ids = made(torch.float32)
    counts = []
    for steps in (1, 3):
        with te_check.watch(model, quiet=True, ops="mm") as watched:
            for _ in range(steps):
                model(ids).backward()
        counts.append(len(watched.records))
    assert counts[0] == counts[1] > 0


def test_ranks_are_merged_and_diff_names_the_first_call_whose_error_grew(
    tmp_path, monkeypatch
):
    model, ids = made(torch.float32)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        assert step(model, ids, ops="mm", out=tmp_path / "job").passed
    assert run("merge", tmp_path / "job/rank0", "--out", tmp_path / "half")[0] == 2
    code, text = run("merge", tmp_path / "job", "--out", tmp_path / "whole")
    assert code == 0, text
    monkeypatch.setenv("WORLD_SIZE", "1")

    def with_error(name, ulps):
        function = te_check.watched(
            lambda x: (x.double().exp() * (1 + ulps * 2**-23)).float(), torch.exp
        )
        with te_check.watch(quiet=True, out=tmp_path / name) as watched:
            function(torch.linspace(0, 1, 4096) + math.pi)
        assert watched.passed, str(watched)

    with_error("before", 0)
    with_error("after", 1.2)
    assert (
        "the first call whose error grew"
        in run("diff", tmp_path / "before", tmp_path / "after")[1]
    )
    assert (
        json.loads(Path(tmp_path / "after/results.json").read_text())["cases"][0][
            "call"
        ]["phase"]
        == "forward"
    )
