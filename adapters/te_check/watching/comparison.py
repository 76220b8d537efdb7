"""Judges one call of a module against its twin in the reference, if the two differ."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..errors import CannotJudge
from .cases import device_of, formula_case
from .gradients import Gradients, Region
from .ledger import Place
from .module_call import Edge, ModuleCall, Snapshot, edge_of, is_within
from .operation import outline
from .originals import original_functions
from .places import joined, named_modules
from .replay import Log, Replay, arguments_of, child_name
from .structures import have_same_bits, is_dense, storage_of, tensors_of

if TYPE_CHECKING:
    from .block import Watch

Tensors = dict[str, torch.Tensor]


class Comparison:
    """It is made before the module runs, when its buffers still have the values that it will read."""

    def __init__(self, watch: Watch, op: str, call: ModuleCall, module: torch.nn.Module | None) -> None:
        self.watch, self.op, self.call = watch, op, call
        modules = [] if module is None else list(named_modules(module))
        self.modes = {"": True, **{path: it.training for path, it in modules}}
        self.state: Tensors = {}
        for path, it in modules:
            self.state.update({joined(path, name): own for name, own in it._parameters.items() if own is not None})
            self.state.update({joined(path, name): own.clone() for name, own in it._buffers.items() if own is not None})
        self.arguments = tensors_of(arguments_of(call))
        self.tensors = [*self.arguments.values(), *self.state.values()]
        self.device_type = next((it.device.type for it in self.tensors if not it.is_cpu), "cpu")
        is_cast = torch.amp.is_autocast_available(self.device_type) and torch.is_autocast_enabled(self.device_type)
        self.autocast = torch.get_autocast_dtype(self.device_type) if is_cast else None
        self.has_grad = torch.is_grad_enabled()
        #: By the id of each real tensor that the twin may read: its edge, and its name in the formula.
        self.edges: dict[int, Edge] = {id(it): edge_of(it) for it in self.state.values()}
        self.names = {id(it): name for name, it in reversed([*self.arguments.items(), *self.state.items()])}
        #: What the twin reads, by name.
        self.inputs: Tensors = {}
        #: The modules that ran as a part of this one, because the twin does not call them alike.
        self.absorbed: list[str] = []

    def run(self) -> None:
        call = self.call
        try:
            self._compare()
        except Exception as error:  # noqa: BLE001 (the user's run must go on)
            why = str(error) if isinstance(error, CannotJudge) else f"its reference raised {error!r}"
            if self.watch.selection.takes([self.op], call.place.module, (self.op, outline(self.tensors))):
                self.watch.ledger.refuse(
                    self.watch.ledger.call(self.op, call.place, device_of(self.tensors)), "not_run", why
                )
        finally:
            call.nodes, call.operations = [], []

    def _compare(self) -> None:
        call, log = self.call, Log()
        got, edges = self._real_results()
        entered: dict[Any, tuple[torch.Tensor, torch.Tensor]] = {}
        own: Tensors = {}
        computed: set[str] = set()

        def enter(real: torch.Tensor) -> torch.Tensor:
            key = self.edges.get(id(real)) or id(real)
            if key not in entered:
                with _disable_current_modes():
                    entered[key] = (real, self._stand_in(real, real.detach().requires_grad_(isinstance(key, tuple))))
            return entered[key][1]

        def keep(name: str, tensor: torch.Tensor) -> None:
            log.read.add(storage_of(tensor))
            computed.update([name] if storage_of(tensor) in log.written else [])
            with _disable_current_modes():
                own[name] = tensor.clone()

        replay = Replay(call, self.state, self.modes, enter, keep)
        with self._apart_from_the_run(), self._as_in_the_call(), log:
            replay.run()
        used = [real for real, it in entered.values() if storage_of(it) in log.read]
        self.inputs = {self.names.setdefault(id(it), f"input{at}"): it for at, it in enumerate(used)}
        self.absorbed = [it.place.module for it in call.children if it not in replay.replayed]

        shared = [name for name in own if name in got]
        same = {name for name in shared if is_dense(got[name]) and have_same_bits(got[name], own[name])}
        stops = {self.edges.get(id(real)) for real, _ in entered.values()}
        region = Region(call.nodes, [edges[name] for name in shared], stops, call.since)
        is_same_code = call.operations == log.operations and not self.absorbed
        # Where the code is the same, an operation that failed explains why the results are not.
        is_explained = log.is_random or call.place in self.watch.failed_places
        is_function = not isinstance(call.twin, torch.nn.Module)
        differs = is_function or not is_same_code or (len(same) < len(shared) and not is_explained)
        if not differs and region.kinds() == Region.behind(own.values()).kinds():
            return
        if not shared:
            raise CannotJudge("it returns none of the tensors that its reference returns")
        if not self.watch.selection.takes([self.op], call.place.module, (self.op, outline(self.tensors))):
            return
        self.watch.cover(call.place.module, self.absorbed)

        judged = [name for name in shared if name not in same or (name in computed and own[name].is_floating_point())]
        if judged:
            results = {name: got[name] for name in judged}
            results.update({name: it for name, it in got.items() if name not in own and name.startswith("out")})
            self.judge(call.place, lambda outputs, _: {name: outputs[name] for name in judged}, {}, results)
        sources = {name: edges[name] for name in shared}
        targets = {name: self.edges.get(id(it)) for name, it in self.inputs.items()}
        Gradients(region, sources, targets, self.inputs, self._judge_gradients)

    def _real_results(self) -> tuple[Tensors, dict[str, Edge]]:
        """What the real module returned and passed to its children, and the edge of each."""
        call = self.call
        assert call.arguments and call.result, "the call has returned"
        self.edges.update(call.arguments.edges)
        parts: list[tuple[Tensors, Snapshot]] = [(tensors_of(call.result.tree, "out"), call.result)]
        for child in call.children:
            if child.arguments and child.result:
                name = child_name(call, child)
                parts.append((tensors_of(arguments_of(child), name), child.arguments))
                self.edges.update(child.result.edges)
                self.names.update({id(it): own for own, it in tensors_of(child.result.tree, f"{name}.out").items()})
        got = {name: it for tensors, _ in parts for name, it in tensors.items()}
        return got, {name: snapshot.edges[id(it)] for tensors, snapshot in parts for name, it in tensors.items()}

    def _stand_in(self, real: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        """The twin may update an argument or a buffer in place, which it can do neither to a leaf nor to the real one."""
        return leaf if isinstance(real, torch.nn.Parameter) else leaf.clone()

    @contextlib.contextmanager
    def _apart_from_the_run(self) -> Iterator[None]:
        """The twin takes none of the run's random numbers, and saves nothing into a checkpoint of the run's."""
        devices = {it.device.index for it in self.tensors if not it.is_cpu}
        with (
            torch.random.fork_rng(list(devices), device_type=self.device_type if devices else "cuda"),
            torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda it: it),
            torch.set_grad_enabled(self.has_grad),
        ):
            yield

    @contextlib.contextmanager
    def _as_in_the_call(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if torch.amp.is_autocast_available(self.device_type):
                is_cast = self.autocast is not None
                stack.enter_context(torch.autocast(self.device_type, self.autocast, is_cast, cache_enabled=False))
            if isinstance(self.call.twin, torch.nn.Module):
                stack.enter_context(original_functions(self.call.twin))
            yield

    def judge(self, place: Place, finish: Callable[[Tensors, Tensors], Tensors], more: Tensors, got: Tensors) -> None:
        """The formula runs the twin, and then `finish` on the twin's results and on all of its own inputs."""
        watch, by_key = self.watch, {self.edges.get(id(it)) or id(it): name for name, it in self.inputs.items()}

        def formula(**given: torch.Tensor) -> Tensors:
            entered: dict[Any, torch.Tensor] = {}
            outputs: Tensors = {}

            def enter(real: torch.Tensor) -> torch.Tensor:
                key = self.edges.get(id(real)) or id(real)
                if key not in entered:
                    entered[key] = self._stand_in(real, given[by_key[key]]) if key in by_key else real.detach()
                return entered[key]

            with self._as_in_the_call():
                Replay(self.call, self.state, self.modes, enter, lambda n, it: outputs.update({n: it.clone()})).run()
            return finish(outputs, given)

        inputs = {name: it.detach().requires_grad_(bool(self.edges.get(id(it)))) for name, it in self.inputs.items()}
        call = watch.ledger.call(self.op, place, device_of(self.tensors))
        watch.note_non_finite(call, [inputs, more], got)
        try:
            with self._apart_from_the_run():
                case = formula_case(self.op, formula, {**inputs, **more}, got, call.device)
        except Exception as error:  # noqa: BLE001 (the user's run must go on)
            why = str(error) if isinstance(error, CannotJudge) else f"its reference raised {error!r}"
            watch.ledger.refuse(call, "not_run", why)
            return
        inner = [it.module for it in watch.failed_places if is_within(it.module, self.absorbed)]
        excuse = f"it includes {min(inner)}, which failed" if inner else None
        if watch.ledger.judge(call, case, excuse) == "fail":
            watch.failed_places.add(place)

    def _judge_gradients(self, incoming: Tensors, got: Tensors) -> None:
        """`incoming` has the gradients of the module's results, and `got` those that it gave its inputs."""

        def gradients(outputs: Tensors, given: Tensors) -> Tensors:
            results = [name for name in incoming if outputs[name].requires_grad]
            inputs = [given[name] for name in got]
            found: Any = [None] * len(inputs)
            if results:
                seeds = [given[f"d_{name}"] for name in results]
                found = torch.autograd.grad([outputs[it] for it in results], inputs, seeds, allow_unused=True)
            return {f"d_{n}": torch.zeros_like(x) if it is None else it for n, x, it in zip(got, inputs, found)}

        if self.watch.is_open:
            more, results = ({f"d_{name}": it for name, it in side.items()} for side in (incoming, got))
            self.judge(Place(self.call.place.module, "backward"), gradients, more, results)
