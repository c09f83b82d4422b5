"""Turns the signals that end a program into one exception, so that it cleans up on its way out."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_HAS_TIMER = hasattr(signal, "setitimer")
_PATIENCE = 15  # seconds


class Stopped(BaseException):
    """Unwinds like KeyboardInterrupt, which click would turn into a message of its own."""


def handle(number: int, handler: Callable[[int, Any], object] | signal.Handlers) -> None:
    """A signal that our caller ignores stays ignored, as `nohup` and background jobs expect."""
    if signal.getsignal(number) is not signal.SIG_IGN:
        signal.signal(number, handler)


@contextmanager
def stopping_once() -> Iterator[None]:
    """The first signal raises `Stopped`. Later ones leave the cleaning up alone, unless it hangs."""
    stopper = _Stopper()
    sys.unraisablehook = stopper.on_swallowed
    for number in STOPPING:
        handle(number, stopper.on_signal)
    try:
        yield
    except Exception:
        if stopper.has_raised:  # DuckDB raises an error of its own in place of ours
            raise Stopped(stopper.number) from None
        raise
    finally:
        stopper.has_raised = True
        for number in STOPPING:
            signal.signal(number, signal.SIG_IGN)
        if _HAS_TIMER:
            signal.setitimer(signal.ITIMER_REAL, 0)


class _Stopper:
    def __init__(self) -> None:
        self.has_raised, self.number = False, 0
        self._first_time: float | None = None

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        self._first_time = self._first_time or time.monotonic()
        if time.monotonic() - self._first_time > _PATIENCE:
            os._exit(128 + number)
        if self.has_raised:
            return
        # An exception inside an import can leave Python's import lock held, and other threads stuck on it.
        if _is_importing(frame) and self._try_again_soon(number):
            return
        self.has_raised, self.number = True, number
        raise Stopped(number)

    def on_swallowed(self, unraisable: Any) -> None:
        """Python drops what is raised while a destructor runs."""
        if unraisable.exc_type is Stopped:
            self.has_raised = False
            self._try_again_soon(unraisable.exc_value.args[0])
        else:
            sys.__unraisablehook__(unraisable)

    def _try_again_soon(self, number: int) -> bool:
        if not _HAS_TIMER:
            return False
        signal.signal(signal.SIGALRM, lambda _, frame: self.on_signal(number, frame))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        return True


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
