"""What the figures need to know of calls, commands and thread traces, as columns.

Millions of arguments would be slow to take from JSON.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, Kind, SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import only
from tracemerge.timeline.model.facts import RESULT_KEYS, Fact
from tracemerge.timeline.model.roles import has_role
from tracemerge.timeline.store.recorder import LOST_KEY

from ..relate.placing import Events
from ..select.stage import Selected
from .stored import Files, words

# Lines that a collector stamped together are drawn a few nanoseconds apart, which is no call's length.
_ARRIVED_TOGETHER_NS = 1000
_HEXADECIMAL = re.compile("0x[0-9a-fA-F]{1,16}")


def write_details(selected: Selected, files: Files, own: Events, kept: Mask) -> None:
    source = selected.related.sources[own.source]
    is_command, is_remote = (
        arrays.find(source.call_facts[fact][0], own.id)[1] for fact in (Fact.COMMAND, Fact.REMOTE_CALL)
    )
    is_call = is_command | is_remote | has_role(own.role, (SliceRole.CALL, SliceRole.SYNC))
    if len(rows := np.flatnonzero(kept & is_call & (own.role != SliceRole.DUPLICATE))):
        _calls(selected, files, own, rows, is_command[rows])
    if len(rows := np.flatnonzero(kept & (own.role == SliceRole.LOSS))):
        _losses(files, own, rows)
    if len(rows := np.flatnonzero(own.role == SliceRole.WAVE)):
        _waves(files, own, rows, kept, SliceRole.INSTRUCTION in source.recording.stated_roles)
    if len(rows := np.flatnonzero(kept & (own.role == SliceRole.INSTRUCTION))):
        _instructions(files, own, rows)


def _calls(selected: Selected, files: Files, own: Events, rows: Ints, is_command: Mask) -> None:
    """A command is a call of the firmware, and has the same figures."""
    source, args = selected.related.sources[own.source], own.batch["args"]
    begin, end, kind = own.begin[rows], own.end[rows], own.kind[rows]
    failed_ids, positions = source.call_facts[Fact.FAILED]
    at, failed = arrays.find(failed_ids, own.id[rows])
    failures, has_result, results = np.flatnonzero(failed), failed.copy(), pa.nulls(len(rows), pa.string())
    lines = pa.nulls(len(rows), pa.int64())
    for position, key in enumerate(RESULT_KEYS if len(failures) else ()):
        some = failures[positions[at[failures]] == position]
        results = arrays.substituted(results, some, _texts(args, key, rows[some]))
        lines = arrays.substituted(lines, some, _integers(args, "line", rows[some]))
    has_result |= arguments.has_any(args, RESULT_KEYS)[rows]
    has_result &= own.source not in selected.related.without_roles  # such an output has lost its facts
    is_estimate = arguments.has_any(args, ("timing",))[rows]
    has_length = (kind == Kind.SLICE) & ~(is_estimate & (end - begin < _ARRIVED_TOGETHER_NS))
    launch = selected.related.launches.of(own)
    files.write(
        "call",
        source=np.full(len(rows), own.source),
        track_id=own.track[rows],
        name=own.batch["name"].take(arrays.to_arrow(rows)),
        category=own.batch["category"].take(arrays.to_arrow(rows)),
        role=words(SliceRole, own.role[rows]),
        is_command=is_command,
        ts=begin,
        dur=only(end.clip(*selected.window) - begin.clip(*selected.window), has_length),
        is_unfinished=kind == Kind.UNFINISHED,
        failed=only(failed, has_result),
        result=results,
        line=lines,
        launched=only(launch.time[rows], launch.is_known[rows]),
    )


def _losses(files: Files, own: Events, rows: Ints) -> None:
    files.write(
        "loss",
        source=np.full(len(rows), own.source),
        track_id=own.track[rows],
        ts=own.begin[rows],
        dur=only((own.end - own.begin)[rows], own.kind[rows] == Kind.SLICE),
        lost=_integers(own.batch["args"], LOST_KEY, rows),
    )


def _waves(files: Files, own: Events, rows: Ints, kept: Mask, has_instructions: bool) -> None:
    """Those that were traced. The unselected ones still name the kernel of the selected instructions."""
    args = own.batch["args"]
    rows = rows[arguments.has_any(args, ("instructions",))[rows]]
    keys = ("instructions", "busy_cycles", "stall_cycles", "idle_cycles")
    files.write(
        "wave",
        source=np.full(len(rows), own.source),
        name=own.batch["name"].take(arrays.to_arrow(rows)),
        is_selected=kept[rows],
        has_instructions=np.full(len(rows), has_instructions),
        **{key: _integers(args, key, rows) for key in keys},
    )


def _instructions(files: Files, own: Events, rows: Ints) -> None:
    args = own.batch["args"]
    keys = ("code_object", "address", "stall_cycles", "duration_cycles", "idle_cycles")
    files.write(
        "instruction",
        source=np.full(len(rows), own.source),
        name=own.batch["name"].take(arrays.to_arrow(rows)),
        line=_texts(args, "source", rows),
        waits_for=_texts(args, "waits_for", rows),
        **{key: _integers(args, key, rows) for key in keys},
    )


def _integers(args: pa.ListArray, key: str, rows: Ints) -> pa.Array:
    return _column(_argument(args, key, rows).map(_integer), pa.int64())


def _texts(args: pa.ListArray, key: str, rows: Ints) -> pa.Array:
    return _column(_argument(args, key, rows).map(lambda v: None if v is None else str(v)), pa.string())


def _argument(args: pa.ListArray, key: str, rows: Ints) -> Coded[Any]:
    """The value that each of these events has for the key, or None."""
    owners, entries = arguments.lookup(
        args if len(rows) == len(args) else args.take(arrays.to_arrow(rows)), key
    )
    types, numbers = (arrays.to_numpy(entries.field(name)) for name in ("type", "number"))
    found = Coded.from_columns(types, numbers, Coded.from_arrow(entries.field("text")))
    indices = np.full(len(rows), len(found.values))
    indices[owners] = found.indices
    return Coded([*(arguments.untyped(*entry) for entry in found.values), None], indices)


def _integer(value: Any) -> int | None:
    """An output in JSON or Parquet has its addresses as text."""
    if isinstance(value, str) and _HEXADECIMAL.fullmatch(value):
        value = int(value, 16)
    return int(value) if isinstance(value, int) and abs(value) <= INT64_MAX else None


def _column(values: Coded[Any], kind: pa.DataType) -> pa.Array:
    return pa.array(values.values, kind).take(arrays.to_arrow(values.indices))
