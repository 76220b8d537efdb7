"""Says to which module an operation belongs: in the forward pass, in the backward pass and in the optimizer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .ledger import Place
from .state import STATE
from .structures import storage_of, tensors_of

#: The key under which a node of the autograd graph carries its module's path.
LABEL = "te_check_module"
#: The attributes under which `torch.compile`, checkpointing and FSDP hold the module that they wrap.
WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
DATA_PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    names = ("module",) if isinstance(module, DATA_PARALLEL) else WRAPPED
    inner = next((module._modules[name] for name in names if name in module._modules), None)
    return module if inner is None else unwrapped(inner)


def named_modules(module: torch.nn.Module, path: str = "") -> Iterator[tuple[str, torch.nn.Module]]:
    """Wrappers are left out, so that a model and its plain copy have the same paths."""
    yield path, unwrapped(module)
    for name, child in unwrapped(module)._modules.items():
        yield from named_modules(child, joined(path, name)) if child is not None else ()


def sequence_number(node: Any) -> int | None:
    return None if node is None else int(node._sequence_nr())


class Places:
    def __init__(self, model: torch.nn.Module | None) -> None:
        modules = [] if model is None else reversed(list(named_modules(model)))
        self._parameters = {
            id(it): joined(path, name) for path, module in modules for name, it in module._parameters.items()
        }
        #: While an optimizer steps: by storage, the parameter that a tensor belongs to.
        self._owners: dict[Any, str] | None = None

    def current(self, tensors: Iterable[torch.Tensor] = ()) -> Place:
        node, top = torch._C._current_autograd_node(), STATE.stack[-1] if STATE.stack else None
        if top and top.during == sequence_number(node):
            return top.place
        if node is not None:
            own = self._parameters.get(id(node.variable), "") if node.name().endswith("AccumulateGrad") else ""
            return Place(own.rpartition(".")[0] or node.metadata.get(LABEL, ""), "backward")
        if self._owners is None:
            return Place("", "forward")
        storages = [storage_of(it) for it in tensors]
        owner = next((self._owners[it] for it in storages if it in self._owners), "")
        # What is computed from a parameter's state belongs to that parameter too.
        self._owners.update({it: owner for it in storages if owner and it and it not in self._owners})
        return Place(owner, "optimizer")

    def label(self, tree: Any, path: str, since: int) -> None:
        """Gives `path` to the nodes behind these tensors that have none, back to the sequence number `since`."""
        nodes = [it.grad_fn for it in tensors_of(tree).values()]
        while nodes:
            node = nodes.pop()
            is_new = node is not None and node._sequence_nr() >= since and node.next_functions
            if is_new and LABEL not in node.metadata:
                node.metadata[LABEL] = path
                nodes.extend(it for it, _ in node.next_functions)

    def enter_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self._owners = {}
        for parameter in (it for group in optimizer.param_groups for it in group["params"]):
            own = tensors_of([parameter, parameter.grad, optimizer.state.get(parameter)]).values()
            name = self._parameters.get(id(parameter))
            self._owners.update({storage_of(it): name for it in own if name and storage_of(it)})

    def leave_optimizer(self) -> None:
        self._owners = None
