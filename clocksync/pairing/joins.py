"""Pairs the spans that different sources know by the same key."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.model.evidence import Keyed, Role
from tracemerge.timeline.store.keyed_file import Heading
from tracemerge.timeline.table import concatenated

from ..curve import Points
from ..fit.band import Slopes, forced_slopes
from ..participant import Participant, Side
from .kernel_names import may_be_one_kernel

_LEADS = {Role.INNER: Role.OUTER, Role.EFFECT: Role.CAUSE}
_LEADS_IN_MEMORY = 4
_MOST_ASSIGNMENTS = 4096
_MOST_WORK = 2_000_000
_NO_OUTER = -1
_FEWEST, _MOST = 8, 2048
_SHIFTS = (1, -1, 2, -2, 3, -3)


@frozen(eq=False)
class Spans:
    """All that one source said about one series on one clock."""

    source: Participant
    keyed: Keyed

    def __len__(self) -> int:
        return len(self.keyed.begin)

    def take(self, rows: Ints) -> "Spans":
        return Spans(self.source, self.keyed.take(rows))

    @property
    def side(self) -> Side:
        return Side(self.source, self.keyed.clock)

    @property
    def keys(self) -> NDArray[Any]:
        if self.keyed.keys is None:
            return np.argsort(np.argsort(self.keyed.begin, kind="stable"))
        return self.keyed.keys


@frozen(eq=False)
class Join:
    """Outer spans or causes, row by row with their inner spans or effects."""

    lead: Spans
    follower: Spans
    lead_rows: Ints
    """Rows with the same number here have the same lead."""


@frozen
class Joins:
    found: Sequence[Join]
    warnings: Mapping[int, Sequence[str]]
    """By source."""

    def with_sources(self, sources: Sequence[Participant]) -> "Joins":
        """The same joins, between later versions of their sources."""

        def later(spans: Spans) -> Spans:
            return Spans(sources[spans.source.index], spans.keyed)

        found = [Join(later(join.lead), later(join.follower), join.lead_rows) for join in self.found]
        return Joins(found, self.warnings)


class Parked(NamedTuple):
    """`Spans` that are still on disk."""

    source: Participant
    heading: Heading

    def load(self) -> Spans:
        return Spans(self.source, concatenated(list(self.source.recording.keyed.parts(self.heading))))


def gather(sources: Sequence[Participant], *roles: Role) -> dict[str, list[Parked]]:
    """The spans in these roles, by series. Order-only clocks have no times to compare."""
    series = defaultdict(list)
    for source in sources:
        for heading in source.recording.keyed.headings:
            if heading.role in roles and not source.recording.clocks[heading.clock].clock.order_only:
                series[heading.series].append(Parked(source, heading))
    return series


def pair_keys(leads: NDArray[Any], followers: NDArray[Any]) -> tuple[Ints, Ints]:
    """The rows that go together. A key that several leads have pairs nothing."""
    if not (leads.dtype.kind == followers.dtype.kind == "i"):
        leads, followers = leads.astype(str), followers.astype(str)
    keys, rows, counts = np.unique(leads, return_index=True, return_counts=True)
    positions, found = arrays.find(keys[counts == 1], followers)
    return rows[counts == 1][positions[found]], np.flatnonzero(found)


def join_keys(sources: Sequence[Participant]) -> Joins:
    joins: list[Join] = []
    warnings: defaultdict[int, list[str]] = defaultdict(list)
    for spans in gather(sources, *_LEADS, *_LEADS.values()).values():
        load = lru_cache(maxsize=_LEADS_IN_MEMORY)(Parked.load)
        for follower in spans:
            if leads := _nearest_leads(follower, spans):
                joins += _join(follower.load(), map(load, leads), warnings[follower.source.index])
    return Joins(joins, warnings)


def _nearest_leads(follower: Parked, spans: list[Parked]) -> list[Parked]:
    """The leads that are likeliest to be of the follower's run. Other runs may have the same keys."""
    own, run = follower.source, follower.heading.run

    def nearness(lead: Parked) -> tuple[bool, bool, int]:
        same_run = bool(run) and lead.heading.run == run
        return same_run, lead.source.host == own.host, len(lead.source.folders & own.folders)

    role = _LEADS.get(follower.heading.role)
    leads = [lead for lead in spans if lead.heading.role == role and len({lead.heading.run, run} - {""}) < 2]
    best = max(map(nearness, leads), default=None)
    return [lead for lead in leads if nearness(lead) == best]


