"""The other side of the benchmark: how a careful user validates a kernel with PyTorch alone."""

from __future__ import annotations

import json
import math
import mmap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

Shape = tuple[int, ...]
Tensors = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """One op in bf16. `shape` is in the order of its case id."""

    name: str
    op: str
    shape: Shape
    #: A shape with ten times the work.
    tenfold: Shape
    #: The inputs' shapes, in the order that `formula` takes them.
    inputs: Callable[..., dict[str, Shape]]
    formula: Callable[..., Any]
    output: str
    #: The speed that te-check aims for, as a multiple of the peer's.
    target: float
    row_wise: bool = True
    params: dict[str, str] = field(default_factory=dict)
    #: What a correct kernel needs beside PyTorch's relative tolerance for bf16.
    atol: float = 1e-5

    def grown(self) -> Case:
        return replace(self, shape=self.tenfold)

    def problem(self, seed: int) -> str:
        params = ",".join(f"{name}={value}" for name, value in self.params.items())
        shape = "x".join(map(str, self.shape))
        return "/".join(
            filter(None, [self.op, "bf16", shape, params, "normal", f"s{seed}"])
        )

    def draw(self, device: str) -> Tensors:
        shapes = self.inputs(*self.shape).items()
        return {
            name: torch.randn(shape, dtype=torch.bfloat16, device=device)
            for name, shape in shapes
        }

    def compute(self, inputs: Tensors) -> Any:
        """The kernel under test. Few CPUs have bf16 arithmetic, so there it is f32 with one rounding."""
        operands = [x if x.is_cuda else x.float() for x in inputs.values()]
        return self.formula(*operands).bfloat16()

    def validate(self, tensors: Tensors) -> None:
        operands = [tensors[name].cpu().double() for name in self.inputs(*self.shape)]
        # Comparing in bf16 is faster than in f64.
        expected = self.formula(*operands).bfloat16()
        got = tensors[self.output].cpu()
        torch.testing.assert_close(got, expected, rtol=1.6e-2, atol=self.atol)

    def validate_file(self, path: Path) -> None:
        self.validate(load(path))

    def validate_whole(self, device: str) -> None:
        inputs = self.draw(device)
        self.validate({**inputs, self.output: self.compute(inputs)})


def load(path: Path) -> Tensors:
    """Maps a safetensors file of bf16 tensors, and copies nothing."""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: torch.frombuffer(
            data,
            dtype=torch.bfloat16,
            count=math.prod(entry["shape"]),
            offset=start + entry["data_offsets"][0],
        ).view(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }


def causal_attention(*operands: Any) -> Any:
    """PyTorch's fused CPU kernel takes f64, and skips the hidden half of the scores."""
    heads_first = [operand.transpose(1, 2) for operand in operands]
    o = functional.scaled_dot_product_attention(*heads_first, is_causal=True)
    return o.transpose(1, 2)


CASES = [
    Case(
        "layernorm",
        "layernorm_fwd",
        (2048, 12288),
        (20480, 12288),
        lambda rows, cols: {"x": (rows, cols), "gamma": (cols,), "beta": (cols,)},
        lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta),
        "y",
        target=5,
    ),
    Case(
        "gelu",
        "activation_fwd",
        (2048, 12288),
        (20480, 12288),
        lambda *shape: {"x": shape},
        lambda x: functional.gelu(x, approximate="tanh"),
        "y",
        target=5,
    ),
    Case(
        "softmax",
        "softmax_fwd",
        (1, 1, 2048, 12288),
        (1, 1, 20480, 12288),
        lambda *shape: {"x": shape},
        lambda x: x.softmax(-1),
        "y",
        target=5,
    ),
    Case(
        "gemm",
        "gemm",
        (4096, 4096, 4096),
        (40960, 4096, 4096),
        lambda m, k, n: {"a": (m, k), "b": (k, n)},
        lambda a, b: a @ b,
        "d",
        target=0.8,
        row_wise=False,
        atol=1e-2,
    ),
    Case(
        "attention",
        "attention_fwd",
        (2, 2048, 2048, 16, 128),
        (2, 6476, 6476, 16, 128),
        lambda batch, sq, sk, heads, d: {
            "q": (batch, sq, heads, d),
            "k": (batch, sk, heads, d),
            "v": (batch, sk, heads, d),
        },
        causal_attention,
        "o",
        target=0.8,
        row_wise=False,
        params={"mask": "causal"},
        atol=1e-2,
    ),
]
