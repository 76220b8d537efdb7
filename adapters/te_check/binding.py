"""Hands a function the tensors and parameters that it names, and nothing that it would silently get wrong."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from .call import Call, Unsupported, require

Function = Callable[..., Any]

#: These only allow a loss of precision, so ignoring one is always right.
PERMISSIONS = {"fast_math", "tf32", "split_accumulator"}


def accepts(*names: str) -> Callable[[Function], Function]:
    """Declares inputs and parameters that a function reads from `call`, or that only go into its inputs."""

    def mark(function: Function) -> Function:
        vars(function)["accepts"] = names
        return function

    return mark


def as_mapping(returned: Any) -> Mapping[Any, Any] | None:
    """A returned dict or named tuple, by its keys."""
    named = returned._asdict() if isinstance(returned, tuple) and hasattr(returned, "_asdict") else returned
    return named if isinstance(named, Mapping) else None


class Binding:
    """Raises `Unsupported` if the case has an input, or sets a parameter, that the function does not name."""

    def __init__(self, function: Function, call: Call) -> None:
        self.function, self.call = function, call
        every = inspect.signature(function).parameters.values()
        self.takes_all = any(it.kind == it.VAR_KEYWORD for it in every)
        self.named = {it.name: it for it in every if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)}
        label, accepted = f"the adapter's {call.op}", getattr(function, "accepts", ())
        known = {"call", *call.specs, *call.params, *call.shape}
        for name, parameter in self.named.items():
            if name not in known and parameter.default is parameter.empty:
                near = difflib.get_close_matches(name, sorted(known.difference(self.named)), 1)
                hint = f"; did you mean `{near[0]}`?" if near else ""
                raise Unsupported(f"{label} needs `{name}`, and this case has only {', '.join(call.specs)}{hint}")
        for name, value in call.params.items():
            is_set = value != call.defaults[name] and name not in PERMISSIONS
            require(not is_set or name in accepted or self.takes(name), f"{label} takes no `{name}`")
        for name, spec in call.specs.items():
            require(not spec.is_input or name in accepted or self.takes(name), f"{label} takes no `{name}`")

    def takes(self, name: str) -> bool:
        return self.takes_all or name in self.named

    def arguments(self) -> dict[str, Any]:
        """A tensor hides a parameter of the same name."""
        offered = {**self.call.shape, **self.call.params, **self.call.tensors, "call": self.call}
        return {name: value for name, value in offered.items() if self.takes(name)}

    def invoke(self) -> Any:
        return self.function(**self.arguments())

    def results(self, returned: Any) -> dict[str, Any]:
        """What the function returned, by output. A lone tensor is the op's first output."""
        outputs = self.call.outputs
        if returned is None:
            return {}
        named = as_mapping(returned)
        if named is not None:
            return {name: value for name, value in named.items() if name in outputs and value is not None}
        if isinstance(returned, tuple):
            raise TypeError(f"{self.call.op} returned a tuple; return a dict with keys among {', '.join(outputs)}")
        return {outputs[0]: returned}

    def written(self, returned: Any) -> set[str]:
        """The outputs that the function is expected to write. te-check sees from the buffers whether it wrote others.

        That does not work for an input that is updated in place, since leaving it as it was can be the right answer.
        So that counts as written if the function can reach it and returns nothing.
        """
        reaches_all = returned is None and (self.takes_all or "call" in self.named)
        updated = {name: self.call.specs[name].updates for name in self.call.outputs}
        return {
            name
            for name, source in updated.items()
            if name in self.named or source in self.named or (source and reaches_all)
        }