def _join(follower: Spans, leads: Iterable[Spans], warnings: list[str]) -> Iterator[Join]:
    pairs = [(lead, *_paired_rows(lead, follower, warnings)) for lead in leads]
    pairs = [pair for pair in pairs if len(pair[1])]
    if pairs and (kernel := follower.keyed.kernel):
        others = [_other_kernel(lead, lead_rows, kernel) for lead, lead_rows, _ in pairs]
        if all(others):
            warnings.append(
                f"{follower.keyed.series} {follower.keys[0]} is the kernel {kernel[:120]!r} here, but"
                f" {others[0][:120]!r} in {pairs[0][0].source.label}, so the two are of different runs and"
                " were not joined"
            )
        pairs = [pair for pair, other in zip(pairs, others, strict=True) if not other]
    claimed = np.concatenate([np.empty(0, np.int64), *(rows for _, _, rows in pairs)])
    if len(np.unique(claimed)) < len(claimed):
        labels = " and ".join(dict.fromkeys(lead.source.label for lead, _, _ in pairs))
        warnings.append(
            f"{follower.keyed.series}: {labels} hold the same keys, so none was used; keep runs apart"
        )
        return
    for lead, lead_rows, rows in pairs:
        yield Join(lead.take(lead_rows), follower.take(rows), lead_rows)


def _other_kernel(lead: Spans, rows: Ints, kernel: str) -> str:
    """The name of one of these events that cannot be this kernel. Empty if there is none."""
    ids = lead.keyed.events
    names = [] if ids is None else lead.source.recording.take(ids[rows], ["name"])["name"].to_pylist()
    return next((name for name in names if not may_be_one_kernel(name, kernel)), "")


def _paired_rows(lead: Spans, follower: Spans, warnings: list[str]) -> tuple[Ints, Ints]:
    """Unequal numbers of spans cannot be paired by position, so their times are tried first."""
    if follower.keyed.keys_are_positions:
        (lead_rows, outer, origin), (rows, inner, inner_origin) = _by_begin(lead), _by_begin(follower)
        is_one_clock = lead.side.node == follower.side.node
        tolerance = 0 if is_one_clock else max(each.side.declared.tolerance for each in (lead, follower))
        play = max(lead.side.resolution, follower.side.resolution)
        offset = float(inner_origin - origin) if is_one_clock else None
        found = _outers_of((outer[0] - play, outer[1] + play), inner, tolerance, offset)
        if found is not None:
            is_known = found != _NO_OUTER
            if 2 * np.count_nonzero(is_known) <= len(found):
                warnings.append(
                    f"{follower.keyed.series}: its {len(follower):,} inner events fit in the {len(lead):,}"
                    " outer ones in several ways, so none was used; give both sides a `key`, or record both"
                    " from the first event to the last"
                )
                is_known[:] = False
            return lead_rows[found[is_known]], rows[is_known]
    return pair_keys(lead.keys, follower.keys)


def _by_begin(spans: Spans) -> tuple[Ints, tuple[Floats, Floats], int]:
    """The rows in that order, their nanoseconds, and the origin of those."""
    keyed, order = spans.keyed, np.argsort(spans.keyed.begin, kind="stable")
    begin, end = (spans.side.times(ticks[order]) for ticks in (keyed.begin, keyed.end))
    return order, (begin.since(begin.base), end.since(begin.base)), begin.base


class _Assignment(NamedTuple):
    """One way to place the inner spans so far."""

    least: float
    most: float
    outer: int
    before: "_Assignment | None"


