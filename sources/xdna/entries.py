"""What every form of the trace is read into: chunks of entries, and the breaks between them.

An entry's meaning follows from the event's name, which all forms and schemas share.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from enum import Enum, IntEnum
from typing import Any, TypeAlias

import numpy as np
from attrs import Factory, define, frozen

from tracemerge.timeline import MONOTONIC_RAW, Clock, Coded, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import Args
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND

CHUNK_ENTRIES = 65_536
NO_SEQUENCE = -1
SEQUENCE_PERIOD = 65_535
BRACKET = np.dtype([("row", np.int64), ("sequence", np.int64), ("before", np.uint64), ("after", np.uint64)])


class Half(IntEnum):
    NEITHER = 0
    BEGIN = 1
    END = 2


class Effect(IntEnum):
    NONE = 0
    CREATES_CONTEXT = 1
    DELETES_CONTEXT = 2
    RESUMES = 3


_EFFECTS = {
    "CREATE_CONTEXT": Effect.CREATES_CONTEXT,
    "DELETE_CONTEXT": Effect.DELETES_CONTEXT,
    "context_deleted": Effect.DELETES_CONTEXT,
    "RESUME": Effect.RESUMES,
}
_COMMAND = "PROCESS_APP_MSG"
_ROW_OF_PAIR = {
    _COMMAND: "",
    "PREEMPT_CTRL": "Preemption",
    "PREEMPT_LAYER": "Preemption",
    "PDI_LOAD": "PDI loads",
    "FAST_PM": "Program memory loads",
    "L2SAVE": "L2 save and restore",
    "L2RESTORE": "L2 save and restore",
}
_ROW_OF_CATEGORY = {
    **dict.fromkeys(("ERRORS", "ERROR"), "Errors"),
    **dict.fromkeys(("CLKPWRGATING", "SUSPEND_RESUME", "POWER", "CLK_PWR", "PMFW", "DPM"), "Power"),
    "MAILBOX": "Management messages",
}
_ROLES = {
    **dict.fromkeys(("SYNC_BO", "PDI_LOAD", "FAST_PM", "L2SAVE", "L2RESTORE"), SliceRole.COPY),
    # These last from a preemption until the context resumes.
    **dict.fromkeys(("PREEMPT_CTRL", "PREEMPT_LAYER"), SliceRole.ANNOTATION),
}
_OTHER_EVENTS = "Other events"


@frozen(eq=False)
class Meaning:
    """One distinct combination of an event and its arguments."""

    name: str
    args: Args
    category: str = ""
    row: str = _OTHER_EVENTS
    """The track below its context or the device. Empty for the context's own."""
    context: tuple[object, object] | None = None
    """The physical slot, and the virtual context or None."""
    half: Half = Half.NEITHER
    pair: Hashable = None
    """Equal for the two halves of a pair."""
    effect: Effect = Effect.NONE
    role: SliceRole = SliceRole.LOG
    """That of the slice, if this begins one. An entry that stays an instant is only a message."""

    @property
    def begins_command(self) -> bool:
        return self.half == Half.BEGIN and self.context is not None and not self.row


def meaning_of(name: str, categories: Iterable[str], args: Args, half: Half, pair: str) -> Meaning:
    """`pair` is what the two halves are called together, such as PDI_LOAD."""
    categories = sorted(category.removeprefix("EVENT_TRACE_CATEGORY_") for category in categories)
    context = (str(args["context_id"]), args.get("virt_ctx")) if "context_id" in args else None
    if context:
        context = context[0], None if context[1] is None else str(context[1])
        row = _ROW_OF_PAIR.get(pair, pair) if half else ""
    else:
        row = next((row for known, row in _ROW_OF_CATEGORY.items() if known in categories), _OTHER_EVENTS)
    if not half:
        return Meaning(name, args, ",".join(categories), row, context, effect=_EFFECTS.get(name, Effect.NONE))
    opcode = args.get("msg_opcode")
    if opcode is None:
        name = pair
    else:
        name = opcode.removeprefix("IPU_MSG_") if isinstance(opcode, str) else f"opcode {opcode}"
    # Other arguments are not known to be equal at both ends.
    # Outside of a context, the firmware only answers the driver's management messages.
    role = _ROLES.get(name, SliceRole.COMPUTE) if context else SliceRole.LOG
    return Meaning(name, args, ",".join(categories), row, context, half, (pair, str(opcode)), role=role)


def half_by_name(name: str) -> tuple[Half, str]:
    """For events that no schema describes: which half the name says it is, and of which pair."""
    stem, _, suffix = name.rpartition("_")
    half = {"start": Half.BEGIN, "done": Half.END}.get(suffix.lower())
    # This one answers several different messages, none of which is called a start.
    if half is None or not stem or name == "set_runtime_config_done":
        return Half.NEITHER, ""
    return half, stem


