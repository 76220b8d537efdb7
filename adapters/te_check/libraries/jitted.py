"""Runs a JAX adapter's function as one compiled program, which is kept for the cases of the same form."""

from __future__ import annotations

import copy
from typing import Any

import jax

from ..binding import Binding, Function

MOST_PROGRAMS = 32


class Programs:
    def __init__(self) -> None:
        self._by_form: dict[str, Function] = {}

    def run(self, binding: Binding) -> Any:
        call = binding.call
        if call.form not in self._by_form:
            if len(self._by_form) == MOST_PROGRAMS:
                del self._by_form[next(iter(self._by_form))]
            with call.compiling():
                self._by_form[call.form] = _compile(binding)
        return self._by_form[call.form](call.tensors)


def _compile(binding: Binding) -> Function:
    def traced(tensors: dict[str, Any]) -> Any:
        call = copy.copy(binding.call)
        call.tensors = tensors
        return binding.results(Binding(binding.function, call).invoke())

    # Left to itself, JAX multiplies f32 matrices as TF32.
    with jax.default_matmul_precision("tensorfloat32" if binding.call.params.get("tf32") else "highest"):
        program: Function = jax.jit(traced).lower(binding.call.tensors).compile()
    return program
