"""Finds what took longer than is typical, beyond the noise.

Own time is added up in *cells*: one for each period, each `Spent`, and each process or device that spent it.
A cell is held against its peers in that step, and against its repeats in other steps. The median of either is
a real cell, its *model*. So what is too long in a cell can be found by laying it beside its model.

The noise is what the cells themselves show: how far most of them are from their models.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.timeline import SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, Floats, Ints, Mask
from tracemerge.timeline.coded import distinct

from .graph import Graph
from .periods import Periods
from .work import NONE


class Spent(IntEnum):
    HOST = 0
    COMPUTE = 1
    COPY = 2
    TRANSFER = 3
    """A collective's time after all had arrived."""


# By `Spent`, the least share by which a cell must exceed its peers, and its repeats. Healthy cards differ by
# a few percent, and links far more.
_OVER_PEERS, _OVER_REPEATS = np.array([0.05, 0.05, 0.5, 0.5]), np.array([0.1, 0.1, 0.5, 0.5])
_LEAST_SHARE_OF_PERIOD, _PLAIN_SHARE_OF_STEP = 0.005, 0.15
_UNKNOWN_NOISE = 0.05  # of a period, where there are too few cells to tell
_SIGMAS = 5
_SIGMA_PER_TERCILE = 2.32
_FEWEST = 3


@frozen(eq=False)
class Cells:
    of_node: Ints
    amount: Ints
    """By node: its cell or `NONE`, and the part of its own time that counts there."""
    spent: Ints
    owner: Ints
    """A process, or for compute and copies a device."""
    period: Ints
    model: Ints
    excess: Ints
    """Zero within the noise."""
    is_compared: Mask
    warm_up: int
    """The most by which a first step exceeded the later ones. That is no excess."""


def find_cells(graph: Graph, periods: Periods) -> Cells:
    slices, spans, met = graph.work.slices, periods.spans, graph.met
    of_role = np.where(slices.role == SliceRole.COPY, Spent.COPY, Spent.COMPUTE).astype(np.int8)
    of_role[slices.role == SliceRole.COMMUNICATION] = NONE
    of_role[met.work[met.has_met_all]] = Spent.TRANSFER
    of_role[graph.work.members[hung_members(graph)]] = NONE
    amount = graph.own.clip(min=0)
    # Members end at different times by their place in a ring or a tree, so the quickest counts for all.
    quickest, ends = np.full(len(met.work), INT64_MAX), graph.ends + met.work[met.has_met_all]
    np.minimum.at(quickest, met.collective[met.has_met_all], amount[ends])
    amount[ends] = quickest[met.collective[met.has_met_all]]

    is_whole = np.append(periods.is_whole, False)
    launches = np.flatnonzero(is_whole[periods.of_launch])
    rows = np.flatnonzero(is_whole[periods.of_work] & (of_role != NONE))
    device = graph.work.related.tracks.roots[slices.track[rows]]
    owners = np.where(of_role[rows] == Spent.TRANSFER, graph.work.process[rows], device)
    columns = (
        np.append(np.full(len(launches), Spent.HOST, np.int8), of_role[rows]),
        np.append(graph.process[launches], owners),
        np.append(periods.of_launch[launches], periods.of_work[rows]),
    )
    firsts, cell = distinct(*columns[::-1])
    spent, owner, period = (column[firsts] for column in columns)
    of_node, nodes = np.full(len(amount), NONE, np.int32), np.append(launches, graph.ends + rows)
    of_node[nodes] = cell
    total = np.bincount(cell, amount[nodes], len(firsts)).astype(float)

    length = (spans.stop - spans.begin)[period]
    clocks = np.bincount(of_node[graph.ends + met.work] + 1, 2 * met.error, len(firsts) + 1)[1:]
    least = np.maximum(_LEAST_SHARE_OF_PERIOD * length, clocks)
    pool = distinct(graph.job_of[spans.process[period]], spent)[1]
    unit = distinct(owner, spent)[1]
    peers = _Comparison.of(total, distinct(periods.peers[period], spent)[1], fewest=2)
    is_over_peers = peers.exceeds(pool, length) | _is_steadily_over(peers, unit, pool)
    # Ranks that differ this much in a step waste time, even if they always do.
    is_over_peers |= (
        (peers.over > _PLAIN_SHARE_OF_STEP * length) & (spans.step[period] != NONE) & (spent <= Spent.COMPUTE)
    )
    is_over_peers &= peers.over > np.maximum(least, _OVER_PEERS[spent] * total[peers.model])

    alike = distinct(periods.repeats[period], unit)[1].astype(np.int64)
    is_unique = (periods.repeats[period] == NONE) | (periods.is_serving[period] & (spent != Spent.HOST))
    repeats = _Comparison.of(total, np.where(is_unique, -1 - np.arange(len(alike)), alike), _FEWEST)
    is_over_repeats = repeats.exceeds(pool, length) & repeats.exceeds(unit, 0 * length)
    is_over_repeats &= repeats.over > np.maximum(least, _OVER_REPEATS[spent] * total[repeats.model])
    is_warm_up = is_over_repeats & arrays.run_starts(spans.process)[period]

    over_peers, over_repeats = peers.over * is_over_peers, repeats.over * (is_over_repeats & ~is_warm_up)
    return Cells(
        of_node,
        amount,
        spent,
        owner,
        period,
        model=np.where(over_peers > over_repeats, peers.model, repeats.model),
        excess=np.maximum(over_peers, over_repeats).astype(np.int64),
        is_compared=peers.is_compared | repeats.is_compared,
        warm_up=int(repeats.over[is_warm_up & ~is_over_peers].max(initial=0)),
    )


