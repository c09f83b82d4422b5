"""Reads one source into a recording on disk."""

import errno
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import TypeAlias

from attrs import evolve, field, frozen

from tracemerge.clocksync.counters.device_times import with_mended_device_times
from tracemerge.clocksync.counters.impossible_times import without_impossible_times
from tracemerge.clocksync.pairing.jobs import pair_jobs
from tracemerge.sources import Input
from tracemerge.sources.common import limits
from tracemerge.sources.registry import readers
from tracemerge.timeline import InputError, Recorder
from tracemerge.timeline.errors import LimitError, TracemergeError
from tracemerge.timeline.model.communication import CommunicationNames
from tracemerge.timeline.store.batch_file import unique_path
from tracemerge.timeline.store.recorder import OrderedMap
from tracemerge.timeline.store.recording import Recording

from .named_clocks import with_main_clock

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NOT_THE_INPUTS_FAULT = (*NO_ROOM, errno.EMFILE)
_SECONDS_PER_SOURCE, _BYTES_PER_SECOND = 0.003, 70e6

Outcome: TypeAlias = Recording | InputError


@frozen
class ReadJob:
    file: Input
    format: str
    scratch: Path
    infer: bool = True
    communication: CommunicationNames = field(factory=CommunicationNames)

    @property
    def seconds(self) -> float:
        """About how long it takes."""
        files = (self.file, *self.file.companions)
        size = sum(file.path.stat().st_size * (1 if file.name == file.path.name else 12) for file in files)
        speed: float = getattr(readers().named(self.format), "bytes_per_second", _BYTES_PER_SECOND)
        return _SECONDS_PER_SOURCE + size / speed


def read_source(job: ReadJob, ordered_map: OrderedMap = map, threads: int = 1) -> Outcome:
    """A bad input is returned, not raised, so that the caller can choose to keep going."""
    file = job.file
    try:
        most_tracks = limits.allowance(
            limits.FREE_TRACKS, sum(part.size for part in (file, *file.companions))
        )
        out = Recorder(unique_path(job.scratch), ordered_map, threads, most_tracks, job.communication)
        type(readers().named(job.format))().read(file, out)
        pair_jobs(out)
        for part in (file, *file.companions):
            if part.damage:
                out.cut(part.damage if part is file else f"{part.shown}: {part.damage}")
        recording = out.finish()
    except InputError as error:
        return error
    except LimitError as error:
        return file.error(str(error))
    except (TracemergeError, MemoryError, BrokenExecutor):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _NOT_THE_INPUTS_FAULT:
            raise
        failure = file.error(f"the {job.format} reader failed: {type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure
    if file.clock:
        recording = with_main_clock(recording, file.clock)
    recording = without_impossible_times(recording)
    if job.infer:
        recording = with_mended_device_times(recording)
    if not (recording.evidence or any(use.span for use in recording.clocks)):
        recording = recording.with_warning("holds no events")
    return _with_occupancy(recording)


def _with_occupancy(recording: Recording) -> Recording:
    """The stated error needs it, and the main process should not have to read all events for that.

    A counter that wraps has no span until the wraps are undone.
    """
    clocks = [index for index, use in enumerate(recording.clocks) if use.events and not use.clock.bits]
    return evolve(recording, occupancy=recording.occupied(clocks))
