"""How each of PyTorch's operations becomes steps of a formula.

A rule gets the operation's arguments, with a `Value` in place of each tensor, and works in f32. Its result is then
cast to the dtype of the real result, which is the one place where a kernel may round. An operation with no rule is
taken apart by an entry of `COMPOSITES` or by PyTorch's own decomposition, and is refused if there is neither.
"""

from . import batch_norm, bins, composites, elementwise, indexing, products, ranking, reductions, resizing, windows
from .registry import COMPOSITES, RULES, Step

__all__ = [
    "COMPOSITES",
    "RULES",
    "Step",
    "batch_norm",
    "bins",
    "composites",
    "elementwise",
    "indexing",
    "products",
    "ranking",
    "reductions",
    "resizing",
    "windows",
]
