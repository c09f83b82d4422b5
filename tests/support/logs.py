"""Reads text logs the way a merge does: the content decides the reader."""

import math
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from support.data import FIXTURES
from support.reading import read
from tracemerge.sources import Input
from tracemerge.sources.strace import StraceReader
from tracemerge.sources.text_log import HipReader, OrcReader, StampedLogReader, ZludaReader

LOGS = FIXTURES / "logs"
READERS = (StraceReader(), StampedLogReader(), ZludaReader(), HipReader(), OrcReader())
SECOND = 10**9
MOMENT = int(datetime(2026, 3, 1, 10, 0, 10, tzinfo=UTC).timestamp()) * SECOND
PLACED = {"timezone": "UTC", "date": "2026-03-01"}


def glog(second, text="step", day="0301"):
    return f"I{day} 10:00:{second}.000000 4100 train.py:10] {text}"


def reader_of(path):
    file = Input(Path(path))
    return next((reader for reader in READERS if reader.detect(file)), None)


def read_log(path, *companions, **options):
    """What was recorded, with the events in the order of their lines."""
    found = read(reader_of(path), path, *companions, **options)
    found.events.sort(key=lambda event: event.args.get("line", math.inf))
    return found


def read_text(*lines, **options):
    """Like `read_log`, for some lines or for one `bytes`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        path.write_bytes(lines[0] if isinstance(lines[0], bytes) else "\n".join([*lines, ""]).encode())
        return read_log(path, **options)


def on(found, track_name):
    return [event for event in found.events if event.track.name == track_name]


def other_output(found):
    """The events of the lines that are no call log's."""
    return [event for event in found.events if event.category.partition(".")[0] == "log"]


def names(events):
    return [event.name for event in events]
