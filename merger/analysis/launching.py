"""Which call launched each piece of device work, and inside which operators and ranges.

Operators and ranges are *scopes*. A scope gets the work whose launch began inside it, whenever that work ran.
Launches and scopes wait on disk, and are swept process by process in blocks of time.

A selection decides which work and which scopes count, but never who launched what: the launch of a selected
kernel often lies before the selected time.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline import Kind, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.events import column
from tracemerge.timeline.model.roles import WORK, has_role
from tracemerge.timeline.store.batch_file import joined, unique_path
from tracemerge.timeline.store.spill import Spill

from ..relate.parents import innermost, nearest_cover, track_and_time
from ..relate.placing import Events
from ..relate.steps import scope_name
from ..select.stage import Selected, Verdict
from .activity import work_ends
from .stored import Files, words

_SCOPES = (SliceRole.OPERATOR, SliceRole.RANGE)


class _Spans(NamedTuple):
    """Scopes, and launches, which have the role `CALL` and last one nanosecond."""

    root: Ints
    begin: Ints
    stop: Ints
    track: Ints
    role: Ints
    depth: Ints
    key: Ints
    """A hash of a scope's name."""
    is_counted: Ints
    ns: Ints
    """What the selection counts of a scope, or of the work that a launch gave."""

    def take(self, rows: Ints | Mask) -> "_Spans":
        return _Spans._make(column[rows] for column in self)


class _Launches(NamedTuple):
    time: Ints
    work_ns: Ints
    unclaimed_ns: Ints
    """`work_ns`, or 0 once it has its innermost scope."""

    def take(self, rows: Ints | Mask) -> "_Launches":
        return _Launches._make(column[rows] for column in self)


def launching_tasks(selected: Selected) -> list[list[int]]:
    """The sources for each call of `write_launching`. A process is in one task with all that it launched."""
    related, key = selected.related, selected.related.tracks.roots.copy()
    for cause, effect in {(each.cause, each.effect) for each in related.links if each.cause != each.effect}:
        own, other = (key[related.sources[index].shown_tracks[:1]] for index in (cause, effect))
        key[np.isin(key, own)] = other if len(other) else own
    is_wanted = [bool(outlines) for outlines in selected.outlines]
    return [task for task in selected.tasks(key) if any(is_wanted[index] for index in task)]


def write_launching(selected: Selected, files: Files, sources: Sequence[int]) -> None:
    """Writes the tables `work`, `scope` and `scope_name`."""
    related, spill = selected.related, Spill(unique_path(selected.related.scratch))
    range_ns = Counter[int]()
    for source in (related.sources[index] for index in sources):
        # The lengths of a log without times are made up.
        for events in source.batches() if source.placement is not Placement.ORDER_ONLY else ():
            is_slice, on_device = events.kind == Kind.SLICE, related.tracks.on_device[events.track]
            if (is_work := is_slice & on_device & has_role(events.role, (*WORK, SliceRole.ANNOTATION))).any():
                files.write("work", **_work(selected, events, is_work, spill))
            if (is_scope := is_slice & ~on_device & has_role(events.role, _SCOPES)).any():
                files.write("scope_name", **_scopes(selected, events, is_scope, spill))
                is_range = is_scope & (events.role == SliceRole.RANGE)
                lengths = np.bincount(events.track[is_range], (events.end - events.begin)[is_range])
                range_ns.update({track: lengths[track] for track in np.flatnonzero(lengths).tolist()})
    for columns in _swept(selected, spill, range_ns):
        files.write("scope", **columns)


def _work(selected: Selected, events: Events, is_work: Mask, spill: Spill) -> dict[str, Any]:
    """An annotation is among it only if it was launched, as a TPU's program is in place of its kernels."""
    related, (first, last) = selected.related, selected.window
    roots, launch = related.tracks.roots, related.launches.of(events)
    end, is_annotation = (
        work_ends(related.sources[events.source], events),
        events.role == SliceRole.ANNOTATION,
    )
    begin, verdict = np.maximum(events.begin, first), selected.verdict(events)
    work_ns, is_work = (np.minimum(end, last) - begin) * (verdict >= Verdict.DETAIL), is_work & (end > begin)
    rows = np.flatnonzero(is_work & ~is_annotation & launch.is_known & (verdict == Verdict.KEPT))
    time, zeros = launch.time[rows], np.zeros(len(rows), np.int64)
    role = np.full(len(rows), SliceRole.CALL, np.uint8)
    spill.add(launch.root[rows], time, time + 1, launch.track[rows], role, zeros, zeros, zeros, work_ns[rows])
    rows = np.flatnonzero(is_work & (launch.is_known | ~is_annotation))
    return {
        "device": roots[events.track[rows]],
        "ts": begin[rows],
        "end_ts": end[rows],
        "role": words(SliceRole, events.role[rows]),
        "work_ns": work_ns[rows],
        **{
            name: arguments.only(values[rows].astype(np.int64), launch.is_known[rows])
            for name, values in (
                ("thread", launch.track),
                ("launched", launch.time),
                ("returned", launch.end),
            )
        },
    }


