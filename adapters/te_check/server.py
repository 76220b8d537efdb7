"""The te-check process that makes the verdicts. It is started on the first call, and ends with this process."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from typing import Any

from .errors import CannotJudge

COMMAND_VARIABLE = "TE_CHECK"


def command() -> str:
    """The command that was installed beside this package, unless the variable names another."""
    schemes = (
        (sysconfig.get_default_scheme(), "posix_user")
        if hasattr(sysconfig, "get_default_scheme")
        else ("posix_prefix", "posix_user")
    )
    beside = [os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin")]
    folders = [*beside, *(sysconfig.get_path("scripts", scheme) for scheme in schemes), os.environ.get("PATH", "")]
    found = os.environ.get(COMMAND_VARIABLE) or shutil.which("te-check", path=os.pathsep.join(folders))
    if not found:
        raise CannotJudge(
            f"the te-check command is not installed; put it on the PATH, or name it in {COMMAND_VARIABLE}"
        )
    return found


def current_gpu() -> int | None:
    """The GPU that may help to judge a large call: the one that this process works on, if it has begun to use any."""
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else None


class Server:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def pid(self) -> int:
        """That of the running process, or 0."""
        return self._process.pid if self._process else 0

    def close(self) -> None:
        """Ends the process. A forked child may hold its pipes, so closing them would not be enough."""
        with self._lock:
            if self._process:
                with self._process as process:
                    process.kill()
            self._process = None

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                pipe = subprocess.PIPE
                self._process = subprocess.Popen([command(), "serve"], stdin=pipe, stdout=pipe, encoding="utf-8")
            process, line = self._process, ""
            assert process.stdin and process.stdout, "both are pipes"
            try:
                print(json.dumps(request), file=process.stdin, flush=True)
                line = process.stdout.readline()
            finally:
                # After an interruption, the late answer would be taken for that of the next request.
                if not line:
                    process.kill()
                    process.wait()
        if not line:
            raise CannotJudge(f"te-check ended without an answer, with status {process.returncode}")
        reply: dict[str, Any] = json.loads(line)
        if reply["reply"] == "error":
            raise CannotJudge(reply["message"])
        return reply


SERVER = Server()
# A forked process, such as a rank of a distributed job, must not share its parent's pipes.
os.register_at_fork(after_in_child=SERVER.__init__)  # type: ignore[misc]
