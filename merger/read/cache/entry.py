"""One recording as one file: its batches, then a description of them, then a seal.

The seal is checked when the entry is opened, and a batch's checksum when that batch is needed. So a window of
a large recording costs little, and still nothing unchecked is used.
"""

import hashlib
import os
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from attrs import Attribute, evolve, fields, frozen
from isal.isal_zlib import crc32

from tracemerge.timeline.errors import TracemergeError
from tracemerge.timeline.store import plain_data
from tracemerge.timeline.store.batch_file import BatchFile, read_part, unique_path
from tracemerge.timeline.store.event_column import EventColumn
from tracemerge.timeline.store.keyed_file import KeyedFile
from tracemerge.timeline.store.recording import Recording

from .identity import FileState, user_id

_SEAL = struct.Struct("<Q32s")  # the description's size, and a digest of the entry's name and the description


def write_entry(file: BinaryIO, name: str, recording: Recording, states: Sequence[FileState]) -> None:
    indexes = []
    for batches in recording.files:
        start, checksums = file.tell(), []
        for position in range(len(batches)):
            file.write(data := batches.read_bytes(position))
            checksums.append(crc32(data))
        indexes.append((start, batches.offsets, batches.first_rows, checksums))
    in_memory = {each.name: getattr(recording, each.name) for each in _in_memory(recording)}
    description = plain_data.encode(
        [
            list(map(tuple, states)),
            indexes,
            recording.keyed.headings,
            in_memory,
            recording.roles.between(0, recording.events.rows),
        ]
    )
    file.write(description + _SEAL.pack(len(description), _digest(name, description)))


def _in_memory(recording: Recording) -> list["Attribute[Any]"]:
    return [
        f
        for f in fields(Recording)
        if not isinstance(getattr(recording, f.name), BatchFile | KeyedFile | EventColumn)
    ]


def _digest(name: str, description: bytes) -> bytes:
    return hashlib.sha256(name.encode() + description).digest()


def open_entry(
    path: Path, scratch: Path, read_again: Callable[[], Recording]
) -> tuple[Recording, list[FileState]] | None:
    """None unless this user wrote it, whole and under this name. Raises `OSError`."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != user_id() or status.st_size < _SEAL.size:
            return None
        end = file.seek(-_SEAL.size, os.SEEK_END)
        size, digest = _SEAL.unpack(file.read())
        if size > end:
            return None
        file.seek(end - size)
        description = file.read(size)
    if digest != _digest(path.name, description):
        return None
    states, indexes, headings, in_memory, roles = plain_data.decode(description)
    recording = evolve(Recording.at(unique_path(scratch)), **in_memory)
    recording.keyed.headings = headings
    recording.roles.write(np.arange(len(roles)), roles)
    for number, (start, offsets, first_rows, checksums) in enumerate(indexes):
        places = [start + offset for offset in offsets]
        recording.files[number].borrow(
            offsets, first_rows, _Kept(path, number, places, checksums, read_again)
        )
    return recording, [FileState(*state) for state in states]


@frozen(eq=False)
class _Kept:
    """The batches of one of a recording's files. One that is damaged or gone comes from the source again."""

    path: Path
    number: int
    places: Sequence[int]
    checksums: Sequence[int]
    read_again: Callable[[], Recording]

    def __call__(self, position: int) -> pa.Buffer:
        data = self._stored(position)
        if data is None or crc32(data) != self.checksums[position]:
            fresh = self.read_again().files[self.number]
            data = fresh.read_bytes(position) if len(fresh) == len(self.checksums) else None
        if data is None or crc32(data) != self.checksums[position]:
            raise TracemergeError(f"{self.path} and its source both changed during the merge; merge again")
        return data

    def _stored(self, position: int) -> pa.Buffer | None:
        start, stop = self.places[position : position + 2]
        try:
            return read_part(self.path, start, stop - start)
        except OSError:
            return None
