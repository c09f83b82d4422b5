"""Pairs the spans that different sources know by the same key."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from attrs import define, evolve, frozen
from numpy.typing import NDArray

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.evidence import Keyed, Role

from .participant import Participant

_LEADS = {Role.INNER: Role.OUTER, Role.EFFECT: Role.CAUSE}


@frozen(eq=False)
class Spans:
    """All that one source said about one series on one clock."""

    source: Participant
    keyed: Keyed

    def __len__(self) -> int:
        return len(self.keyed.begin)

    def take(self, rows: Ints) -> "Spans":
        columns: dict[str, Any] = {name: column[rows] for name, column in _columns(self.keyed).items()}
        return Spans(self.source, evolve(self.keyed, **columns))

    @property
    def keys(self) -> NDArray[Any]:
        if self.keyed.keys is None:
            return np.argsort(np.argsort(self.keyed.begin, kind="stable"))
        return self.keyed.keys


@define(eq=False)
class Join:
    """Outer spans or causes, row by row with their inner spans or effects."""

    lead: Spans
    follower: Spans
    lead_rows: Ints
    """Rows with the same number here have the same lead."""
    refused: bool = False


def _columns(keyed: Keyed) -> dict[str, NDArray[Any]]:
    columns = {name: getattr(keyed, name) for name in ("begin", "end", "keys", "events", "tracks")}
    return {name: column for name, column in columns.items() if column is not None}


def gather(sources: Sequence[Participant], *roles: Role) -> dict[str, list[Spans]]:
    """The spans in these roles, by series. Order-only clocks have no times to compare."""
    series = defaultdict(list)
    for source in sources:
        parts = defaultdict(list)
        for keyed in source.recording.keyed:
            if keyed.role in roles and not source.recording.clocks[keyed.clock].clock.order_only:
                parts[keyed.series, keyed.role, keyed.clock, keyed.run, *_columns(keyed)].append(keyed)
        for first, *rest in parts.values():
            whole: dict[str, Any] = {
                name: np.concatenate([column, *(getattr(part, name) for part in rest)])
                for name, column in _columns(first).items()
            }
            series[first.series].append(Spans(source, evolve(first, **whole)))
    return series


def pair_keys(leads: NDArray[Any], followers: NDArray[Any]) -> tuple[Ints, Ints]:
    """The rows that go together. A key that several leads have pairs nothing."""
    if not (leads.dtype.kind == followers.dtype.kind == "i"):
        leads, followers = leads.astype(str), followers.astype(str)
    keys, rows, counts = np.unique(leads, return_index=True, return_counts=True)
    positions, found = arrays.find(keys[counts == 1], followers)
    return rows[counts == 1][positions[found]], np.flatnonzero(found)


def join_keys(sources: Sequence[Participant]) -> list[Join]:
    joins: list[Join] = []
    for spans in gather(sources, *_LEADS, *_LEADS.values()).values():
        for follower in spans:
            leads = [lead for lead in spans if lead.keyed.role == _LEADS.get(follower.keyed.role)]
            joins += _join(follower, leads)
    return joins


def _join(follower: Spans, leads: list[Spans]) -> Iterator[Join]:
    own = follower.source

    def nearness(lead: Spans) -> tuple[bool, bool, int]:
        same_run = bool(lead.keyed.run) and lead.keyed.run == follower.keyed.run
        return same_run, lead.source.host == own.host, len(lead.source.folders & own.folders)

    # The nearest source is the run's own. If it lacks a key, another run's record of that key is no help.
    leads = [lead for lead in leads if len({lead.keyed.run, follower.keyed.run} - {""}) < 2]
    best = max(map(nearness, leads), default=None)
    pairs = [(lead, *pair_keys(lead.keys, follower.keys)) for lead in leads if nearness(lead) == best]
    pairs = [pair for pair in pairs if len(pair[1])]
    claimed = np.concatenate([np.empty(0, np.int64), *(rows for _, _, rows in pairs)])
    if len(np.unique(claimed)) < len(claimed):
        labels = " and ".join(dict.fromkeys(lead.source.label for lead, _, _ in pairs))
        own.warn(f"{follower.keyed.series}: {labels} hold the same keys, so none was used; keep runs apart")
        return
    for lead, lead_rows, rows in pairs:
        yield Join(lead.take(lead_rows), follower.take(rows), lead_rows)
