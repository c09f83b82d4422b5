"""The row `Critical path`: what held the run up at each moment, with the causes below it.

Like the devices' rows it is coarse. Pieces of the path that are shorter than a *grain* are gathered into one
slice that shows what most of them were. Its arrow leads to the longest.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct, groups
from tracemerge.timeline.merged import NO_BLAME, MergedTrack, Overview, Targets, TrackKind
from tracemerge.timeline.model import arguments, events
from tracemerge.timeline.store.batch_file import joined
from tracemerge.timeline.wording import format_duration

from ...relate.intervals import NEVER, Intervals
from ...relate.tracks import SEPARATOR
from ...select.stage import Verdict
from .periods import has_loss
from .stage import Replay
from .suspects import Cause
from .work import NONE

ROW_NAME = "Critical path"
_DESCRIPTION = "What held the run up at each moment. tracemerge worked this row out."
_GRAINS, _MOST_CAUSES = 1000, 10
# Naming a host's piece takes a search through its operators, so only those that a screen can label get one.
_LEAST_NAMED, _MOST_NAMED_ON_HOSTS = 100, 32
_LONGEST_NAME = 80
_DOING: Mapping[int, str] = {
    SliceRole.CALL: "host",
    SliceRole.WAIT: "queued",
    SliceRole.COMPUTE: "computing",
    SliceRole.COMMUNICATION: "communicating",
    SliceRole.COPY: "copying",
}
_NOTABLE_DELAY_NS = 100_000
_LEAST_VIEW = 50  # a view is at least this part of a cause's cost, so that a short kernel has its context


class _Pieces(NamedTuple):
    begin: Ints
    end: Ints
    process: Ints
    doing: Ints
    cause: Ints
    target: Ints
    """The id of the real slice, or `NONE`."""

    def take(self, rows: Ints | Mask) -> "_Pieces":
        return _Pieces._make(column[rows] for column in self)


class _Drawn(NamedTuple):
    row: int
    """0 for the path, and from 1 for the rows below it."""
    begin: int
    end: int
    name: str
    target: tuple[int, int, int] | None = None


class _Real(NamedTuple):
    name: str
    place: tuple[int, int, int]
    """Its track, begin and end."""


class CriticalPath:
    """It does not keep the replay, which is large."""

    def __init__(self, replay: Replay, written: set[int]) -> None:
        """`written` are the top-level tracks of which the selection kept something."""
        self._selected, self._related = replay.selected, replay.selected.related
        drawing = _Drawing(replay, written)
        self._causes, self._is_written, self._drawn = drawing.causes, drawing.is_written, drawing.slices()
        self._remark = "not judged" if replay.took is None else "elsewhere" if replay.causes else "none"

    @property
    def first_cause(self) -> tuple[int, int] | None:
        """Its worst occurrence, with some time around it."""
        if not (cause := next(iter(self._causes.values()), None)):
            return None
        margin = max(cause.worst.length // 2, cause.lost // _LEAST_VIEW)
        return cause.worst.begin - margin, cause.worst.end + margin

    def added_to(self, overview: Overview | None, window: tuple[int, int] | None) -> Overview | None:
        first, last = window or self._selected.window
        first, last = max(first, self._selected.window[0]), min(last, self._selected.window[1])
        drawn = [each for each in self._drawn if each.end > first and each.begin < last]
        if not drawn or drawn[0].row:
            return overview
        if not drawn[-1].row:  # the UI shows a top-level track only if it has a child
            name = f"causes: {self._remark}"
            drawn.append(_Drawn(len(self._causes) + 1, drawn[0].begin, drawn[-1].end, name))
        earlier = list(overview.tracks) if overview else []
        group, rows = (
            len(self._related.tracks.all) + len(earlier),
            Coded.from_list([each.row for each in drawn]),
        )
        host = self._related.tracks.all[int(np.flatnonzero(self._is_written)[0])].host
        tracks = [MergedTrack(TrackKind.GROUP, None, ROW_NAME, host, order=-1, description=_DESCRIPTION)]
        tracks += (MergedTrack(TrackKind.TRACK, group, "Cause", host, order=row) for row in rows.values[1:])
        names = Coded.from_list([each.name for each in drawn])
        begin, end = np.array([(each.begin, each.end) for each in drawn]).clip(first, last).T
        columns = {
            "track": arrays.to_arrow(group + rows.indices.astype(np.int64)),
            "begin": arrays.to_arrow(begin),
            "end": arrays.to_arrow(end),
            "name": arrays.coded(names.indices, arrays.strings(names.values)),
            "args": arguments.no_arguments(len(drawn)),
        }
        slices, before = pa.record_batch(columns), len(overview.slices) if overview else 0
        led = [(row, *each.target) for row, each in enumerate(drawn, before) if each.target]
        targets = Targets(*np.array(led, np.int64).reshape(-1, 4).T)
        # The UI sorts top-level tracks by name, and puts the processes after them.
        others = (
            track for track in (*self._related.tracks.all, *earlier) if track.kind is not TrackKind.PROCESS
        )
        pinned = ROW_NAME * any(
            track.parent is None and track.name.lower() < ROW_NAME.lower() for track in others
        )
        if overview:
            slices = events.concatenate([overview.slices, slices])
        return Overview(earlier + tracks, slices, overview.blame if overview else NO_BLAME, targets, pinned)


class _Drawing:
    def __init__(self, replay: Replay, written: set[int]) -> None:
        self._replay, self._graph, self._selected = replay, replay.graph, replay.selected
        self._related = replay.selected.related
        self.is_written = np.zeros(len(self._graph.shift), bool)
        self.is_written[self._graph.work.process_of[list(written)]] = True
        shown = (each for each in enumerate(replay.causes[:_MOST_CAUSES], 1) if self._is_shown(each[1]))
        self.causes = dict(shown)

    def slices(self) -> list[_Drawn]:
        parts = [_gathered(own) for own in map(self._pieces, self._paths()) if len(own.begin)]
        return list(self._slices(self._named(_Pieces._make(joined(parts))))) if parts else []

    def _is_shown(self, cause: Cause) -> bool:
        is_kept = cause.worst.id == NONE or self._verdicts(np.array([cause.worst.id]))[0] > Verdict.LEFT_OUT
        return bool(is_kept and self.is_written[cause.process])

    def _verdicts(self, ids: Ints) -> Ints:
        sources = self._graph.work.source_of(ids)
        return self._selected.verdict_of_ids(sources, ids - self._related.first_ids[sources])

    def _paths(self) -> Iterator[Ints]:
        """Of jobs that ran at the same time, only the longest. A path needs launches or collectives."""
        graph, taken = self._graph, NEVER
        linked = np.append(graph.work.process[graph.work.call != NONE], graph.work.process[graph.met.work])
        jobs = np.unique(
            graph.job_of[[*np.unique(linked), *(cause.process for cause in self._replay.causes)]].astype(int)
        )
        paths = (graph.critical_paths[job] for job in jobs.tolist())
        for path in sorted(paths, key=lambda path: graph.time[path[0]] - graph.time[path[-1]]):
            begin, end = graph.time[path].min(keepdims=True), graph.time[path].max(keepdims=True)
            if self.is_written[graph.process[path]].any() and not taken.overlap(begin, end)[0]:
                taken = Intervals.union([taken, Intervals(begin, end)])
                yield path

    def _pieces(self, path: Ints) -> _Pieces:
        graph, work = self._graph, self._graph.work
        times = np.maximum.accumulate(graph.time[path])
        rows = np.flatnonzero((times[1:] > times[:-1]) & (graph.own[path[1:]] > 0))
        node, begin, end = path[rows + 1], times[rows], times[rows + 1]
        doing, target = np.full(len(node), SliceRole.CALL), np.full(len(node), NONE)
        is_work = node >= graph.begins
        of_work = (node[is_work] - graph.begins) % max(len(work.call), 1)
        doing[is_work], target[is_work] = work.slices.role[of_work], work.slices.id[of_work]
        is_delay = is_work & (node < graph.ends)
        doing[is_delay & (path[rows] < graph.begins)] = SliceRole.CALL
        doing[is_delay & (end - begin > _NOTABLE_DELAY_NS)] = SliceRole.WAIT
        call_of = np.full(graph.begins, NONE)
        call_of[graph.launch[work.call != NONE]] = work.calls.id[work.call[work.call != NONE]]
        target[~is_work] = call_of[node[~is_work]]
        cause = np.zeros(len(node), np.int64)
        for number, each in self.causes.items():
            cause[
                np.isin(
                    node, each.nodes[10 * each.saved >= graph.own[each.nodes] * (each.nodes < graph.begins)]
                )
            ] = number

        is_shown = self.is_written[graph.process[node]] & self._replay.is_chosen(begin, end)
        is_shown &= (node >= graph.ends) | ~has_loss(graph, graph.process[node], begin, end)
        is_shown[is_work] &= self._verdicts(target[is_work]) > Verdict.LEFT_OUT
        return _Pieces(begin, end, graph.process[node], doing, cause, target).take(is_shown)

    def _named(self, pieces: _Pieces) -> _Pieces:
        """Divides the longest pieces of the hosts at the slice, or the pause, that has most of each."""
        least, done = (pieces.end - pieces.begin).sum() // _LEAST_NAMED, []
        is_long = (pieces.doing == SliceRole.CALL) & (pieces.end - pieces.begin > least)
        waiting = list(zip(*(column[is_long].tolist() for column in pieces), strict=True))
        for _ in range(_MOST_NAMED_ON_HOSTS):
            if not waiting:
                break
            waiting.sort(key=lambda piece: (piece[4] > 0, piece[1] - piece[0]))
            begin, end, process, doing, cause, target = piece = waiting.pop()
            name, part = self._replay.names.main_part(process, begin, end)
            if part is None:
                done.append(piece)
                continue
            first, last = max(part.begin, begin), min(part.end, end)
            is_cause = cause > 0 and name == self.causes[cause].name
            done.append((first, last, process, doing, cause * is_cause, part.id))
            for rest in ((begin, first), (last, end)):
                rest_piece = (
                    *rest,
                    process,
                    doing,
                    cause * (not is_cause),
                    target if rest[1] == end else NONE,
                )
                (waiting if rest[1] - rest[0] > least else done).append(rest_piece)
        named = tuple(np.array(done + waiting, np.int64).reshape(-1, len(pieces)).T)
        pieces = _Pieces._make(joined([pieces.take(~is_long), named]))
        pieces = pieces.take(pieces.end > pieces.begin)
        return pieces.take(arrays.stable_order(pieces.begin))

    def _slices(self, pieces: _Pieces) -> Iterator[_Drawn]:
        worst = np.array([cause.worst.id for cause in self.causes.values()], np.int64)
        real = self._real(np.append(pieces.target, worst))
        who = self._who(np.unique(pieces.process).tolist())
        for begin, end, process, doing, cause, own in zip(
            *(column.tolist() for column in pieces), strict=True
        ):
            name, found = _DOING[doing], real.get(own)
            if found and 2 * (min(found.place[2], end) - max(found.place[1], begin)) >= end - begin:
                name += f": {found.name}"
            name = SEPARATOR.join(filter(None, [cause and f"cause {cause}", who[process], name]))
            yield _Drawn(0, begin, end, name, found.place if found else None)
        for row, (number, each) in enumerate(self.causes.items(), 1):
            found, kind = real.get(each.worst.id), each.kind.replace("_", " ")
            what = f"{kind}: {found.name}" if found else kind
            whose = "" if each.rank is None else f"rank {each.rank}"
            name = SEPARATOR.join(
                filter(None, [f"cause {number}", whose, what, f"cost {format_duration(each.lost)}"])
            )
            yield _Drawn(row, each.worst.begin, each.worst.end, name, found.place if found else None)

    def _real(self, ids: Ints) -> dict[int, _Real]:
        """The slices among these that the selection kept."""
        ids, found = np.unique(ids[ids != NONE]), dict[int, _Real]()
        ids = ids[self._verdicts(ids) == Verdict.KEPT]
        sources = self._graph.work.source_of(ids)
        for rows in groups(sources):
            source = self._related.sources[sources[rows[0]]]
            own = source.take(ids[rows] - self._related.first_ids[source.index], "name")
            places = zip(own.track.tolist(), own.begin.tolist(), own.end.tolist(), strict=True)
            names = own.texts("name").map(lambda name: name[:_LONGEST_NAME]).to_list()
            found.update(zip(ids[rows].tolist(), map(_Real, names, places), strict=True))
        return found

    def _who(self, processes: list[int]) -> dict[int, str]:
        tracks = self._related.tracks.all
        return {
            at: f"rank {tracks[at].rank}"
            if tracks[at].rank is not None
            else tracks[at].name * (len(processes) > 1)
            for at in processes
        }


def _gathered(pieces: _Pieces) -> _Pieces:
    length, origin = pieces.end - pieces.begin, pieces.begin[0]
    grain = (pieces.end[-1] - origin) // _GRAINS + 1
    is_long, after_gap = length >= grain, pieces.begin - np.roll(pieces.end, 1) >= grain
    is_first = arrays.run_starts((pieces.begin - origin) // grain) | is_long | np.roll(is_long, 1) | after_gap
    group, look = np.cumsum(is_first) - 1, distinct(pieces.process, pieces.doing, pieces.cause)[1]
    alike = distinct(group, look)[1]
    shown = look[_largest(np.bincount(alike, length)[alike], is_first)][group]
    # Neighbours that look alike become one.
    is_first = arrays.run_starts(shown) | after_gap
    longest = pieces.take(_largest(length * (look == shown), is_first))
    return longest._replace(begin=pieces.begin[is_first], end=pieces.end[np.roll(is_first, -1)])


def _largest(values: Ints, is_first: Mask) -> Ints:
    """The row of the largest value in each run of rows."""
    run = np.cumsum(is_first) - 1
    rows = np.flatnonzero(values == np.maximum.reduceat(values, np.flatnonzero(is_first))[run])
    return rows[arrays.run_starts(run[rows])]
