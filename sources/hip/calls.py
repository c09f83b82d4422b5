"""HIP calls, from their entry and return lines.

A stack would go wrong: internal functions log only their return, and some calls only their entry.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from tracemerge.timeline import Coded, Kind, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import non_empty, only

from ..common.lines import text
from ..common.lines.batch import LineRecorder, Lines, Timing
from ..common.lines.calls import Failures, KernelNames, pair_calls
from ..common.lines.values import ArgumentLists
from ..gpu.calls import call_roles
from .grammar import CALL_HEAD, DURATION, KERNEL_NAME
from .signatures import signature
from .threads import Threads

_RESPELLINGS = {"<null>": "0x0", "0x0x": "0x", "stream:": "", "event:": "", "char array:": ""}
_NEVER_RETURN = ("hipGetLastError", "hipExtGetLastError", "hipPeekAtLastError", "hipGetErrorString")
_ROUTINE = ("hipErrorNotReady", "hipErrorDeinitialized", "hipErrorPeerAccessAlreadyEnabled")
_POOLED = "HIP printed no thread ids, so all threads share a track; use AMD_LOG_LEVEL=5"
_INCOMPLETE = ("no entry logged", "no return logged")


class Calls:
    def __init__(self, recorder: LineRecorder, threads: Threads, kernel_names: KernelNames) -> None:
        self._recorder, self._threads, self._kernel_names = recorder, threads, kernel_names
        self._failures = Failures(recorder, "HIP")
        self._waiting = Lines.none()
        self._latest_entry: dict[int, int] = {}

    def read(self, lines: Lines, *, last: bool = False) -> None:
        """Takes entries, returns and kernel names, without their headers."""
        lines = self._waiting + lines
        if not len(lines):
            return
        head = text.Captures(lines.shapes, CALL_HEAD)
        name, entry, returned = Coded.from_arrow(head.text("name")), head.has("entry"), head.has("status")
        partner, waiting = pair_calls(lines, name, entry, returned, last=last)
        kernel = _kernel_rows(lines, name, entry, ~head.found, partner)
        rows = np.flatnonzero((entry & ~waiting) | (returned & (partner < 0)))
        waiting[kernel[waiting & (kernel >= 0)]] = True
        self._waiting = lines[waiting]
        self._note_entries(lines[entry])
        if len(rows):
            ends = np.where(returned[rows], rows, partner[rows])
            self._draw(lines, head, name.take(rows), rows, ends, kernel[rows])

    def finish(self) -> None:
        self.read(Lines.none(), last=True)
        self._failures.report()
        if any(map(self._threads.is_pooled, self._latest_entry)):
            self._recorder.out.note(_POOLED)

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
        after = text.Captures(_at(rest, ends), DURATION)
        duration, end = after.integers("microseconds") * 1000, lines.time[ends]
        measured = (calls.timing == Timing.MEASURED) & (lines.timing[ends] == Timing.MEASURED)
        dated = ~entered & measured & (duration >= 0)
        calls = evolve(calls, time=calls.time - np.where(dated, duration, 0))
        is_comparable = measured | self._recorder.clock.order_only
        spans = dated | (entered & returned & is_comparable & (end >= calls.time))
        kind = np.where(spans, Kind.SLICE, Kind.INSTANT)
        kind[self._unfinished(calls, name, ~returned)] = Kind.UNFINISHED
        is_lookup_miss = name.among({"hipGetProcAddress"}) & status.among({"hipErrorNotFound"})
        failed = status.where(_is_failure) & ~is_lookup_miss
        args = {
            "returned": only(status, returned),
            "outputs": non_empty(after.before("start")),
            "incomplete": only(Coded(_INCOMPLETE, entered.astype(np.int32)), ~entered | ~returned),
            **self._kernel_names.arguments(written_kernels(_at(lines.text, kernel))),
        }
        parsed = ArgumentLists(_plain(_at(rest, np.where(entered, rows, -1))), name, signature).column
        tracks = self._threads.tracks(calls.column("thread"))
        category = Coded(("hip", "hip.failed"), failed.astype(np.int32))
        self._recorder.draw(
            calls, tracks, name, category, args, parsed=parsed, kind=kind, end=end, role=call_roles(name)
        )
        for thread in np.unique(calls.column("thread")[failed]).tolist():
            here = failed & (calls.column("thread") == thread)
            self._failures.mark(lines[ends], here, name, status, self._threads.home(thread))

    def _unfinished(self, calls: Lines, name: Coded[str], unreturned: Mask) -> Ints:
        """A call with no return is still running only if its thread began no other."""
        rows = np.flatnonzero(unreturned & ~name.among(_NEVER_RETURN))
        latest = [self._latest_entry[thread] for thread in calls.column("thread")[rows].tolist()]
        return np.extract(calls.number[rows] == np.array(latest, np.int64), rows)


def written_kernels(lines: pa.StringArray) -> Coded[str]:
    return Coded.from_arrow(text.Captures(lines, KERNEL_NAME).text("name"))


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
    """Row -1 is empty."""
    return text.pick(pa.concat_arrays([arrays.strings([""]), texts]), rows + 1)


def _plain(arguments: pa.StringArray) -> pa.StringArray:
    """The list without its closing parenthesis, and with pointers as any other log writes them."""
    arguments = text.between(arguments, 0, text.lengths(arguments) - text.ends_with(arguments, ")"))
    for written, plain in _RESPELLINGS.items():
        arguments = pc.replace_substring(arguments, written, plain)
    return arguments


def _is_failure(status: str) -> bool:
    return status.startswith("hipError") and status not in _ROUTINE
