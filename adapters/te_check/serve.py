"""Speaks the adapter protocol on behalf of a module of functions."""

from __future__ import annotations

import faulthandler
import json
import mmap
import os
import traceback
from typing import Any, TextIO

from .binding import Binding, as_mapping
from .call import Call, Unsupported
from .errors import CannotJudge
from .huge import Huge, NoRoom, room_needed
from .loading import Adapter

PROTOCOL = 1
MOST_FRAMES = 6
MOST_FILES_PER_MESSAGE = 200
MOST_MESSAGE_CHARS = 4000
#: Frames in these files are the same in every traceback.
OWN_FILES = ("serve.py", "loading.py", "huge.py", "declaration.py", "formula_server.py", "tracing", "frameworks")

Message = dict[str, Any]


def serve(target: str) -> None:
    faulthandler.enable()
    requests, replies = _take_standard_streams()
    server = Server(target, replies)
    for line in requests:
        reply = server.answer(json.loads(line))
        server.report_imports()
        server.send(reply)


def _take_standard_streams() -> tuple[TextIO, TextIO]:
    """Whatever a function or a library prints then goes to standard error."""
    requests, replies = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


class Server:
    adapter: Adapter
    #: Of the last case.
    binding: Binding
    memory = memoryview(b"")

    def __init__(self, target: str, replies: TextIO) -> None:
        self.target, self.replies = target, replies
        self.is_open = False

    def send(self, message: Message) -> None:
        print(json.dumps(message), file=self.replies, flush=True)

    def report_imports(self) -> None:
        files = self.adapter.imports.news() if self.is_open else []
        for start in range(0, len(files), MOST_FILES_PER_MESSAGE):
            self.send({"reply": "loaded", "files": files[start : start + MOST_FILES_PER_MESSAGE]})

    def answer(self, request: Message) -> Message:
        try:
            if request["request"] == "open":
                self.adapter = Adapter(self.target, request["arch"], request["ops"], request.get("declared", []))
                self.is_open = True
                return {"reply": "ready", "protocol": PROTOCOL, "huge": True, **self.adapter.describe()}
            if request["request"] == "formula":
                from .formula_server import answer

                return {"reply": "formula", "answer": answer(self.target, request)}
            if request["request"] == "replay":
                self.adapter.framework.replay()
                return {"reply": "done"}
            if request["request"] == "time":
                seconds = self.adapter.framework.time(lambda: self.adapter.invoke(self.binding), request["samples"])
                return {"reply": "timed", "seconds": seconds}
            return self.compute(request)
        except NoRoom as shortage:
            return {"reply": "no_room", "reason": str(shortage)}
        except CannotJudge as refusal:
            return {"reply": "error", "message": _printable(str(refusal))}
        except (Unsupported, NotImplementedError) as refusal:
            # A library may have launched a kernel before it threw, and the next case must not get the blame.
            if refusal.__cause__ and self.is_open and not self.adapter.framework.is_sound():
                return {"reply": "error", "message": _printable(_describe(refusal.__cause__))}
            return {"reply": "unsupported", "reason": _printable(str(refusal) or "not implemented")}
        except Exception as error:  # noqa: BLE001 (whatever a kernel raises is its case's failure)
            recovered = self.is_open and self.adapter.framework.is_sound()
            return {"reply": "error", "message": _printable(_describe(error)), "recovered": recovered}

    def compute(self, request: Message) -> Message:
        call, framework = Call(request, lambda reply: self.send({"reply": reply})), self.adapter.framework
        huge = Huge(framework, call, request["huge"]) if "huge" in request else None
        binding = self.binding = Binding(self.adapter.functions[call.op], huge.call if huge else call)
        given: set[str] = set()
        keys: list[str] = []

        def work() -> None:
            returned = self.adapter.invoke(binding)
            results = binding.results(returned)
            keys.extend(_printable(str(key)) for key in as_mapping(returned) or ())
            given.update(results, binding.written(returned) if framework.in_place else ())
            for name, value in results.items():
                (huge or framework).store(call, name, value)

        def work_on_copies() -> None:
            assert huge, "only a huge case has copies"
            with room_needed():
                huge.spread()
                work()
                huge.gather()

        call.tensors = framework.stage(self.map(request["memory"]), call)
        (framework.capture if call.capturing else framework.run)(work_on_copies if huge else work)
        omitted = [name for name in call.outputs if name not in given]
        done = {"reply": "done", "omitted": omitted, "keys": keys, "path": binding.call.path}
        return {**done, "odd_copies": huge.odd_copies} if huge else done

    def map(self, memory: Message) -> memoryview:
        """The file is the same for the life of the process, and only grows."""
        if len(self.memory) < memory["bytes"]:
            with open(memory["path"], "r+b") as file:
                self.memory = memoryview(mmap.mmap(file.fileno(), 0))
        return self.memory[: memory["bytes"]]


def _describe(error: BaseException) -> str:
    """The exception comes first, because te-check groups failures by their first line."""
    own = tuple(os.path.join(os.path.dirname(__file__), name) for name in OWN_FILES)
    frames = [it for it in traceback.extract_tb(error.__traceback__) if not it.filename.startswith(own)]
    places = [f"at {it.filename}:{it.lineno} in {it.name}: {it.line}" for it in reversed(frames[-MOST_FRAMES:])]
    what = str(error).strip()[: MOST_MESSAGE_CHARS // 2]
    return "\n".join([f"the adapter raised {type(error).__name__}: {what}", *places])


def _printable(text: str) -> str:
    return text[:MOST_MESSAGE_CHARS].encode("utf-8", "replace").decode()
