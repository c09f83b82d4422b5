"""Gathers the cells that took too long into suspects, and replays the run to learn what each one cost.

A suspect is one thing on one rank, or on all ranks that have about as much of it. It can gain no more than
it has of the critical path, so a healthy run needs no replay at all.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from statistics import median_low
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups

from ...relate.intervals import Intervals
from .excess import Cells, Savings, Spent, find_savings
from .graph import Graph
from .naming import Names, Occurrence, Profile
from .periods import Periods
from .work import NONE

# Every run has hiccups. So what does not come back in most steps of one rank must cost more: a larger share
# of the time, or a good part of each step that it is in.
_LEAST_SHARE, _LEAST_SHARE_IF_RARE, _LEAST_SHARE_OF_STEP = 0.01, 0.05, 0.3
_MOST_SUSPECTS, _MOST_NAMED_CELLS = 8, 64
_COMPARABLE = 4  # ranks have about as much of something if within this factor


class CauseKind(StrEnum):
    STALLED_HOST = "stalled_host"
    SLOWER_DEVICE = "slower_device"
    MORE_WORK = "more_work"
    SLOW_TRANSFER = "slow_transfer"
    NEVER_ENTERED = "never_entered"


@frozen(eq=False)
class Cause:
    kind: CauseKind
    name: str | None
    owner: int | None
    """The top-level track that it was on, unless it was on many or on one that was not recorded."""
    rank: int | None
    steps: list[int]
    lost: int
    took: int | None
    typical: int | None
    worst: Occurrence
    process: int
    """Of its worst occurrence."""
    nodes: Ints
    saved: Ints
    """What mending it would save of the own time of each of those nodes."""
    is_hidden: bool = False
    """Other causes hide it, so `lost` is its share of what mending them all would gain."""


class _Seen(NamedTuple):
    """What explains a cell: its longest slice, and its time per occurrence there and in the model."""

    name: str | None
    longest: Occurrence | None = None
    took: int | None = None
    typical: int | None = None


class Suspects:
    def __init__(self, graph: Graph, periods: Periods, cells: Cells, names: Names) -> None:
        self._graph, self._spans, self._cells, self._names = graph, periods.spans, cells, names
        self._process = periods.spans.process[cells.period]
        self._seen: dict[int, _Seen] = {}

    def causes(self, job: int, chosen: Ints, took: int, judged: int) -> list[Cause]:
        """Among some cells of a job that have an excess. `judged` is how many periods a process has."""
        cells, path = self._cells, self._graph.critical_paths[job]
        on_path = np.bincount(cells.of_node[path] + 1, cells.amount[path], len(cells.excess) + 1)[1:]
        on_path = np.minimum(on_path, cells.excess)
        if on_path[chosen].sum() < _LEAST_SHARE * took:
            return []
        chosen = chosen[np.lexsort((-cells.excess[chosen], -on_path[chosen]))]
        self._name_hosts(chosen[cells.spent[chosen] == Spent.HOST])

        def is_steady(own: Ints) -> bool:
            recurs = np.bincount(cells.owner[own])[cells.owner[own]] > max(judged // 2, 1)
            return bool(2 * cells.excess[own[recurs]].sum() > cells.excess[own].sum())

        def least(own: Ints) -> float:
            if is_steady(own):
                return _LEAST_SHARE * took
            of_steps = _LEAST_SHARE_OF_STEP * len(np.unique(self._spans.label[cells.period[own]])) / judged
            return took * min(max(of_steps, _LEAST_SHARE), _LEAST_SHARE_IF_RARE)

        suspects = [own for own in self._gathered(chosen) if cells.excess[own].sum() >= least(own)]
        suspects.sort(key=lambda own: (-on_path[own].sum(), -cells.excess[own].sum()))
        suspects = suspects[:_MOST_SUSPECTS]
        if sum(on_path[own].sum() for own in suspects) < min(map(least, suspects), default=took):
            return []
        savings = find_savings(cells, np.concatenate(suspects), self._name_numbers)
        masks = [np.isin(savings.cell, own) for own in suspects]
        costs = self._costs(job, savings, masks)
        return [
            evolve(cause, is_hidden=cause.is_hidden or is_hidden)
            for own, mask, (lost, alone, is_hidden) in zip(suspects, masks, costs, strict=True)
            # What is there in most steps is real, even if the other ranks' noise hides much of it.
            if alone >= least(own) / (_COMPARABLE if is_steady(own) else 1) and lost > 0
            for cause in self._described(own, Savings._make(column[mask] for column in savings), lost)
        ]

    def _gathered(self, chosen: Ints) -> Iterator[Ints]:
        cells, numbers = self._cells, dict[str | None, int]()
        names = (self._seen[cell].name if cell in self._seen else None for cell in chosen.tolist())
        name = np.array([numbers.setdefault(each, len(numbers)) for each in names])
        for own in map(chosen.take, groups(cells.spent[chosen], name)):
            by_owner = [own[rows] for rows in groups(cells.owner[own])]
            sums = np.array([cells.excess[each].sum() for each in by_owner])
            count = np.count_nonzero(is_comparable := _COMPARABLE * sums >= sums.max())
            is_shared = count == self._count_owners(own) or cells.spent[own[0]] == Spent.TRANSFER
            if count > 2 or (count == 2 and is_shared):
                yield own
            else:
                yield from (by_owner[at] for at in np.argsort(~is_comparable, kind="stable"))

    def _count_owners(self, own: Ints) -> int:
        """How many processes or devices of the job spend time as these cells do."""
        job = self._graph.job_of[self._process]
        is_alike = (self._cells.spent == self._cells.spent[own[0]]) & (job == job[own[0]])
        return len(np.unique(self._cells.owner[is_alike]))

    def _costs(self, job: int, savings: Savings, masks: Sequence[Mask]) -> list[tuple[int, int, bool]]:
        """For each suspect: its cost, what it would cost if it were the only one, and whether it is hidden.

        If two ranks are late together, mending one gains nothing. They then share what mending both gains.
        """
        graph = self._graph
        is_on_path = np.isin(savings.node, graph.critical_paths[job])

        def gained(mask: Mask) -> int:
            if not savings.saved[mask & is_on_path].any():
                return 0
            saved = np.zeros(len(graph.time), np.int64)
            saved[savings.node[mask]] = savings.saved[mask]
            return graph.time_gained(job, saved)

        singly = [gained(mask) for mask in masks]
        together = gained(np.ones(len(is_on_path), bool)) if len(masks) > 1 else singly[0]
        if (hidden := together - sum(singly)) <= together / 5:
            return [
                (lost * min(together, sum(singly)) // max(sum(singly), 1), lost, False) for lost in singly
            ]
        more = [max(together - gained(~mask) - lost, 0) for mask, lost in zip(masks, singly, strict=True)]
        shares = [min(hidden * own // max(sum(more), 1), own) for own in more]
        return [
            (lost + share, lost + own, share > lost / 2)
            for lost, own, share in zip(singly, more, shares, strict=True)
        ]

    # Names

    def _slice_ids(self, nodes: Ints) -> Ints:
        ids: Ints = self._graph.work.slices.id[nodes - self._graph.ends]
        return ids

    def _name_numbers(self, nodes: Ints) -> Ints:
        numbers, is_work = np.zeros(len(nodes), np.int64), nodes >= self._graph.ends
        numbers[is_work] = self._names.of_slices(self._slice_ids(nodes[is_work])).indices
        return numbers

    def _name_hosts(self, chosen: Ints) -> None:
        """Looks into the first cells. Any other is taken to be like one of its process or its step."""
        graph, cells, profiles = self._graph, self._cells, dict[int, Profile]()

        def profile(cell: int) -> Profile:
            if cell not in profiles:
                span = self._spans.take(cells.period[cell])
                first, stop = np.searchsorted(graph.process[: graph.begins], span.process + np.arange(2))
                nodes = first + np.flatnonzero(cells.of_node[first:stop] == cell)
                times = Intervals.covering(graph.time[nodes] - cells.amount[nodes], graph.time[nodes])
                profiles[cell] = self._names.profile(
                    int(span.process), times, (int(span.begin), int(span.end))
                )
            return profiles[cell]

        named, diffuse = {}, defaultdict[int, Counter[str]](Counter)
        first, diffuse_excess = chosen[:_MOST_NAMED_CELLS].tolist(), Counter[int]()
        for cell in sorted(first, key=cells.period.__getitem__):
            growth = profile(cell).growth(profile(cells.model[cell]))
            named[cell] = profile(cell).innermost(growth, cells.excess[cell] / 2)
            if named[cell] is None and profile(cell).pause.length < cells.excess[cell] / 2:
                diffuse[cells.owner[cell]].update(growth)
                diffuse_excess[cell] = cells.excess[cell]
        # Where a host is slower at everything, the name is the one that grew most over all such steps.
        for cell in diffuse_excess:
            named[cell] = next((name for name, _ in diffuse[cells.owner[cell]].most_common(1)), None)
        for cell, name in named.items():
            uses, typical = profile(cell).uses, profile(cells.model[cell]).uses
            if name is None:
                pause = profile(cell).pause
                self._seen[cell] = _Seen(
                    None, pause, pause.length, max(pause.length - int(cells.excess[cell]), 0)
                )
            elif name in uses:
                self._seen[cell] = _Seen(name, uses[name].longest, *uses[name].against(typical.get(name)))
            else:
                self._seen[cell] = _Seen(name)
        label = self._spans.label[cells.period]
        of_step = {label[cell]: named[cell] for cell in reversed(first)}
        of_process = {cells.owner[cell]: named[cell] for cell in reversed(first)}
        commonest = Counter(named.values()).most_common(1)
        for cell in chosen[_MOST_NAMED_CELLS:].tolist():
            self._seen[cell] = _Seen(
                of_process.get(cells.owner[cell], of_step.get(label[cell], commonest[0][0]))
            )

    # Descriptions

    def _described(self, own: Ints, savings: Savings, lost: int) -> Iterator[Cause]:
        """Ranks that are late together are each a cause, unless they are most of the ranks."""
        cells = self._cells
        by_owner = [own[rows] for rows in groups(cells.owner[own])]
        sums = [int(cells.excess[each].sum()) for each in by_owner]
        main = [at for at, total in enumerate(sums) if _COMPARABLE * total >= max(sums)]
        labels = self._spans.label[cells.period[np.concatenate([by_owner[at] for at in main])]]
        take_turns = len(labels) < 1.5 * len(np.unique(labels))
        is_general = take_turns or 2 * len(main) > self._count_owners(own)
        if len(by_owner) == 1 or is_general or cells.spent[own[0]] == Spent.TRANSFER:
            # A slow link holds up all members alike, so a rank stands out only if slow groups share it.
            is_single = len(sums) == 1 or (sorted(sums)[-2] * 1.5 < max(sums) and not is_general)
            yield self._cause(
                own, savings, lost, int(cells.owner[by_owner[np.argmax(sums)][0]]) if is_single else None
            )
            return
        for at in main:
            is_own = np.isin(savings.cell, by_owner[at])
            share, owner = (
                lost * sums[at] // sum(sums[each] for each in main),
                int(cells.owner[by_owner[at][0]]),
            )
            part = Savings._make(column[is_own] for column in savings)
            yield evolve(self._cause(by_owner[at], part, share, owner), is_hidden=True)

    def _cause(self, own: Ints, savings: Savings, lost: int, owner: int | None) -> Cause:
        graph, cells, spent = self._graph, self._cells, self._cells.spent[own[0]]
        # Steps with little of it would only blur the list.
        own = own[2 * _COMPARABLE * cells.excess[own] >= np.median(cells.excess[own])]
        if spent == Spent.HOST:
            kind, seen = CauseKind.STALLED_HOST, {cell: self._seen[cell] for cell in own.tolist()}
        else:
            kind = _kind_of_compute(savings) if spent == Spent.COMPUTE else CauseKind.SLOW_TRANSFER
            seen = self._slowest_work(savings)
        name = next(iter(seen.values())).name
        found = {cell: each.longest for cell, each in seen.items() if each.longest and each.longest.length}
        took = [each.took for each in seen.values() if each.took]
        typical = [each.typical for each in seen.values() if each.typical is not None]
        if found:
            cell = max(found, key=lambda cell: (cells.excess[cell], -found[cell].begin))
            worst = found[cell]
        else:
            cell, node = int(savings.cell[savings.saved.argmax()]), savings.node[savings.saved.argmax()]
            worst = Occurrence(int(graph.time[node] - cells.amount[node]), int(graph.time[node]))
        steps = self._spans.step[cells.period[own]]
        return Cause(
            kind,
            name,
            owner,
            None if owner is None else graph.work.related.tracks.all[owner].rank,
            np.unique(graph.work.steps.number[steps[steps != NONE]]).tolist(),
            lost,
            median_low(took) if took else None,
            median_low(typical) if typical else None,
            worst,
            int(self._process[cell]),
            savings.node[savings.saved > 0],
            savings.saved[savings.saved > 0],
        )

    def _slowest_work(self, savings: Savings) -> dict[int, _Seen]:
        """In each cell, the most delayed slice of the name that has most of the excess."""
        ids = self._slice_ids(savings.node)
        names = self._names.of_slices(ids)
        name = int(np.bincount(names.indices, savings.saved).argmax())
        rows = np.flatnonzero(names.indices == name)
        rows = rows[np.lexsort((-savings.saved[rows], savings.cell[rows]))]
        seen = {}
        for row in rows[arrays.run_starts(savings.cell[rows])].tolist():
            end, length = (
                int(column[savings.node[row]]) for column in (self._graph.time, self._cells.amount)
            )
            longest = Occurrence(end - length, end, int(ids[row]))
            seen[int(savings.cell[row])] = _Seen(
                names.values[name], longest, length, int(savings.typical[row]) or None
            )
        return seen


def _kind_of_compute(savings: Savings) -> CauseKind:
    """A slower device is slower at most of its work. More work shows in some kernels only."""
    typical = savings.typical
    is_slower = 2 * savings.saved * float(typical.sum()) >= typical * float(savings.saved.sum())
    is_device = 3 * typical[is_slower].sum() > 2 * typical.sum()
    return CauseKind.SLOWER_DEVICE if is_device else CauseKind.MORE_WORK