def hung_members(graph: Graph) -> Ints:
    """The rows in `Members` of those that waited for a rank that never came."""
    members = graph.work.related.members
    return np.flatnonzero(members.missing.astype(bool) & (graph.work.members != NONE))


class _Comparison(NamedTuple):
    model: Ints
    over: Floats
    """How much longer each cell is than its model."""
    is_compared: Mask

    @classmethod
    def of(cls, total: Floats, group: Ints, fewest: int) -> "_Comparison":
        model, size = _quantile(total, group, 0.5)
        model = np.where(size >= fewest, model, np.arange(len(total)))
        return cls(model, total - total[model], size >= fewest)

    def exceeds(self, pool: Ints, length: Ints) -> Mask:
        is_sample = self.model != np.arange(len(pool))
        noise = _sigma(self.over, pool, is_sample)
        exceeds: Mask = self.over > _SIGMAS * np.where(np.isnan(noise), _UNKNOWN_NOISE * length, noise)
        return exceeds


def _quantile(values: Floats, group: Ints, share: float) -> tuple[Ints, Ints]:
    """For each row: the row at that quantile of its group, rounded down, and the group's size."""
    order = np.lexsort((values, group))
    is_first = arrays.run_starts(group[order])
    firsts, place = np.flatnonzero(is_first), np.empty(len(order), np.int64)
    sizes, place[order] = np.diff(firsts, append=len(order)), np.cumsum(is_first) - 1
    return order[firsts + ((sizes - 1) * share).astype(np.int64)][place], sizes[place]


def _sigma(deviations: Floats, pool: Ints, is_sample: Mask) -> Floats:
    """For each row, the standard deviation of its pool, or NaN. Over half of the samples may be faults."""
    rows, sigma = np.flatnonzero(is_sample), np.full(len(pool), np.nan)
    sizes = np.abs(deviations[rows])
    tercile, count = _quantile(sizes, pool[rows], 1 / 3)
    sigma[pool[rows]] = np.where(count >= _FEWEST, _SIGMA_PER_TERCILE * sizes[tercile], np.nan)
    return sigma[pool]


def _is_steadily_over(peers: _Comparison, unit: Ints, pool: Ints) -> Mask:
    """A lead that is too small to show in one step shows if it is there in most of them."""
    median, count = _quantile(peers.over, np.where(peers.is_compared, unit, NONE), 0.5)
    usual, is_median = peers.over[median], median == np.arange(len(unit))
    is_sample = peers.is_compared & (peers.model != np.arange(len(unit)))
    noise = _sigma(peers.over - usual, unit, is_sample & ~is_median)
    noise = np.where(np.isnan(noise), np.abs(peers.over - usual), noise)
    among_units = np.nan_to_num(_sigma(usual, pool, is_sample & is_median))
    is_steady: Mask = (count >= _FEWEST) & (usual > _SIGMAS * np.maximum(noise / np.sqrt(count), among_units))
    return is_steady


class Savings(NamedTuple):
    """The nodes of some cells, and what each would save if it were like its counterpart in the model."""

    node: Ints
    cell: Ints
    saved: Ints
    typical: Ints
    """The counterpart's time, or 0 if there is none."""


def find_savings(cells: Cells, chosen: Ints, names_of: Callable[[Ints], Ints]) -> Savings:
    """A counterpart has the same name and turn. Where the order differs, the turns go by length.

    `names_of` numbers the names of nodes.
    """
    is_wanted = np.zeros(len(cells.excess) + 1, bool)
    is_wanted[chosen] = is_wanted[cells.model[chosen]] = True
    node = np.flatnonzero(is_wanted[cells.of_node])
    cell, amount, name = cells.of_node[node], cells.amount[node], names_of(node)
    own = np.flatnonzero(np.isin(cell, chosen))

    def counterparts(order: Ints) -> tuple[Ints, Floats]:
        turn = np.empty(len(node), np.int64)
        turn[order] = arrays.rows_since(arrays.run_starts(cell[order], name[order]))
        both = np.append(np.arange(len(node)), own)
        firsts, keys = distinct(np.append(cell, cells.model[cell[own]]), name[both], turn[both])
        found = firsts[keys[len(node) :]]
        typical = np.where(found < len(node), amount[both[found]], 0)
        return typical, np.bincount(cell[own], (amount[own] - typical).clip(min=0)).astype(float)[cell[own]]

    in_turn, over_in_turn = counterparts(np.lexsort((name, cell)))
    by_length, over_by_length = counterparts(np.lexsort((-amount, name, cell)))
    excess = cells.excess[cell[own]]
    # A host's turns are noisier than a device's.
    is_in_turn = over_in_turn <= np.where(cells.spent[cell[own]] == Spent.HOST, 1.25, 1.02) * over_by_length
    typical, over = (
        np.where(is_in_turn, in_turn, by_length),
        np.where(is_in_turn, over_in_turn, over_by_length),
    )
    saved = (amount[own] - typical).clip(min=0) * (excess / np.maximum(over, excess))
    return Savings(node[own], cell[own], saved.astype(np.int64), typical)
