"""Times `te_check.watch` on a training step of a Hugging Face model in bf16, and prints its memory after each step.

python benches/watch.py [MODEL] [--device cuda] [--tokens 128] [--steps 1] [--optimizer] [--liger | --plant FAULT]
"""

from __future__ import annotations

import argparse
import copy
import importlib
import os
import time
from pathlib import Path

import te_check
import torch
from planted import FAULTS
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXT = Path(__file__).parents[1] / "LICENSE-APACHE"


def resident_megabytes(pid: int) -> int:
    """That of a process and of its children."""
    process = Path(f"/proc/{pid}")
    pages = int((process / "statm").read_text().split()[1])
    lists = (path.read_text().split() for path in process.glob("task/*/children"))
    children = sum(resident_megabytes(int(child)) for it in lists for child in it)
    return (pages * os.sysconf("SC_PAGE_SIZE") >> 20) + children


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    add("--device", default="cpu")
    add("--tokens", type=int, default=128)
    add("--steps", type=int, default=1)
    add("--first", type=int, help="judge only so many calls of each shape")
    add("--optimizer", action="store_true", help="end each step with AdamW")
    add("--reference", action="store_true", help="compare each module with a copy")
    add("--liger", action="store_true", help="the same, with Liger-Kernel's patches")
    add("--plant", choices=FAULTS, help="the same, with this fault in a Llama's layer")
    add("--out")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16)
    model = model.to(args.device).train()
    text = " ".join(TEXT.read_text().split())
    ids = AutoTokenizer.from_pretrained(args.model)(text, return_tensors="pt").input_ids
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    compares = args.reference or args.liger or args.plant
    reference = copy.deepcopy(model) if compares else None
    if args.liger:
        liger = importlib.import_module("liger_kernel.transformers")
        liger.apply_liger_kernel_to_llama(model=model)
    if args.plant:
        FAULTS[args.plant](model.model.layers[17])

    start = time.monotonic()
    options = {"reference": reference, "first": args.first, "out": args.out}
    with te_check.watch(model, **options) as watched:
        for step in range(args.steps):
            batch = ids.roll(-step * args.tokens)[:, : args.tokens].to(args.device)
            model(batch, labels=batch).loss.backward()
            if args.optimizer:
                optimizer.step()
            optimizer.zero_grad()
            seconds, memory = time.monotonic() - start, resident_megabytes(os.getpid())
            print(f"step {step}: {seconds:.1f} s, {memory} MB", flush=True)
    print(f"{time.monotonic() - start:.1f} s with the reports")
    raise SystemExit(not watched.passed)


if __name__ == "__main__":
    main()
