"""The names of the tensors that a formula or a kernel returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any


def named_results(result: Any, name: str = "out") -> Iterator[tuple[str, Any]]:
    """A lone tensor is `out`, the items of a tuple are `out0`, `out1` and so on, and those of a dict keep their keys."""
    if isinstance(result, Mapping):
        for key, item in result.items():
            yield from named_results(item, str(key) if name == "out" else f"{name}.{key}")
    elif isinstance(result, (tuple, list)) and len(result) == 1:
        yield from named_results(result[0], name)
    elif isinstance(result, (tuple, list)):
        for index, item in enumerate(result):
            yield from named_results(item, f"out{index}" if name == "out" else f"{name}.{index}")
    elif result is not None:
        yield name, result
