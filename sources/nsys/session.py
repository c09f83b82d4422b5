"""When and where a session ran, and how the export's times relate to the host's clocks."""

import re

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
_START = "TARGET_INFO_SESSION_START_TIME"
_SHIFT = "EXPORT_CONFIG_TIME_SHIFT"
_PARTIAL = ("EXPORT_PARAM_TIMES_TO_EXPORT", "EXPORT_PARAM_TABLES_TO_EXPORT")


class Session:
    def __init__(self, database: Database, file: Input) -> None:
        export = _settings(database, "EXPORT_META_DATA", _SHIFT, *_PARTIAL)
        export |= _settings(database, "META_DATA_EXPORT", _SHIFT, *_PARTIAL)
        system = _settings(database, "TARGET_INFO_SYSTEM_ENV", "Hostname", "SoftwarePlatform")
        stated = export.get(_SHIFT) or "0"
        if not re.fullmatch("-?[0-9]{1,19}", stated) or abs(int(stated)) >= _LATEST_TIME:
            raise file.error(f"its {_SHIFT}, {stated[:40]!r}, is no time")
        self.host, self.is_partial = system.get("Hostname"), any(map(export.get, _PARTIAL))
        self.clock = _CLOCK_OF_DAMAGED if database.is_damaged else _CLOCK
        self.start = int(stated)
        """In the time of the events, which an export can shift."""
        self._realtime, system_clock = _pair(database, _START, "utcEpochNs", "systemClockNs")
        # Which counter this is, is known only for Linux on x86-64.
        self._monotonic = system_clock if system.get("SoftwarePlatform") == "L4X" else None
        self.duration, raw_start = _pair(database, "ANALYSIS_DETAILS", "duration", "startTime")
        self.raw_start = raw_start and raw_start - self.start
        """What the recorder's own counter read when it began."""
        if is_shift_lost := database.may_have_lost("EXPORT_META_DATA", "META_DATA_EXPORT"):
            self._realtime = self.duration = None
        self.is_end_lost = is_shift_lost or database.may_have_lost("ANALYSIS_DETAILS")
        """The file is damaged, and no longer says at which of the events' times the session ended."""

    def place(self, out: Recorder) -> None:
        """Tie the events' clock to the host's."""
        if not self._realtime:
            return
        out.rebind(self.clock, REALTIME, self._realtime - self.start)
        if self._monotonic:
            before, after = self._realtime - _ANCHOR_ERROR, self._realtime + _ANCHOR_ERROR
            out.samples(MONOTONIC, [self._monotonic], REALTIME, [before], [after])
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
