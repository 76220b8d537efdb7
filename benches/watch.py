"""Times `te_check.watch` on a training step of a Hugging Face model in bf16, and prints its memory after each step.

python benches/watch.py [MODEL] [--tokens 128] [--steps 1] [--optimizer] [--reference] [--out DIR]
"""

from __future__ import annotations

import argparse
import copy
import os
import time
from pathlib import Path

import te_check
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXT = Path(__file__).parents[1] / "LICENSE-APACHE"


def resident_megabytes(pid: int) -> int:
    """That of a process and of its children."""
    process = Path(f"/proc/{pid}")
    own = (
        int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        >> 20
    )
    children = (process / f"task/{pid}/children").read_text().split()
    return own + sum(resident_megabytes(int(child)) for child in children)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument(
        "--first", type=int, help="judge only so many calls of each shape"
    )
    parser.add_argument(
        "--optimizer", action="store_true", help="end each step with AdamW"
    )
    parser.add_argument(
        "--reference", action="store_true", help="compare each module with a copy"
    )
    parser.add_argument("--out")
    args = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(
        args.model, dtype=torch.bfloat16
    ).train()
    ids = AutoTokenizer.from_pretrained(args.model)(
        " ".join(TEXT.read_text().split()), return_tensors="pt"
    ).input_ids
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    reference = copy.deepcopy(model) if args.reference else None
    start = time.monotonic()
    with te_check.watch(
        model, reference=reference, first=args.first, out=args.out
    ) as watched:
        for step in range(args.steps):
            batch = ids.roll(-step * args.tokens)[:, : args.tokens]
            model(batch, labels=batch).loss.backward()
            if args.optimizer:
                optimizer.step()
            optimizer.zero_grad()
            print(
                f"step {step}: {time.monotonic() - start:.1f} s, {resident_megabytes(os.getpid())} MB",
                flush=True,
            )
    print(f"{time.monotonic() - start:.1f} s with the reports")
    raise SystemExit(not watched.passed)


if __name__ == "__main__":
    main()
