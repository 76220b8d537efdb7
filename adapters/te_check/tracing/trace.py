"""Runs a formula once, and returns what it computed as a graph."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_map_with_path

from ..errors import CannotJudge
from ..results import named_results
from .formats import name_of
from .interception import Interception, Item
from .mode import plain_operations
from .recorder import Recorder
from .sources import Source
from .value import Value, constant

FORMAT_VERSION = 1


@dataclass
class Trace:
    #: The `formula` of a case file.
    formula: dict[str, Any]
    #: The tensors that it reads: arguments, weights, and integers that the call worked out.
    inputs: dict[str, torch.Tensor]
    #: What the call itself returned, by the name of each output.
    results: dict[str, torch.Tensor]
    #: Where Python took a decision from a computed value. The graph holds only the branch that this call took.
    decisions: list[Source]
    decided_on_tie: bool

    def json(self) -> str:
        return json.dumps(self.formula, separators=(",", ":"))


def trace(
    formula: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], on_cpu: bool, ties: str | None = None
) -> Trace:
    """The formula gets copies of the tensors among its arguments, so it may update them in place."""
    recorder = Recorder(on_cpu, ties)
    copies: dict[int, torch.Tensor] = {}
    buffers: list[tuple[torch.Tensor, torch.Tensor]] = []

    def enter(name: str, argument: Any) -> Any:
        def enter_leaf(path: Any, leaf: Any) -> Any:
            if isinstance(leaf, torch.nn.Module):
                for own, tensor in (*leaf.named_parameters(), *leaf.named_buffers()):
                    recorder.memory.name(tensor, f"{name}.{own}".lstrip("."))
                buffers.extend((it, it.clone()) for it in leaf.buffers())
            if not isinstance(leaf, torch.Tensor):
                return leaf
            if id(leaf) not in copies:
                copies[id(leaf)] = _enter_tensor(recorder, name + keystr(path), leaf)
            return copies[id(leaf)]

        return tree_map_with_path(enter_leaf, argument)

    enter("", formula)
    own_args = [enter(name, argument) for name, argument in zip(_argument_names(formula, len(args)), args)]
    own_kwargs = {name: enter(name, argument) for name, argument in kwargs.items()}
    try:
        with plain_operations(), Interception(recorder), recorder:
            result = _call_formula(formula, own_args, own_kwargs)
        return _finish(recorder, _name_of(formula), dict(named_results(result)))
    finally:
        # A module in training updates its running statistics, and judging must not count as a further step.
        for buffer, before in buffers:
            if not recorder.memory.is_from_outside(buffer) or not buffer.is_floating_point():
                buffer.data.copy_(before)


def _call_formula(formula: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The search for the user's line stops at this frame."""
    return formula(*args, **kwargs)


def _enter_tensor(recorder: Recorder, name: str, tensor: torch.Tensor) -> torch.Tensor:
    copy = tensor.detach().clone()
    value = constant(recorder.graph, tensor, name)
    value.base.source = Source(None, f"the input `{name}`")
    recorder.memory.write(copy, value)
    recorder.outside_dtypes.add(tensor.dtype)
    return copy.requires_grad_(tensor.requires_grad)


def _finish(recorder: Recorder, name: str, results: dict[str, Any]) -> Trace:
    if not results:
        raise CannotJudge(f"{name} returns no tensor; return what the kernel computes, also if it updates it in place")
    values: dict[str, Value] = {}
    for output, result in results.items():
        if not isinstance(result, (torch.Tensor, int, float)):
            raise CannotJudge(f"`{output}` of {name} is a {type(result).__name__}, and not a tensor or a number")
        results[output] = torch.as_tensor(result).detach()
        values[output] = (
            result.value.to(torch.float32) if isinstance(result, Item) else recorder.memory.read(results[output])
        )
    described, places, inputs = recorder.graph.describe([value.node() for value in values.values()])
    # An output may have the name of the argument that it updates.
    renamed = {own: f"{own} (input)" for own in inputs if own in results}
    for node in described["nodes"]:
        if isinstance(node["op"], dict) and node["op"].get("input") in renamed:
            node["op"] = {"input": renamed[node["op"]["input"]]}
    outputs = [
        {"name": output, "node": place, "shape": value.shape, "dtype": name_of(value.dtype)}
        for (output, value), place in zip(values.items(), places)
    ]
    operands = next((name_of(it) for it in (torch.bfloat16, torch.float16) if it in recorder.outside_dtypes), None)
    formula = {"version": FORMAT_VERSION, "name": name, "operands": operands, **described, "outputs": outputs}
    inputs = {renamed.get(own, own): tensor for own, tensor in inputs.items()}
    return Trace(formula, inputs, results, recorder.decisions, recorder.decided_on_tie)


def _name_of(formula: Any) -> str:
    formula = getattr(formula, "func", formula)
    return str(getattr(formula, "__name__", type(formula).__name__))


def _argument_names(formula: Any, count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(formula, "forward", formula)).parameters.values()
    except (TypeError, ValueError):  # PyTorch's built-in functions have no signature.
        parameters = {}.values()
    names = [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
    return [names[index] if index < len(names) else f"arg{index}" for index in range(count)]
