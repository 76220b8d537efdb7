"""`@te_check.op`: makes a PyTorch function an op, which `te-check run` plans tests for and judges a kernel against."""

from __future__ import annotations

import functools
import inspect
import math
import re
import typing
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from .call import Unsupported
from .dtypes import FRAMEWORK_NAMES
from .errors import CannotJudge
from .results import named_results

Function = Callable[..., Any]

#: Case ids and kernels use these words for other things.
RESERVED = {"layout", "mode", "ranks", "call", "dtype"}
DTYPE_WORDS = {"e4m3": "e4m3fn", "e5m2": "e5m2ocp", **{name: name for name in FRAMEWORK_NAMES if name != "e2m1"}}
#: Every op that this process has declared, in whichever module.
DECLARED: list[Op] = []


@dataclass(frozen=True)
class Filled:
    """An input that a fill makes, as in `"f32 rows 2*cols"`."""

    dtype: str | None
    #: Each is a sum of products of dimensions and whole numbers.
    sizes: list[list[list[str]]]

    @staticmethod
    def parse(name: str, text: str) -> Filled:
        words = text.split()
        dtype = DTYPE_WORDS[words.pop(0)] if words and words[0] in DTYPE_WORDS else None
        for word in words:
            if not re.fullmatch(r"(\d+|[A-Za-z_]\w*)([*+](\d+|[A-Za-z_]\w*))*", word, re.ASCII):
                raise CannotJudge(
                    f"`{word}` in the shape of `{name}` is not a size such as `rows`, `128` or `2*cols+1`"
                )
        return Filled(dtype, [[term.split("*") for term in word.split("+")] for word in words])

    def dims(self) -> list[str]:
        return [factor for size in self.sizes for term in size for factor in term if not factor.isdigit()]

    def shape(self, dims: dict[str, Any]) -> list[int]:
        return [sum(math.prod(int(dims.get(it, it)) for it in term) for term in size) for size in self.sizes]


class Op:
    """A declared op. Calling it calls its formula."""

    def __init__(self, formula: Function, tensors: dict[str, str | Function]) -> None:
        functools.update_wrapper(self, formula)
        self.formula, self.name = formula, formula.__name__
        self.function: Function | None = None
        arguments = inspect.signature(formula).parameters
        for name in tensors:
            if name not in arguments:
                raise CannotJudge(f"{self.name} has no argument `{name}`; it has {', '.join(arguments)}")
        self.inputs = [name for name in arguments if name in tensors]
        self.filled = {name: Filled.parse(name, it) for name in self.inputs if isinstance(it := tensors[name], str)}
        #: The functions that make the other inputs, in the order in which they are given.
        self.makers = {name: it for name, it in tensors.items() if not isinstance(it, str)}
        others = [it for name, it in arguments.items() if name not in tensors]
        for argument in others:
            if argument.default is argument.empty:
                raise CannotJudge(f"`{argument.name}` of {self.name} needs a shape in `@te_check.op`, or a default")
        self.params = {it.name: it.default for it in others if isinstance(it.default, (bool, int, float, str))}
        asked = [it.name for maker in self.makers.values() for it in _required(maker)]
        named = [*(dim for it in self.filled.values() for dim in it.dims()), *asked]
        self.dims = [name for name in dict.fromkeys(named) if name not in {*tensors, *self.params, "dtype"}]
        for name in RESERVED.intersection([*self.params, *self.dims, *tensors]):
            raise CannotJudge(f"`{name}` of {self.name} is a word that te-check uses itself; rename it")
        if not self.dims or not re.fullmatch(r"\w+", self.name, re.ASCII):
            raise CannotJudge(f"{self.name} needs a plain name and at least one named dimension")
        DECLARED.append(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.formula(*args, **kwargs)

    def kernel(self, function: Function) -> Function:
        """Names the kernel to judge. It takes the formula's arguments by name, and returns what the formula returns."""
        if self.function is not None:
            raise CannotJudge(f"{self.name} has two kernels; give each an adapter file of its own")
        self.function = function
        return function

    def outputs(self, result: Any) -> dict[str, Any]:
        """The results by name. One that has the name of an input gets `new_` before it."""
        return {f"new_{name}" if name in self.inputs else name: it for name, it in named_results(result)}

    def signature(self) -> dict[str, Any]:
        """All that te-check needs to know of the op, except its outputs."""
        hints = typing.get_type_hints(self.formula) if str in map(type, self.params.values()) else {}
        choices = {name: [it for it in typing.get_args(hint) if isinstance(it, str)] for name, hint in hints.items()}
        code = self.formula.__code__
        constants = [it for it in code.co_consts if isinstance(it, (int, float, str))]
        return {
            "name": self.name,
            "about": (inspect.getdoc(self.formula) or "").partition("\n")[0],
            "fingerprint": f"{zlib.crc32(code.co_code + repr((code.co_names, constants)).encode()):08x}",
            "dims": self.dims,
            "filled": [{"name": name, "dtype": it.dtype} for name, it in self.filled.items()],
            "has_makers": bool(self.makers),
            "params": [
                {
                    "name": name,
                    "default": default,
                    "choices": list(dict.fromkeys([str(default), *choices.get(name, [])])),
                }
                for name, default in self.params.items()
            ],
        }

    def adapted(self) -> Function:
        """The kernel as an adapter's function, which returns a dict by output."""
        function = self.function

        def without_kernel(**_: Any) -> None:
            raise Unsupported(f"{self.name} has no kernel; put `@{self.name}.kernel` above it")

        if function is None:
            return without_kernel

        @functools.wraps(function)
        def adapted(**arguments: Any) -> Any:
            from .tracing.declared import with_booleans

            return self.outputs(function(**with_booleans(self, arguments))) or None

        return adapted


def _required(function: Function) -> list[inspect.Parameter]:
    return [it for it in inspect.signature(function).parameters.values() if it.default is it.empty]


def op(**tensors: str | Function) -> Callable[[Function], Op]:
    """Declares the decorated function as an op. Each keyword is one of its tensor arguments.

    A string such as `"rows cols"` gives the tensor's dimensions, and a fill makes its values. It may begin with a
    dtype, as in `"f32 rows"`. A function makes a tensor that no fill can, such as a page table. Its arguments are named
    after dimensions, parameters, other tensors or `dtype`. The formula's remaining arguments are the op's parameters.
    """
    return lambda formula: Op(formula, tensors)


def declared_in(module: ModuleType) -> list[Op]:
    """The ops of an adapter: those that have a kernel, and those that the file itself declares."""
    return [it for it in DECLARED if it.function or it.formula.__module__ == module.__name__]


def is_declared(value: Any) -> bool:
    """Whether it is a declared op, or the formula or the kernel of one."""
    return any(value is it for own in DECLARED for it in (own, own.formula, own.function, *own.makers.values()))
