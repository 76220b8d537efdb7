"""Times whole cases of a large model's size against the same validation in PyTorch, with its reference in f64 on the GPU.

The shapes are those of Llama 3 70B. It needs an NVIDIA GPU, and a Python with PyTorch.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional

HERE = Path(__file__).resolve().parent
GB = 1e9
HEAD_DIM = 128
#: A case meets its target if it takes at most so many times the peer's time, or less than so many seconds.
MOST_TIMES, ENOUGH_SECONDS = 5, 0.1


def validate(
    formula: Callable[..., Any], *shapes: tuple[int, ...], atol: float
) -> None:
    """Draws bf16 inputs, and compares what `formula` gives for them with what it gives in f64."""
    inputs = [torch.randn(it, dtype=torch.bfloat16, device="cuda") for it in shapes]
    expected = formula(*(x.double() for x in inputs)).bfloat16()
    torch.testing.assert_close(formula(*inputs), expected, rtol=0.05, atol=atol)


def causal(q: Any, k: Any, v: Any) -> Any:
    return functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    )


def validate_attention(tokens: int, heads: int, kv_heads: int, backward: bool) -> None:
    """In f64 PyTorch stores all scores, so the reference takes one head at a time."""
    q, k, v, upstream = (
        torch.randn(1, count, tokens, HEAD_DIM, dtype=torch.bfloat16, device="cuda")
        for count in (heads, kv_heads, kv_heads, heads)
    )
    narrow = [x.requires_grad_(backward) for x in (q, k, v)]
    wide = [x.detach().double().requires_grad_(backward) for x in narrow]
    o, pairs = causal(*narrow), []
    for head in range(heads):
        shared = head // (heads // kv_heads)
        own = causal(*(x[:, at, None] for x, at in zip(wide, (head, shared, shared))))
        if backward:
            own.backward(upstream[:, head, None].double())
        else:
            pairs.append((o[:, head, None], own))
    if backward:
        o.backward(upstream)
        pairs = [(got.grad, exact.grad) for got, exact in zip(narrow, wide)]
    for got, exact in pairs:
        torch.testing.assert_close(got, exact.bfloat16(), rtol=0.05, atol=0.5)


class Case(NamedTuple):
    #: A case id up to its fill, with a gap for the shape.
    problem: str
    shape: str
    #: A shape with ten times the work.
    tenfold: str
    peer: Callable[[], None]


CASES = {
    "mlp": Case(
        "gemm/bf16/{}/trans_b=true",
        "8192x8192x28672",
        "81920x8192x28672",
        lambda: validate(functional.linear, (8192, 8192), (28672, 8192), atol=2),
    ),
    "wgrad": Case(
        "gemm/bf16,d=f32/{}/trans_a=true",
        "8192x8192x8192",
        "8192x81920x8192",
        lambda: validate(lambda a, b: a.T @ b, (8192, 8192), (8192, 8192), atol=2),
    ),
    "attention": Case(
        "attention_fwd/bf16/{}/mask=causal,kv_heads=1",
        "1x32768x32768x8x128",
        "1x103680x103680x8x128",
        lambda: validate_attention(32768, 8, 1, backward=False),
    ),
    "attention-bwd": Case(
        "attention_bwd/bf16/{}/mask=causal,kv_heads=8",
        "1x8192x8192x64x128",
        "1x25920x25920x64x128",
        lambda: validate_attention(8192, 64, 8, backward=True),
    ),
    "layernorm": Case(
        "layernorm_fwd/bf16/{}",
        "16384x8192",
        "163840x8192",
        lambda: validate(
            lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta),
            (16384, 8192),
            (8192,),
            (8192,),
            atol=0.05,
        ),
    ),
}


class Usage(NamedTuple):
    seconds: float
    #: The peak of the largest process.
    host_bytes: float
    gpu_bytes: float


def run(te_check: str, problem: str, count: int) -> Usage:
    """One run of `count` cases, which differ in their seeds. All must pass, and be judged on the GPU."""
    arch = "sm{}{}".format(*torch.cuda.get_device_capability())
    ids = [f"{problem}/normal/s{seed}/{arch}/cuda" for seed in range(count)]
    least_free = free = torch.cuda.mem_get_info()[0]
    with tempfile.TemporaryDirectory() as out, open(f"{out}/log", "w+") as log:
        command = [te_check, "run", "--out", f"{out}/results", "--case", *ids]
        child = subprocess.Popen(
            [sys.executable, "-S", HERE / "usage.py", *command],
            stdout=subprocess.PIPE,
            stderr=log,
        )
        while child.poll() is None:
            least_free = min(least_free, torch.cuda.mem_get_info()[0])
            time.sleep(0.02)
        if child.returncode:
            sys.exit(f"te-check did not pass:\n{Path(log.name).read_text()}")
        results = json.loads(Path(out, "results", "results.json").read_text())
    for record in results["cases"]:
        if record["judged_on"] != "gpu":
            sys.exit(f"the CPU judged {record['id']}: {record.get('why_on_cpu')}")
    seconds, _, host_bytes = map(float, child.communicate()[0].split())
    return Usage(seconds, host_bytes, free - least_free)


def time_peer(work: Callable[[], None]) -> float:
    """The best of three, since the first call loads libraries."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    torch.cuda.empty_cache()
    return min(times)


def measure(name: str, case: Case, options: argparse.Namespace) -> None:
    peer, problem = time_peer(case.peer), case.problem.format(case.shape)
    # This compiles the kernels.
    run(options.te_check, problem, 1)
    alone = run(options.te_check, problem, 1)
    # A fast case needs more repeats to stand out from the noise in the run's start.
    count = max(2, round(options.seconds / max(MOST_TIMES * peer, ENOUGH_SECONDS)))
    once, twice = (run(options.te_check, problem, n) for n in (count, 2 * count))
    added = (twice.seconds - once.seconds) / count
    meets = added <= MOST_TIMES * peer or added < ENOUGH_SECONDS
    print(
        f"{name}: one more case adds {added:.3f} s ({count} more), the peer takes {peer:.3f} s:"
        f" {added / peer:.1f} times, which {'meets' if meets else 'misses'} the target\n"
        f"  a run of one case: {alone.seconds:.2f} s, {memory(alone)}",
        flush=True,
    )
    if not options.no_growth:
        grown = run(options.te_check, case.problem.format(case.tenfold), 1)
        print(f"  with ten times the work: {grown.seconds:.2f} s, {memory(grown)}")


def memory(usage: Usage) -> str:
    return f"{usage.host_bytes / GB:.1f} GB on the host, {usage.gpu_bytes / GB:.1f} GB on the GPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("te_check", help="the binary")
    add("--only", nargs="+", choices=CASES, default=list(CASES))
    add("--seconds", type=float, default=4, help="about how long the added cases take")
    add("--no-growth", action="store_true", help="skip ten times the work")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in options.only:
        measure(name, CASES[name], options)


if __name__ == "__main__":
    main()
