"""The one family of errors that tracemerge raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from os import PathLike


class TracemergeError(Exception):
    """The merge cannot be done. The message is one line for the user."""

    status = 1
    """The command's exit status."""


class UsageError(TracemergeError):
    """The request itself is wrong, whatever the inputs hold."""

    status = 2


class InputError(TracemergeError):
    """A file cannot be used. Says which file, where in it, and why."""

    def __init__(self, path: str | PathLike[str], cause: str, place: str | None = None) -> None:
        # All three go to the base class so that the error survives the trip from a worker.
        super().__init__(str(path), cause, place)
        self.path, self.cause, self.place = str(path), cause, place

    def __str__(self) -> str:
        return ": ".join(part for part in (self.path, self.place, self.cause) if part)


class LimitError(Exception):
    """An input passes a limit on size. The reading stage makes it an `InputError` that names the file."""


def unknown(what: str, given: str, known: Iterable[str]) -> str:
    """Words for a name that does not exist, with the nearest one that does."""
    choices = list(known)
    nearest = get_close_matches(given, choices, n=1, cutoff=0.5)
    if nearest:
        return f"unknown {what} {given!r}; did you mean {nearest[0]!r}?"
    return f"unknown {what} {given!r}; known: {', '.join(choices[:24]) or 'none'}"
