"""Tells the functions that an adapter's author meant as ops from the helpers beside them."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from .declaration import is_declared

#: In a shorter name, one wrong letter makes another word.
LEAST_LETTERS_FOR_A_SLIP = 6


def used_names(module: ModuleType) -> frozenset[str]:
    """The names that the file itself uses, apart from a self-test under `if __name__ == "__main__"`."""
    return _used_in(str(module.__file__))


@functools.cache
def _used_in(path: str) -> frozenset[str]:
    try:
        statements = ast.parse(Path(path).read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return frozenset()
    kept = (it for it in statements if not (isinstance(it, ast.If) and "__name__" in ast.dump(it.test)))
    nodes = (node for statement in kept for node in ast.walk(statement))
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))


def misspelt_ops(module: ModuleType, ops: list[str]) -> dict[str, str]:
    """For each op that the module lacks, a function whose name is nearly the op's and that nothing calls.

    An op that is set to None, as after an import that failed, stands for itself.
    """
    defined = {op for op in ops if callable(getattr(module, op, None))}
    found = {op: op for op in ops if vars(module).get(op, True) is None and op not in used_names(module)}
    for name, value in list(vars(module).items()):
        if name in ops or name.startswith("_") or isinstance(value, type) or not callable(value) or is_declared(value):
            continue
        home = getattr(getattr(_unwrapped(value), "__code__", None), "co_filename", None)
        near = _nearest(name, ops, home == module.__file__)
        if not near or defined.intersection(near) or name in used_names(module):
            continue
        # `from library import *` also brings in the library's own helpers.
        if home is None or name not in _used_in(home):
            found[near[0]] = name
    return found


def _nearest(name: str, ops: list[str], is_defined_here: bool) -> list[str]:
    """The ops that the name spells in another style, or else without a direction, or else with one slip.

    An imported name without a direction, such as `softmax`, is just a library's function.
    """
    plain = _plain(name)
    restyled = [op for op in ops if plain in (_plain(op), _plain(op) + "fwd")]
    undirected = [op for op in ops if is_defined_here and _plain(op) in (plain + "fwd", plain + "bwd")]
    slipped = [op for op in ops if len(op) >= LEAST_LETTERS_FOR_A_SLIP and _is_one_slip(plain, _plain(op))]
    return restyled or undirected or slipped


def _unwrapped(value: Any) -> Any:
    """The function under its decorators. A proxy object may answer for `__wrapped__` without end, or raise."""
    try:
        return inspect.unwrap(value)
    except Exception:  # noqa: BLE001
        return None


def _plain(name: str) -> str:
    letters = name.lower().replace("_", "")
    return re.sub(r"(backward|bw|bprop)$", "bwd", re.sub(r"(forward|fw|fprop)$", "fwd", letters))


def _is_one_slip(one: str, other: str) -> bool:
    """Whether one letter was changed, added or left out, or two were swapped."""
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    swapped = one[:2] == other[1::-1] and one[2:] == other[2:]
    return one[1:] == other[1:] or one[1:] == other or one == other[1:] or swapped
