"""The folder of entries. Merges share it without locks: an entry appears whole, and may vanish any time."""

import os
import re
import tempfile
import time
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from attrs import frozen

from tracemerge.timeline.errors import InputError, TracemergeError
from tracemerge.timeline.store.plain_data import NotPlain
from tracemerge.timeline.store.recorder import OrderedMap
from tracemerge.timeline.store.recording import Recording

from ...inputs.walking import CACHE_SUFFIX
from ..read_job import Outcome, ReadJob, read_source
from .entry import open_entry, write_entry
from .identity import FileState, key_of, states_of, still_hold

DEFAULT_SIZE = "10GB"
_OURS = re.compile(rf"[0-9a-f]{{64}}(?P<unfinished>\.\w+)?{re.escape(CACHE_SUFFIX)}")
_ABANDONED_SECONDS = 3600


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
            path = self._path(job)
            found = open_entry(path, job.scratch, partial(_read_again, self, job)) if path.is_file() else None
            if found and still_hold(found[1], job):
                with suppress(OSError):  # the folder may be read-only
                    os.utime(path)
                return found[0]
        return None

    def read(self, job: ReadJob, ordered_map: OrderedMap = map, threads: int = 1) -> Outcome:
        """Like `read_source`, and keeps the recording."""
        try:
            states = states_of(job)
        except OSError:  # the reader will say what is wrong
            return read_source(job, ordered_map, threads)
        outcome = read_source(job, ordered_map, threads)
        if isinstance(outcome, Recording):
            try:
                self._keep(job, outcome, states)
            except (OSError, NotPlain) as error:
                outcome.findings.warn(f"was not kept in the cache {self.folder}: {_cause(error)}")
        return outcome

    def _keep(self, job: ReadJob, recording: Recording, states: list[FileState]) -> None:
        if sum(file.offsets[-1] for file in recording.files) > self.most_bytes:
            raise OSError("it is larger than --cache-size")
        if not still_hold(states, job):
            return
        path = self._path(job)
        descriptor, unfinished = tempfile.mkstemp(CACHE_SUFFIX, f"{path.stem}.", self.folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                write_entry(file, path.name, recording, states)
            Path(unfinished).replace(path)
        finally:
            Path(unfinished).unlink(missing_ok=True)

    def _path(self, job: ReadJob) -> Path:
        return self.folder / f"{key_of(job)}{CACHE_SUFFIX}"

    def trim(self) -> None:
        """Removes the entries that were used longest ago until the rest fit. Other files stay."""
        entries = []
        with suppress(OSError), os.scandir(self.folder) as listing:
            for entry in listing:
                with suppress(OSError):
                    if not (ours := _OURS.fullmatch(entry.name)):
                        continue
                    status = entry.stat(follow_symlinks=False)
                    if not ours["unfinished"]:
                        entries.append((status.st_mtime_ns, status.st_size, Path(entry)))
                    elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                        Path(entry).unlink()
        room = self.most_bytes
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                with suppress(OSError):
                    path.unlink()


@lru_cache(maxsize=256)
def _read_again(cache: Cache, job: ReadJob) -> Recording:
    outcome = cache.read(job)
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or "").lower() or str(error)
