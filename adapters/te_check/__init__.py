"""The Python side of te-check: what an adapter's functions and a training run may import."""

from .binding import accepts
from .call import Call, Unsupported
from .case_file import save_case

__all__ = ["Call", "Unsupported", "accepts", "save_case"]
