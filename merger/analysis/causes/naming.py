"""Says what a host was doing in a cell that took too long, and what the log printed there.

The name is the one that grew: the slices of the cell's own time are added up by name, and so are its model's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Coded, Kind, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.roles import has_role

from ...relate.intervals import Intervals
from ...relate.placing import Events
from ...relate.steps import scope_name
from .graph import Graph
from .work import NONE

# A name of an earlier tier is preferred, since it says more about the program.
_TIERS = {SliceRole.RANGE: 0, SliceRole.OPERATOR: 0, SliceRole.CALL: 1, SliceRole.SYNC: 1, SliceRole.FRAME: 2}
_LOG_DELAY_NS = 2_000_000
_MOST_LINES, _LONGEST_LINE = 3, 200


class Occurrence(NamedTuple):
    begin: int
    end: int
    id: int = NONE
    """Of its slice."""

    @property
    def length(self) -> int:
        return self.end - self.begin


class Use(NamedTuple):
    """What the slices of one name have of some time."""

    time: int
    occurrences: int
    tier: int
    longest: Occurrence

    def against(self, model: "Use | None") -> tuple[int, int | None]:
        """An occurrence's time in both: the longest if that makes the difference, or else the mean."""
        if model is None:
            return self.longest.length, None
        if 2 * (self.longest.length - model.longest.length) >= self.time - model.time:
            return self.longest.length, model.longest.length
        return self.time // self.occurrences, model.time // model.occurrences


class Profile(NamedTuple):
    uses: Mapping[str, Use]
    uncovered: Intervals

    @property
    def pause(self) -> Occurrence:
        """The longest time that no slice covers."""
        if not len(self.uncovered):
            return Occurrence(0, 0)
        at = (self.uncovered.stops - self.uncovered.starts).argmax()
        return Occurrence(int(self.uncovered.starts[at]), int(self.uncovered.stops[at]))

    def growth(self, model: "Profile") -> Counter[str]:
        return +Counter(
            {
                name: use.time - (model.uses[name].time if name in model.uses else 0)
                for name, use in self.uses.items()
            }
        )

    def innermost(self, times: Mapping[str, int], least: float) -> str | None:
        """Of the names that have so much time."""
        names = (name for name, time in times.items() if time >= least)
        return min(names, key=lambda name: (self.uses[name].tier, self.uses[name].time, name), default=None)


