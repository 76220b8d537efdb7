"""Counts the work of a formula, so that te-check can choose shapes that it can afford to judge."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from ..errors import CannotJudge
from .mode import Mode
from .recorder import tensors_in

#: Tracing an operation takes about as long as judging this many elements, and so do this many multiplications.
ELEMENTS_PER_OPERATION = 4096
PRODUCTS_PER_ELEMENT = 16
#: However small they are, a Python loop of more operations than this is too slow to plan with.
MOST_OPERATIONS = 3000


class TooMuchWork(CannotJudge):
    def __str__(self) -> str:
        return "it is too large for this level"


class Work(Mode):
    """Raises `TooMuchWork` as soon as the results of all operations have more than `most` elements."""

    def __init__(self, most: int | None) -> None:
        super().__init__()
        self.most, self.elements, self.products, self.operations = most, 0, 0, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        count_flops, result = flop_registry.get(func.overloadpacket), func(*args, **kwargs or {})
        if count_flops:
            self.products += count_flops(*args, **kwargs or {}, out_val=result) // 2
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.elements += ELEMENTS_PER_OPERATION + sum(it.numel() for it in tensors_in(result))
        self.operations += 1
        work = self.elements + self.products // PRODUCTS_PER_ELEMENT
        if self.most and (work > self.most or self.operations > MOST_OPERATIONS):
            raise TooMuchWork
        return result
