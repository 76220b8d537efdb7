"""`mode: huge`: repeats a small case's tensors on the device, and compares the copies of each output afterwards."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .call import Call
from .frameworks import Framework

#: Copies are compared in groups of about this many bytes, so that the comparison needs little memory of its own.
GROUP_BYTES = 1 << 28
OUT_OF_MEMORY = re.compile(r"out of memory|RESOURCE_EXHAUSTED|(unable to|can't|cannot) allocate", re.IGNORECASE)


class NoRoom(Exception):
    """The device lacks the memory. That is no fault of the kernel's, and no pass either."""


@contextmanager
def room_needed() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
            raise NoRoom("its tensors, and those that the adapter makes, do not fit into the device's memory") from None
        raise


class Huge:
    """`call` is what the function gets. `request` has the number of `copies`, and each repeated tensor's axis."""

    def __init__(self, framework: Framework, small: Call, request: dict[str, Any]) -> None:
        self._framework, self._small = framework, small
        self._copies: int = request["copies"]
        self._axes: dict[str, int] = request["axes"]
        self._returned: dict[str, Any] = {}
        #: By output, the last copy that differs from the first.
        self.odd_copies: dict[str, int] = {}
        self.call = call = copy.copy(small)
        call.shape, call.params, call.specs = request["shape"], request["params"], dict(small.specs)
        for name, axis in self._axes.items():
            shape = [size * (self._copies if at == axis else 1) for at, size in enumerate(small.specs[name].shape)]
            call.specs[name] = dataclasses.replace(small.specs[name], shape=tuple(shape))

    def spread(self) -> None:
        """Poison is copied like any value."""
        tensors = self.call.tensors = dict(self._small.tensors)
        for name in filter(tensors.__contains__, self._axes):
            source = self._small.specs[name].updates
            repeated = self._framework.repeated
            tensors[name] = tensors[source] if source else repeated(tensors[name], self._axes[name], self._copies)

    def store(self, _: Call, name: str, value: Any) -> None:
        if self._framework.in_place or name not in self._axes:
            self._framework.store(self.call, name, value)
        else:
            self._returned[name] = value.reshape(self.call.specs[name].shape)

    def gather(self) -> None:
        """Each small output gets a copy that differs from the first, if there is one."""
        outputs = {**self.call.tensors, **self._returned}
        for name in (it for it in self._small.outputs if it in self._axes and it in outputs):
            spec, axis = self._small.specs[name], self._axes[name]
            copies = outputs[name].reshape(*spec.shape[:axis], self._copies, *spec.shape[axis:]).swapaxes(0, axis)
            odd, group = 0, max(1, GROUP_BYTES // spec.span)
            for start in range(0, self._copies, group):
                differs = self._framework.bits(copies[start : start + group]) != self._framework.bits(copies[:1])
                flags = differs.any(tuple(range(1, differs.ndim))).tolist()
                odd = max([odd, *(start + at for at, flag in enumerate(flags) if flag)])
            self.odd_copies.update({name: odd} if odd else {})
            # The swap above also moved the first axis.
            self._framework.store(self._small, name, copies[odd : odd + 1].swapaxes(0, axis).reshape(spec.shape))
        self.call.tensors, self._returned = {}, {}
