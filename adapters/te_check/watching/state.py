"""Which `watch` block is open, and what each thread is doing in it. A GPU's backward pass has a thread of its own."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .block import Watch
    from .module_call import ModuleCall
    from .replay import Replay


class ThreadState(threading.local):
    def __init__(self) -> None:
        #: The modules that are running, the outermost first.
        self.stack: list[ModuleCall] = []
        #: Set while a module of the reference runs.
        self.replay: Replay | None = None


#: It has at most one item.
WATCHES: list[Watch] = []
STATE = ThreadState()
