"""PyTorch tensors. On a GPU they are views of one copy of the shared memory, gaps and guards included."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch

from ..call import Call, Spec, Unsupported, require
from ..dtypes import FRAMEWORK_NAMES
from . import EVICTING_BYTES, WARM_UPS, Framework, check_shape

#: PyTorch takes a storage to be aligned, so any misalignment goes into the tensor's offset.
STORAGE_ALIGNMENT = 256
#: Work that waits for the GPU is never queued ahead of it, however long that is kept busy.
MOST_ZEROINGS = 64


def dtype_of(name: str) -> Any:
    require(hasattr(torch, FRAMEWORK_NAMES[name]), f"this PyTorch has no {name}")
    return getattr(torch, FRAMEWORK_NAMES[name])


def _view(buffer: torch.Tensor, spec: Spec) -> torch.Tensor:
    """Each gets a storage of its own, or autograd and torch.compile would take them all for aliases."""
    lead = spec.offset % STORAGE_ALIGNMENT
    storage = buffer.untyped_storage()[spec.offset - lead : spec.offset + spec.span]
    tensor = torch.empty(0, dtype=dtype_of(spec.dtype), device=buffer.device)
    return tensor.set_(storage, lead // spec.item_bytes, spec.shape, spec.strides)


class Tensors(Framework):
    host: torch.Tensor
    buffer: torch.Tensor
    graph: Any = None

    def __init__(self, wants_gpu: bool) -> None:
        super().__init__(wants_gpu)
        self.versions["torch"] = str(torch.__version__)
        self.on_gpu = wants_gpu and torch.cuda.is_available()
        if self.on_gpu:
            self.device = torch.cuda.get_device_name()
            toolkit = "rocm" if torch.version.hip else "cuda"
            self.versions[toolkit] = str(torch.version.hip or torch.version.cuda)
            # The default stream cannot be captured, and a capture must be warmed up on its own stream.
            self.stream = torch.cuda.Stream()
            torch.cuda.set_stream(self.stream)

    def stage(self, memory: memoryview, call: Call) -> dict[str, Any]:
        self.graph = None
        self.host = torch.frombuffer(memory, dtype=torch.uint8)
        self.buffer = self.host.cuda() if self.on_gpu else self.host
        tensors = {name: _view(self.buffer, spec) for name, spec in call.specs.items()}
        # The allocator hands out what was freed last, so outputs that the library allocates tend to start poisoned too.
        poisoned = [_bytes_or_floats(tensors[name]).clone() for name in call.outputs]
        del poisoned
        return tensors

    def store(self, call: Call, name: str, value: Any) -> None:
        target, spec = call.tensors[name], call.specs[name]
        if value is target:
            return
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"`{name}` came back as {type(value).__name__}, and not as a tensor")
        check_shape(spec, value.shape)
        value = value.detach().reshape(spec.shape)
        if value.dtype in (torch.uint8, target.dtype):
            target, value = _bytes_or_floats(target), _bytes_or_floats(value)
        target.copy_(value)

    def run(self, work: Callable[[], None]) -> None:
        work()
        self._copy_back()

    def repeated(self, tensor: torch.Tensor, axis: int, copies: int) -> torch.Tensor:
        counts = [copies if at == axis else 1 for at in range(tensor.ndim)]
        return self.bits(tensor).repeat(counts).view(tensor.dtype)

    def bits(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))

    def _copy_back(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()
            self.host.copy_(self.buffer)

    def capture(self, work: Callable[[], None]) -> None:
        if not self.on_gpu:
            raise Unsupported("PyTorch captures graphs only on a GPU")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            work()
        self.graph = graph

    def replay(self) -> None:
        self.buffer.copy_(self.host)
        self.graph.replay()
        self._copy_back()

    def time(self, work: Callable[[], Any], samples: int) -> list[float]:
        """Zeroing keeps the GPU busy until all of the work is queued, so that Python's time does not count."""
        evicting = torch.empty(EVICTING_BYTES, dtype=torch.uint8, device="cuda")
        before, start, end = (torch.cuda.Event(enable_timing=True) for _ in range(3))
        zeroings, seconds = 1, []
        for _ in range(WARM_UPS + samples):
            before.record()
            for _ in range(zeroings):
                evicting.zero_()
            start.record()
            clock = perf_counter()
            work()
            queueing = perf_counter() - clock
            end.record()
            end.synchronize()
            seconds.append(start.elapsed_time(end) / 1e3)
            zeroing = before.elapsed_time(start) / 1e3 / zeroings
            zeroings = min(1 + math.ceil(2 * queueing / zeroing), MOST_ZEROINGS)
        return seconds[WARM_UPS:]

    def is_sound(self) -> bool:
        """A device error is sticky, and a failed capture leaves the random generator unusable."""
        try:
            return not self.on_gpu or bool(torch.rand(1, device="cuda").item() >= 0)
        except RuntimeError:
            return False


def _bytes_or_floats(tensor: torch.Tensor) -> torch.Tensor:
    """Not every one-byte type has a copy kernel."""
    return tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
