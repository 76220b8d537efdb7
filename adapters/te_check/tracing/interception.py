"""Calls that have to be caught before PyTorch dispatches them: attention, and the ways for a number to leave PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from ..errors import Untraceable
from .attention import attention
from .recorder import Recorder
from .sources import users_place
from .value import Value, number


class Interception(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.scaled_dot_product_attention:
            return attention(*args, **kwargs or {})
        if func in (torch.Tensor.numpy, torch.Tensor.__array__) and args[0].is_floating_point():
            raise Untraceable("NumPy", "computes where te-check cannot see it; use PyTorch").at(users_place())
        if func in (torch.Tensor.item, torch.Tensor.__float__, torch.Tensor.tolist, torch.Tensor.__repr__):
            with _disable_current_modes():
                result = func(*args, **kwargs or {})
                if isinstance(result, float):
                    item = Item(result, self.recorder.memory.read(args[0]).reshape())
                    return item if func is torch.Tensor.item else result
                self.recorder.note_decision([] if isinstance(result, str) else [args[0]])
                return result
        return func(*args, **kwargs or {})


def _traced(operation: Callable[[Any, Any], Any], *, reflected: bool = False) -> Callable[[Item, Any], Any]:
    def method(self: Item, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        value = other.value if isinstance(other, Item) else number(self.value.graph, float(other))
        if reflected:
            return Item(operation(other.real, self.real), operation(value, self.value))
        return Item(operation(self.real, other.real), operation(self.value, value))

    return method


class Item(float):
    """The result of `.item()`. It remembers its node, so that its rounding error comes back with it into a tensor."""

    value: Value

    def __new__(cls, real: float, value: Value) -> Item:  # noqa: PYI034
        item = super().__new__(cls, real)
        item.value = value
        # A literal such as 1.0 must not be taken for this number.
        if not (value.base.is_exact or real.is_integer()):
            value.graph.items[real] = value.node()
        return item

    __add__ = __radd__ = _traced(operator.add)
    __mul__ = __rmul__ = _traced(operator.mul)
    __sub__, __rsub__ = _traced(operator.sub), _traced(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _traced(operator.truediv), _traced(operator.truediv, reflected=True)
    __pow__ = _traced(operator.pow)  # type: ignore[assignment]