class Cause(Enum):
    """Why the entries on either side of a break cannot be paired. The value names the span that shows it."""

    GAP = "gap"
    DISCARDED = "discarded"
    RESTART = "restart"
    MISSING_BATCH = "missing batch"
    SEQUENCE_JUMP = "sequence jump"
    UNREADABLE = "unreadable record"
    RESUME = "resume"
    CLOCK_STEP = "clock step"
    # Reading began anew. If it then repeats what came before, or nothing follows, these two are no breaks.
    INTERRUPTED = "interrupted dump"
    REWOUND = "restart (position went back)"


Break: TypeAlias = dict[Cause, int | None]
"""The events lost between two entries, by cause; None for an unknown number."""


def add_cause(at: Break, cause: Cause, lost: int | None) -> None:
    before = at.get(cause, 0)
    at[cause] = None if lost is None or before is None else before + lost


@define(eq=False)
class Chunk:
    time: Ints
    """Unsigned 64-bit ticks."""
    sequence: Ints
    meaning: Coded[Meaning]
    breaks: defaultdict[int, Break] = Factory(lambda: defaultdict(dict))
    """Those that the file states, by the row that follows them, which may be one past the last."""
    brackets: Any = Factory(lambda: np.empty(0, BRACKET))
    """Host times around commands; `row` is the number of entries that came before each."""
    hz: int = NANOSECONDS_PER_SECOND
    host_clock: Clock = MONOTONIC_RAW
    read_at: Ints | None = None
    """The host's monotonic_raw nanoseconds when each entry had been read, where the file says."""

    def __len__(self) -> int:
        return len(self.time)

    def column(self, of: Callable[[Meaning], int]) -> Ints:
        """A number for each entry, worked out once per meaning."""
        return np.array([of(meaning) for meaning in self.meaning.values], np.int64)[self.meaning.indices]

    def fingerprints(self) -> Ints:
        """Equal for entries that are the same. They hold only within one process."""
        what = self.column(lambda meaning: hash((meaning.name, meaning.half, str(meaning.args))))
        what += self.sequence << 40
        prints: Ints = self.time * np.uint64(0x9E3779B97F4A7C15) + what.view(np.uint64)
        return prints

    def without(self, dropped: Mask, keep_breaks: bool) -> "Chunk":
        """With `keep_breaks`, the break before a dropped entry passes to the next one."""
        kept, new_row = ~dropped, arrays.offsets_of(~dropped)
        breaks: defaultdict[int, Break] = defaultdict(dict)
        for row, causes in self.breaks.items():
            for cause, lost in causes.items() if keep_breaks or kept[row] else ():
                add_cause(breaks[int(new_row[row])], cause, lost)
        brackets, meaning = self.brackets.copy(), self.meaning.take(kept)
        brackets["row"] = new_row[brackets["row"]]
        time, sequence = self.time[kept], self.sequence[kept]
        read_at = None if self.read_at is None else self.read_at[kept]
        return Chunk(time, sequence, meaning, breaks, brackets, self.hz, self.host_clock, read_at)


def no_entries() -> Chunk:
    return Chunk(np.empty(0, np.uint64), np.empty(0, np.int64), Coded([], np.empty(0, np.int32)))


def missing_between(before: Any, after: Any) -> Any:
    """The fewest entries that can lie between two sequence numbers, or two columns of them.

    Strix counts from 1 to 65535. Whether other firmware leaves out 0 as well is not known, so a 0 may
    follow 65535.
    """
    counted = (before != NO_SEQUENCE) & (after != NO_SEQUENCE) & ((before != SEQUENCE_PERIOD) | (after != 0))
    return (after - before - 1) % SEQUENCE_PERIOD * counted


@define
class LastEntry:
    """The entry before a chunk, to compare the chunk's first one with."""

    time: int | None = None
    sequence: int = NO_SEQUENCE

    def before_each(self, chunk: Chunk) -> tuple[Ints, Ints]:
        """The time and the sequence of each entry's predecessor."""
        times = np.concatenate([np.array([self.time or 0], np.uint64), chunk.time[:-1]])
        return times, np.concatenate([[self.sequence], chunk.sequence[:-1]])

    def steps(self, chunk: Chunk) -> tuple[Mask, Ints]:
        """For each entry: whether time went back to reach it, and how many are missing before it."""
        times, sequences = self.before_each(chunk)
        return chunk.time < times, missing_between(sequences, chunk.sequence)

    def advance(self, chunk: Chunk) -> None:
        if len(chunk):
            self.time, self.sequence = int(chunk.time[-1]), int(chunk.sequence[-1])
