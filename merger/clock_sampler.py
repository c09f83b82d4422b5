"""Records this host's clocks side by side, so that logs on different ones can be merged."""

import csv
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tracemerge.sources.clock_samples import VERSION
from tracemerge.timeline.errors import TracemergeError

DEFAULT_INTERVAL = 0.5
_TRIES = 8


def sample_clocks(path: str | os.PathLike[str]) -> None:
    """Write one reading of the host's clocks, as a file that `merge` takes as an input."""
    with _sample_file(Path(path)) as write_sample:
        write_sample()


@contextmanager
def sampling_clocks(path: str | os.PathLike[str], interval: float = DEFAULT_INTERVAL) -> Iterator[None]:
    """Like `sample_clocks`, at the start and end of a `with` block and every `interval` seconds within it."""
    stop = threading.Event()
    with _sample_file(Path(path)) as write_sample, ThreadPoolExecutor(1) as thread:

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
def _sample_file(path: Path) -> Iterator[Callable[[], None]]:
    clocks, host = _clock_ids(), socket.gethostname()
    with _reporting(path):
        # Each row is written at once, so that a killed run keeps its samples.
        file = path.open("w", buffering=1, encoding="utf-8", errors="backslashreplace", newline="")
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
