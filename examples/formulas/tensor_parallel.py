"""Judges one rank's result of a tensor-parallel MLP against the unsharded formula. It runs two ranks on the CPU.

Each rank has half of the hidden channels, and an all-reduce adds their partial results.
"""

import os
import tempfile
from typing import Any

import te_check
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn.functional as F

RANKS = 2


def mlp(x: Any, up: Any, down: Any, bias: Any) -> Any:
    hidden = F.gelu(x.float() @ up.float().T)
    return (hidden @ down.float().T + bias).to(x.dtype)


def run_rank(rank: int, meeting_file: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(
        "gloo", init_method=f"file://{meeting_file}", rank=rank, world_size=RANKS
    )
    torch.manual_seed(0)
    x, up, down, bias = (
        torch.randn(shape).bfloat16()
        for shape in [(64, 32), (256, 32), (96, 256), (96,)]
    )
    partial = (
        F.gelu(x.float() @ up.chunk(RANKS)[rank].float().T).bfloat16().float()
        @ down.chunk(RANKS, 1)[rank].float().T
    )

    def reduced(tensor: Any) -> Any:
        dist.all_reduce(tensor)
        return tensor

    results = {
        "an all-reduce in f32": reduced(partial.clone()) + bias,
        "an all-reduce in bf16": reduced(partial.bfloat16()) + bias,
        "the bias added on every rank": reduced(partial + bias),
    }
    for name, result in results.items():
        if rank == 0:
            print(
                f"rank 0, with {name}: {te_check.judge(result.bfloat16(), mlp, x, up, down, bias).grade}"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(run_rank, (os.path.join(folder, "ranks"),), nprocs=RANKS)
