"""Records one real call of a PyTorch function as a formula: a graph that te-check can judge without PyTorch."""

from .trace import Trace, trace

__all__ = ["Trace", "trace"]
