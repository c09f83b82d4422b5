"""Records entries as events, whatever form they were read from."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise, starmap
from operator import attrgetter
from typing import Any

import numpy as np

from tracemerge.timeline import Clock, Coded, Device, Kind, Recorder, SliceRole, Track, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.facts import Fact

from ..common.input import Input
from .entries import NO_SEQUENCE, Break, Chunk, Effect, Half, Meaning, no_entries
from .epochs import Epochs
from .jobs import CommandLog, Jobs
from .pairs import Brackets, Entries, Pairs, State

# Half a pair is an instant. An unfinished slice would be drawn on across the gap that took its end.
_INCOMPLETE: dict[int, str] = {State.LONE_BEGIN: "begin without end", State.LONE_END: "end without begin"}
_NO_CONTEXT = 0


def record(chunks: Iterable[Chunk], file: Input, out: Recorder, clock: Clock, jobs: Jobs) -> None:
    """`clock` is the first epoch's, and the model for the later ones."""
    device = _device(file)
    epochs, contexts = Epochs(file, out, device, clock), _Contexts(device, file.shown)
    pairs, brackets = Pairs(), Brackets(out, epochs.clocks)
    commands = CommandLog(jobs, out, epochs.clocks)
    last_break, end = Break(), no_entries()
    for chunk in chunks:
        if len(chunk):
            segment, epoch = epochs.split(chunk)
            entries = pairs.add(chunk, segment, epoch, contexts.lifetimes(chunk))
            commands.add_reads(chunk, epoch)
            _draw(entries, contexts, epochs.clocks, commands, out)
        else:
            entries, last_break = pairs.open, chunk.breaks[0]
        if len(chunk) or len(chunk.brackets):
            brackets.record(chunk, entries)
            end.host_clock = chunk.host_clock
    if epochs.clocks:
        pairs.open.state[:] = State.LONE_BEGIN
        _draw(pairs.open, contexts, epochs.clocks, commands, out)
        brackets.record(end, pairs.open)
    epochs.finish(last_break)
    if epochs.clocks:
        commands.finish(contexts.tracks())
    else:
        jobs.finish_as_work(device)


def _device(file: Input) -> Device:
    given = str(file.options.get("device", 0))
    if not (number := re.fullmatch(r"(?:NPU *)?([0-9]{1,9})", given.strip())):
        raise file.error(f'`device` must be like "NPU 1", not {given!r}')
    return Device("NPU", int(number[1]))


def _draw(
    entries: Entries, contexts: "_Contexts", clocks: list[Clock], commands: CommandLog, out: Recorder
) -> None:
    rows = np.flatnonzero(entries.state < State.CLOSING)
    lone = np.count_nonzero(np.isin(entries.state[rows], list(_INCOMPLETE)))
    out.tally("begins or ends without their other half, shown as incomplete instants", lone)
    starts = np.flatnonzero(arrays.run_starts(entries.epoch[rows])).tolist()
    for start, stop in pairwise([*starts, len(rows)]):
        part = rows[start:stop]
        state, begins = entries.state[part], Coded(entries.meanings, entries.code[part])
        looks = Coded.from_columns(begins, Coded(entries.meanings, entries.end_code[part]), state)
        names, categories, named_args, roles = zip(*starmap(_look, looks.values), strict=True)
        args = arguments.from_rows(named_args).take(arrays.to_arrow(looks.indices))
        if len(numbered := np.flatnonzero(entries.sequence[part] != NO_SEQUENCE)):
            sequences = arguments.from_columns({"sequence": entries.sequence[part[numbered]]}, len(numbered))
            args = arguments.extend(args, numbered, sequences)
        places = Coded.from_columns(entries.lifetime[part], begins.map(attrgetter("row")))
        events = out.columns(
            clocks[entries.epoch[part[0]]],
            places.map(lambda place: contexts.track(*place)),
            Coded.from_list(names).take(looks.indices),
            entries.time[part],
            entries.end[part],
            kind=np.where(state == State.PAIRED, Kind.SLICE, Kind.INSTANT),
            category=Coded.from_list(categories).take(looks.indices),
            args=args,
            role=np.array(roles, np.uint8)[looks.indices],
        )
        whole = events[begins.where(attrgetter("begins_command")) & (state == State.PAIRED)]
        out.facts(whole, Fact.COMMAND.of(np.zeros_like(whole)))
        commands.add_commands(entries, part, events)


