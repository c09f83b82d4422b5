"""The HIP runtime's log, as `AMD_LOG_LEVEL` switches it on.

    :3:hip_memory.cpp   :600 : 0012345678 us: [pid:4100  tid:0x7f10a0] message

Nearly every release has changed the part after the line number. The patterns here are RE2's.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from tracemerge.timeline import MONOTONIC, Clock, Coded, Kind, Process, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import non_empty, only
from tracemerge.timeline.model.tracks import AnyTrack

from .common.lines import text
from .common.lines.batch import LineRecorder, Lines, Timing
from .common.lines.calls import Failures, KernelNames, pair_calls
from .common.lines.log import Dialect, Log, Writer
from .common.lines.stamps import SYNC_ADVICE
from .common.lines.values import argument_lists
from .gpu.calls import call_roles

# Level, source file and line; then a time, if the file's name is missing or cut. A paste may have lost
# the first colon.
MARK = (
    r"(?:^|:) ?\d:(?:(?:[A-Z]:\\)?[^:\s][^:]*\.[ch]pp *: *\d+ *: "
    r"|(?:[A-Z]:\\)?[^:]*: *\d+ *: \d{10,16}(?:d? us)?:)"
)

_PLACE = r" ?(?P<level>\d):(?P<place>(?:[A-Z]:\\)?[^:]*: *\d+) *:(?: |$)"
_TICKS = r"(?:(?P<ticks>\d{10,16})(?P<unit>d? us)?:|\(\d+\) us)(?: |$)"
_IDS = r"\[pid: ?\d+ +tid: ?\w+\]|(?:\d+ *: )?\[(?:tid: ?)?(?:0x)?[0-9a-f]+\]!?"
_HEADER = rf"{_PLACE}(?:{_TICKS})?(?P<ids>{_IDS})?\s*(?P<end>)"
_WINDOWS = r":[A-Z]:\\|:pal\w+\.cpp|\( 0000[0-9A-F]{12}[ ,]"

TIMED_CALL = r": \d{10,16}(?:d? us)?: .*\w: Returned hip"
_CALL = r"^(?:_*i?hip\w+ *\(|\w+: Returned hip)"
_KERNEL = r"^(?:Graph )?ShaderName *: *"
_KERNEL_NAME = rf"{_KERNEL}(?P<name>.*?)(?:, device id *: *\d+)?$"
_CALL_HEAD = r"^(?P<name>\w+)(?: *(?P<entry>\()|: Returned (?P<status>\w+)[ :]*)(?P<end>)"
_DURATION = r"(?P<start>[ :]*)duration: (?P<microseconds>\d{1,12})d? us$"


# Parameters
#
# The log prints arguments by position only. These are the names for the calls that people search for.


_GRID_AND_BLOCK = "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ"
_WORK_SIZES = " ".join(f"{scope}WorkSize{axis}" for scope in ("global", "local") for axis in "XYZ")
_LAUNCH = "function grid block args sharedMemBytes stream"

_PARAMETERS = {
    "hipLaunchKernel": _LAUNCH,
    "hipLaunchCooperativeKernel": _LAUNCH,
    "hipExtLaunchKernel": f"{_LAUNCH} startEvent stopEvent flags",
    "hipModuleLaunchKernel": f"function {_GRID_AND_BLOCK} sharedMemBytes stream kernelParams extra",
    "hipExtModuleLaunchKernel": f"function {_WORK_SIZES} sharedMemBytes stream kernelParams extra",
    "__hipPushCallConfiguration": "grid block sharedMemBytes stream",
    "hipGraphLaunch": "graphExec stream",
    "hipModuleGetFunction": "function module name",
    "hipMalloc": "ptr sizeBytes",
    "hipMallocAsync": "ptr sizeBytes stream",
    "hipMallocManaged": "ptr sizeBytes flags",
    "hipHostMalloc": "ptr sizeBytes flags",
    "hipFree": "ptr",
    "hipFreeAsync": "ptr stream",
    "hipHostFree": "ptr",
    **dict.fromkeys(("hipMemcpy", "hipMemcpyAsync", "hipMemcpyWithStream"), "dst src sizeBytes kind stream"),
    **{
        f"hipMemcpy{way}{form}": "dst src sizeBytes stream"
        for way in ("HtoD", "DtoH", "DtoD")
        for form in ("", "Async")
    },
    **dict.fromkeys(("hipMemset", "hipMemsetAsync"), "dst value sizeBytes stream"),
    **dict.fromkeys(("hipStreamSynchronize", "hipStreamQuery", "hipStreamDestroy"), "stream"),
    **dict.fromkeys(("hipEventSynchronize", "hipEventQuery", "hipEventDestroy"), "event"),
    "hipEventRecord": "event stream",
    "hipStreamWaitEvent": "stream event flags",
    "hipSetDevice": "device",
}


def _signature(name: str) -> list[str]:
    return _PARAMETERS.get(name.removesuffix("_spt"), "").split()


# Threads


_PID_AND_TID = re.compile(r"(?:\[pid: ?)?([0-9]{1,18}(?= |:))?.*?(?:0x)?(\w*)\]?!?")


class _Threads:
    """Numbers the threads. Their ids are addresses or hashes, so they join no other source's threads."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[AnyTrack, str], int] = {}
        self._threads: list[tuple[AnyTrack, str]] = []
        # Old releases print the pid on calls only.
        self._homes: dict[tuple[Writer, str], AnyTrack] = {}

    def number(self, writer: Writer, ids: Coded[str]) -> Ints:
        """A number for the thread of each line. Lines with no id share one."""
        parsed = [
            found.groups("") if (found := _PID_AND_TID.fullmatch(i[:80])) else ("", "") for i in ids.values
        ]
        for pid, tid in parsed:
            if pid:
                self._homes[writer, tid] = Process(int(pid))
                self._homes.setdefault((writer, ""), Process(int(pid)))
        numbers = []
        for pid, tid in parsed:
            known = self._homes.get((writer, tid)) or self._homes.get((writer, ""), writer.home)
            thread = (Process(int(pid)) if pid else known, tid)
            if thread not in self._numbers:
                self._numbers[thread] = len(self._threads)
                self._threads.append(thread)
            numbers.append(self._numbers[thread])
        return np.array(numbers)[ids.indices]

    def home(self, number: int) -> AnyTrack:
        return self._threads[number][0]

    def is_pooled(self, number: int) -> bool:
        return not self._threads[number][1]

    def tracks(self, numbers: Ints, *, messages: bool = False) -> Coded[AnyTrack]:
        return Coded.from_integers(numbers).map(lambda number: self._track(number, messages))

    def _track(self, number: int, messages: bool) -> Track:
        home, tid = self._threads[number]
        if tid:
            return Track(home, f"HIP thread 0x{tid}", order=number + 1)
        return Track(home, "HIP messages" if messages else "HIP calls, all threads")


