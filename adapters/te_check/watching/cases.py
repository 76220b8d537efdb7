"""A call as the contents of a case file."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from ..case_file import arch_of
from ..tracing import trace
from ..verdicts import outputs_for


@dataclass
class Case:
    tensors: dict[str, torch.Tensor]
    metadata: dict[str, str]
    #: Which of PyTorch's kernels ran, for the `path` of a rule.
    path: str | None = None
    #: What the call returned, and the verdict does not cover.
    left_out: list[str] = field(default_factory=list)


def device_of(tensors: Iterable[torch.Tensor]) -> str:
    """The arch of the accelerator that holds any of them, or else `cpu`."""
    held = (arch_of(it) or it.device.type for it in tensors if not it.is_cpu)
    return str(next(held, "cpu")).partition(":")[0]


def built_in_case(op: str, tensors: Mapping[str, Any], path: str | None = None, **params: Any) -> Case:
    present = {name: it for name, it in tensors.items() if it is not None}
    return Case(present, {"op": op, "params": json.dumps(params)}, path)


def formula_case(
    name: str, formula: Callable[..., Any], inputs: Mapping[str, Any], got: Mapping[str, torch.Tensor], device: str
) -> Case:
    """`formula` takes `inputs` as keywords, and returns a dict. Those of `got` that it does not return are left out."""
    formula.__name__ = name
    traced = trace(formula, (), inputs, device == "cpu")
    outputs = outputs_for(traced, {name: got[name] for name in traced.results})
    return Case({**traced.inputs, **outputs}, {"formula": traced.json()}, None, [it for it in got if it not in outputs])
