"""The Python side of te-check: what a test, an adapter's functions and a training run may import."""

from .binding import accepts
from .call import Call, Unsupported
from .case_file import save_case
from .declaration import op
from .errors import CannotJudge
from .verdicts import Verdict, assert_correct, judge
from .watching import watch, watched

__all__ = [
    "Call",
    "CannotJudge",
    "Unsupported",
    "Verdict",
    "accepts",
    "assert_correct",
    "judge",
    "op",
    "save_case",
    "watch",
    "watched",
]
