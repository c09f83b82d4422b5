"""What programs wrote to `trace_marker`, in Android's atrace form or as free text, and their static probes.

A begin and an end are paired only if no events were lost between them. One whose other half may be lost is an
instant, since an unfinished slice would be drawn across the gap.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Counter, Kind, Process, SliceRole, Thread, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model.arguments import non_empty, only
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.store.pairing import LONE_END_NAME

from ..common.lines import text
from ..common.lines.batch import LineRecorder, Lines
from ..common.lines.calls import pair_calls

# trace-cmd names the function that wrote the marker.
_WRITER = r"^(?:(?:0x[0-9a-f]+s?|tracing_mark_write\S*): +)?(?P<end>)"
_ATRACE = r"^(?P<phase>[BEICSF])(?:\|(?P<pid>\d{1,9})(?:\|(?P<body>.*))?|\|?)$"
_NUMBERED = r"^(?P<name>.*?)\|(?P<number>-?\d{1,30}(?:\.\d{1,30})?)(?:\|[^|]*)?$"
_PROBE = r"^(?P<name>.+)_(?:(?P<enter>enter)|exit)$"
# The text of a begin or an end that waits for its other half. The rest is a cookie, or a probe's arguments.
_HALF = r"^(?P<name>.*)\n(?P<rest>.*)"
_INCOMPLETE = ("end without begin", "begin without end")
_RANGE, _ASYNC, _PROBED = range(3)


class Markers:
    def __init__(self, recorder: LineRecorder) -> None:
        self._recorder = recorder
        self._names: dict[int, str] = {}
        self._pids: dict[int, int] = {}
        """Both by thread id."""
        self._waiting = Lines.none()

    def learn(self, lines: Lines, task: Coded[str]) -> None:
        """The names and the processes of these lines' threads."""
        for tid, pid, name in Coded.from_columns(lines.column("tid"), lines.column("pid"), task).values:
            if pid > 0:
                self._pids[tid] = pid
            if name not in ("", "<...>", f"<{tid}>", f":{tid}"):
                self._names[tid] = name

    def threads(self, tids: Ints) -> Coded[AnyTrack]:
        return Coded.from_integers(tids).map(self._thread)

    def read(self, markers: Lines, probes: Lines, probe_names: Coded[str]) -> None:
        halves = (self._markers(markers) + self._probes(probes, probe_names)).in_order()
        self._pair(self._waiting + halves, last_gap=None)

    def finish(self, gaps: int) -> None:
        """`gaps` is the number of losses in the whole file."""
        self._pair(self._waiting, gaps)

    def _process(self, pid: int) -> Process:
        return Process(pid, self._names.get(pid, ""))

    def _thread(self, tid: int) -> Thread:
        process = self._process(self._pids[tid]) if tid in self._pids else None
        return Thread(process, tid, self._names.get(tid, ""))

    def _markers(self, lines: Lines) -> Lines:
        """Draws those that are whole events, and returns the begins and the ends."""
        lines = lines.with_text(text.Captures(lines.shapes, _WRITER).after("end"))
        found = text.Captures(lines.shapes, _ATRACE)
        phase, pid, body = Coded.from_arrow(found.text("phase")), found.integers("pid"), found.text("body")
        numbered = text.Captures(body, _NUMBERED)
        name, number = numbered.text("name"), numbered.text("number")
        is_range = phase.among({"E"}) | (phase.among({"B"}) & found.has("body"))
        is_counter, is_async = (phase.among(phases) & numbered.found for phases in ({"C"}, {"S", "F"}))
        # A program may write another process's pid into a counter or an asynchronous slice.
        for tid, own in Coded.from_columns(lines.column("tid")[is_range], pid[is_range]).values:
            if own > 0:
                self._pids.setdefault(tid, own)
        counters = Coded.from_columns(pid[is_counter], Coded.from_arrow(text.pick(name, is_counter)))
        self._recorder.out.columns(
            self._recorder.clock,
            counters.map(lambda counter: Counter(self._process(counter[0]), counter[1])),
            "",
            lines.time[is_counter],
            value=arrays.to_numpy(text.pick(number, is_counter).cast(pa.float64())),
        )
        messages = lines.with_text(_either(phase.among({"I"}) & found.has("body"), body, lines.text))
        messages = messages[~is_range & ~is_async & ~is_counter]
        titles, whole = text.titles(messages.text)
        self._recorder.draw(
            messages, self.threads(messages.column("tid")), titles, "marker", {"message": whole}
        )
        texts = text.joined(_either(is_async, name, body), text.blanked(number, ~is_async), separator="\n")
        halves = lines.with_text(texts).having(
            form=np.where(is_async, _ASYNC, _RANGE),
            begins=phase.among({"B", "S"}).astype(np.int64),
            owner=np.where(is_async, pid, lines.column("tid")),
        )
        return halves[is_range | is_async]

    def _probes(self, lines: Lines, names: Coded[str]) -> Lines:
        """Like `_markers`. XRT has a probe at each end of a call, like `ioctl_enter` and `ioctl_exit`."""
        found = text.Captures(text.expanded(names), _PROBE)
        others, args = lines[~found.found], {"text": non_empty(text.pick(lines.text, ~found.found))}
        self._recorder.draw(others, self.threads(others.column("tid")), names.take(~found.found), "sdt", args)
        halves = lines.with_text(text.joined(found.text("name"), lines.text, separator="\n")).having(
            form=np.full(len(lines), _PROBED),
            begins=found.has("enter").astype(np.int64),
            owner=lines.column("tid"),
        )
        return halves[found.found]

    def _pair(self, lines: Lines, last_gap: int | None) -> None:
        """An `E` ends its thread's latest range. Other ends have their begin's name and cookie."""
        if not len(lines):
            return
        form, begins, gaps = lines.column("form"), lines.column("begins") > 0, lines.column("gaps")
        name = text.blanked(text.Captures(lines.shapes, _HALF).text("name"), form == _RANGE)
        key = Coded.from_arrow(_either(form == _ASYNC, lines.text, name))
        stacks = lines.having(thread=distinct(lines.column("owner"), form, gaps)[1].astype(np.int64))
        partner, waiting = pair_calls(stacks, key, begins, ~begins, last=last_gap is not None)
        waiting &= gaps == gaps[-1]
        self._waiting = lines[waiting]
        is_whole, is_running = begins & (partner >= 0), begins & (gaps == last_gap)
        kind = np.select([is_whole, is_running], [Kind.SLICE, Kind.UNFINISHED], Kind.INSTANT)
        rows = is_whole | ((partner < 0) & ~waiting)
        self._draw(lines[rows], kind[rows], lines.time[partner][rows])

    def _draw(self, lines: Lines, kind: Ints, end: Ints) -> None:
        half, form, is_lone = text.Captures(lines.shapes, _HALF), lines.column("form"), kind == Kind.INSTANT
        name, rest = (
            Coded.from_arrow(half.text("name")).map(lambda name: name or LONE_END_NAME),
            half.text("rest"),
        )
        places = Coded.from_columns(form, lines.column("owner"), name)
        tracks = places.map(
            lambda at: Track(self._process(at[1]), at[2]) if at[0] == _ASYNC else self._thread(at[1])
        )
        args = {
            "cookie": only(rest, form == _ASYNC),
            "text": only(rest, form == _PROBED),
            "incomplete": only(Coded(_INCOMPLETE, lines.column("begins")), is_lone),
        }
        category = Coded(("marker", "marker", "sdt"), form)
        role = np.select([is_lone, form == _PROBED], [SliceRole.LOG, SliceRole.CALL], SliceRole.RANGE)
        self._recorder.draw(lines, tracks, name, category, args, kind=kind, end=end, role=role)


def _either(is_first: Mask, first: pa.StringArray, second: pa.StringArray) -> pa.StringArray:
    return pc.if_else(arrays.to_arrow(is_first), first, second)
