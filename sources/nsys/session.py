"""When and where a session ran, and how the export's times relate to the host's clocks."""

import re

from attrs import frozen

from tracemerge.timeline import MONOTONIC, REALTIME, Clock, Recorder
from tracemerge.timeline.model.clocks import DEFAULT_TOLERANCE
from tracemerge.timeline.wording import format_duration

from ..common.input import Input
from ..common.sqlite import Database, integer, text

_CLOCK = Clock("nsys session", advice="export it with a later nsys, which writes when the session began")
_CLOCK_OF_DAMAGED = Clock(
    "nsys session", advice="export it again: its start time was in the part that is lost"
)
_ANCHOR_ERROR = 1000  # in nanoseconds; 400 were measured
_DRIFT_WORTH_A_NOTE = 5_000_000
_LATEST_TIME = 2**62  # so that sums of times fit
_SHIFT = "EXPORT_CONFIG_TIME_SHIFT"
_PARTIAL = ("EXPORT_PARAM_TIMES_TO_EXPORT", "EXPORT_PARAM_TABLES_TO_EXPORT")


@frozen
class Session:
    host: str | None
    realtime: int | None
    monotonic: int | None
    """What those two clocks read when it began."""
    start: int
    """In the time of the events, which an export can shift."""
    duration: int | None
    raw_start: int | None
    """What the recorder's own counter read when it began."""
    is_partial: bool
    is_end_lost: bool
    """The file is damaged, and no longer says at which of the events' times the session ended."""
    clock: Clock

    @classmethod
    def of(cls, database: Database, file: Input) -> "Session":
        export = _settings(database, "EXPORT_META_DATA", _SHIFT, *_PARTIAL)
        export |= _settings(database, "META_DATA_EXPORT", _SHIFT, *_PARTIAL)
        system = _settings(database, "TARGET_INFO_SYSTEM_ENV", "Hostname", "SoftwarePlatform")
        realtime, system_clock = _pair(
            database, "TARGET_INFO_SESSION_START_TIME", "utcEpochNs", "systemClockNs"
        )
        duration, raw_start = _pair(database, "ANALYSIS_DETAILS", "duration", "startTime")
        if is_shift_lost := database.may_have_lost("EXPORT_META_DATA", "META_DATA_EXPORT"):
            realtime = duration = None
        stated = export.get(_SHIFT) or "0"
        if not re.fullmatch("-?[0-9]{1,19}", stated) or abs(shift := int(stated)) >= _LATEST_TIME:
            raise file.error(f"its {_SHIFT}, {stated[:40]!r}, is no time")
        return cls(
            host=system.get("Hostname"),
            realtime=realtime,
            # Which counter this is, is known only for Linux on x86-64.
            monotonic=system_clock if system.get("SoftwarePlatform") == "L4X" else None,
            start=shift,
            duration=duration,
            raw_start=raw_start and raw_start - shift,
            is_partial=any(export.get(name) for name in _PARTIAL),
            is_end_lost=is_shift_lost or database.may_have_lost("ANALYSIS_DETAILS"),
            clock=_CLOCK_OF_DAMAGED if database.is_damaged else _CLOCK,
        )

    def place(self, out: Recorder) -> None:
        """Tie the events' clock to the host's."""
        if not self.realtime:
            return
        out.rebind(self.clock, REALTIME, self.realtime - self.start)
        if self.monotonic:
            before, after = self.realtime - _ANCHOR_ERROR, self.realtime + _ANCHOR_ERROR
            out.samples(MONOTONIC, [self.monotonic], REALTIME, [before], [after])
        drift = round((self.duration or 0) * DEFAULT_TOLERANCE)
        if drift >= _DRIFT_WORTH_A_NOTE:
            out.note(
                "nsys reads the wall clock only when the session begins; if NTP steered it after that, the"
                f" last times may be up to {format_duration(drift)} from it"
            )


def _settings(database: Database, table: str, *names: str) -> dict[str, str]:
    """Only the named rows are selected, since others hold the environment."""
    return dict(database.select(table, (text("name"), text("value")), f"name in {names!r}"))


def _pair(database: Database, table: str, *columns: str) -> tuple[int | None, int | None]:
    """Two times from a table's only row. Zero, or an impossible one, says as little as a missing cell."""
    cells = next(database.select(table, list(map(integer, columns))), (None, None))
    first, second = (cell if 0 < (cell or 0) < _LATEST_TIME else None for cell in cells)
    return first, second
