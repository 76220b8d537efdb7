"""One case, as an adapter's function sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

BITS = {"f32": 32, "f16": 16, "bf16": 16, "e2m1": 4, "i16": 16, "f64": 64, "i32": 32, "i64": 64}


class Unsupported(Exception):
    """Raise it, with the reason, for a case that the kernel does not take."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


@dataclass(frozen=True)
class Spec:
    """Where a tensor lies in the shared memory. The offset counts bytes, and the strides elements."""

    name: str
    is_input: bool
    updates: str | None
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def item_bytes(self) -> int:
        return max(1, BITS.get(self.dtype, 8) // 8)

    @property
    def span(self) -> int:
        """The bytes from its first element to the end of its last."""
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides))
        return 0 if 0 in self.shape else (last + 1) * self.item_bytes

    @staticmethod
    def read(entry: dict[str, Any]) -> Spec:
        """Frameworks have no 4-bit elements, so E2M1 comes as bytes that hold two each."""
        shape, strides = entry["shape"], entry["strides"]
        if entry["dtype"] == "e2m1":
            shape = [*shape[:-1], (shape[-1] + 1) // 2]
            strides = [*(stride // 2 for stride in strides[:-1]), 1]
        return Spec(
            name=entry["name"],
            is_input=entry["role"] == "in",
            updates=entry.get("updates"),
            dtype=entry["dtype"],
            shape=tuple(shape),
            strides=tuple(strides),
            offset=entry["offset"],
        )


class Call:
    """A function gets this by taking an argument named `call`."""

    def __init__(self, request: dict[str, Any], say: Callable[[str], None]) -> None:
        self.id: str = request["id"]
        self.op: str = request["op"]
        self.shape: dict[str, int] = request["shape"]
        self.dtypes: dict[str, str] = request["dtypes"]
        self.params: dict[str, Any] = request["params"]
        self.defaults: dict[str, Any] = request["defaults"]
        self.specs = {entry["name"]: Spec.read(entry) for entry in request["tensors"]}
        self.capturing: bool = request["request"] == "capture"
        self.tensors: dict[str, Any] = {}
        #: Set it to say which of its implementations the library took.
        self.path: str | None = None
        self._say = say

    @property
    def outputs(self) -> list[str]:
        return [name for name, spec in self.specs.items() if not spec.is_input]

    @property
    def form(self) -> str:
        """The id without the fill and the seed: all that a compiler may specialise on."""
        return self.id.rsplit("/", 2)[0]

    @property
    def sizes(self) -> list[int]:
        """Those of the tensors of a multi-tensor op, which lie back to back."""
        sizes = self.params["sizes"]
        return [sizes[index % len(sizes)] for index in range(self.shape["tensors"])]

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Stops the case's deadline. An exception meanwhile is a failure to compile."""
        self._say("compiling")
        yield
        self._say("running")
