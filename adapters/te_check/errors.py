"""Why `judge` could reach no verdict."""

from __future__ import annotations


class CannotJudge(Exception):
    """The formula, its arguments or the kernel's result cannot be judged. The message says why."""


class Untraceable(CannotJudge):
    """The formula does something whose error te-check cannot bound."""

    def __init__(self, what: str, why: str = "has no rule in te-check; write it with simpler operations") -> None:
        super().__init__(what, why)
        self.place: object = None

    def at(self, place: object) -> Untraceable:
        """Names the line of the user's file."""
        self.place = self.place or place
        return self

    def __str__(self) -> str:
        what, why = self.args
        return f"the formula uses {what}{f' at {self.place}' if self.place else ''}, which {why}"