def _scopes(selected: Selected, events: Events, is_scope: Mask, spill: Spill) -> dict[str, Any]:
    rows, (first, last) = np.flatnonzero(is_scope), selected.window
    names = events.texts("name", rows).map(scope_name)
    keys = np.array(names.map(hash).values, np.int64)
    track, begin, end, counts = (
        events.track[rows],
        events.begin[rows],
        events.end[rows],
        selected.keeps(events)[rows],
    )
    spans = _Spans(
        root=selected.related.tracks.roots[track],
        begin=begin,
        stop=end,
        track=track,
        role=events.role[rows],
        depth=column(events.batch, "depth")[rows].astype(np.int64),
        key=keys[names.indices],
        is_counted=counts.astype(np.int64),
        ns=(np.minimum(end, last) - np.maximum(begin, first)).clip(min=0) * counts,
    )
    spill.add(*spans)
    return {"key": keys, "name": arrays.strings(names.values)}


def _swept(selected: Selected, spill: Spill, range_ns: Counter[int]) -> Iterator[dict[str, Any]]:
    """A scope that is open at the end of a block goes on into the next, and gets a row from each."""
    related, tracks = selected.related, selected.related.tracks.all
    # A process's main thread is the one with the most time in ranges.
    main_threads: dict[int, int] = {}
    shared: set[int] = set()
    for track, _ in range_ns.most_common():
        root = int(related.tracks.roots[track])
        if tracks[root].kind is TrackKind.PROCESS and tracks[track].kind is not TrackKind.THREAD:
            shared.add(track)
        else:
            main_threads.setdefault(root, track)
    still_open: list[_Spans] = []
    for block in spill.grouped(partial(track_and_time, *related.span, len(tracks))):
        spans = _Spans._make(joined([*still_open, block]))
        spans = spans.take(np.lexsort((spans.depth, -spans.stop, spans.begin, spans.root)))
        parts = [
            part
            for rows in groups(spans.root)
            for part in _of_process(spans.take(rows), main_threads.get(int(spans.root[rows[0]])), shared)
        ]
        if parts:
            columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            yield columns | {"role": words(SliceRole, columns["role"])}
        is_open = (spans.root == spans.root[-1]) & (spans.stop > spans.begin[-1])
        rest = spans.take(is_open & (spans.role != SliceRole.CALL))
        still_open = [rest._replace(is_counted=rest.is_counted * 0, ns=rest.ns * 0)]


def _of_process(spans: _Spans, main_thread: int | None, shared: set[int]) -> Iterator[dict[str, Ints]]:
    """A range also gets the work of other threads in two cases.

    Ranges that are on no thread hold for the whole process. And PyTorch's backward pass runs on a thread of
    its own, while the main thread waits in the range that the user gave it. So a launch whose outermost scope
    is no range counts for the main thread's ranges, unless that thread is inside an operator.
    """
    threads = {int(spans.track[rows[0]]): spans.take(rows) for rows in groups(spans.track)}
    is_launch = spans.role == SliceRole.CALL
    track, time, work_ns = spans.track[is_launch], spans.begin[is_launch], spans.ns[is_launch]
    is_lent = np.zeros(len(time), bool)
    if main_thread in threads:
        for rows in groups(track):
            is_lent[rows] = _outermost_role(threads[int(track[rows[0]])], time[rows]) != SliceRole.RANGE
        main = threads[main_thread]
        is_lent &= _outermost_role(main.take(main.role == SliceRole.OPERATOR), time) == SliceRole.UNSTATED
    for role in _SCOPES:
        launches = _Launches(time, work_ns, work_ns.copy())
        for own in sorted(threads, key=lambda own: (own in shared, own == main_thread, own)):
            if (is_scope := threads[own].role == role).any():
                is_offered = track == own
                if role is SliceRole.RANGE:
                    is_offered |= (own in shared) | (is_lent & (own == main_thread))
                rows = np.flatnonzero(is_offered)
                columns, is_claimed = _of_thread(threads[own].take(is_scope), launches.take(rows))
                launches.unclaimed_ns[rows[is_claimed]] = 0
                yield columns


def _outermost_role(spans: _Spans, times: Ints) -> Ints:
    """Of one thread's scopes at each time. It is `UNSTATED` where none is open."""
    scopes = spans.take(spans.role != SliceRole.CALL)
    first = np.searchsorted(np.maximum.accumulate(scopes.stop), times, side="right")
    has_begun = first < np.searchsorted(scopes.begin, times, side="right")
    return np.where(has_begun, np.append(scopes.role, 0)[first], SliceRole.UNSTATED)


def _of_thread(scopes: _Spans, launches: _Launches) -> tuple[dict[str, Ints], Mask]:
    """The times of the scopes of one role, and which of the launches lie in one. Both are in time order."""
    count, holder = len(scopes.begin), innermost(scopes.begin, scopes.stop, launches.time)
    # What belongs to no scope goes to a last, spare row.
    device_ns, host_ns = np.zeros(count + 1, np.int64), np.append(scopes.ns, 0)
    np.add.at(device_ns, holder, launches.unclaimed_ns)
    np.subtract.at(host_ns, nearest_cover(scopes.track, scopes.stop), scopes.ns)
    work_before = arrays.offsets_of(launches.work_ns)
    first, stop = (np.searchsorted(launches.time, edge) for edge in (scopes.begin, scopes.stop))
    # A scope inside one of the same name is already in that name's totals.
    by_name, is_outermost = np.argsort(scopes.key, kind="stable"), np.empty(count, bool)
    is_outermost[by_name] = nearest_cover(scopes.key[by_name], scopes.stop[by_name]) < 0
    columns = {
        "key": scopes.key,
        "role": scopes.role,
        "count": scopes.is_counted,
        "device_ns": device_ns[:count],
        "total_device_ns": (work_before[stop] - work_before[first]) * is_outermost,
        "host_ns": host_ns[:count],
        "total_host_ns": scopes.ns * is_outermost,
    }
    return columns, holder >= 0