def _outers_of(
    outer: tuple[Floats, Floats], inner: tuple[Floats, Floats], tolerance: float, offset: float | None
) -> Ints | None:
    """Finds the outer span of each inner one where no key says so, as when one inference is three commands.

    Every inner span must lie in some outer one, under an offset that changes no faster than clocks drift. The
    inner spans are taken in turn, and each narrows the offsets that are still possible. The result has
    `_NO_OUTER` where the possible assignments differ, and is None if there is no possible assignment.

    Spans are begins and ends in nanoseconds, by begin. `offset` is given if it is known.
    """
    opens, closes, begins = outer[0].tolist(), outer[1].tolist(), inner[0]
    reaches = np.maximum.accumulate(outer[1]).tolist()
    drift = tolerance * (inner[1].max() - begins[0])
    least, most = opens[0] - begins[0], reaches[-1] - inner[1].max() + drift
    if offset is not None:
        least = most = offset
    assignments, work = [_Assignment(least, most, _NO_OUTER, None)], 0
    plays = (tolerance * np.diff(inner[1], prepend=begins[0]).clip(0)).tolist()
    for begin, end, play in zip(begins.tolist(), inner[1].tolist(), plays, strict=True):
        earlier, assignments = assignments, []
        for assignment in earlier:
            least, most = assignment.least - play, assignment.most + play
            for row in range(bisect_left(reaches, end + least), bisect_right(opens, begin + most)):
                narrowed = max(least, opens[row] - begin), min(most, closes[row] - end)
                if narrowed[0] <= narrowed[1]:
                    assignments.append(_Assignment(*narrowed, row, assignment))
        work += len(assignments) - 1
        if not assignments:
            return None
        if len(assignments) > _MOST_ASSIGNMENTS or work > _MOST_WORK:
            return np.full(len(begins), _NO_OUTER)
    return _agreed(assignments, len(begins))


def _agreed(assignments: list[_Assignment], count: int) -> Ints:
    rows = np.full(count, _NO_OUTER)
    for position in reversed(range(count)):
        if len({assignment.outer for assignment in assignments}) == 1:
            rows[position] = assignments[0].outer
        assignments = list({id(each.before): each.before for each in assignments if each.before}.values())
    return rows


def better_shift(join: Join) -> str | None:
    """A message if the inner spans do not fit the outer ones with their keys, but do fit those a few away.

    In regular work, keys that are off by a few nearly fit, so only a better rival gives them away.
    """
    outer, inner = join.lead.keyed, join.follower.keyed
    rows = np.lexsort((join.lead_rows, outer.begin))
    starts = np.flatnonzero(arrays.run_starts(join.lead_rows[rows]))
    if inner.role != Role.INNER or len(starts) < _FEWEST:
        return None
    lead, follower = join.lead.side, join.follower.side
    opening, closing = (lead.times(ticks[rows[starts]][:_MOST]) for ticks in (outer.begin, outer.end))
    first = follower.times(np.minimum.reduceat(inner.begin[rows], starts)[:_MOST])
    last = follower.times(np.maximum.reduceat(inner.end[rows], starts)[:_MOST])
    opens, closes = opening.since(opening.base), closing.since(opening.base)
    begins, ends = first.since(first.base), last.since(first.base)
    clocks = lead.declared, follower.declared
    tolerance, wander = max(clock.tolerance for clock in clocks), max(clock.wander for clock in clocks)
    play = max(lead.resolution, follower.resolution)

    def fits(shift: int, own: Ints) -> bool:
        own = own[(own + shift >= 0) & (own + shift < len(opens))]
        upper = Points.of(ends[own], closes[own + shift] - ends[own] + play)
        lower = Points.of(begins[own], opens[own + shift] - begins[own] - play)
        rise, fall = forced_slopes(upper, lower, Slopes(-tolerance, tolerance))
        return rise.slope - fall.slope <= wander

    # One wrong key spoils only one half.
    every = np.arange(len(begins))
    if fits(0, every[::2]) or fits(0, every[1::2]):
        return None
    for shift in _SHIFTS:
        if fits(shift, every):
            others = f"{abs(shift)} {'later' if shift > 0 else 'earlier'}"
            return (
                f"the inner events do not fit in the outer ones that have their keys, but do in those"
                f" {others}; check where each side starts counting"
            )
    return None
