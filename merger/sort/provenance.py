"""What an output says besides the recorded events: where each came from, and what we derived about it.

`read/earlier_outputs.py` reads this back, so that a saved output gives the same figures as its inputs.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
from attrs import evolve
from msgspec.structs import replace

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.merged import MergedTrack
from tracemerge.timeline.model import arguments, derived
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.model.origins import DeviceTime, Lacks, Origin
from tracemerge.timeline.store.batch_file import Columns
from tracemerge.timeline.wording import describe_move, format_duration

from ..relate.collectives import MEMBER_FACTS, NOBODY, Members
from ..relate.placing import Events, PlacedSource
from ..select.stage import Selected

_MOST_SOURCES_NAMED = 6


class Derived:
    """The facts and the added arguments of each event."""

    def __init__(self, selected: Selected, used_tracks: Iterable[tuple[int, int]], traced: Ints) -> None:
        """`used_tracks` has each source with each track on which it has selected events.

        `traced` has the value of `Fact.TRACED` for each member, or is empty.
        """
        related = selected.related
        self.sources_of_track: defaultdict[int, list[int]] = defaultdict(list)
        self._positions: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """By source and track, its position among the sources of that track, unless it is the first."""
        for source, track in sorted(used_tracks):
            if position := len(self.sources_of_track[track]):
                self._positions[source][track] = position
            self.sources_of_track[track].append(source)
        members = self._members = related.members.take(
            np.lexsort((related.members.event, related.members.source))
        )
        self._until_last_start = _until_last_start(members)
        texts = members.texts
        coded = Coded.from_list([text for own in texts.values() for text in own])
        self.operations = tuple(coded.values)
        positions = np.where(coded.where(bool), coded.indices, NOBODY).reshape(len(texts), -1)
        self._text_facts = dict(zip(texts, positions, strict=True))
        self._steps = related.steps.take(np.lexsort((related.steps.event, related.steps.source)))
        self._overruns = {source.index: source.overruns for source in related.sources}
        self._call_facts = {source.index: source.call_facts for source in related.sources}
        rows = np.flatnonzero(traced != NOBODY)
        rows = rows[np.lexsort((related.members.event[rows], related.members.source[rows]))]
        self._traced = related.members.source[rows], related.members.event[rows], traced[rows]

    def facts(self, events: Events) -> list[Columns]:
        """Parts with some rows of a whole batch, and a fact for each."""
        first, (ids, lengths) = events.id[0], self._overruns[events.source]
        overruns = slice(*np.searchsorted(ids, [first, events.id[-1] + 1]))
        steps = self._steps.take(_rows_of(events, self._steps.source, self._steps.event))
        traced = _rows_of(events, *self._traced[:2])
        facts: list[Columns] = [
            (self._traced[1][traced] - first, Fact.TRACED.of(self._traced[2][traced])),
            (ids[overruns] - first, Fact.WORK_NS.of(lengths[overruns])),
            (steps.event - first, Fact.STEP.of(steps.number)),
        ]
        for fact, (ids, values) in self._call_facts[events.source].items():
            own = slice(*np.searchsorted(ids, [first, events.id[-1] + 1]))
            facts.append((ids[own] - first, fact.of(values[own])))
        for track, position in self._positions.get(events.source, {}).items():
            shared = np.flatnonzero(events.track == track)
            facts.append((shared, Fact.SOURCE.of(np.full(len(shared), position))))
        if len(rows := _rows_of(events, self._members.source, self._members.event)):
            members = self._members.take(rows)
            stated = {fact: positions[rows] for fact, positions in self._text_facts.items()}
            stated |= {fact: getattr(members, name) for name, fact in MEMBER_FACTS.items()}
            for fact, values in stated.items():
                facts.append((members.event[values != NOBODY] - first, fact.of(values[values != NOBODY])))
        return facts

    def arguments(self, events: Events) -> pa.ListArray:
        """Those of a whole batch. Each member of a collective also says whom it waited for, and how long."""
        args, rows = events.batch["args"], _rows_of(events, self._members.source, self._members.event)
        if not len(rows):
            return args
        members, wait = self._members.take(rows), self._until_last_start[rows]
        columns = {
            derived.COLLECTIVE: members.collective,
            derived.MEMBERS: members.size,
            derived.LAST_RANK: arguments.only(members.last_rank, members.last_rank != NOBODY),
            derived.WAIT: wait,
            derived.REST: members.end - members.begin - wait,
        }
        # An earlier output has these already, but its collectives may have other numbers now.
        args, added = arguments.without(args, list(columns)), arguments.from_columns(columns, len(rows))
        return arguments.extend(args, members.event - events.id[0], added)


def _until_last_start(members: Members) -> Ints:
    """Each one's wait, without that for a rank that never came."""
    last = np.zeros(members.collective.max(initial=-1) + 1, np.int64)
    np.maximum.at(last, members.collective, members.begin)
    shorter = np.minimum(members.wait, last[members.collective] - members.begin)
    return np.where(members.missing.astype(bool), shorter, members.wait)


