"""Records Vulkan calls, from whichever form of log they were read.

Each call is an instant on its thread, and a submit is marked again on its queue. The calls that the profiling
layer also sees are stated as evidence, by which the two files are aligned.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from tracemerge.timeline import (
    Clock,
    Coded,
    Device,
    Group,
    Pointer,
    Recorder,
    SliceRole,
    Track,
    arrays,
    decimals,
)
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import only

from ..common.lines import text
from ..gpu.queues import queue_track
from ..vulkan import matching

UNKNOWN = -1
CALL_LINE = r"^vk[A-Z]\w*\([\w, ]*\) returns \w"
_VALUE = re.compile(
    r"(?P<pointer>0x[0-9a-fA-F]{1,16}|0000[0-9A-F]{12})"  # Windows prints addresses with no prefix
    r"|(?P<integer>-?\d{1,20})|(?P<real>-?\d+(?:\.\d+)?(?:e[+-]\d+)?)|(?P<enum>[A-Z]\w*) \(-?\d+\)"
)
_CATEGORY, _SUBMIT_CATEGORY = "vulkan", "vulkan.submit"
_SUBMITS = ("vkQueueSubmit", "vkQueueSubmit2", "vkQueueSubmit2KHR", "vkQueueBindSparse", "vkQueuePresentKHR")
_SETUP = ("vkCreateDevice", "vkGetDeviceQueue", "vkGetDeviceQueue2")
_TIMED = Clock(
    "api_dump time",
    10**6,
    advice="api_dump does not write when it started; add vulkan-shader-profiler's trace of the same run",
)
_UNTIMED = Clock(
    "call numbers", 10**6, order_only=True, advice="record with api_dump and VK_APIDUMP_TIMESTAMP=true"
)


@frozen(eq=False)
class Calls:
    """A block of calls as columns."""

    name: Coded[str]
    thread: Ints
    time: Ints
    """Microseconds since the layer started. This, like the thread and the frame, may be `UNKNOWN`."""
    frame: Ints
    result: Coded[Any]
    """None for a call that returns nothing."""
    args: pa.ListArray


@lru_cache(maxsize=2**14)
def typed(text: str) -> Any:
    """A value as api_dump prints it."""
    found = _VALUE.fullmatch(text) if len(text) < 256 else None
    match found and found.lastgroup:
        case "pointer":
            return Pointer(int(text, 16))
        case "integer":
            return int(text)
        case "real":
            return float(text)
        case "enum":
            return text.partition(" ")[0]
    return text


def typed_if_text(value: Any) -> Any:
    return typed(value) if isinstance(value, str) else value


def report_cut(out: Recorder, place: str) -> None:
    out.skip("call cut short", place=place)
    out.cut(f"the file ends inside the call at {place}")


def numbers_in(texts: pa.StringArray, pattern: str) -> Ints:
    """The number that the pattern's group `n` finds in each text."""
    numbers, found = decimals.scaled_integers(pc.extract_regex(texts, pattern).field("n"), 0)
    return np.where(found, numbers, UNKNOWN)


def argument_column(
    texts: pa.Array, owners: Ints, count: int, parse: Callable[[Any], tuple[str, Any]]
) -> pa.ListArray:
    """From the text of each argument. A program repeats itself, so each distinct one is parsed once."""
    distinct = pc.dictionary_encode(texts)
    pairs = list(map(parse, distinct.dictionary.to_pylist()))
    keys, values = [key for key, _ in pairs], (value for _, value in pairs)
    table = arguments.entries(arrays.strings(keys), *arguments.typed_columns(values))
    offsets = arrays.offsets_of(np.bincount(owners, minlength=count))
    return arrays.lists(offsets, arrays.coded(arrays.to_numpy(distinct.indices), table))


