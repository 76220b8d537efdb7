"""One case of a declared op: the tensors that it has, the inputs that functions make, and its trace."""

from __future__ import annotations

import functools
import inspect
import math
import random
from collections.abc import Callable
from typing import Any

import torch

from ..declaration import Op
from ..errors import CannotJudge
from ..frameworks.torch import dtype_of
from .formats import name_of
from .mode import plain_operations
from .trace import trace
from .work import TooMuchWork, Work

Message = dict[str, Any]

#: The sizes at which an op is first tried, to learn the names of its outputs.
TRIAL_SIZES = (8, 128, 3)


def _trial(op: Op, size: int) -> Case:
    return Case(op, {"shape": dict.fromkeys(op.dims, size), "dtypes": {}, "params": op.params, "seed": 0})


def output_names(op: Op) -> list[str]:
    errors = []
    for size in TRIAL_SIZES:
        try:
            return [it["name"] for it in _trial(op, size).describe(None)["tensors"] if not it["is_input"]]
        except Exception as error:  # noqa: BLE001 (the formula may hold only for some sizes)
            errors.append(error)
    raise errors[0]


class Case:
    def __init__(self, op: Op, question: Message) -> None:
        self.op, self.params, self.seed = op, question["params"], question["seed"]
        self.sizes = {**question["params"], **question["shape"]}
        stated = question["dtypes"]
        self.dtype = dtype_of(next(iter(stated.values()), "bf16"))
        self.dtypes = {name: dtype_of(stated.get(name) or it.dtype or "bf16") for name, it in op.filled.items()}

    def made(self, filled: dict[str, Any]) -> dict[str, Any]:
        """The inputs that functions make. Each function's random numbers follow from the case's id."""
        made: dict[str, Any] = {}
        for index, (name, maker) in enumerate(self.op.makers.items()):
            offered = {"dtype": self.dtype, **self.sizes, **filled, **made}
            torch.manual_seed(self.seed + index)
            random.seed(self.seed + index)
            made[name] = maker(**{it: offered[it] for it in inspect.signature(maker).parameters if it in offered})
            if not isinstance(made[name], torch.Tensor):
                raise CannotJudge(f"the function for `{name}` of {self.op.name} returns no tensor")
        return made

    def stand_ins(self, device: str) -> dict[str, Any]:
        shapes = {name: it.shape(self.sizes) for name, it in self.op.filled.items()}
        filled = {name: torch.rand(shape, device=device).to(self.dtypes[name]) for name, shape in shapes.items()}
        return {**filled, **{name: it.to(device) for name, it in self.made(filled).items()}}

    def describe(self, most_work: int | None) -> Message:
        """Runs the formula on tensors that have no data, or if it needs their values, on random ones."""
        if most_work and any(math.prod(it.shape(self.sizes)) > most_work for it in self.op.filled.values()):
            raise TooMuchWork
        try:
            return self._describe("meta", most_work)
        except TooMuchWork:
            raise
        except Exception:  # noqa: BLE001 (a fault of the formula itself is raised again below)
            return self._describe("cpu", most_work)

    def _describe(self, device: str, most_work: int | None) -> Message:
        inputs = self.stand_ins(device)
        versions = {name: it._version for name, it in inputs.items()}
        with plain_operations(), Work(most_work) as work:
            outputs = self.op.outputs(self.op.formula(**inputs, **self.params))
        if not outputs:
            raise CannotJudge(
                f"{self.op.name} returns no tensor; return what the kernel computes, also if it updates it in place"
            )
        updated = {id(it): name for name, it in inputs.items() if it._version != versions[name]}
        tensors = [
            {"name": name, "is_input": True, "dtype": name_of(inputs[name].dtype), "shape": inputs[name].shape}
            for name in self.op.inputs
        ]
        for name, result in outputs.items():
            tensor = torch.as_tensor(result)
            dtype = "f32" if tensor.dtype == torch.float64 else name_of(tensor.dtype)
            tensors.append(
                {
                    "name": name,
                    "is_input": False,
                    "dtype": dtype,
                    "shape": tensor.shape,
                    "updates": updated.get(id(result)),
                }
            )
        return {"tensors": tensors, "products": work.products}

    def traces(self, inputs: dict[str, Any], on_cpu: bool) -> list[tuple[dict[str, Any], dict[str, str]]]:
        """The tensors and the metadata of a case file, and of further ones if Python branched on a tie."""
        inputs = with_booleans(self.op, inputs)
        formula: Callable[..., Any] = functools.wraps(self.op.formula)(
            lambda **it: self.op.outputs(self.op.formula(**it))
        )
        traces = [trace(formula, (), {**inputs, **self.params}, on_cpu)]
        traces += [
            trace(formula, (), {**inputs, **self.params}, on_cpu, it)
            for it in ("first", "last")
            if traces[0].decided_on_tie
        ]
        return [(it.inputs, {"formula": it.json()}) for it in traces]


def with_booleans(op: Op, tensors: dict[str, Any]) -> dict[str, Any]:
    """te-check holds a boolean tensor as bytes. This gives such inputs their dtype back."""
    has_bytes = any(getattr(tensors.get(name), "dtype", None) == torch.uint8 for name in op.makers)
    booleans = _boolean_inputs(op) if has_bytes else []
    return {name: it.view(torch.bool) if name in booleans else it for name, it in tensors.items()}


@functools.cache
def _boolean_inputs(op: Op) -> list[str]:
    return [name for name, it in _trial(op, TRIAL_SIZES[0]).stand_ins("cpu").items() if it.dtype == torch.bool]
