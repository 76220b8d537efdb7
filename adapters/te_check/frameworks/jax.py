"""JAX arrays. They are copies, and cannot be written, so a function returns its outputs."""

from __future__ import annotations

from typing import Any

import jax

from ..call import Call
from . import Framework, numpy


class Tensors(Framework):
    in_place = False
    memory: memoryview

    def __init__(self, wants_gpu: bool) -> None:
        super().__init__(wants_gpu)
        self.versions["jax"] = jax.__version__
        self.on_gpu = jax.default_backend() == "gpu"
        if self.on_gpu:
            self.device = jax.devices()[0].device_kind
        self.notes.append("JAX computes on dense copies, so layouts, poison and guards do not reach its kernels")

    def stage(self, memory: memoryview, call: Call) -> dict[str, Any]:
        self.memory = memory
        inputs = (spec for spec in call.specs.values() if spec.is_input)
        return {spec.name: jax.device_put(numpy.view(memory, spec).copy()) for spec in inputs}

    def store(self, call: Call, name: str, value: Any) -> None:
        numpy.write(numpy.view(self.memory, call.specs[name]), call.specs[name], value)

    def is_sound(self) -> bool:
        try:
            return bool(jax.numpy.ones(1).sum() == 1)
        except RuntimeError:
            return False
