"""JAX arrays. They are copies, and cannot be written, so a function returns its outputs."""

from __future__ import annotations

import contextlib
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from ..call import Call, require
from . import EVICTING_BYTES, WARM_UPS, Framework, numpy

#: How long a device in working order may take to add up one number, with the compilation.
ANSWER_SECONDS = 10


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

    def repeated(self, tensor: Any, axis: int, copies: int) -> Any:
        return jax.numpy.tile(tensor, [copies if at == axis else 1 for at in range(tensor.ndim)])

    def time(self, work: Callable[[], Any], samples: int) -> list[float]:
        """JAX shows no stream to put events on, so this adds up the kernels that its profiler saw."""
        evict = jax.jit(lambda byte: jax.numpy.full(EVICTING_BYTES, byte))
        byte = jax.numpy.uint8(0)

        def run(times: int) -> None:
            for _ in range(times):
                evict(byte).block_until_ready()
                jax.block_until_ready(work())

        run(WARM_UPS)
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder):
                run(samples)
            profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        lines = (line for plane in profile.planes if "GPU" in plane.name for line in plane.lines)
        streams = (line for line in lines if line.name.startswith("Stream"))
        kernels = sorted((event.start_ns, event.duration_ns) for line in streams for event in line.events)
        each = len(kernels) // samples
        require(each > 1 and each * samples == len(kernels), "JAX's profiler did not see the same kernels in each run")
        return [sum(ns for _, ns in kernels[at + 1 : at + each]) / 1e9 for at in range(0, len(kernels), each)]

    def is_sound(self) -> bool:
        """A custom call that threw may leave its stream in a state in which all later work waits for ever."""
        answers: list[bool] = []

        def ask() -> None:
            with contextlib.suppress(RuntimeError):
                answers.append(bool(jax.numpy.ones(1).sum() == 1))

        asker = threading.Thread(target=ask, daemon=True)
        asker.start()
        asker.join(ANSWER_SECONDS)
        return answers == [True]
