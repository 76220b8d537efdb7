"""Times `te_check.judge` beside the usual check: the same formula in f64, and `torch.testing.assert_close`.

Usage: python benches/formulas.py [CASE...]     with a Python that has te_check and PyTorch
Each side runs in a process of its own, so that its peak memory can be read.
"""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import te_check
import torch
import torch.nn.functional as F
from te_check.server import SERVER

ROUNDS = 3


def rmsnorm(x: Any, w: Any) -> Any:
    h = x.to(torch.promote_types(x.dtype, torch.float32))
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def gated_mlp(x: Any, gate: Any, up: Any, down: Any) -> Any:
    return (F.silu(x @ gate.T) * (x @ up.T)) @ down.T


def attention(q: Any, k: Any, v: Any) -> Any:
    scores = q.to(torch.promote_types(q.dtype, torch.float32))
    scores = scores @ k.to(scores.dtype).mT / 8
    return (scores.softmax(-1) @ v.to(scores.dtype)).to(q.dtype)


CASES: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "rmsnorm-2048x4096": (rmsnorm, [(2048, 4096), (4096,)]),
    "gated-mlp-512x2048x5632": (
        gated_mlp,
        [(512, 2048), (5632, 2048), (5632, 2048), (2048, 5632)],
    ),
    "attention-4x2048x64": (attention, [(4, 2048, 64)] * 3),
    "rmsnorm-24x520": (rmsnorm, [(24, 520), (520,)]),
}


def peak_megabytes(pid: int | str) -> float:
    with open(f"/proc/{pid}/status") as status:
        return (
            next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
            / 1024
        )


def measure(case: str, side: str) -> dict[str, float]:
    """The least time of a few rounds after a small first call, and the memory that they add to the peak."""
    formula, shapes = CASES[case]
    torch.manual_seed(0)
    args = [torch.randn(shape, dtype=torch.bfloat16) for shape in shapes]
    got = formula(*[it.float() for it in args]).bfloat16()
    te_check.assert_correct(got.flatten()[:9], torch.clone, got.flatten()[:9])
    # This resets the peak to the present size.
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before, seconds = peak_megabytes("self"), []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        if side == "te-check":
            te_check.assert_correct(got, formula, *args)
        else:
            exact = formula(*[it.double() for it in args])
            torch.testing.assert_close(
                got.double(), exact, rtol=2e-2, atol=2e-2 * exact.abs().max().item()
            )
        seconds.append(time.perf_counter() - start)
    judging = peak_megabytes(SERVER.pid()) if side == "te-check" else 0
    return {
        "seconds": min(seconds),
        "megabytes": peak_megabytes("self") - before + judging,
    }


def main() -> None:
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*sys.argv[2:])))
        return
    print(
        "| Case | te-check | PyTorch in f64 | Speed ratio | Memory | Memory in f64 |\n|---|---|---|---|---|---|"
    )
    for case in sys.argv[1:] or CASES:
        commands = (
            [sys.executable, __file__, "--measure", case, side]
            for side in ("te-check", "f64")
        )
        own, peer = (
            json.loads(subprocess.check_output(command)) for command in commands
        )
        times = f"{own['seconds']:.3f} s | {peer['seconds']:.3f} s | {peer['seconds'] / own['seconds']:.2f}"
        print(
            f"| {case} | {times} | {own['megabytes']:.0f} MB | {peer['megabytes']:.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