# Calls


_RESPELLINGS = {"<null>": "0x0", "0x0x": "0x", "stream:": "", "event:": "", "char array:": ""}
_NEVER_RETURN = ("hipGetLastError", "hipExtGetLastError", "hipPeekAtLastError", "hipGetErrorString")
_ROUTINE = ("hipErrorNotReady", "hipErrorDeinitialized", "hipErrorPeerAccessAlreadyEnabled")
_POOLED = "HIP printed no thread ids, so all threads share a track; use AMD_LOG_LEVEL=5"
_INCOMPLETE = (
    "no entry logged",
    "no return logged",
    "several threads made this call at once, and the log does not say which return is whose",
)


class _Calls:
    """Pairs entry and return lines by name. A stack would go wrong, since internal functions log only their
    return, and some calls only their entry.
    """

    def __init__(self, recorder: LineRecorder, threads: _Threads, kernel_names: KernelNames) -> None:
        self._recorder, self._threads, self._kernel_names = recorder, threads, kernel_names
        self._failures = Failures(recorder, "HIP")
        self._waiting = Lines.none()
        self._latest_entry: dict[int, int] = {}

    def read(self, lines: Lines, *, last: bool = False) -> None:
        """Takes entries, returns and kernel names, without their headers."""
        lines = self._waiting + lines
        if not len(lines):
            return
        head = text.Captures(lines.shapes, _CALL_HEAD)
        name, entry, returned = Coded.from_arrow(head.text("name")), head.has("entry"), head.has("status")
        partner, waiting = pair_calls(lines, name, entry, returned, last=last)
        kernel = _kernel_rows(lines, name, entry, ~head.found, partner)
        rows = np.flatnonzero((entry & ~waiting) | (returned & (partner < 0)))
        waiting[kernel[waiting & (kernel >= 0)]] = True
        self._waiting = lines[waiting]
        self._note_entries(lines[entry])
        if len(rows):
            ends = np.where(returned[rows], rows, partner[rows])
            lines = lines.having(crowded=self._crowded(lines, name, entry, partner).astype(np.int8))
            self._draw(lines, head, name.take(rows), rows, ends, kernel[rows])

    def finish(self) -> None:
        self.read(Lines.none(), last=True)
        self._failures.report()
        if any(map(self._threads.is_pooled, self._latest_entry)):
            self._recorder.out.note(_POOLED)

    def _crowded(self, lines: Lines, name: Coded[str], entry: Mask, partner: Ints) -> Mask:
        """Calls with no thread id that overlap another of their name. Either return may be theirs."""
        threads = Coded.from_integers(lines.column("thread"))
        rows = np.flatnonzero((partner >= 0) & threads.where(self._threads.is_pooled))
        rows = rows[np.lexsort((name.indices[rows], threads.indices[rows]))]
        depth, crowded = np.cumsum(np.where(entry[rows], 1, -1)), np.zeros(len(lines), bool)
        crowded[rows] = (depth > 1) | (np.roll(depth, -1) > 1)
        return crowded & entry

    def _note_entries(self, entries: Lines) -> None:
        threads, newest = np.unique(entries.column("thread")[::-1], return_index=True)
        for thread, line in zip(threads.tolist(), entries.number[::-1][newest].tolist(), strict=True):
            self._latest_entry[thread] = max(line, self._latest_entry.get(thread, 0))

    def _draw(
        self, lines: Lines, head: text.Captures, name: Coded[str], rows: Ints, ends: Ints, kernel: Ints
    ) -> None:
        """`rows` are the first lines of calls, and `ends` their returns or -1."""
        calls, rest = lines[rows], head.after("end")
        entered, returned = ends != rows, ends >= 0
        status = Coded.from_arrow(_at(head.text("status"), ends))
        after = text.Captures(_at(rest, ends), _DURATION)
        duration, end = after.integers("microseconds") * 1000, lines.time[ends]
        measured = (calls.timing == Timing.MEASURED) & (lines.timing[ends] == Timing.MEASURED)
        dated = ~entered & measured & (duration >= 0)
        calls = evolve(calls, time=calls.time - np.where(dated, duration, 0))
        is_comparable = measured | self._recorder.clock.order_only
        crowded = calls.column("crowded") > 0
        spans = dated | (entered & returned & is_comparable & ~crowded & (end >= calls.time))
        kind = np.where(spans, Kind.SLICE, Kind.INSTANT)
        kind[self._unfinished(calls, name, ~returned)] = Kind.UNFINISHED
        is_lookup_miss = name.among({"hipGetProcAddress"}) & status.among({"hipErrorNotFound"})
        failed = status.where(_is_failure) & ~is_lookup_miss
        args = {
            "returned": only(status, returned),
            "outputs": non_empty(after.before("start")),
            "incomplete": only(
                Coded(_INCOMPLETE, entered.astype(np.int32) + crowded), ~entered | ~returned | crowded
            ),
            **self._kernel_names.arguments(_written_kernels(_at(lines.text, kernel))),
        }
        parsed = argument_lists(_plain(_at(rest, np.where(entered, rows, -1))), name, _signature)
        tracks = self._threads.tracks(calls.column("thread"))
        category = Coded(("hip", "hip.failed"), failed.astype(np.int32))
        ids = self._recorder.draw(
            calls, tracks, name, category, args, parsed=parsed, kind=kind, end=end, role=call_roles(name)
        )
        self._recorder.out.failures(ids[failed], "returned")
        for thread in np.unique(calls.column("thread")[failed]).tolist():
            here = failed & (calls.column("thread") == thread)
            self._failures.mark(lines[ends], here, name, status, self._threads.home(thread))

    def _unfinished(self, calls: Lines, name: Coded[str], unreturned: Mask) -> Ints:
        """A call with no return is still running only if its thread began no other."""
        rows = np.flatnonzero(unreturned & ~name.among(_NEVER_RETURN))
        latest = [self._latest_entry[thread] for thread in calls.column("thread")[rows].tolist()]
        return np.extract(calls.number[rows] == np.array(latest, np.int64), rows)


