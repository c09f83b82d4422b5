"""Keeps recordings from one merge to the next, so that a source is read once.

An entry is a folder with the recording's files and a description. Its name is a digest of our code and of the
source's paths and options. The description has the rest of the recording, the state of the source's files and
a checksum of each file, as plain data that can run no code.

Merges share the cache without locks. An entry is written under another name and then renamed, so it appears
whole. A merge links or copies an entry's files into its temporary folder and checks them there, so the entry
may be replaced or removed at any time.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from attrs import asdict, evolve, frozen
from isal.isal_zlib import crc32

from tracemerge.sources import Input
from tracemerge.sources.reader import options_of
from tracemerge.sources.registry import readers
from tracemerge.timeline.errors import TracemergeError
from tracemerge.timeline.store import plain_data
from tracemerge.timeline.store.batch_file import BatchFile
from tracemerge.timeline.store.event_column import EventColumn
from tracemerge.timeline.store.keyed_file import KeyedFile
from tracemerge.timeline.store.plain_data import NotPlain
from tracemerge.timeline.store.recorder import OrderedMap
from tracemerge.timeline.store.recording import Recording

from ..inputs.walking import CACHE_SUFFIX
from .read_job import Outcome, ReadJob, read_source

_OURS = re.compile(rf"[0-9a-f]{{64}}(?P<unfinished>\.\w+)?{re.escape(CACHE_SUFFIX)}")
_ABANDONED_SECONDS = 3600
_DESCRIPTION = "description"
# These are the bulk of a recording, and nothing is ever added to them. So they can be hard links.
_LINKED = ("events", "carried")
_PACKAGES = ("tracemerge", "tracemerge.clocksync", "tracemerge.sources", "tracemerge.timeline")
# File systems keep coarse times, so a file this young could change again and keep them.
_SETTLED_NS = 2 * 10**9


class FileState(NamedTuple):
    """Of a file that a source was read from."""

    name: str
    status: tuple[int, ...] | None
    """None if there is no such file."""
    digest: bytes | None
    """Of its content, where the status cannot be relied on."""


@frozen
class Cache:
    folder: Path
    most_bytes: int

    @classmethod
    def create(cls, folder: Path, most_bytes: int) -> "Cache":
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise TracemergeError(f"cannot use {folder} as the cache: {_cause(error)}") from None
        return cls(folder.absolute(), most_bytes)

    def find(self, job: ReadJob) -> Recording | None:
        with suppress(OSError, NotPlain):
            entry = self._entry(job)
            if recording := _load(entry, job):
                with suppress(OSError):  # the folder may be read-only
                    os.utime(entry)
                return recording
        return None

    def read(self, job: ReadJob, ordered_map: OrderedMap = map, threads: int = 1) -> Outcome:
        """Like `read_source`, and keeps the recording."""
        try:
            states = _states_of(job)
        except OSError:  # the reader will say what is wrong
            return read_source(job, ordered_map, threads)
        outcome = read_source(job, ordered_map, threads)
        if isinstance(outcome, Recording):
            try:
                self._keep(job, outcome, states)
            except (OSError, NotPlain) as error:
                outcome = outcome.with_warning(f"was not kept in the cache {self.folder}: {_cause(error)}")
        return outcome

    def _keep(self, job: ReadJob, recording: Recording, states: list[FileState]) -> None:
        if sum(path.stat().st_size for path in _files(recording).values()) > self.most_bytes:
            raise OSError("it is larger than --cache-size")
        if not _still_hold(states, job):
            return
        entry = self._entry(job)
        unfinished = Path(tempfile.mkdtemp(CACHE_SUFFIX, f"{entry.stem}.", self.folder))
        try:
            _store(unfinished, entry.name, recording, states)
            _remove(entry)
            try:
                unfinished.rename(entry)
            except OSError:
                if not _is_own_folder(entry):  # otherwise another merge was quicker
                    raise
        finally:
            _remove(unfinished)

    def _entry(self, job: ReadJob) -> Path:
        return self.folder / f"{_key_of(job)}{CACHE_SUFFIX}"

    def trim(self) -> None:
        """Removes the entries that were used longest ago until the rest fit. Other files stay."""
        entries = []
        for path in self.folder.glob(f"*{CACHE_SUFFIX}"):
            with suppress(OSError):
                if not (ours := _OURS.fullmatch(path.name)):
                    continue
                status = path.lstat()
                if not ours["unfinished"]:
                    size = sum(file.lstat().st_size for file in path.glob("*")) or status.st_size
                    entries.append((status.st_mtime_ns, size, path))
                elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    _remove(path)
        room = self.most_bytes
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                _remove(path)


def _store(folder: Path, name: str, recording: Recording, states: Sequence[FileState]) -> None:
    checksums = {field: _bring(path, folder / field) for field, path in _files(recording).items()}
    description = plain_data.encode([list(map(tuple, states)), checksums, _moved(recording, Path())])
    (folder / _DESCRIPTION).write_bytes(_signature(name, description) + description)


def _load(entry: Path, job: ReadJob) -> Recording | None:
    """None unless this user wrote the entry, whole and under this name, of the source as it is now."""
    if not _is_own_folder(entry):
        return None
    content = (entry / _DESCRIPTION).read_bytes()
    signature, description = content[:32], content[32:]
    if signature != _signature(entry.name, description):
        return None
    states, checksums, recording = plain_data.decode(description)
    if not _still_hold([FileState(*state) for state in states], job):
        return None
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    if any(_bring(entry / field, folder / field) != checksum for field, checksum in checksums.items()):
        return None
    return _moved(recording, folder)


def _signature(name: str, description: bytes) -> bytes:
    return hashlib.sha256(name.encode() + description).digest()


def _files(recording: Recording) -> dict[str, Path]:
    """Those that were written to, by the field that has each."""
    files = {}
    for field, value in asdict(recording, recurse=False).items():
        file = value.file if isinstance(value, KeyedFile) else value
        if isinstance(file, BatchFile | EventColumn) and Path(file.name).exists():
            files[field] = Path(file.name)
    return files


def _moved(recording: Recording, folder: Path) -> Recording:
    """The recording as it is when its files are in this folder, each under the name of its field."""
    changes: dict[str, Any] = {}
    for field, value in asdict(recording, recurse=False).items():
        if isinstance(value, KeyedFile):
            changes[field] = evolve(value, file=evolve(value.file, name=folder / field))
        elif isinstance(value, BatchFile | EventColumn):
            changes[field] = evolve(value, name=folder / field)
    return evolve(recording, **changes)


def _bring(source: Path, target: Path) -> tuple[int, int]:
    """Links or copies a file. Returns the size and checksum of what arrived."""
    if target.name in _LINKED:
        with suppress(OSError):  # they may be on different file systems
            os.link(source, target)
    if not target.exists():
        shutil.copyfile(source, target)
    with target.open("rb") as file:
        checksum = 0
        while block := file.read(2**18):
            checksum = crc32(block, checksum)
        return file.tell(), checksum


def _is_own_folder(path: Path) -> bool:
    return path.is_dir() and path.lstat().st_uid == _user_id()


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):  # it may be a file or a link
        path.unlink()


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or "").lower() or str(error)


def _key_of(job: ReadJob) -> str:
    """The same for every state of the source's files, so that a new recording replaces the outdated one."""
    files = [
        (
            _name(file.path, job.scratch) or _status(file.path, job.scratch),
            file.shown,
            sorted(file.options.items()),
            file.clock,
        )
        for file in (job.file, *job.file.companions)
    ]
    plugin = type(readers().named(job.format)).__module__ if job.format in readers().plugins else None
    code = _code_digest(_PACKAGES), plugin and _code_digest((plugin.partition(".")[0],))
    identity = _user_id(), code, job.format, job.infer, job.communication, files
    return hashlib.sha256(ascii(identity).encode()).hexdigest()


