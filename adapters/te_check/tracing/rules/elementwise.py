"""Functions of single elements, casts, and tensors of one number."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from ..formats import name_of
from ..value import Operand, Value, constant
from .registry import RULES, Step, rule

UNARY: dict[str, Callable[[Value], Value]] = {
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: x.map("max", 0),
    "silu": lambda x: x * x.map("sigmoid"),
    "exp2": lambda x: (x * math.log(2)).map("exp"),
    "log2": lambda x: x.map("log") * (1 / math.log(2)),
    "log10": lambda x: x.map("log") * (1 / math.log(10)),
    "erfc": lambda x: 1 - x.map("erf"),
    "tan": lambda x: x.map("sin") / x.map("cos"),
    "sinh": lambda x: (x.map("expm1") - (-x).map("expm1")) / 2,
    "cosh": lambda x: (x.map("exp") + (-x).map("exp")) / 2,
    "asin": lambda x: 2 * (x / (1 + ((1 - x) * (1 + x)).map("sqrt"))).map("atan"),
    "acos": lambda x: 2 * ((1 - x) / (1 + x)).map("sqrt").map("atan"),
    "atanh": lambda x: (x.map("log1p") - (-x).map("log1p")) / 2,
    "asinh": lambda x: _asinh(x),
    "acosh": lambda x: ((x - 1) + (x - 1).map("sqrt") * (x + 1).map("sqrt")).map("log1p"),
    "floor": lambda x: _whole(x, x.map("floor")),
    "trunc": lambda x: _whole(x, x.map("trunc")),
    "ceil": lambda x: _whole(x, -(-x).map("floor")),
    "sign": lambda x: (x > 0) - (x < 0),
    "sgn": lambda x: (x > 0) - (x < 0),
    "isnan": lambda x: _not(x.map("equal", x)),
    "isinf": lambda x: x.map("abs").map("equal", math.inf),
    "signbit": lambda x: _is_negative(x),
    "logical_not": lambda x: x.map("equal", 0),
    "bitwise_not": lambda x: _not(x) if x.dtype == torch.bool else -1 - x,
}
SAME_NAME = (
    "neg",
    "abs",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sqrt",
    "sin",
    "cos",
    "atan",
    "tanh",
    "sigmoid",
    "erf",
)
COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "lt": lambda a, b: a < b,
    "gt": lambda a, b: b < a,
    "le": lambda a, b: a.map("less_equal", b),
    "ge": lambda a, b: b.map("less_equal", a),
    "eq": lambda a, b: a.map("equal", b),
    "ne": lambda a, b: _not(a.map("equal", b)),
}
#: Both operands are first converted to the result's dtype.
BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "maximum": lambda a, b: a.map("max", b),
    "minimum": lambda a, b: a.map("min", b),
    "fmax": lambda a, b: _or_else(a, b).map("max", _or_else(b, a)),
    "fmin": lambda a, b: _or_else(a, b).map("min", _or_else(b, a)),
    "copysign": lambda a, b: _is_negative(b).where(-a.map("abs"), a.map("abs")),
    "hypot": lambda a, b: _hypot(a, b),
    "atan2": lambda a, b: _atan2(a, b),
    "clamp_min": lambda a, b: a.map("max", b),
    "clamp_max": lambda a, b: a.map("min", b),
    "floor_divide": lambda a, b: _floor_of_quotient(a, b),
    "remainder": lambda a, b: a - _floor_of_quotient(a, b) * b,
    "fmod": lambda a, b: a - _truncated_quotient(a, b) * b,
    **dict.fromkeys(["bitwise_and", "logical_and"], lambda a, b: a.map("bit_and", b)),
    **dict.fromkeys(["bitwise_or", "logical_or"], lambda a, b: a.map("bit_or", b)),
    **dict.fromkeys(["bitwise_xor", "logical_xor"], lambda a, b: a.map("bit_xor", b)),
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], lambda a, b: a * _power_of_two(b)),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], lambda a, b: a.map("floor_div", _power_of_two(b))),
}


def _not(truth: Value) -> Value:
    return truth.map("equal", 0)


def _or_else(x: Value, other: Value) -> Value:
    """`other` where `x` is NaN."""
    return x.map("equal", x).where(x, other)


def _is_negative(x: Value) -> Value:
    """It holds for minus zero too."""
    return x.map("equal", 0).where(1 / x, x) < 0


def _smaller_by_larger(a: Value, b: Value) -> Value:
    """Of two magnitudes. It is 1 for two zeros and for two infinities."""
    smaller, larger = a.map("min", b), a.map("max", b)
    return larger.map("equal", 0).map("bit_or", smaller.map("equal", math.inf)).where(1.0, smaller / larger)


def _hypot(a: Value, b: Value) -> Value:
    """It squares a ratio, because the square of an argument may overflow or underflow."""
    a, b = a.map("abs"), b.map("abs")
    ratio = _smaller_by_larger(a, b)
    return a.map("max", b) * (1 + ratio * ratio).map("sqrt")


def _asinh(x: Value) -> Value:
    size = x.map("abs")
    result = (size + size * (size / (1 + _hypot(size, x.of(1.0))))).map("log1p")
    return size.map("equal", math.inf).where(x, (x < 0).where(-result, result))


def _atan2(y: Value, x: Value) -> Value:
    rise, run = y.map("abs"), x.map("abs")
    angle = rise.map("equal", 0).where(run.map("min", 0.0), _smaller_by_larger(rise, run).map("atan"))
    angle = (run < rise).where(math.pi / 2 - angle, angle)
    angle = _is_negative(x).where(math.pi - angle, angle)
    return _is_negative(y).where(-angle, angle)


def _whole(x: Value, result: Value) -> Value:
    return result if x.is_float else x


def _floor_of_quotient(a: Value, b: Value) -> Value:
    return (a / b).map("floor") if a.is_float or b.is_float else a.map("floor_div", b)


def _truncated_quotient(a: Value, b: Value) -> Value:
    if a.is_float or b.is_float:
        return (a / b).map("trunc")
    return a.map("abs").map("floor_div", b.map("abs")) * ((a * b) < 0).where(-1, 1)


def _power_of_two(exponent: Value) -> Value:
    table = constant(exponent.graph, 2 ** torch.arange(63))
    return table.move("gather", [table, exponent], exponent.shape, [table])


def _compare(compare: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def apply(step: Step, a: Value, b: Operand) -> Value:
        common = torch.result_type(a.real, b.real if isinstance(b, Value) else b)
        wide = common if common.is_floating_point else torch.int64
        return compare(a.to(wide), step.value(b).to(wide))

    return apply


RULES.update({name: lambda _, x, name=name: x.map(name) for name in SAME_NAME})
RULES.update({name: lambda _, x, function=function: function(x) for name, function in UNARY.items()})
RULES.update({name: _compare(function) for name, function in COMPARISONS.items()})
RULES.update({name: lambda step, a, b, f=f: f(step.stored(a), step.stored(b)) for name, f in BINARY.items()})


def _factor(step: Step, operand: Operand) -> Operand:
    """A tensor is converted to the result's dtype. A Python number keeps the precision of f32."""
    return step.stored(operand) if isinstance(operand, Value) else operand


