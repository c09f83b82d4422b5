"""Pipes and events in memory become files in the temporary folder, so that every reader gets a file."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from tracemerge.timeline.errors import UsageError

from .manifest import Source

STANDARD_INPUT = "-"
_COPY_BYTES = 2**20
_TEMPLATE_COLUMNS = ("name", "category", "track", "device", "pid", "tid")
_NUMBER_COLUMNS = ("begin", "end", "duration", "value")


def copy_pipe(path: Path, scratch: Path) -> Path:
    copy = Path(tempfile.mkdtemp(dir=scratch)) / ("stdin" if str(path) == STANDARD_INPUT else path.name)
    with copy.open("wb") as file:
        if str(path) == STANDARD_INPUT:
            shutil.copyfileobj(sys.stdin.buffer, file, _COPY_BYTES)
        else:
            with path.open("rb") as pipe:
                shutil.copyfileobj(pipe, file, _COPY_BYTES)
    return copy


def store_events(source: Source, scratch: Path) -> Source:
    """The same source as a file. With no format and no options, columns are taken by their names."""
    path, events = Path(tempfile.mkdtemp(dir=scratch)) / "events", source.path
    if hasattr(events, "__arrow_c_stream__"):
        batches = pa.RecordBatchReader.from_stream(events)
        columns = batches.schema.names
        options = pa.ipc.IpcWriteOptions(unify_dictionaries=True)
        with pa.ipc.new_file(str(path), batches.schema, options=options) as writer:
            writer.write_table(batches.read_all(), max_chunksize=2**16)
    elif isinstance(events, Iterable) and not isinstance(events, bytes | Mapping):
        columns = _write_rows(iter(events), path)
    else:
        raise UsageError(f"an input is a path, a table or an iterable of rows, not {type(events).__name__}")
    named = {}
    if "begin" in columns and "begin" not in source.options:
        named = {key: key for key in _NUMBER_COLUMNS if key in columns}
        named |= {key: f"{{{key}}}" for key in _TEMPLATE_COLUMNS if key in columns}
    return Source(path, **named | source.settings())


def _write_rows(rows: Iterator[Any], path: Path) -> list[str]:
    encoder = msgspec.json.Encoder(enc_hook=lambda value: value.tolist())  # for NumPy's numbers
    first = list(islice(rows, 1000))
    with path.open("wb") as file:
        for chunk in chain([first], iter(lambda: list(islice(rows, 10_000)), [])):
            try:
                file.write(encoder.encode_lines(chunk))
            except (TypeError, AttributeError, ValueError) as error:
                raise UsageError(
                    f"a row holds a value that is no number, text, list or dict: {error}"
                ) from None
    return [key for row in first if isinstance(row, Mapping) for key in row]
