"""Runs a JAX adapter's function as one compiled program, which is kept for the cases of the same form."""

from __future__ import annotations

import copy
from typing import Any

import jax

from ..binding import Binding, Function

MOST_PROGRAMS = 32


class Programs:
    def __init__(self, **compiler_options: str) -> None:
        self._options = compiler_options
        self._by_form: dict[str, Function] = {}

    def run(self, binding: Binding) -> Any:
        call = binding.call
        if call.form in self._by_form:
            return self._by_form[call.form](call.tensors)
        if len(self._by_form) == MOST_PROGRAMS:
            del self._by_form[next(iter(self._by_form))]
        with call.compiling():
            self._by_form[call.form] = _compile(binding, self._options)
            # A custom call may compile a kernel of its own when it first runs.
            return jax.block_until_ready(self._by_form[call.form](call.tensors))


def _compile(binding: Binding, options: dict[str, Any]) -> Function:
    def traced(tensors: dict[str, Any]) -> Any:
        call = copy.copy(binding.call)
        call.tensors = tensors
        return binding.results(Binding(binding.function, call).invoke())

    # Left to itself, JAX multiplies f32 matrices as TF32.
    with jax.default_matmul_precision("tensorfloat32" if binding.call.params.get("tf32") else "highest"):
        program: Function = jax.jit(traced).lower(binding.call.tensors).compile(options)
    return program
