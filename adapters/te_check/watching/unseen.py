"""Notices kernels that PyTorch does not dispatch, such as an extension's, by the tensors that they leave behind."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from .ledger import Place
from .structures import storage_of

#: The op of such a kernel in the reports.
UNSEEN = "unseen_kernel"
ADVICE = "give its module a `reference`, or it a formula"
REASON = f"a kernel that PyTorch does not dispatch wrote a tensor; {ADVICE}"
#: Storages that are gone are dropped once there are this many entries, or twice as many as were left the last time.
FEW = 4096


class Unseen:
    def __init__(self) -> None:
        #: By storage: the place that allocated it, or `None` once an operation has written to it.
        self._storages: dict[Any, Place | None] = {}
        self._most = FEW

    def enter(self, tensors: Iterable[torch.Tensor], allocated_at: Place | None = None) -> None:
        self._storages.update({storage_of(it): allocated_at for it in tensors if is_float_data(it)})
        if len(self._storages) > self._most:
            self._storages = {key: it for key, it in list(self._storages.items()) if not key.expired()}
            self._most = max(FEW, 2 * len(self._storages))

    def among(self, tensors: Iterable[torch.Tensor], strangers_at: Place | None = None) -> list[tuple[Place, Any]]:
        """Those that were allocated and never written in sight, each with its place. Each is returned only once.

        With `strangers_at`, that is also the place of those that no operation has made or read.
        """
        found = []
        for tensor in filter(is_float_data, tensors):
            place = self._storages.get(storage_of(tensor), strangers_at)
            self._storages[storage_of(tensor)] = None
            found += [(place, tensor)] if place else []
        return found


def is_float_data(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() and storage_of(tensor) and tensor.numel())
