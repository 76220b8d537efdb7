"""A Triton kernel under test. It needs a GPU.

te-check run --adapter examples/adapters/triton_rmsnorm.py --filter rmsnorm_fwd
"""

import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024


@triton.jit  # type: ignore[untyped-decorator]
def rmsnorm(
    x: tl.tensor,
    gamma: tl.tensor,
    y: tl.tensor,
    rsigma: tl.tensor,
    x_stride: int,
    y_stride: int,
    cols: int,
    eps: float,
    block: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros([block], tl.float32)
    for first in range(0, cols, block):
        at = first + tl.arange(0, block)
        values = tl.load(x + row * x_stride + at, at < cols, 0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / cols + eps)
    tl.store(rsigma + row, scale)
    for first in range(0, cols, block):
        at = first + tl.arange(0, block)
        values = tl.load(x + row * x_stride + at, at < cols).to(tl.float32)
        tl.store(
            y + row * y_stride + at,
            values * scale * tl.load(gamma + at, at < cols).to(tl.float32),
            at < cols,
        )


def rmsnorm_fwd(
    x: Tensor, gamma: Tensor, y: Tensor, rsigma: Tensor, eps: float
) -> None:
    rows, cols = x.shape
    rmsnorm[(rows,)](x, gamma, y, rsigma, x.stride(0), y.stride(0), cols, eps, BLOCK)
