"""The Python side of te-check: what an adapter's functions and a training run may import."""

from .call import Call, Unsupported

__all__ = ["Call", "Unsupported"]
