"""Records this host's clocks side by side, so that logs on different ones can be merged."""

import csv
import os
import select
import socket
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from tracemerge.sources.clock_samples import VERSION
from tracemerge.timeline.errors import TracemergeError

from . import defaults
from .outputs import STANDARD_OUTPUT, refuse_to_destroy, target_path

_TRIES = 8
_OUR_HEADER = b"version,host,monotonic_raw_before_ns,"


class Stop:
    """Tells a thread to end, like a `threading.Event`.

    That waits for a reading of the clock, which never comes under libfaketime. This waits for a duration.
    """

    def __init__(self) -> None:
        self.descriptor, self._inlet = os.pipe()
        """It is readable once this is set."""

    def set(self) -> None:
        os.write(self._inlet, b"\n")

    def wait(self, seconds: float) -> bool:
        waiting = select.poll()
        waiting.register(self.descriptor, select.POLLIN)
        return bool(waiting.poll(max(seconds, 0) * 1000))

    def close(self) -> None:
        os.close(self.descriptor)
        os.close(self._inlet)


def sample_clocks(path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write one reading of the host's clocks, as a file that `merge` takes as an input.

    Earlier samples are replaced, but a file that may be another recording only with `force`.
    """
    with _sample_file(target_path(path), force) as write_sample:
        write_sample()


@contextmanager
def sampling_clocks(
    path: str | os.PathLike[str], interval: float = defaults.SAMPLING_SECONDS, *, force: bool = False
) -> Iterator[None]:
    """Like `sample_clocks`, at the start and end of a `with` block and every `interval` seconds within it."""
    with (
        _sample_file(target_path(path), force) as write_sample,
        closing(Stop()) as stop,
        ThreadPoolExecutor(1) as thread,
    ):

        def keep_sampling() -> None:
            while not stop.wait(interval):
                write_sample()
            write_sample()

        write_sample()
        sampling = thread.submit(keep_sampling)
        try:
            yield
        finally:
            stop.set()
        sampling.result()


@contextmanager
def _sample_file(path: Path, force: bool) -> Iterator[Callable[[], None]]:
    clocks, host = _clock_ids(), socket.gethostname()
    with _reporting(path):
        if not (force or path == STANDARD_OUTPUT or _holds_our_samples(path)):
            refuse_to_destroy(path)
        target = os.dup(sys.stdout.fileno()) if path == STANDARD_OUTPUT else path
        # Each row is written at once, so that a killed run keeps its samples.
        file = open(target, "w", buffering=1, encoding="utf-8", errors="backslashreplace", newline="")  # noqa: SIM115, PTH123
    rows = csv.writer(file, lineterminator="\n")

    def write_sample() -> None:
        # The narrowest bracket is the one that nothing interrupted.
        tries = [[time.clock_gettime_ns(clock) for clock in clocks.values()] for _ in range(_TRIES)]
        with _reporting(path):
            rows.writerow([VERSION, host, *min(tries, key=lambda times: times[-1] - times[0])])

    try:
        with _reporting(path):
            rows.writerow(["version", "host", *clocks])
        yield write_sample
    finally:
        with _reporting(path):
            file.close()


def _holds_our_samples(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OUR_HEADER)) == _OUR_HEADER


def _clock_ids() -> dict[str, int]:
    """The clock of each column, in the order of reading."""
    if not hasattr(time, "CLOCK_MONOTONIC_RAW"):
        raise TracemergeError("sampling clocks needs CLOCK_MONOTONIC_RAW, which this system lacks")
    between = {
        f"{name}_ns": getattr(time, f"CLOCK_{name.upper()}")
        for name in ("realtime", "monotonic", "boottime")
        if hasattr(time, f"CLOCK_{name.upper()}")
    }
    raw = time.CLOCK_MONOTONIC_RAW
    return {"monotonic_raw_before_ns": raw, **between, "monotonic_raw_after_ns": raw}


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TracemergeError(f"{path}: cannot be written: {error.strerror}") from None
