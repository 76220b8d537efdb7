"""Finds an adapter's functions, and the framework whose tensors they take."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .binding import Binding, Function
from .call import Unsupported, require
from .frameworks import Framework

#: The module of each built-in library, and what to install for it.
LIBRARIES = {
    "torch": ("torch", "torch"),
    "jax": ("jax", "jax"),
    "te-torch": ("te_torch", "'transformer_engine[pytorch]'"),
}
FRAMEWORKS = ("torch", "jax", "numpy", "plain")


class Adapter:
    """`target` is a built-in library's name, or the path of a Python file."""

    def __init__(self, target: str, arch: str, ops: list[str]) -> None:
        # A run has many workers. Two threads still take a library's parallel paths.
        os.environ.setdefault("OMP_NUM_THREADS", "2")
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if arch == "cpu":
            os.environ["JAX_PLATFORMS"] = "cpu"
        try:
            self.module = _built_in(target) if target in LIBRARIES else _from_file(Path(target))
            kind = importlib.import_module(f"{__package__}.frameworks.{_framework(self.module)}")
        except ModuleNotFoundError as error:
            remedy = f"`pip install {LIBRARIES[target][1]}`" if target in LIBRARIES else "install it"
            raise Unsupported(
                f"{sys.executable} has no module `{error.name}`; {remedy}, or name another Python in TE_CHECK_PYTHON"
            ) from error
        self.framework: Framework = kind.Tensors(arch != "cpu")
        found = {op: getattr(self.module, op, None) for op in ops}
        self.functions: dict[str, Function] = {op: it for op, it in found.items() if callable(it)}
        require(self.functions, f"{target} has no function named after an op: {', '.join(ops)}")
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
            "notes": framework.notes,
        }


def _built_in(name: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.libraries.{LIBRARIES[name][0]}")


def _from_file(path: Path) -> ModuleType:
    # Cached bytecode goes by the second and the size, and so would miss a checkout during a bisection.
    sys.dont_write_bytecode = True
    sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location("te_check_adapter", path)
    assert spec and spec.loader, "a `.py` file has a loader"
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _framework(module: ModuleType) -> str:
    """`TENSORS` says which, or else what the file imported."""
    imported = (name for name in FRAMEWORKS if name in sys.modules)
    name = str(getattr(module, "TENSORS", None) or next(imported, "plain"))
    require(name in FRAMEWORKS, f"TENSORS is `{name}`; valid: {', '.join(FRAMEWORKS)}")
    return name
