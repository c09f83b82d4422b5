"""Failed calls, marked a second time on a track of their own so that they stand out."""

from tracemerge.timeline import Coded, SliceRole, Track
from tracemerge.timeline.arrays import Mask
from tracemerge.timeline.model.tracks import AnyTrack

from . import text
from .batch import Lines
from .line_recorder import LineRecorder


class Failures:
    def __init__(self, recorder: LineRecorder, api: str) -> None:
        self._recorder, self._api = recorder, api
        self._count, self._first = 0, (0, "")

    def mark(self, lines: Lines, failed: Mask, name: Coded[str], cause: Coded[str], home: AnyTrack) -> None:
        if not failed.any():
            return
        lines = lines[failed]
        titles = text.joined(*(text.expanded(part.take(failed)) for part in (name, cause)), separator=": ")
        track = Track(home, f"{self._api} failures", order=-1)
        self._recorder.draw(lines, track, titles, f"{self._api.lower()}.failure", role=SliceRole.DUPLICATE)
        first = int(lines.number.min()), titles[int(lines.number.argmin())].as_py()
        self._first = min(self._first, first) if self._count else first
        self._count += len(lines)

    def report(self) -> None:
        if self._count:
            calls = f"{self._count:,} {self._api} {'calls' if self._count > 1 else 'call'}"
            self._recorder.out.note(f"{calls} failed, first at line {self._first[0]}: {self._first[1][:200]}")