class CallRecorder:
    def __init__(self, out: Recorder) -> None:
        self._out = out
        self._clock: Clock | None = None
        self._queues = _Queues()
        # By name. Rows: the handle, the time, and that of the thread's next call.
        self._matched: defaultdict[str, list[Ints]] = defaultdict(list)
        self._awaiting_next: dict[int, Ints] = {}
        """By thread: the cell for the time of its next call."""
        self.count = 0

    def add(self, calls: Calls) -> None:
        if not len(calls.time):
            return
        self._clock = clock = self._clock or (_TIMED if (calls.time != UNKNOWN).any() else _UNTIMED)
        times = calls.time if clock is _TIMED else self.count + np.arange(len(calls.time))
        self._out.skip("call without a time", np.count_nonzero(times == UNKNOWN))
        self.count += len(times)
        has_result = calls.result.where(lambda result: result is not None)
        more = {
            "return": only(calls.result, has_result),
            "frame": only(calls.frame, calls.frame != UNKNOWN),
        }
        args = arguments.extend(calls.args, np.arange(len(times)), arguments.from_columns(more, len(times)))
        rows = np.flatnonzero(times != UNKNOWN)
        numbers, codes = np.unique(calls.thread[rows], return_inverse=True)
        threads = [Track(Group(), "Calls" if n == UNKNOWN else f"Thread {n}") for n in numbers.tolist()]
        tracks, names, own = Coded(threads, codes), calls.name.take(rows), text.pick(args, rows)
        ids = self._out.columns(
            clock, tracks, names, times[rows], category=_CATEGORY, args=own, role=SliceRole.CALL
        )
        failed = Coded.from_columns(names, calls.result.take(rows)).where(lambda call: _is_failure(*call))
        self._out.failures(ids[failed], "return")
        self._mark_submits(calls, clock, times, args)
        if clock is _TIMED:
            self._note_matched(calls)

    def _mark_submits(self, calls: Calls, clock: Clock, times: Ints, args: pa.ListArray) -> None:
        """A handle may stand for another queue later, so submits are taken between the calls that set up."""
        setup = np.flatnonzero(calls.name.among(_SETUP))
        submits = np.flatnonzero(calls.name.among(_SUBMITS) & (times != UNKNOWN))
        between_setups = np.split(submits, np.searchsorted(submits, setup))
        setups = [*arguments.to_rows(text.pick(args, setup)), {}]
        for rows, following in zip(between_setups, setups, strict=True):
            if len(rows):
                own, names = text.pick(args, rows), calls.name.take(rows)
                handles, codes = np.unique(_handles(own, "queue"), return_inverse=True)
                tracks = Coded([self._queues.track(handle) for handle in handles.tolist()], codes)
                self._out.columns(
                    clock,
                    tracks,
                    names,
                    times[rows],
                    category=_SUBMIT_CATEGORY,
                    args=own,
                    role=SliceRole.ANNOTATION,
                )
            self._queues.learn(following)

    def _note_matched(self, calls: Calls) -> None:
        following, lasts = np.full(len(calls.time), UNKNOWN), {}
        for rows in groups(calls.thread):
            thread = int(calls.thread[rows[0]])
            following[rows[:-1]], lasts[int(rows[-1])] = calls.time[rows[1:]], thread
            if thread in self._awaiting_next:
                self._awaiting_next.pop(thread)[:] = calls.time[rows[0]]
        for name, handle in matching.MATCHED.items():
            rows = np.flatnonzero(calls.name.among({name}) & (calls.time != UNKNOWN))
            handles = _handles(text.pick(calls.args, rows), handle)
            table = np.stack([handles, calls.time[rows], following[rows]])
            self._matched[name].append(table)
            for at in np.flatnonzero(np.isin(rows, list(lasts))).tolist():
                self._awaiting_next[lasts[int(rows[at])]] = table[2, at : at + 1]

    def finish(self) -> None:
        for name, tables in self._matched.items():
            handles, times, following = np.concatenate(tables, axis=1)
            # Times are cut to whole microseconds, so the next call may have come up to one later.
            latest = np.where(following == UNKNOWN, UNKNOWN, following + 1)
            matching.state_entries(self._out, name, matching.keys_of(handles, times), _TIMED, times, latest)


class _Queues:
    """Numbers devices and their queues in the order in which the program made them."""

    def __init__(self) -> None:
        self._device_numbers: dict[Any, int] = {}
        self._created = 0
        self._owners: dict[int, tuple[int | None, int]] = {}
        """By handle: the number of the queue's device, and its own number there."""
        self._counts: Counter[int | None] = Counter()
        self._devices: dict[int | None, Device] = {}

    def learn(self, args: dict[str, Any]) -> None:
        """From the arguments of a call that makes a device or fetches a queue."""
        if "pDevice" in args:
            self._device_numbers[_handle(args["pDevice"])] = self._created
            self._created += 1
        elif "pQueue" in args:
            self._assign(_handle(args["pQueue"]), self._device_numbers.get(_handle(args.get("device"))))

    def _assign(self, queue: int, device: int | None) -> None:
        if queue not in self._owners or self._owners[queue][0] != device:
            self._owners[queue] = device, self._counts[device]
            self._counts[device] += 1

    def track(self, queue: int) -> Track:
        if queue not in self._owners:
            self._assign(queue, None)
        number, position = self._owners[queue]
        device = Device(matching.DEVICE_KIND, number, ran=matching.first_submit(queue))
        device = self._devices.setdefault(number, device)
        return queue_track(device, position, "submits", description=f"VkQueue {queue % 2**64:#x}")


def _is_failure(name: str, result: Any) -> bool:
    """A program asks whether a format is supported by trying it."""
    is_answer = result == "VK_ERROR_FORMAT_NOT_SUPPORTED" and name.startswith("vkGetPhysicalDevice")
    return str(result).startswith("VK_ERROR_") and not is_answer


def _handles(args: pa.ListArray, key: str) -> Ints:
    rows, entries = arguments.lookup(args, key)
    handles = np.zeros(len(args), np.int64)
    handles[rows] = arrays.to_numpy(entries.field("number"))
    spelled = np.flatnonzero(arrays.to_numpy(entries.field("type")) == arguments.Type.STRING)
    handles[rows[spelled]] = list(map(_handle, arguments.entry_values(text.pick(entries, spelled))))
    return handles


def _handle(value: Any) -> int:
    """As its 64 bits, signed. gfxreconstruct may write it as hexadecimal text."""
    value = typed_if_text(value)
    return (value + 2**63) % 2**64 - 2**63 if isinstance(value, int) else 0