def _user_id() -> int:
    return os.getuid() if hasattr(os, "getuid") else 0


def _states_of(job: ReadJob) -> list[FileState]:
    states = []
    for path in _paths(job):
        status = _status(path, job.scratch)
        is_settled = status and len(status) > 1 and time.time_ns() - max(status[1:]) > _SETTLED_NS
        digest = None if status is None or is_settled else _digest(path)
        states.append(FileState(_name(path, job.scratch), status, digest))
    return states


def _still_hold(states: Sequence[FileState], job: ReadJob) -> bool:
    paths = list(_paths(job))
    return len(paths) == len(states) and all(
        (state.name, state.status) == (_name(path, job.scratch), _status(path, job.scratch))
        and (state.digest is None or state.digest == _digest(path))
        for state, path in zip(states, paths, strict=True)
    )


def _paths(job: ReadJob) -> Iterator[Path]:
    """A reader's `consults` names what else it looks at, whether that is there or not."""
    file: Input = job.file
    yield from (each.path for each in (file, *file.companions))
    reader = readers().named(job.format)
    if hasattr(reader, "consults"):
        yield from sorted(reader.consults(file))
    yield from (Path(file.options[key]) for key in _path_options(reader) if key in file.options)


def _path_options(reader: object) -> list[str]:
    return [key for key, option in options_of(reader).items() if option.type is Path]


def _name(path: Path, scratch: Path) -> str:
    """What came from an archive or a pipe has a new path and new times in every merge."""
    return "" if path.is_relative_to(scratch) else str(path.absolute())


def _status(path: Path, scratch: Path) -> tuple[int, ...] | None:
    if not path.is_file():
        return None
    found = path.stat()
    # A program can put a file's time of modification back, but not its time of change.
    return (
        (found.st_size,)
        if path.is_relative_to(scratch)
        else (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    )


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@cache
def _code_digest(modules: tuple[str, ...]) -> bytes:
    """A version number alone would miss a checkout that was edited."""
    digests = sorted({hashlib.sha256(path.read_bytes()).digest() for path in _code_files(modules)})
    return hashlib.sha256(b"".join([version("tracemerge").encode(), *digests])).digest()


def _code_files(modules: Iterable[str]) -> Iterator[Path]:
    for module in map(import_module, modules):
        if not hasattr(module, "__path__"):
            yield from map(Path, filter(None, [getattr(module, "__file__", None)]))
        for top in getattr(module, "__path__", ()):
            for folder, _, names in os.walk(top):
                yield from (Path(folder, name) for name in names if name.endswith((".py", ".so", ".pyd")))
