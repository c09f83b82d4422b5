"""Runs of zero bytes, which a crash or a failed copy leaves where a file's data never reached the disk."""

import re
from typing import Protocol, SupportsInt

HOLE = re.compile(rb"\0{8,}+|\0++\Z")
"""A few zeros within text are no hole: a program in C may have written them after a string."""

_CONTROL = re.compile(rb"[\0-\6]")


class Listener(Protocol):
    """The part of a `Recorder` that hears what could not be read as it stands."""

    def skip(self, reason: str, count: SupportsInt = 1, place: str | None = None) -> None: ...
    def tally(self, what: str, count: SupportsInt = 1) -> None: ...
    def warn(self, message: str) -> None: ...
    def damage(self, message: str) -> None: ...


class _Nobody:
    def skip(self, reason: str, count: SupportsInt = 1, place: str | None = None) -> None: ...
    def tally(self, what: str, count: SupportsInt = 1) -> None: ...
    def warn(self, message: str) -> None: ...
    def damage(self, message: str) -> None: ...


NOBODY: Listener = _Nobody()
"""For a look ahead, whose findings the real reading will repeat."""


def report(out: Listener, place: str) -> None:
    out.damage(f"zero bytes stand in place of data, as after a crash, first at {place}")


def closed(head: bytes) -> bytes:
    """The start of a text with a line end for each hole, so that it is still recognised. Other data stays."""
    if b"\0" not in head:
        return head
    text = HOLE.sub(b"\n", head.lstrip(b"\0"))
    return text if text.strip() and not _CONTROL.search(text) else head
