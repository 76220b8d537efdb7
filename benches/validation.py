"""Times te-check's judging on the CPU against the same validation in PyTorch, on the same threads.

`check` judges case files, and also measures memory and ten times the work. `run` times whole cases: making the
inputs, computing them on a backend, and judging. It needs a Python with PyTorch.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from peer import CASES, Case

HERE = Path(__file__).resolve().parent
MB = 1e6
#: What a row-wise op may hold beside twice its tensors.
SPARE_BYTES = 200 * MB
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float = 0


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.env = {
            "TE_CHECK_PYTHON": sys.executable,
            **os.environ,
            "TE_CHECK_JUDGE": "cpu",
            "RAYON_NUM_THREADS": str(options.threads),
        }

    def te_check(self, *arguments: str | Path) -> Usage:
        command = [sys.executable, "-S", HERE / "usage.py", self.options.te_check]
        done = subprocess.run(
            [*map(str, command), *map(str, arguments)],
            env=self.env,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            sys.exit(f"te-check {arguments[0]} did not pass:\n{done.stderr}")
        return Usage(*map(float, done.stdout.split()))

    def best(self, measure: Callable[[], Usage]) -> Usage:
        """The least of each time, and the most memory."""
        seconds, cpu_seconds, peaks = zip(
            *(measure() for _ in range(self.options.repeats))
        )
        return Usage(min(seconds), min(cpu_seconds), max(peaks))

    def peer(self, work: Callable[[], None]) -> Usage:
        def once() -> Usage:
            started, cpu_started = time.perf_counter(), time.process_time()
            work()
            return Usage(
                time.perf_counter() - started, time.process_time() - cpu_started
            )

        # The first call loads libraries and starts threads.
        work()
        return self.best(once)

    def case_file(self, case: Case) -> Path:
        sys.path.append(str(HERE.parent / "adapters"))
        from te_check import save_case

        path = self.folder / f"{case.name}-{max(case.shape)}.safetensors"
        if not path.exists():
            torch.manual_seed(0)
            inputs = case.draw(DEVICE)
            tensors = {**inputs, case.output: case.compute(inputs)}
            # A CPU's outputs also get the budget of a GPU's matrix cores, which is more work to judge.
            arch = "sm90" if DEVICE == "cpu" else None
            save_case(path, case.op, tensors, arch=arch, **case.params)
        return path

    def check(self, case: Case) -> None:
        path = self.case_file(case)
        ours = self.best(partial(self.te_check, "check", path))
        report(case, ours, self.peer(partial(case.validate_file, path)))
        limit = 2 * path.stat().st_size + SPARE_BYTES
        line = f"peak {ours.peak_bytes / MB:.0f} MB"
        line += f" of {limit / MB:.0f} allowed" if case.row_wise else ""
        if not self.options.no_growth:
            path = self.case_file(case.grown())
            grown = self.te_check("check", path)
            if not self.options.keep:
                path.unlink()
            seconds, cpu, memory = (large / small for large, small in zip(grown, ours))
            line += f"; ten times the work takes {seconds:.1f} times the time"
            line += f" ({cpu:.1f} CPU) and {memory:.1f} times the memory"
        print(f"{'':11}{line}", flush=True)

    def run_cases(self, case: Case, count: int) -> Usage:
        backend = self.options.backend
        ids = [
            f"{case.problem(seed)}/{self.options.arch}/{backend}"
            for seed in range(count)
        ]
        jobs = f"--jobs={self.options.threads}"
        return self.te_check(
            "run", jobs, "--out", self.folder / "results", "--case", *ids
        )

    def run(self, case: Case) -> None:
        """Starting te-check's workers is left out, as the peer's import and first call are.

        What counts is the time that a run takes longer for twice as many cases.
        """
        count = self.options.cases
        # This compiles the kernels.
        self.run_cases(case, 1)
        once, twice = (self.run_cases(case, n) for n in (count, 2 * count))
        ours = Usage(*((long - short) / count for long, short in zip(twice, once)))
        report(case, ours, self.peer(partial(case.validate_whole, DEVICE)))
        each = twice.seconds / (2 * count)
        print(f"{'':11}{each:.3f} s for each of {2 * count}, with the start of the run")


def report(case: Case, ours: Usage, peer: Usage) -> None:
    speed = peer.seconds / ours.seconds
    print(
        f"{case.name:11}te-check {ours.seconds:.3f} s ({ours.cpu_seconds:.2f} CPU),"
        f" peer {peer.seconds:.3f} s ({peer.cpu_seconds:.2f} CPU):"
        f" {speed:.2f} times its speed ({peer.cpu_seconds / ours.cpu_seconds:.2f} by CPU),"
        f" which {'meets' if speed >= case.target else 'misses'} {case.target}",
        flush=True,
    )


def arch_here() -> str:
    if DEVICE == "cpu":
        return "cpu"
    gpu = torch.cuda.get_device_properties(0)
    return (
        str(gpu.gcnArchName).split(":")[0]
        if torch.version.hip
        else f"sm{gpu.major}{gpu.minor}"
    )


def main() -> None:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("mode", choices=["check", "run"])
    add("te_check", help="the binary")
    add("--only", nargs="+", choices=names, default=names)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--repeats", type=int, default=3, help="take the best of this many")
    add("--keep", type=Path, help="keep the case files here, and use them again")
    add("--no-growth", action="store_true", help="check: skip ten times the work")
    add("--backend", default="cuda", help="run: te-check's backend")
    add("--arch", default=arch_here(), help="run: its arch")
    add("--cases", type=int, default=32, help="run: the cases of the shorter run")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    print(
        f"{options.threads} threads, PyTorch {torch.__version__}, kernels on {DEVICE}"
    )
    cases = [case for case in CASES if case.name in options.only]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, options.keep or Path(scratch))
        bench.folder.mkdir(parents=True, exist_ok=True)
        measure = bench.run if options.mode == "run" else bench.check
        for case in cases:
            measure(case)


if __name__ == "__main__":
    main()