class Names:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._related, work = graph, graph.work.related, graph.work
        self._batch = lru_cache(4)(lambda source, position: work.related.sources[source].batch(position))
        self._steps = self._related.first_ids[work.steps.source] + work.steps.event
        self._is_launcher = work.launching_threads()

    def of_slices(self, ids: Ints) -> Coded[str]:
        sources, codes, indices = (
            self._graph.work.source_of(ids),
            dict[str, int](),
            np.zeros(len(ids), np.int64),
        )
        for rows in groups(sources):
            source = self._related.sources[sources[rows[0]]]
            batch = source.recording.take(ids[rows] - self._related.first_ids[source.index], ["name"])
            own = Coded.from_arrow(batch["name"]).map(lambda name: codes.setdefault(name, len(codes)))
            indices[rows] = np.array(own.values)[own.indices]
        return Coded(list(codes), indices)

    def _events(self, sources: list[int], begin: int, end: int) -> Iterator[Events]:
        for source in sources:
            for outline in self._related.sources[source].outlines:
                if outline.start <= end and outline.end >= begin:
                    yield self._batch(source, outline.position)

    def _with_steps(self, sources: list[int], begin: int, end: int) -> Iterator[Events]:
        """The batches that hold the steps of that time."""
        steps = self._graph.work.steps
        is_then = (steps.begin < end) & (steps.end > begin)
        for source in sources:
            file = self._related.sources[source].recording.events
            for position, _, _ in file.holding(steps.event[is_then & (steps.source == source)]):
                yield self._batch(source, position)

    def profile(self, process: int, times: Intervals, around: tuple[int, int], least: int = 0) -> Profile:
        """Of the threads that launch the process's work or mark its steps.

        A step explains nothing, and nor does a slice that lasts all through the time `around`.
        A slice that has less than `least` of the times covers them, but is no use of its name.
        """
        is_main = self._is_launcher.copy()
        passed = arrays.offsets_of(times.stops - times.starts)

        def time_until(moments: Ints) -> Ints:
            at = times.following(moments)
            begun: Ints = passed[at] + (moments - np.append(times.starts, moments.max(initial=0))[at]).clip(
                min=0
            )
            return begun

        own_tracks = (self._graph.work.process_of == process) & ~self._related.tracks.on_device
        sources = self._related.tracks.all[process].sources
        first, last = times.extent or (0, -1)

        def in_the_times(events: Events) -> tuple[Ints, Mask]:
            """The rows of the process's slices, and which of those are steps."""
            rows = np.flatnonzero((events.begin < last) & (events.end > first) & (events.kind == Kind.SLICE))
            rows = rows[own_tracks[events.track[rows]] & has_role(events.role[rows], _TIERS)]
            return rows, np.isin(self._related.slice_ids(events)[rows], self._steps)

        for events in self._with_steps(sources, first, last):
            rows, is_step = in_the_times(events)
            is_main[events.track[rows[is_step]]] = True
        is_main |= not is_main[own_tracks].any()

        # The times may reach over a whole file, so nothing of a batch is kept but its sums.
        uses: dict[str, Use] = {}
        covered = []
        for events in self._events(sources, first, last):
            (rows, is_step), ids = in_the_times(events), self._related.slice_ids(events)
            rows = rows[~is_step & is_main[events.track[rows]]]
            rows = rows[(events.begin[rows] > around[0]) | (events.end[rows] < around[1])]
            held = time_until(events.end[rows]) - time_until(events.begin[rows])
            rows, held = rows[held > 0], held[held > 0]
            covered.append(Intervals.covering(events.begin[rows], events.end[rows]))
            rows, held = rows[held >= least], held[held >= least]
            names = events.texts("name", rows).map(scope_name).merged()
            order = np.lexsort((-held, names.indices))
            firsts = np.flatnonzero(arrays.run_starts(names.indices[order]))
            totals = np.add.reduceat(held[order], firsts).tolist()
            counts = np.diff(firsts, append=len(order)).tolist()
            for at, total, count in zip(order[firsts].tolist(), totals, counts, strict=True):
                name, row = names.values[names.indices[at]], rows[at]
                longest = Occurrence(int(events.begin[row]), int(events.end[row]), int(ids[row]))
                if known := uses.get(name):
                    total, count = total + known.time, count + known.occurrences
                    longest = max(known.longest, longest, key=lambda each: each.length)
                uses[name] = Use(total, count, _TIERS[events.role[row]], longest)
        return Profile(uses, times & ~Intervals.union(covered))

    def main_part(self, process: int, begin: int, end: int) -> tuple[str | None, Occurrence | None]:
        """The innermost slice that has at least half of a time, or else such a pause between slices."""
        profile = self.profile(
            process, Intervals.between(begin, end), self._related.span, (end - begin + 1) // 2
        )
        if (name := profile.innermost(dict.fromkeys(profile.uses, 0), 0)) is not None:
            return name, profile.uses[name].longest
        return None, profile.pause if end - begin > profile.pause.length >= (end - begin) / 2 else None

    def log(self, process: int, during: Occurrence) -> str | None:
        """The last lines of the process's rank. A program tells of a pause just after it."""
        track, lines = self._related.tracks.all[process], defaultdict(list)
        sources = [
            source.index
            for source in self._related.sources
            if SliceRole.LOG in source.recording.stated_roles
            and (source.placement.is_placed or source.index in track.sources)
            and source.recording.rank == track.rank
            and (track.rank is not None or source.participant.host == track.host)
        ]
        last = during.end + min(_LOG_DELAY_NS, during.length // 10)
        for events in self._events(sources, during.begin, last):
            is_line = (events.role == SliceRole.LOG) & (events.kind == Kind.INSTANT)
            rows = np.flatnonzero(is_line & (events.begin >= during.begin) & (events.begin <= last))[
                -_MOST_LINES:
            ]
            for time, text in zip(
                events.begin[rows].tolist(), events.texts("name", rows).to_list(), strict=True
            ):
                lines[time].append(text[:_LONGEST_LINE])
        return "\n".join([text for time in sorted(lines) for text in lines[time]][-_MOST_LINES:]) or None
