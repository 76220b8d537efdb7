"""Finds an adapter's functions, and the framework whose tensors they take."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from .binding import Binding, Function
from .call import Unsupported, require
from .declaration import declared_in
from .frameworks import Framework
from .imports import Imports
from .spelling import misspelt_ops, used_names

#: The module of each built-in library, and what to install for it.
LIBRARIES = {
    "torch": ("torch", "torch"),
    "jax": ("jax", "jax"),
    "te-jax": ("te_jax", "'transformer_engine[jax]'"),
    "te-torch": ("te_torch", "'transformer_engine[pytorch]'"),
}
FRAMEWORKS = ("torch", "jax", "numpy", "plain")


class Adapter:
    """`target` is a built-in library's name, or the path of a Python file."""

    def __init__(self, target: str, arch: str, ops: list[str], declared: list[str]) -> None:
        # A run has many workers. Two threads still take a library's parallel paths.
        os.environ.setdefault("OMP_NUM_THREADS", "2")
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if arch == "cpu":
            os.environ["JAX_PLATFORMS"] = "cpu"
        self.imports = Imports(None if target in LIBRARIES else Path(target).resolve().parent)
        try:
            self.module = _built_in(target) if target in LIBRARIES else from_file(Path(target))
            kind = importlib.import_module(f"{__package__}.frameworks.{_framework(self.module)}")
        except ModuleNotFoundError as error:
            remedy = f"`pip install {LIBRARIES[target][1]}`" if target in LIBRARIES else "install it"
            raise Unsupported(
                f"{sys.executable} has no module `{error.name}`; {remedy}, or name another Python in TE_CHECK_PYTHON"
            ) from error
        self.framework: Framework = kind.Tensors(arch != "cpu")
        found = {op: getattr(self.module, op, None) for op in ops}
        self.functions: dict[str, Function] = {op: it for op, it in found.items() if callable(it)}
        self.misspelt = {} if target in LIBRARIES else misspelt_ops(self.module, ops)
        self.used = [] if target in LIBRARIES else sorted(used_names(self.module).intersection(self.functions))
        for own in [] if target in LIBRARIES else declared_in(self.module):
            remedy = f"put `@{own.name}.kernel` into that file itself"
            require(
                own.name in declared,
                f"{target} declares the op `{own.name}`, which was not found when the run was planned; {remedy}",
            )
            self.functions[own.name] = own.adapted()
        hints = "".join(f"; did you mean `{op}` for `{name}`?" for op, name in self.misspelt.items())
        require(self.functions, f"{target} has no function named after an op{hints or ': ' + ', '.join(ops)}")
        # A built-in library may refuse the device or its variables, and stands between te-check and its functions.
        self.invoke: Function = self.module.prepare(self.framework) if target in LIBRARIES else Binding.invoke

    def describe(self) -> dict[str, Any]:
        framework = self.framework
        return {
            "device": framework.device,
            "gpu": framework.on_gpu,
            "times": True,
            "version": str(getattr(self.module, "__version__", "")),
            "versions": framework.versions,
            "ops": list(self.functions),
            "misspelt": self.misspelt,
            "used": self.used,
            "notes": framework.notes,
        }


def _built_in(name: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.libraries.{LIBRARIES[name][0]}")


def from_file(path: Path) -> ModuleType:
    # A run leaves no files in the user's checkout.
    sys.dont_write_bytecode = True
    _search_as_a_script_does(path)
    spec = importlib.util.spec_from_file_location("te_check_adapter", path)
    assert spec and spec.loader, "a `.py` file has a loader"
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_as_a_script_does(path: Path) -> None:
    """Puts the file's folder first on `sys.path`, so that a working copy wins over an installed release."""
    folder = str(path.resolve().parent)
    sys.argv = [str(path)]
    sys.path.append(sys.path.pop(0))
    if getattr(sys.flags, "safe_path", False):
        sys.path.append(folder)
        return
    sys.path.insert(0, folder)
    # A script starts without the standard modules that this package has imported, so its own `token.py` would win.
    for name in {name.partition(".")[0] for name in sys.modules} - {"__main__", "te_check"}:
        own = PathFinder.find_spec(name, [folder])
        if own and own.has_location and name not in sys.builtin_module_names:
            for loaded in [it for it in sys.modules if it.partition(".")[0] == name]:
                del sys.modules[loaded]


def _framework(module: ModuleType) -> str:
    """`TENSORS` says which, or else what the file imported."""
    imported = (name for name in FRAMEWORKS if name in sys.modules)
    name = str(getattr(module, "TENSORS", None) or next(imported, "plain"))
    require(name in FRAMEWORKS, f"TENSORS is `{name}`; valid: {', '.join(FRAMEWORKS)}")
    return name