def _look(begin: Meaning, end: Meaning, state: int) -> tuple[str, str, dict[str, Any], SliceRole]:
    """The name, category, arguments and role for a combination of two halves and a state."""
    if state in _INCOMPLETE:
        args = {**begin.args, "incomplete": _INCOMPLETE[state]}
        return f"{begin.name} (incomplete)", begin.category, args, SliceRole.LOG
    args = dict(begin.args)
    for key, value in end.args.items():
        if args.setdefault(key, value) != value:
            args[f"{key} at end"] = value
    return begin.name, begin.category, args, begin.role


class _Contexts:
    """Keeps a track for each lifetime of a context, since the firmware reuses its few slots."""

    def __init__(self, device: Device, source: str) -> None:
        self._device, self._source = device, source
        self._numbers: dict[tuple[object, object] | None, int] = {None: _NO_CONTEXT}
        self._lifetimes: list[Device | Track] = [device]
        self._rows: defaultdict[int, set[str]] = defaultdict(set)
        # These three are by the context's number.
        self._current: dict[int, int] = {_NO_CONTEXT: 0}
        self._lives: dict[int, int] = {}
        self._deleted: set[int] = set()

    def lifetimes(self, chunk: Chunk) -> Ints:
        """For each entry, the lifetime that it belongs to; 0 for the device as a whole."""
        context = chunk.column(lambda meaning: self._numbers.setdefault(meaning.context, len(self._numbers)))
        order = arrays.stable_order(context)
        context = context[order]
        effect, half = chunk.column(lambda m: m.effect)[order], chunk.column(lambda m: m.half)[order]
        first = arrays.run_starts(context)
        deleted = effect == Effect.DELETES_CONTEXT
        after_deletion = np.roll(deleted, 1)
        after_deletion[first] = [number in self._deleted for number in context[first].tolist()]
        # The creation may have been lost. An end, though, still belongs to what was deleted under it.
        born = (effect == Effect.CREATES_CONTEXT) | (after_deletion & (half != Half.END))
        last = np.roll(first, -1)
        self._deleted.difference_update(context[last].tolist())
        self._deleted.update(context[last & deleted].tolist())
        keys, changes = list(self._numbers), first | born
        begun = [
            self._lifetime(number, keys[number], anew)
            for number, anew in zip(context[changes].tolist(), born[changes].tolist(), strict=True)
        ]
        lifetimes = np.empty(len(chunk), np.int64)
        lifetimes[order] = np.array(begun)[np.cumsum(changes) - 1]
        return lifetimes

    def track(self, lifetime: int, row: str) -> Device | Track:
        self._rows[lifetime].add(row)
        return self._row(self._lifetimes[lifetime], row) if row else self._lifetimes[lifetime]

    def tracks(self) -> dict[int, list[Track]]:
        """For each lifetime of a context: its own track, and then those below it."""
        return {
            lifetime: [context, *(self._row(context, row) for row in sorted(self._rows[lifetime] - {""}))]
            for lifetime, context in enumerate(self._lifetimes)
            if isinstance(context, Track)
        }

    def _row(self, parent: Device | Track, row: str) -> Track:
        return Track(parent, row, key=self._source, order=1)

    def _lifetime(self, number: int, key: tuple[object, object] | None, anew: bool) -> int:
        if key is not None and (anew or number not in self._current):
            lives = self._lives[number] = self._lives.get(number, 0) + 1
            name = f"Context {key[0]}" + ("" if key[1] is None else f" (virtual {key[1]})")
            if lives > 1:
                name += f" #{lives}"
            self._current[number] = len(self._lifetimes)
            self._lifetimes.append(Track(self._device, name, key=self._source))
        return self._current[number]
