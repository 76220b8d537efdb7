"""What the tracer needs to know of PyTorch's dtypes."""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch

from ..dtypes import FRAMEWORK_NAMES
from ..errors import Untraceable

NAMES = {getattr(torch, name): own for own, name in FRAMEWORK_NAMES.items() if hasattr(torch, name) and own != "e2m1"}
NAMES[torch.bool] = "u8"

#: For each float type: the bits of its significand, the exponent of its least value, and its largest value.
FLOATS = {
    "f32": (24, -149, 3.4028234663852886e38),
    "bf16": (8, -133, 3.3895313892515355e38),
    "f16": (11, -24, 65504.0),
    "e4m3fn": (4, -9, 448.0),
    "e5m2ocp": (3, -16, 57344.0),
    "e4m3fnuz": (4, -10, 240.0),
    "e5m2fnuz": (3, -17, 57344.0),
    "e8m0": (1, -127, 2.0**127),
}
INTEGERS: dict[str, tuple[int, int]] = {
    "u8": (0, 255),
    **{f"i{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
}
FP8 = {"e4m3fn", "e5m2ocp", "e4m3fnuz", "e5m2fnuz"}


def name_of(dtype: torch.dtype) -> str:
    if dtype not in NAMES:
        raise Untraceable(f"a tensor of {dtype}")
    return NAMES[dtype]


def holds_type(wide: str, narrow: str) -> bool:
    """Whether `wide` has every value of `narrow`. A formula's f64 is f32, because a kernel may use that."""
    if wide == narrow or wide in ("f32", "f64"):
        return True
    if narrow in INTEGERS:
        least, most = INTEGERS[narrow]
        if wide in INTEGERS:
            return INTEGERS[wide][0] <= least and most <= INTEGERS[wide][1]
        return most < 1 << FLOATS[wide][0]
    if wide in INTEGERS or narrow == "f64":
        return False
    (bits, exponent, largest), (own_bits, own_exponent, own_largest) = FLOATS[wide], FLOATS[narrow]
    return own_bits <= bits and exponent <= own_exponent and own_largest <= largest


def holds_number(dtype: str, number: float) -> bool:
    if dtype in INTEGERS:
        return math.isfinite(number) and number == int(number) and INTEGERS[dtype][0] <= number <= INTEGERS[dtype][1]
    if not math.isfinite(number):
        return dtype not in FP8
    bits, least_exponent, largest = FLOATS.get(dtype, FLOATS["f32"])
    step = max(math.frexp(number)[1] - bits, least_exponent)
    return abs(number) <= largest and math.ldexp(number, -step).is_integer()


def common_type(dtypes: Iterable[str]) -> str:
    """The narrowest of these that holds all the others, or else a wide one."""
    given = sorted(set(dtypes))
    widest = "i64" if all(dtype in INTEGERS for dtype in given) else "f32"
    return next((own for own in given if own != "f64" and all(holds_type(own, it) for it in given)), widest)
