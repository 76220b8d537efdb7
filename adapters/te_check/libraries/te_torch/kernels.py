"""Functions that only some releases of the package have."""

from __future__ import annotations

from typing import Any

import transformer_engine_torch as tex

from ...call import require


def kernel(name: str, module: Any = tex) -> Any:
    require(hasattr(module, name), f"this release of Transformer Engine has no {name}")
    return getattr(module, name)
