"""One call of a PyTorch operation: what it read and wrote, and the case that judges it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..errors import CannotJudge
from ..results import named_results
from ..tracing.recorder import ALIASES, tensors_in
from ..tracing.rules.ranking import RANKINGS
from .built_in import BUILT_IN
from .cases import Case, formula_case
from .structures import copied, is_dense, storage_of

ALLOCATIONS = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted"}
#: They take no more than a shape and a dtype from their first argument.
CONSTANTS = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero_", "fill_"}
#: They replace their first argument without reading it.
OVERWRITES = {
    "copy_",
    "_foreach_copy_",
    "_foreach_zero_",
    "bernoulli_",
    "normal_",
    "uniform_",
    *CONSTANTS,
    *ALLOCATIONS,
}
#: They update their running statistics, although their schema does not say so.
BATCH_NORMS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}
#: Each tensor of their lists is a call of its own.
OVER_LISTS = ("_foreach_", "_fused_adam", "_fused_sgd")


def is_view(func: Any) -> bool:
    """Whether it leaves every element where and as it is."""
    is_alias = func.is_view or func.overloadpacket.__name__ in ALIASES or torch.Tag.inplace_view in func.tags
    return bool(is_alias or func.namespace in ("profiler", "prim") or func is torch.ops.aten.record_stream.default)


def is_composite(func: Any) -> bool:
    """Whether PyTorch runs it as other operations. A mode meets these only where autograd is off altogether."""
    keys = torch._C.DispatchKey
    has = func.has_kernel_for_dispatch_key
    return bool(has(keys.CompositeImplicitAutograd) and not (has(keys.CPU) or has(keys.CUDA)))


def run_composite(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def outline(argument: Any) -> Any:
    """An argument with each tensor reduced to its dtype and shape."""
    if isinstance(argument, (list, tuple)):
        return tuple(map(outline, argument))
    if isinstance(argument, torch.Tensor):
        return (argument.dtype, None if argument.is_nested else tuple(argument.shape))
    return repr(argument)


@dataclass
class Operation:
    func: Any
    #: Its arguments by name, as it was given them.
    given: dict[str, Any]
    #: How many of them were passed by position.
    positional: int
    #: The same, with a copy from before the call in place of each tensor that it updates.
    before: dict[str, Any]
    result: Any = None

    @classmethod
    def of(cls, func: Any, args: Any, kwargs: dict[str, Any]) -> Operation:
        given = {**{it.name: value for it, value in zip(func._schema.arguments, args)}, **kwargs}
        return cls(func, given, len(args), given)

    @property
    def name(self) -> str:
        """`mm` for an operation of PyTorch's own, and `mylib.fused` for any other."""
        return str(self.func.overloadpacket).removeprefix("aten.")

    @property
    def op(self) -> str:
        """What the reports call it."""
        return BUILT_IN[self.name][0] if self.name in BUILT_IN else self.name

    def outline(self) -> Any:
        return (self.func, outline(list(self.given.values())))

    def updated(self) -> dict[str, Any]:
        names = [it.name for it in self.func._schema.arguments if it.alias_info and it.alias_info.is_write]
        if self.name in BATCH_NORMS and self.given["training"]:
            names += ["running_mean", "running_var"]
        return {name: self.given[name] for name in names if self.given.get(name) is not None}

    def read(self) -> list[Any]:
        """The arguments whose values matter, as they were before the call."""
        arguments = self.func._schema.arguments
        unread = [it.name for it in arguments if it.is_out] + [it.name for it in arguments[: self.name in OVERWRITES]]
        return [value for name, value in self.before.items() if name not in unread]

    def written(self) -> list[torch.Tensor]:
        return list({id(it): it for it in tensors_in([self.result, list(self.updated().values())])}.values())

    def tensors(self) -> list[torch.Tensor]:
        return tensors_in([list(self.given.values()), self.result])

    def save_what_it_updates(self) -> None:
        storages = set(map(storage_of, tensors_in(list(self.updated().values())))) - {None}
        if storages:
            self.before = copied(self.given, lambda it: it.detach().clone() if storage_of(it) in storages else it)

    def parts(self) -> Iterator[Operation]:
        lists = [name for name, it in self.given.items() if isinstance(it, (list, tuple)) and it]
        if not (self.name.startswith(OVER_LISTS) and lists):
            yield self
            return
        for at in range(len(self.given[lists[0]])):
            given, before = (
                {name: it[at : at + 1] if name in lists else it for name, it in arguments.items()}
                for arguments in (self.given, self.before)
            )
            # The factors of `addcmul` and `addcdiv` may come as one tensor.
            if isinstance(given.get("scalars"), torch.Tensor):
                given["scalars"] = before["scalars"] = [given["scalars"][at].item()]
            yield replace(self, given=given, before=before, result=self.result and self.result[at : at + 1])

    def has_arithmetic(self) -> bool:
        """Whether it works floats out from tensors, or ranks them. Otherwise no rounding error can tell right from wrong."""
        inputs = tensors_in(self.read())
        has_floats = any(it.is_floating_point() or it.is_complex() for it in self.written())
        return bool(inputs) and (has_floats or self.name in RANKINGS) and any(it.numel() for it in self.written())

    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.func.tags and self.name not in BUILT_IN

    def case(self, device: str) -> Case:
        """Raises `CannotJudge` for an operation that has no definition here."""
        if self.func.namespace != "aten":
            raise CannotJudge(f"{self.name} is not an op of PyTorch's own; give it a `reference` or a formula")
        if not all(map(is_dense, self.tensors())):
            raise CannotJudge(f"{self.name} has a tensor that is not dense")
        if self.name in BUILT_IN:
            defaults = {it.name: it.default_value for it in self.func._schema.arguments}
            return BUILT_IN[self.name][1]({**defaults, **self.before}, self.result, self.updated())
        if self.name == "native_dropout":
            return self._dropout_case(device)
        if self.is_random():
            raise CannotJudge(f"{self.name} draws random numbers; what is computed from them is judged")
        updated = self.updated()

        def outputs(result: Any, arguments: dict[str, Any]) -> dict[str, Any]:
            """What it returned, and what it updated without returning it."""
            returned = dict(named_results(result))
            own = {name: arguments[name] for name in updated}
            others = {name: it for name, it in named_results(own) if not any(it is r for r in returned.values())}
            return {
                **returned,
                **{f"new_{name}" if returned or len(others) > 1 else "out": it for name, it in others.items()},
            }

        def formula(**arguments: Any) -> dict[str, Any]:
            items = list(arguments.items())
            result = self.func(*(it for _, it in items[: self.positional]), **dict(items[self.positional :]))
            return {name: it for name, it in outputs(result, arguments).items() if name in got}

        got = {name: it for name, it in outputs(self.result, self.given).items() if it.numel()}
        case = formula_case(self.name, formula, self.before, got, device)
        return replace(case, path="unaligned") if self._is_unaligned_product() else case

    def _is_unaligned_product(self) -> bool:
        """Whether the rows of its matrices are no multiples of 16 bytes, for which cuBLAS has other kernels."""
        matrices = [it for it in self.tensors() if it.ndim > 1 and it.is_cuda and it.element_size() == 2]
        return self.name in PRODUCTS and any(size % 8 for it in matrices for size in it.shape[-2:])

    def _dropout_case(self, device: str) -> Case:
        """The kernel returns its mask, by which its output is judged."""
        chance = 0.0 if self.given["train"] is False else self.given["p"]
        scale = 1 / (1 - chance) if chance < 1 else 0.0
        inputs = {"input": self.before["input"], "mask": self.result[1]}
        return formula_case(
            self.name, lambda input, mask: input * mask * scale, inputs, {"out": self.result[0]}, device
        )
