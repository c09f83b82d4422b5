"""What each device was doing at each moment, exactly and in bounded memory.

Work on a device's streams overlaps, so each moment gets the first `Doing` that holds then. Communication thus
counts only where no computing hides it. The slices wait on disk, and are swept in blocks of time.
"""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.work import Doing
from tracemerge.timeline.store.spill import Spill

from ..relate.stage import Layout
from .collectives import NOBODY, Collectives
from .work import work_batches


class Spans(NamedTuple):
    owner: Ints
    """The top-level track: a device, or a process whose collectives ran on the host."""
    begin: Ints
    end: Ints
    doing: Ints
    collective: Ints
    """The one that it is waiting in, or else `NOBODY`."""

    def take(self, rows: Ints | Mask) -> "Spans":
        return Spans(*(column[rows] for column in self))


def device_activity(
    layout: Layout, collectives: Collectives, scratch: Path, sources: Sequence[int] | None = None
) -> Iterator[Spans]:
    """Each block is of one owner and in time order, and follows that owner's earlier blocks.

    An owner's spans never overlap, and it is idle between them. They are cut to the selection's window.
    If `sources` are given, no other may share a top-level track with them.
    """
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        spill, (first, last) = Spill(Path(folder, "work")), layout.filter.window
        for spans in chain(_work(layout, sources), [_waits(collectives, sources)]):
            spans = spans._replace(begin=np.maximum(spans.begin, first), end=np.minimum(spans.end, last))
            spill.add(*spans.take(spans.end > spans.begin))
        blocks = map(Spans._make, spill.grouped(lambda columns: Spans(*columns).begin))
        unfinished: list[Spans] = []
        for block, following in pairwise(chain(blocks, [None])):
            assert block is not None
            until = INT64_MAX if following is None else int(following.begin.min())
            spans = Spans(*map(np.concatenate, zip(*unfinished, block, strict=True)))
            unfinished = []
            for rows in groups(spans.owner):
                flat = flattened(spans.take(rows))
                if flat.begin[0] < until:
                    yield flat._replace(end=np.minimum(flat.end, until)).take(flat.begin < until)
                # What is hidden now stays hidden, so only the flattened spans need to go on.
                unfinished.append(flat._replace(begin=np.maximum(flat.begin, until)).take(flat.end > until))


def _work(layout: Layout, sources: Sequence[int] | None) -> Iterator[Spans]:
    for work in work_batches(layout, sources):
        begin, end = work.located.begin[work.rows], work.located.end[work.rows]
        yield Spans(work.owner, begin, end, work.doing, np.full(len(begin), NOBODY))


def _waits(collectives: Collectives, sources: Sequence[int] | None) -> Spans:
    members = collectives.members
    doing = np.full(len(members.wait), Doing.WAITING, np.int8)
    waits = Spans(members.owner, members.begin, members.begin + members.wait, doing, members.collective)
    return waits.take(members.is_selected & (sources is None or np.isin(members.source, sources)))


def flattened(spans: Spans) -> Spans:
    """One owner's spans without overlaps. Of two waits at once, the one that ends later counts."""
    spans = spans.take(arrays.stable_order(spans.begin))
    edges = np.sort(np.concatenate([spans.begin, spans.end]), kind="stable")
    edges = edges[arrays.run_starts(edges)]
    shown = np.full(len(edges) - 1, -1)
    for doing in reversed(Doing):
        if len(rows := np.flatnonzero(spans.doing == doing)):
            reach = np.maximum.accumulate(spans.end[rows])
            reaching = np.maximum.accumulate(np.where(spans.end[rows] == reach, rows, 0))
            latest = np.searchsorted(spans.begin[rows], edges[:-1], side="right") - 1
            holds = (latest >= 0) & (reach[latest] > edges[:-1])
            shown[holds] = reaching[latest[holds]]
    pieces = spans.take(shown)
    starts = np.flatnonzero(arrays.run_starts(shown < 0, pieces.doing, pieces.collective))
    runs = pieces.take(starts)._replace(begin=edges[starts], end=edges[np.append(starts[1:], len(shown))])
    return runs.take(shown[starts] >= 0)