def _written_kernels(lines: pa.StringArray) -> Coded[str]:
    return Coded.from_arrow(text.Captures(lines, _KERNEL_NAME).text("name"))


def _kernel_rows(lines: Lines, name: Coded[str], entry: Mask, is_kernel: Mask, partner: Ints) -> Ints:
    """For each launch, the row of the last kernel name that its thread printed while it ran, or -1."""
    launch = entry & name.where(lambda name: "Launch" in name and "Graph" not in name)
    thread = lines.column("thread")
    order = np.argsort(thread, kind="stable")
    before = arrays.latest(launch[order])
    named = is_kernel[order] & (before >= 0)
    names, launches = order[named], order[before[named]]
    within = (thread[names] == thread[launches]) & ((partner[launches] < 0) | (partner[launches] > names))
    found = np.full(len(lines), -1)
    found[launches[within]] = names[within]
    return found


def _at(texts: pa.StringArray, rows: Ints) -> pa.StringArray:
    """The texts of these rows, and an empty one for row -1."""
    return text.pick(pa.concat_arrays([arrays.strings([""]), texts]), rows + 1)


def _plain(arguments: pa.StringArray) -> pa.StringArray:
    """The list without its closing parenthesis, and with pointers as any other log writes them."""
    arguments = text.between(arguments, 0, text.lengths(arguments) - text.ends_with(arguments, ")"))
    for written, plain in _RESPELLINGS.items():
        arguments = pc.replace_substring(arguments, written, plain)
    return arguments


