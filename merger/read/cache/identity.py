"""What a recording depends on: our code, the source's options, and the state of its files."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from tracemerge.sources import Input
from tracemerge.sources.reader import options_of
from tracemerge.sources.registry import readers

from ..read_job import ReadJob

_PACKAGES = ("tracemerge", "tracemerge.clocksync", "tracemerge.sources", "tracemerge.timeline")
# File systems keep coarse times, so a file this young could change again and keep them.
_SETTLED_NS = 2 * 10**9


class FileState(NamedTuple):
    name: str
    status: tuple[int, ...] | None
    """None if there is no such file."""
    digest: bytes | None
    """Of its content, where the status cannot be relied on."""


def key_of(job: ReadJob) -> str:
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
    return hashlib.sha256(
        ascii((user_id(), code, job.format, job.infer, job.communication, files)).encode()
    ).hexdigest()


def user_id() -> int:
    return os.getuid() if hasattr(os, "getuid") else 0


def states_of(job: ReadJob) -> list[FileState]:
    states = []
    for path in _paths(job):
        status = _status(path, job.scratch)
        is_settled = status and len(status) > 1 and time.time_ns() - max(status[1:]) > _SETTLED_NS
        digest = None if status is None or is_settled else _digest(path)
        states.append(FileState(_name(path, job.scratch), status, digest))
    return states


def still_hold(states: Sequence[FileState], job: ReadJob) -> bool:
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
