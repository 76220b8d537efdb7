"""Turns the shared memory into one framework's tensors, and back. Each module has a class `Tensors`."""

from __future__ import annotations

import math
import platform
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from ..call import Call, Spec, Unsupported

#: Twice the largest cache of any supported GPU.
EVICTING_BYTES = 512 << 20
WARM_UPS = 3


class Framework(ABC):
    """What is not overridden suits tensors on the CPU that are views of the shared memory."""

    #: Whether a function can write into the outputs that it is handed.
    in_place = True

    def __init__(self, wants_gpu: bool) -> None:
        self.on_gpu = False
        self.device = f"the {platform.machine()} CPU"
        self.versions = {"python": platform.python_version()}
        self.notes: list[str] = []

    @abstractmethod
    def stage(self, memory: memoryview, call: Call) -> dict[str, Any]:
        """The call's tensors, by name."""

    @abstractmethod
    def store(self, call: Call, name: str, value: Any) -> None:
        """Writes a returned value into its output. Wider floats are rounded once."""

    def run(self, work: Callable[[], None]) -> None:
        """Does the work on the staged tensors, and leaves the results in the shared memory."""
        work()

    def repeated(self, tensor: Any, axis: int, copies: int) -> Any:
        """A new tensor, with that many copies of this one along the axis."""
        raise Unsupported("`mode: huge` needs the tensors of PyTorch, JAX or NumPy")

    def bits(self, tensor: Any) -> Any:
        """The same elements as integers, which compare equal even where they are NaN."""
        return tensor.view(f"int{8 * tensor.dtype.itemsize}")

    def capture(self, work: Callable[[], None]) -> None:
        raise Unsupported("an adapter captures graphs only with PyTorch on a GPU")

    def replay(self) -> None:
        raise Unsupported("no graph was captured")

    def time(self, work: Callable[[], Any], samples: int) -> list[float]:
        """The seconds that the GPU spends on each of several runs of the work, each with empty caches."""
        raise Unsupported("an adapter is timed only with the tensors of PyTorch or JAX")

    def is_sound(self) -> bool:
        """Whether the device still works after an exception."""
        return True


def check_shape(spec: Spec, shape: Sequence[int]) -> None:
    """Axes of size 1 may come and go, and leading axes may be merged."""
    own, wanted = ([size for size in sizes if size != 1] for sizes in (shape, spec.shape))
    same_rows = len(own) != len(wanted) and (own[-1:] == wanted[-1:] or len(wanted) == 1)
    if math.prod(own) != math.prod(wanted) or not (own == wanted or same_rows):
        raise ValueError(f"`{spec.name}` came back with shape {list(shape)}, where {list(spec.shape)} is needed")