def _is_failure(status: str) -> bool:
    return status.startswith("hipError") and status not in _ROUTINE


# The log as a whole


DIALECT = Dialect(
    mark=MARK,
    start=r": ?\d:",
    whole=r": Returned \w+(?: :| :.* us)$|: Returned hipSuccess$|\w \( .* \)$",
    remnant=r"\w: Returned hip[SE]",
)


class RuntimeLog:
    """Takes the header off each HIP line, and draws it as a call, a kernel's name or a message."""

    def __init__(self, log: Log, first_lines: pa.StringArray) -> None:
        """The first lines show which clock the log has."""
        self._log = log
        time, timed = _times(_headers(Lines.numbered(first_lines))[2])
        self.first_time = int(time[timed][0]) if timed.any() else None
        self._last_time = self.first_time or 0
        self.recorder = (
            log.recorder if self.first_time is None else LineRecorder(log.out, _clock(first_lines))
        )
        self._threads, self._kernel_names = _Threads(), KernelNames()
        self.has_calls = False
        self._calls = _Calls(self.recorder, self._threads, self._kernel_names)

    def read(self, writer: Writer, lines: Lines) -> tuple[Lines, Lines]:
        """Draws HIP's lines. Returns the others, and those of HIP's that have a time."""
        ours, start, header = _headers(lines)
        if not ours.any():
            return lines, Lines.none()
        others = (lines[~ours] + lines.glued_before(start)).in_order()
        lines, with_times = lines[ours], Lines.none()
        if self.first_time is not None:
            time, timed = _times(header)
            lines = self._log.with_own_times(lines, self.recorder.clock, time, timed, self._last_time)
            self._last_time, with_times = int(lines.time[-1]), lines[timed]
        thread = self._threads.number(writer, Coded.from_arrow(header.text("ids")))
        lines = lines.with_text(header.after("end")).having(thread=thread)
        is_call, is_kernel = text.matches(lines.shapes, _CALL), text.matches(lines.shapes, _KERNEL)
        self.has_calls |= bool(is_call.any())
        self._calls.read(lines[is_call | is_kernel])
        self._kernels(lines[is_kernel])
        rest = ~is_call & ~is_kernel
        self._messages(lines[rest], header.integers("level")[rest], text.pick(header.text("place"), rest))
        return others, with_times

    def finish(self) -> None:
        self._calls.finish()

    def _kernels(self, lines: Lines) -> None:
        written = _written_kernels(lines.text)
        names, args = self._kernel_names.readable(written), self._kernel_names.arguments(written)
        self.recorder.draw(lines, self._threads.tracks(lines.column("thread")), names, "hip.enqueue", args)

    def _messages(self, lines: Lines, level: Ints, place: pa.StringArray) -> None:
        names, whole = text.titles(lines.text)
        places = Coded.from_arrow(place).map(_file_and_line)
        tracks = self._threads.tracks(lines.column("thread"), messages=True)
        category = Coded(("hip.log", "hip.log.error"), (level == 1).astype(np.int32))
        args = {"message": whole, "level": level, "source": non_empty(places)}
        self.recorder.draw(lines, tracks, names, category, args)


def _headers(lines: Lines) -> tuple[Mask, Ints, text.Captures]:
    """Which lines are HIP's, where in each it begins, and the headers. Other output may precede it."""
    plain = text.matches(lines.shapes, f"^:{_PLACE}")
    ours, start = plain.copy(), np.zeros(len(plain), np.int32)
    if plain.all():
        return ours, start, text.Captures(lines.shapes, f"^:{_HEADER}")
    late = text.Captures(lines[~plain].shapes, f"(?P<start>{MARK})")
    ours[~plain], start[~plain] = late.found, late.span("start")[0]
    return ours, start, text.Captures(text.between(text.pick(lines.text, ours), start[ours]), f"^:?{_HEADER}")


def _times(header: text.Captures) -> tuple[Ints, Mask]:
    # Before the unit was printed, it was 100 ns.
    return header.integers("ticks", 0) * np.where(header.has("unit"), 1000, 100), header.has("ticks")


def _clock(lines: pa.StringArray) -> Clock:
    if text.matches(lines, _WINDOWS).any():
        return Clock("performance counter", shared=True, resolution=1000, advice="give it an `offset`")
    return evolve(MONOTONIC, resolution=1000, advice=SYNC_ADVICE)


def _file_and_line(place: str) -> str:
    path, _, line = place.rpartition(":")
    name = path.strip().replace("\\", "/").rpartition("/")[2]
    return name and f"{name}:{line.strip()}"