def _rows_of(events: Events, source: Ints, event: Ints) -> Ints:
    """The rows that are about a whole batch, in a table that is sorted by source and event."""
    start, stop = np.searchsorted(source, [events.source, events.source + 1])
    start, stop = start + np.searchsorted(event[start:stop], [events.id[0], events.id[-1] + 1])
    return np.arange(start, stop)


def written_tracks(
    selected: Selected, own: Derived, device_times: Mapping[int, DeviceTime], filtered: Mapping[int, int]
) -> list[MergedTrack]:
    """The tracks as an exporter gets them. They keep their positions, but a left-out one loses its name.

    `filtered` has the number of events that the selection left out of each source.
    """
    related, times = selected.related, dict(device_times)
    below = defaultdict[int, set[int]](set)
    for index, sources in own.sources_of_track.items():
        above: int | None = index
        while above is not None and not below[above].issuperset(sources):
            below[above].update(sources)
            above = related.tracks.all[above].parent
    parents, owners = (
        {related.tracks.all[index].parent for index in below},
        set(related.members.owner.tolist()),
    )
    lacks, tracks = [_lacks(selected, index, filtered[index]) for index in range(len(related.sources))], []
    for index, track in enumerate(related.tracks.all):
        if index not in below:
            tracks.append(MergedTrack(track.kind, track.parent, "", "", order=track.order, is_left_out=True))
            continue
        sources, lines, origin = sorted(below[index]), [track.description], None
        if track.parent is None or index not in parents:
            lines += [_placement(related.sources[source]) for source in sources[:_MOST_SOURCES_NAMED]]
        if drawing := [related.sources[source] for source in own.sources_of_track.get(index, ())]:
            root, apart = int(related.tracks.roots[index]), drawing if len(drawing) > 1 else ()
            origin = replace(
                origin_of(drawing, track.host, track.rank),
                sources=tuple(
                    replace(origin_of([source], track.host, track.rank), lacks=lacks[source.index])
                    for source in apart
                ),
                lacks=lacks[drawing[0].index],
                operations=own.operations if root in owners else (),
                device_time=times.pop(root, None),
            )
        description = "\n".join(dict.fromkeys("\n".join(filter(None, lines)).split("\n")))
        tracks.append(evolve(track, sources=sources, description=description, origin=origin))
    return tracks


def _lacks(selected: Selected, source: int, filtered: int) -> Lacks | None:
    chosen, earlier = selected.selection, selected.related.lacks.get(source)
    if not filtered or earlier is Lacks.EVENTS:
        return earlier
    thins = chosen.only or chosen.exclude or chosen.name or chosen.min_duration or chosen.around
    return Lacks.EVENTS if thins or selected.left_out_to_fit else Lacks.TIME


def origin_of(sources: Sequence[PlacedSource], host: str, rank: int | None) -> Origin:
    labels = [source.label for source in sources]
    label = " + ".join(labels[:_MOST_SOURCES_NAMED]) + (" + more" if labels[_MOST_SOURCES_NAMED:] else "")
    errors = [source.error.largest for source in sources if source.error]
    lost = [source.recording.findings.lost for source in sources]
    return Origin(
        # A name that came from a file's name need not be UTF-8.
        label=arrays.utf8(label).decode(),
        host=arrays.utf8(host).decode(),
        rank=rank,
        placement=Placement.worst(*(source.placement for source in sources)).value,
        error_ns=max(errors) if len(errors) == len(sources) else None,
        is_damaged=any(source.recording.findings.damaged for source in sources),
        # A number would be counted again for each source that shares a track.
        lost=lost[0] if len(lost) == 1 else None if any(count != 0 for count in lost) else 0,
    )


def _placement(source: PlacedSource) -> str:
    largest = source.error.largest if source.error else 0
    error = f", within {format_duration(largest)}" if largest else ""
    moved = f" It was {describe_move(source.moved)}." if source.moved else ""
    return f"From {source.label}, placement: {source.placement}{error}.{moved}"
