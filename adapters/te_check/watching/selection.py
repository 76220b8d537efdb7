"""Which calls the arguments of `watch` ask for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterable
from fnmatch import fnmatchcase


def _globs(name: str, given: str | Iterable[str] | None) -> list[str] | None:
    globs = None if given is None else [given] if isinstance(given, str) else list(given)
    if globs is not None and not (globs and all(isinstance(it, str) for it in globs)):
        raise ValueError(f"`{name}` takes a glob or a list of globs, and not {given!r}")
    return globs


def _is_within(path: str, glob: str) -> bool:
    return fnmatchcase(path, glob) or fnmatchcase(path, glob + ".*")


class Selection:
    def __init__(
        self,
        modules: str | Iterable[str] | None,
        ops: str | Iterable[str] | None,
        steps: int | Iterable[int] | None,
        first: int | None,
    ) -> None:
        self.modules, self.ops, self.first = _globs("modules", modules), _globs("ops", ops), first
        if first is not None and not (isinstance(first, int) and first > 0):
            raise ValueError(f"`first` takes a number of calls from 1, and not {first!r}")
        self._listed = [steps] if isinstance(steps, int) else [] if isinstance(steps, range) else list(steps or ())
        if not all(isinstance(it, int) and it >= 0 for it in self._listed):
            raise ValueError(f"`steps` takes numbers from 0, and not {steps!r}")
        self._steps: Container[int] | None = steps if steps is None or isinstance(steps, range) else set(self._listed)
        self._calls_by_shape: Counter[Hashable] = Counter()
        self._matched: set[tuple[str, str]] = set()
        #: The calls that were passed over, in the steps that were watched.
        self.left_out = 0

    def has_step(self, step: int) -> bool:
        return self._steps is None or step in self._steps

    def has_module(self, path: str) -> bool:
        return self.modules is None or any(_is_within(path, glob) for glob in self.modules)

    def takes(self, names: Iterable[str], path: str, shapes: Hashable) -> bool:
        """Whether to judge a call of an op that goes by these names. It counts towards `first`."""
        ops = {("ops", glob) for glob in self.ops or () for name in names if fnmatchcase(name, glob)}
        taken = self.has_module(path) and (self.ops is None or bool(ops))
        if taken:
            self._matched |= ops | {("modules", glob) for glob in self.modules or () if _is_within(path, glob)}
        if taken and self.first:
            self._calls_by_shape[shapes] += 1
            taken = self._calls_by_shape[shapes] <= self.first
        self.left_out += not taken
        return taken

    def gaps(self, last_step: int) -> list[str]:
        """A sentence for each thing that was asked for, and that never came."""
        asked = [("modules", it) for it in self.modules or ()] + [("ops", it) for it in self.ops or ()]
        unmatched = [
            f"no call matched `{glob}` of `{name}`" for name, glob in asked if (name, glob) not in self._matched
        ]
        late = [it for it in self._listed if it > last_step]
        return unmatched + [f"step {it} was asked for, and the last step was {last_step}" for it in late[:1]]
