"""Gives a reference the functions that its source file defines, where a library has since replaced them.

Liger-Kernel, for example, assigns its own RoPE to `modeling_llama.apply_rotary_pos_emb`. That also changes a copy of
the model that was made before.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any


@functools.cache
def _definitions(file: ModuleType) -> dict[str, ast.FunctionDef]:
    try:
        statements = ast.parse(inspect.getsource(file)).body
    except (OSError, TypeError, SyntaxError):
        # A notebook has no file.
        return {}
    return {it.name: it for it in statements if isinstance(it, ast.FunctionDef)}


@functools.cache
def _original(file: ModuleType, name: str) -> Any:
    made: dict[str, Any] = {}
    code = compile(ast.Module([_definitions(file)[name]], []), inspect.getfile(file), "exec")
    exec(code, vars(file), made)  # noqa: S102 (it is the definition that ran when the file was imported)
    return made[name]


@contextlib.contextmanager
def original_functions(module: Any) -> Iterator[None]:
    """Restores those in the file of this module's class, for the duration of the block."""
    file = sys.modules.get(type(module).__module__, builtins)
    with contextlib.ExitStack() as undo:
        for name in _definitions(file).keys() & vars(file).keys():
            if getattr(vars(file)[name], "__module__", None) != file.__name__:
                undo.callback(setattr, file, name, vars(file)[name])
                setattr(file, name, _original(file, name))
        yield
