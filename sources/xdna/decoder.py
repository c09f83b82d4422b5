"""The one way from entries to the timeline, whatever form they were read from."""

import re
from collections.abc import Iterable
from itertools import pairwise, starmap
from operator import attrgetter
from typing import Any

import numpy as np

from tracemerge.timeline import Clock, Coded, Device, Kind, Recorder, arrays
from tracemerge.timeline.model import arguments

from ..common.input import Input
from .brackets import Brackets
from .chunk import NO_SEQUENCE, Break, Chunk, no_entries
from .contexts import Contexts
from .epochs import Epochs
from .job_pairing import JobPairing
from .jobs import Jobs
from .meaning import Meaning
from .pairs import Entries, Pairs, State

# Half a pair is an instant. An unfinished slice would be drawn on across the gap that took its end.
_INCOMPLETE: dict[int, str] = {State.LONE_BEGIN: "begin without end", State.LONE_END: "end without begin"}


def record(chunks: Iterable[Chunk], file: Input, out: Recorder, clock: Clock, jobs: Jobs) -> None:
    """`clock` is the first epoch's, and the model for the later ones."""
    device = _device(file)
    epochs, contexts = Epochs(file, out, device, clock), Contexts(device, file.shown)
    pairs, brackets = Pairs(), Brackets(out, epochs.clocks)
    pairing = JobPairing(jobs, out, epochs.clocks)
    last_break, end = Break(), no_entries()
    for chunk in chunks:
        if len(chunk):
            segment, epoch = epochs.split(chunk)
            entries = pairs.add(chunk, segment, epoch, contexts.lifetimes(chunk))
            pairing.add_reads(chunk, epoch)
            _draw(entries, contexts, epochs.clocks, pairing, out)
        else:
            entries, last_break = pairs.left_open(final=False), chunk.breaks[0]
        if len(chunk) or len(chunk.brackets):
            brackets.record(chunk, entries)
            end.host_clock = chunk.host_clock
    if epochs.clocks:
        entries = pairs.left_open(final=True)
        _draw(entries, contexts, epochs.clocks, pairing, out)
        brackets.record(end, entries)
    epochs.finish(last_break)
    pairing.finish(contexts)


def _device(file: Input) -> Device:
    given = str(file.options.get("device", 0))
    if not (number := re.fullmatch(r"(?:NPU *)?([0-9]{1,9})", given.strip())):
        raise file.error(f'`device` must be like "NPU 1", not {given!r}')
    return Device("NPU", int(number[1]))


def _draw(
    entries: Entries, contexts: Contexts, clocks: list[Clock], pairing: JobPairing, out: Recorder
) -> None:
    rows = np.flatnonzero(entries.state < State.CLOSING)
    lone = np.count_nonzero(np.isin(entries.state[rows], list(_INCOMPLETE)))
    out.tally("begins or ends without their other half, shown as incomplete instants", lone)
    starts = np.flatnonzero(arrays.run_starts(entries.epoch[rows])).tolist()
    for start, stop in pairwise([*starts, len(rows)]):
        part = rows[start:stop]
        state, begins = entries.state[part], Coded(entries.meanings, entries.code[part])
        looks = Coded.from_columns(begins, Coded(entries.meanings, entries.end_code[part]), state)
        names, categories, args = zip(*starmap(_look, looks.values), strict=True)
        places = Coded.from_columns(entries.lifetime[part], begins.map(attrgetter("row")))
        events = out.columns(
            clocks[entries.epoch[part[0]]],
            places.map(lambda place: contexts.track(*place)),
            Coded.from_list(names).take(looks.indices),
            entries.time[part],
            entries.end[part],
            kind=np.where(state == State.PAIRED, Kind.SLICE, Kind.INSTANT),
            category=Coded.from_list(categories).take(looks.indices),
            args=_with_sequence(
                arguments.from_rows(args).take(arrays.to_arrow(looks.indices)), entries.sequence[part]
            ),
        )
        pairing.add_commands(entries, part, events)


def _look(begin: Meaning, end: Meaning, state: int) -> tuple[str, str, dict[str, Any]]:
    """The name, category and arguments for a combination of two halves and a state."""
    if state in _INCOMPLETE:
        return f"{begin.name} (incomplete)", begin.category, {**begin.args, "incomplete": _INCOMPLETE[state]}
    args = dict(begin.args)
    for key, value in end.args.items():
        if args.setdefault(key, value) != value:
            args[f"{key} at end"] = value
    return begin.name, begin.category, args


def _with_sequence(args: Any, sequence: arrays.Ints) -> Any:
    rows = np.flatnonzero(sequence != NO_SEQUENCE)
    if not len(rows):
        return args
    return arguments.extend(args, rows, arguments.from_columns({"sequence": sequence[rows]}, len(rows)))
