"""Finds the files that an adapter's code comes from, so that the results can record what they tested."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

#: The endings of the files that count as code when an adapter opens them, or names them to a compiler.
CODE_ENDINGS = (
    *(".py", ".pyc", ".so", ".c", ".cc", ".cpp", ".h", ".hpp"),
    *(".cu", ".cuh", ".hip", ".cl", ".ptx", ".cubin", ".fatbin", ".hsaco"),
)
#: An import statement. It is far quicker than parsing, and a match inside a string does no harm.
IMPORT = re.compile(r"(?:^|[:;])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|[^#;\n]*)", re.MULTILINE)
NOT_UNDER_TEST = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(__file__) + os.sep)

File = dict[str, Any]


class Imports:
    """Create it before the adapter is imported. `folder` is that of a user's adapter file."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._modules = set(sys.modules)
        self._opened: list[str] = []
        self._reported: set[str] = set()
        self._scanned: set[str] = set()
        if folder:
            sys.addaudithook(self._notice)
            self._distrust_old_bytecode()

    def _distrust_old_bytecode(self) -> None:
        """Python checks cached bytecode by the source's size and its time in seconds, and so can miss a quick edit."""
        loader: Any = importlib.machinery.SourceFileLoader
        plain = loader.path_stats

        def path_stats(own: Any, path: str) -> Any:
            # Any OSError makes the loader compile the source.
            is_users = not self._installed(path) and _is_users(path)
            if is_users and os.stat(path).st_ctime_ns >= os.stat(importlib.util.cache_from_source(path)).st_mtime_ns:
                raise OSError("the source has changed since it was compiled")
            return plain(own, path)

        loader.path_stats = path_stats

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen"):
            named = arguments[:1]
        elif event == "subprocess.Popen" and isinstance(arguments[1], (list, tuple)):
            named = tuple(arguments[1])
        else:
            return
        paths = (os.fsdecode(it) for it in named if isinstance(it, (str, bytes, os.PathLike)))
        self._opened.extend(path for path in paths if path.endswith(CODE_ENDINGS))

    def news(self) -> list[File]:
        """The files and the installed packages that were loaded since the last call."""
        files: list[File] = []
        names = sys.modules.keys() - self._modules
        self._modules |= names
        for name in sorted(names):
            spec = _spec_of(sys.modules.get(name))
            if spec and spec.has_location:
                files += self._report(name, getattr(spec.loader, "archive", spec.origin), spec.parent)
        for path in dict.fromkeys(self._opened):
            cached = os.path.basename(os.path.dirname(path)) == "__pycache__"
            source = os.path.join(path, "..", "..", os.path.basename(path).split(".")[0] + ".py") if cached else path
            files += self._report(os.path.basename(source), source, "")
        self._opened.clear()
        return files

    def _report(self, name: str, path: str, package: str) -> list[File]:
        path = os.path.abspath(path)
        installed = self._installed(path)
        if (installed or path) in self._reported or not (installed or _is_users(path)):
            return []
        self._reported.add(installed or path)
        if installed:
            return [{"name": os.path.basename(installed).split(".")[0], "path": installed, "installed": True}]
        name = os.path.basename(path) if name == "te_check_adapter" else name
        return [{"name": name, "path": path}, *self._scan(path, package)]

    def _scan(self, path: str, package: str) -> Iterator[File]:
        """The user's modules that this file may import later, in a function that another shard's cases reach."""
        self._scanned.add(path)
        pending = [(path, package)]
        while pending:
            for spec in _imported_by(*pending.pop()):
                found = os.path.abspath(spec.origin)
                if found not in self._scanned and not self._installed(found) and _is_users(found):
                    self._scanned.add(found)
                    pending.append((found, spec.parent))
                    yield {"name": spec.name, "path": found}

    def _installed(self, path: str) -> str | None:
        """The installed top-level package or module that holds this file."""
        return _installed_in(os.path.dirname(path), os.path.basename(path), str(self._folder))


@functools.cache
def _is_site(folder: str) -> bool:
    if os.path.basename(folder) in ("site-packages", "dist-packages"):
        return True
    return folder in sys.path and any(Path(folder).glob("*.dist-info"))


def _installed_in(folder: str, entry: str, adapters_folder: str) -> str | None:
    while entry and folder != adapters_folder:
        if _is_site(folder):
            return os.path.join(folder, entry) if entry not in ("te_check", "__pycache__") else None
        folder, entry = os.path.split(folder)
    return None


def _is_users(path: str) -> bool:
    return not path.startswith(NOT_UNDER_TEST) and os.path.isfile(path)


def _spec_of(module: object) -> Any:
    """Plain attribute access would make a lazy module load itself."""
    try:
        spec = object.__getattribute__(module, "__dict__").get("__spec__")
    except AttributeError:
        return None
    return spec if isinstance(spec, importlib.machinery.ModuleSpec) else None


def _imported_by(path: str, package: str) -> Iterator[Any]:
    """The spec of each module that an import statement in the file names. Nothing is imported."""
    try:
        text = Path(path).read_text(encoding="utf-8", errors="replace") if path.endswith(".py") else ""
    except OSError:
        return
    for source, listed in IMPORT.findall(text.replace("\\\n", " ")):
        names = re.findall(r"(?:^|[,(])\s*([\w.*]+)", re.sub(r"#.*", "", listed))
        prefix = source if not source or source.endswith(".") else source + "."
        for name in names:
            try:
                parts = importlib.util.resolve_name(prefix + name, package).split(".")
            except ImportError:
                continue
            specs = (_find(".".join(parts[: count + 1])) for count in range(len(parts)))
            yield from (spec for spec in specs if spec and spec.has_location)


@functools.cache
def _find(name: str) -> Any:
    parent, _, last = name.rpartition(".")
    try:
        if not parent:
            return importlib.util.find_spec(name)
        places = getattr(_find(parent), "submodule_search_locations", None)
        # Under its full name, a namespace package would look for its parent among the imported modules.
        spec = importlib.machinery.PathFinder.find_spec(last, list(places)) if places else None
    except Exception:  # noqa: BLE001 (an import that cannot be resolved loads no code)
        return None
    if spec:
        spec.name = name
    return spec
