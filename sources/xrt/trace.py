"""The files of XRT's own trace format, VTF. A bare word begins each section, and no cell is quoted.

    STRUCTURE   Dynamic_Row,1,Native XRT API Calls,API Events
    MAPPING     4,xrt::run::wait
    EVENTS      3,0,57.562365,1,API_CALL,4
                4,3,57.664837,1,API_CALL,4

An event has its number, that of the event which it ends, its milliseconds, its row, its type, and texts by
their numbers. XRT records no threads.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tracemerge.timeline import (
    REALTIME,
    Clock,
    Coded,
    Group,
    Kind,
    Process,
    Recorder,
    SliceRole,
    Track,
    decimals,
)
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.arguments import non_empty
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.store import pairing
from tracemerge.timeline.store.batch_file import joined
from tracemerge.timeline.wording import UNKNOWN, plural

from ..common.input import Input
from ..common.lines import decoding, text
from ..common.lines.batch import Lines
from .summary import Lengths, Summary, generated_on

_CLOCK = Clock(
    "XRT time", advice="XRT counts from the program's start; keep that run's summary.csv beside it"
)
_SECTION = r"^(?:HEADER|STRUCTURE|MAPPING|EVENTS|DEPENDENCIES),*$"
_EVENT = (
    r"^(?P<id>\d{1,18}),(?P<start>\d{1,18}),(?P<time>\d[\d.]*),(?P<row>\d{1,9}),(?P<type>[A-Z]\w*)"
    r"(?:,(?P<name>\d{1,18})(?:,(?P<tooltip>\d{1,18}))?)?,*(?P<more>.+)?$"
)
_ROW = re.compile(r"(?:Dynamic|Static)_Row,(\d{1,9}),([^,]*)")
_TEXT = re.compile(r"(\d{1,18}),(.*)")
_END = "end of a range"
_CALL, _MARKER, _RANGE = "API_CALL", "USER_MARKER", "USER_RANGE"
_BLOCKING = re.compile(r"xrt::\w+::wait\w*|xrtRunWait\w*|xclExecWait|clFinish|clWaitForEvents")
# These repeat a call of `xrt::bo::sync` on another row, to show its direction.
_TRANSFERS = ("READ", "WRITE")


def read_process(files: Sequence[Input], pid: int, summary: Summary | None, out: Recorder) -> None:
    process = Process(pid, summary.program if summary else "") if pid else Group()
    events = _Events(process, out)
    for file in files:
        events.read(file)
    begun = (generated_on(file.text_head[:512].decode(errors="replace")) for file in files)
    if summary and not all(summary.is_of_run(each, events.last) for each in begun):
        out.warn("summary.csv is of another run, or is incomplete, and was not used")
        summary = None
    events.finish(summary)
    if summary and events.first <= events.last and (zero := summary.zero(events.first)):
        out.estimated(_CLOCK, zero[1])
        out.rebind(_CLOCK, REALTIME, zero[0])


class _Events:
    def __init__(self, process: AnyTrack, out: Recorder) -> None:
        self._process, self._out = process, out
        self._rows: dict[int, Track] = {}
        self._texts: dict[int, str] = {}
        self._tracks: set[Track] = set()
        self._ranges: list[tuple[Ints, ...]] = []
        """The halves of the program's ranges: number, start, time, name and tooltip."""
        self._range_track = Track(process, "Ranges")
        self.first, self.last = INT64_MAX, 0

    def read(self, file: Input) -> None:
        if not re.search(rb"[\r\n]Resolution,ms\b", file.text_head):
            raise file.error("has no line `Resolution,ms`; if a spreadsheet saved it, give XRT's own file")
        section, count, self._rows = "", 0, {}
        with file.open_text() as stream:
            for block in decoding.gathered(decoding.around_holes(decoding.blocks(stream), self._out)):
                lines = Lines.numbered(block.lines, count + 1)
                count += len(lines)
                is_title = text.matches(lines.text, _SECTION)
                if block.unended and not is_title[0] and section != "DEPENDENCIES":
                    self._out.skip("line cut short", place=f"{file.name}, line {count}")
                    continue
                for start, stop in pairwise([-1, *np.flatnonzero(is_title).tolist(), len(lines)]):
                    section = section if start < 0 else lines.text[start].as_py().rstrip(",")
                    part = lines[np.arange(start + 1, stop)]
                    self._take(section, part[text.matches(part.text, "^[^,#]")], file)
        if section != "DEPENDENCIES":
            self._out.cut(f"{file.name} ends early, at line {count}")

    def finish(self, summary: Summary | None) -> None:
        # Each call is a stack of its own, which says nothing of how calls nest.
        self._out.pair(without_depth=list(map(self._out.declare, sorted(self._tracks, key=str))))
        if self._ranges:
            self._draw_ranges(summary, *joined(self._ranges))

    def _take(self, section: str, lines: Lines, file: Input) -> None:
        if section == "EVENTS":
            self._events(lines, file)
        elif section == "DEPENDENCIES":
            self._out.tally("dependencies between events, not shown", len(lines))
        elif section == "STRUCTURE":
            for row in filter(None, map(_ROW.match, lines.text.to_pylist())):
                self._rows[int(row[1])] = Track(self._process, row[2])
        elif section == "MAPPING":
            for entry in filter(None, map(_TEXT.match, lines.text.to_pylist())):
                self._texts[int(entry[1])] = entry[2].rstrip(",")

    def _events(self, lines: Lines, file: Input) -> None:
        found = text.Captures(lines.shapes, _EVENT)
        time, is_sound = decimals.scaled_integers(found.text("time"), 6)
        number, start, row, name, tooltip = map(found.integers, ("id", "start", "row", "name", "tooltip"))
        types = Coded.from_arrow(found.text("type"))
        is_sound &= ~(types.among({_CALL, _MARKER, _RANGE}) & found.has("more"))
        is_sound &= ~(types.among({_CALL}) & (name < 0))
        count, place = lines.count_and_place(~is_sound)
        self._out.skip("broken line", count, f"{file.name}, {place}")
        if not is_sound.any():
            return
        self.first = min(self.first, int(time[is_sound].min()))
        self.last = max(self.last, int(time[is_sound].max()))
        is_range = is_sound & types.among({_RANGE})
        if is_range.any():
            self._ranges.append(tuple(column[is_range] for column in (number, start, time, name, tooltip)))
            self._range_track = self._track(int(row[is_range][0]))
        rows = is_sound & ~is_range
        looks = Coded.from_columns(types.take(rows), name[rows]).map(lambda event: self._look(*event))
        tracks, is_marker = Coded.from_integers(row[rows]).map(self._track), types.take(rows).among({_MARKER})
        self._tracks.update(tracks.values)
        self._out.columns(
            _CLOCK,
            tracks,
            looks.map(lambda look: look[0]),
            time[rows],
            kind=np.select([is_marker, start[rows] == 0], [Kind.INSTANT, Kind.BEGIN], Kind.END),
            category=types.take(rows).map(lambda type: f"xrt.{type.lower()}"),
            stack=np.where(start == 0, number, start)[rows],
            role=np.array([role for _, role in looks.values], np.uint8)[looks.indices],
        )

    def _look(self, type: str, name: int) -> tuple[str, SliceRole]:
        """An event's name and role. The events of OpenCL's queues and buffers have no name."""
        if type == _MARKER:
            return self._texts.get(name, "marker"), SliceRole.LOG
        if type != _CALL:
            return type, SliceRole.ANNOTATION
        if (call := self._texts.get(name, UNKNOWN)) in _TRANSFERS:
            return call, SliceRole.DUPLICATE
        return call, SliceRole.SYNC if _BLOCKING.fullmatch(call) else SliceRole.CALL

    def _track(self, row: int) -> Track:
        return self._rows.get(row) or Track(self._process, f"Row {row}")

    def _draw_ranges(self, summary: Summary | None, *columns: Ints) -> None:
        """Some versions of XRT do not say which range an end belongs to.

        Ranges that were open together are then taken to nest, if that gives the summary's lengths.
        """
        number, start, time, name, tooltip = (each[np.argsort(columns[0], kind="stable")] for each in columns)
        begins = name >= 0
        stack = np.where(begins, np.where(np.isin(number, start), number, 0), start)
        partner, depth = pairing.match(pairing.Stacked(number, stack, time, np.where(begins, 1, -1), begins))
        names = Coded.from_integers(name).map(lambda key: self._texts.get(key, UNKNOWN) if key >= 0 else _END)
        tooltips = Coded.from_integers(tooltip).map(lambda key: self._texts.get(key, ""))
        is_doubtful = np.zeros(len(number), bool)
        if depth.max() > 1 and not _has_lengths(summary, names, tooltips, time, begins, partner):
            # From a range that began with none open, up to the next such one.
            cluster = np.cumsum(begins & (stack == 0) & (depth == 1))
            is_doubtful = (stack == 0) & np.isin(cluster, cluster[depth > 1])
            self._out.warn(
                f"{plural(np.count_nonzero(is_doubtful & begins), 'range')} overlapped, and XRT does not say"
                " which end is whose, so their begins and ends are shown as instants"
            )
        kind = np.where(
            begins & ~is_doubtful, np.where(partner < 0, Kind.UNFINISHED, Kind.SLICE), Kind.INSTANT
        )
        rows = begins | is_doubtful | (partner < 0)
        self._out.columns(
            _CLOCK,
            self._range_track,
            names.take(rows),
            time[rows],
            time[partner][rows],
            kind=kind[rows],
            category="xrt.user_range",
            args={"tooltip": non_empty(tooltips.take(rows))},
            role=np.where(kind == Kind.INSTANT, SliceRole.LOG, SliceRole.RANGE)[rows],
        )


def _has_lengths(
    summary: Summary | None, names: Coded[str], tooltips: Coded[str], time: Ints, begins: Mask, partner: Ints
) -> bool:
    """Whether the ranges, as they are paired, have the lengths that the summary states."""
    whole = np.flatnonzero(begins & (partner >= 0))
    keys = Coded.from_columns(names.take(whole), tooltips.take(whole))
    for rows in groups(keys.indices):
        stated = summary and summary.ranges.get(",".join(keys.values[keys.indices[rows[0]]]))
        lengths = time[partner[whole[rows]]] - time[whole[rows]]
        if not (stated and stated.agree_with(Lengths(lengths.min(), lengths.max(), lengths.sum()))):
            return False
    return True
