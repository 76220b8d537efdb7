"""Sees every operation of a call, runs it, and enters it in the graph by its rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from ..errors import Untraceable
from .graph import Graph
from .memory import Memory
from .mode import Mode
from .rules import COMPOSITES, RULES, Step
from .rules.composites import UNFUSED
from .rules.ranking import RANKINGS, with_ties_broken
from .sources import Place, Source, users_place

SIXTEEN_BIT = (torch.float16, torch.bfloat16)
#: They share their argument's memory, although their schema does not say so.
ALIASES = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_reshape_alias"}
#: What they return decides a shape or a branch in Python, so the formula keeps what the traced call got.
DECIDE_IN_PYTHON = {
    "_local_scalar_dense", "nonzero", "equal", "allclose", "bincount", "repeat_interleave", "_unique2", "unique_dim",
    "unique_consecutive", "_assert_async", "_is_all_true", "_is_any_true",
}  # fmt: skip
#: A CPU runs these slowly in 16 bits. The traced call's own values matter only where Python branches on them.
RUN_IN_F32 = {"mm", "bmm", "addmm", "baddbmm", "convolution", "avg_pool3d"}


def tensors_in(nested: Any) -> list[torch.Tensor]:
    if isinstance(nested, (list, tuple)):
        return [tensor for item in nested for tensor in tensors_in(item)]
    return [nested] if isinstance(nested, torch.Tensor) else []


def _mapped(nested: Any, function: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(nested, (list, tuple)):
        return [_mapped(item, function) for item in nested]
    return function(nested) if isinstance(nested, torch.Tensor) else nested


class Recorder(Mode):
    """`ties` is "first" or "last" to make the call break ties in that way, and otherwise `None`."""

    def __init__(self, on_cpu: bool, ties: str | None) -> None:
        super().__init__()
        self.graph, self.on_cpu, self.ties = Graph(), on_cpu, ties
        self.memory = Memory(self.graph)
        #: The 16-bit types of the tensors that came from outside the call.
        self.outside_dtypes: set[torch.dtype] = set()
        #: Where Python took a decision from a computed value, and whether a tie went into one.
        self.decisions: list[Source] = []
        self.decided_on_tie = False
        #: The operations that are being taken apart, the user's first.
        self._open: list[Any] = []
        #: Inside an operation of `UNFUSED`, the type to which each step may be rounded.
        self._rounds_inside: torch.dtype | None = None
        self._current = Source(None, "")
        self._forward_places: dict[int, Place | None] = {}
        #: The node that is running, if the trace is made in the middle of someone else's backward pass.
        self._outer_gradient = torch._C._current_autograd_node()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._open:
            return self._record(func, args, kwargs or {})
        source, first = self._source(func), len(self.graph.nodes)
        self.outside_dtypes.update(it.dtype for it in tensors_in(args) if self.memory.is_from_outside(it))
        try:
            self._current = source
            result = self._record(func, args, kwargs or {})
        except Untraceable as refusal:
            raise refusal.at(source.place) from None
        self._name_steps(first, source)
        return result

    def _source(self, func: Any) -> Source:
        place, name, gradient = users_place(), f"`{func.overloadpacket.__name__}`", torch._C._current_autograd_node()
        if place is None and gradient is not None and gradient is not self._outer_gradient:
            return Source(self._forward_places.get(gradient._sequence_nr()), name, is_gradient=True)
        self._forward_places.setdefault(torch.autograd._get_sequence_nr() - 1, place)
        return Source(place, name)

    def _name_steps(self, first: int, source: Source) -> None:
        """The last computation of an operation, and the cast after it, go by the operation's own name."""
        steps = [node for node in self.graph.nodes[first:] if node.args and node.name not in ("view", "join")]
        last = max((place for place, node in enumerate(steps) if node.name != "cast"), default=0)
        for place, node in enumerate(steps):
            node.source = source if place >= last else source._replace(inside=(node.name, place))

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, schema = func.overloadpacket.__name__, func._schema
        in_place = schema.is_mutable and name.endswith("_") and not name.startswith("__")
        plain = name[:-1] if in_place else name
        known = func.namespace == "aten" and (plain in RULES or plain in COMPOSITES)
        if not known and func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            return self._take_apart(func, func.decompose, args, kwargs)
        if func.is_view or name in ALIASES or torch.Tag.inplace_view in func.tags or func.namespace == "profiler":
            return func(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise Untraceable(f"{func.overloadpacket}", "draws random numbers; draw them outside, and pass them in")
        if name.startswith("_foreach_"):
            return self._take_apart(func, _for_each(name), args, kwargs)
        outs = [argument.name for argument in schema.arguments if argument.is_out]
        if outs:
            return self._take_apart(func, _into(func.overloadpacket, outs), args, kwargs)

        inputs = tensors_in([args, list(kwargs.values())])
        is_exact = all(map(self.memory.is_exact, inputs)) and plain not in RANKINGS
        if name in DECIDE_IN_PYTHON:
            self.note_decision(inputs)
            return func(*args, **kwargs)
        if is_exact and in_place and not args[0].is_floating_point():
            self.memory.before_write(args[0], stays_exact=True)
            return func(*args, **kwargs)
        if known and plain in RULES:
            return self._apply_rule(func, plain, args, kwargs, is_exact)
        if is_exact and not schema.is_mutable and not any(it.is_floating_point() for it in inputs):
            result = func(*args, **kwargs)
            if not inputs or not any(it.is_floating_point() for it in tensors_in(result)):
                return result
        if in_place:
            functional = getattr(torch.ops.aten, plain, None)
            return self._take_apart(
                func, functional and (lambda *a, **k: a[0].copy_(functional(*a, **k))), args, kwargs
            )
        parts = COMPOSITES[name] if known else decomposition_table.get(func, getattr(func, "impl_aten", None))
        return self._take_apart(func, parts, args, kwargs)

    def note_decision(self, tensors: list[torch.Tensor]) -> None:
        computed = [self.memory.read(it).base for it in tensors if not self.memory.is_exact(it)]
        self.decisions.extend([self._current] if computed else [])
        self.decided_on_tie |= any(node.is_ranked for node in computed)

    def _take_apart(self, func: Any, parts: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs `parts`, a function that does the same in simpler operations, in place of `func`."""
        outermost, outer_rounding = (self._open or [func])[0], self._rounds_inside
        if parts is None or func in self._open:
            raise Untraceable(f"{outermost.overloadpacket}")
        if func.overloadpacket.__name__ in UNFUSED and args[0].dtype in SIXTEEN_BIT:
            self._rounds_inside = args[0].dtype
        self._open.append(func)
        try:
            with self:
                result = parts(*args, **kwargs)
        finally:
            self._open.pop()
            self._rounds_inside = outer_rounding
        if result is NotImplemented:
            raise Untraceable(f"{outermost.overloadpacket} with these arguments")
        return result

    def _apply_rule(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], is_exact: bool) -> Any:
        values, keywords = (
            _mapped(args, self.memory.read),
            {key: _mapped(it, self.memory.read) for key, it in kwargs.items()},
        )
        if func._schema.is_mutable:
            self.memory.before_write(args[0])
        if name in RUN_IN_F32 and args[0].is_cpu and args[0].dtype in SIXTEEN_BIT and not func._schema.is_mutable:
            result = func(*_mapped(args, torch.Tensor.float), **kwargs).to(args[0].dtype)
        else:
            result = func(*args, **kwargs)
        if self.ties and name in RANKINGS:
            result = with_ties_broken(name, self.ties, result, *args, **kwargs)
        results = list(result) if isinstance(result, (tuple, list)) else [result]
        # Integers that follow from exact data are exact too, however they were computed.
        if is_exact and not any(it is None or it.is_floating_point() for it in results):
            return result
        step = Step(self.graph, self.on_cpu, results, self.note_decision)
        made = RULES[name](step, *values, **keywords)
        for tensor, value in zip(results, made if isinstance(made, tuple) else [made]):
            if tensor is not None and value is not None:
                rounds = self._rounds_inside if tensor.is_floating_point() else None
                self.memory.write(tensor, value.to(rounds) if rounds else value)
        return result


def _for_each(name: str) -> Callable[..., Any] | None:
    """An optimizer's `_foreach_add_(tensors, others)` is `add_` on each tensor."""
    single = name.removeprefix("_foreach_")
    function = torch.linalg.vector_norm if single == "norm" else getattr(torch.Tensor, single, None)

    def for_each(*args: Any, **kwargs: Any) -> Any:
        count = len(next(arg for arg in args if isinstance(arg, (list, tuple))))
        results = []
        for index in range(count):
            own = [arg[index] if isinstance(arg, (list, tuple)) else arg for arg in args]
            scale = {"value": own.pop()} if single.startswith("addc") and len(own) == 4 else {}
            results.append(function(*own, **scale, **kwargs))  # type: ignore[misc]
        return None if name.endswith("_") else results

    return for_each if function else None


def _into(function: Callable[..., Any], outs: list[str]) -> Callable[..., Any]:
    """`function(..., out=tensor)` is `function(...)` and a copy."""

    def into(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in outs]
        for target, result in zip(targets, tensors_in(function(*args, **kwargs))):
            (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    return into