@rule("add")
def add(step: Step, a: Operand, b: Operand, alpha: float = 1) -> Value:
    # On the CPU, PyTorch rounds a number that is added, and `alpha`, to the tensor's dtype.
    return step.stored(a) + (step.stored(b) if alpha == 1 else step.stored(step.stored(b) * step.stored(alpha)))


@rule("sub")
def sub(step: Step, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return step.stored(a) - (step.stored(b) if alpha == 1 else step.stored(step.stored(b) * step.stored(alpha)))


@rule("rsub")
def rsub(step: Step, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return sub(step, b, a, alpha)


@rule("mul")
def mul(step: Step, a: Operand, b: Operand) -> Value:
    return step.stored(a) * _factor(step, b)


@rule("div")
def div(step: Step, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return step.stored(a) / _factor(step, b)
    quotient = _floor_of_quotient if rounding_mode == "floor" else _truncated_quotient
    return quotient(step.stored(a), step.stored(b))


@rule("rsqrt")
def rsqrt(step: Step, x: Value) -> Value:
    # On the CPU, PyTorch rounds the root first, in the last elements, which do not fill a vector.
    is_narrow = step.dtype in (torch.float16, torch.bfloat16)
    return 1 / step.stored(x.map("sqrt")) if step.on_cpu and is_narrow else x.map("rsqrt")


@rule("pow")
def power(step: Step, base: Operand, exponent: Operand) -> Value:
    x = step.stored(base)
    if isinstance(exponent, Value) or exponent not in (1, 2, 3, 0.5, -0.5, -1, -2):
        result = x ** step.stored(exponent)
        return result if step.dtype.is_floating_point else result.map("round")
    # PyTorch multiplies these out, in the tensor's own dtype.
    simple: dict[float, Callable[[], Value]] = {
        1: lambda: x,
        2: lambda: x * x,
        3: lambda: step.stored(x * x) * x,
        0.5: lambda: x.map("sqrt"),
        -0.5: lambda: rsqrt(step, x),
        -1: lambda: 1 / x,
        -2: lambda: 1 / step.stored(x * x),
    }
    return simple[exponent]()


@rule("round")
def round_to(_: Step, x: Value, decimals: int = 0) -> Value:
    return _whole(x, (x * 10.0**decimals).map("round") / 10.0**decimals if decimals else x.map("round"))


@rule("gelu")
def gelu(_: Step, x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + ((x + 0.044715 * (x * x * x)) * math.sqrt(2 / math.pi)).map("tanh"))
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).map("erf"))


@rule("clamp")
def clamp(step: Step, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    raised = step.stored(x) if min is None else step.stored(x).map("max", step.stored(min))
    return raised if max is None else raised.map("min", step.stored(max))


@rule("hardtanh")
def hardtanh(step: Step, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return clamp(step, x, min_val, max_val)


@rule("where")
def where(step: Step, condition: Value, a: Operand, b: Operand) -> Value:
    return condition.where(step.stored(a), step.stored(b))


@rule("masked_fill")
def masked_fill(step: Step, x: Value, mask: Value, value: Operand) -> Value:
    return mask.where(step.stored(value), x)


@rule("_to_copy", "clone", "lift_fresh_copy")
def same(_: Step, x: Value, **__: Any) -> Value:
    return x


@rule("copy", "fill", "full", "full_like")
def second(step: Step, _: Any, value: Operand, *__: Any, **___: Any) -> Value:
    return step.value(value)


@rule("new_full")
def new_full(step: Step, _: Value, __: Any, value: float, **___: Any) -> Value:
    return step.value(value)


@rule("scalar_tensor")
def scalar_tensor(step: Step, value: float, **_: Any) -> Value:
    return step.value(value)


@rule("zero", "zeros", "zeros_like", "new_zeros", "_efficientzerotensor")
def zeros(step: Step, *_: Any, **__: Any) -> Value:
    return step.value(0)


@rule("ones", "ones_like", "new_ones")
def ones(step: Step, *_: Any, **__: Any) -> Value:
    return step.value(1)


@rule("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted")
def empty(step: Step, *_: Any, **__: Any) -> Value:
    """What the formula never writes is not judged."""
    return Value(step.graph, step.graph.add("undefined", (), (), name_of(step.dtype)), step.dtype)
