"""Adds up the waiting in collectives: for each collective, each rank and each step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, Role, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.evidence import NO_STEP

from ...relate.placing import PlacedSource
from ...relate.stage import Layout
from ..collectives import NOBODY, Collectives
from .steps import Steps
from .tables import COLLECTIVES, RANKS, STEPS, table_of
from .wait_grid import WaitGrid, wait_grid

_FIRST_INPUT = 2**62


class Waits:
    """Only selected members wait. The rank that they wait for is named even if it is not selected.

    The waits of a rank that is in no collective are unknown, and so null.
    """

    def __init__(self, layout: Layout, collectives: Collectives, steps: Sequence[Steps]) -> None:
        self._layout, self._collectives, self._steps = layout, collectives, steps
        self._labels = arrays.strings([source.participant.label for source in layout.sources])
        members = self._members = collectives.members
        self._waited = np.where(members.is_selected, members.wait, 0)
        self._totals = _sums(members.collective, self._waited, len(collectives))
        self._is_shown = np.bincount(members.collective[members.is_selected], minlength=len(collectives)) > 0
        blamed = np.flatnonzero(self._is_shown & (collectives.last != NOBODY))
        self._is_last = np.zeros(len(self._waited), bool)
        self._is_last[collectives.last[blamed]] = True
        self._caused = np.where(self._is_last, self._totals[members.collective], 0)
        self._party = _parties(members.rank, members.source)
        self._rows_of_party = {int(self._party[rows[0]]): rows for rows in groups(self._party)}
        self._step = self._step_numbers()

    def collective_table(self) -> pa.Table:
        collectives, members, ids = self._collectives, self._members, np.flatnonzero(self._is_shown)
        ends, longest = np.zeros((2, len(collectives)), np.int64)
        np.maximum.at(ends, members.collective, members.end)
        np.maximum.at(longest, members.collective, self._waited)
        steps, last_ranks = self._step[collectives.offsets[1:] - 1][ids], collectives.last_rank[ids]
        last = collectives.last[ids]
        columns = {
            "id": ids,
            "ts": collectives.begin[ids],
            "dur_ns": (ends - collectives.begin)[ids],
            "kind": arrays.strings(collectives.kind.values).take(collectives.kind.indices[ids]),
            "step": pa.array(steps, mask=steps == NO_STEP),
            "members": np.diff(collectives.offsets)[ids],
            "last_rank": pa.array(last_ranks, mask=last_ranks == NOBODY),
            "last_input": self._labels.take(pa.array(members.source[last], mask=last == NOBODY)),
            "wait_ns": self._totals[ids],
            "max_wait_ns": longest[ids],
        }
        return pa.table(columns, COLLECTIVES)

    def rank_table(self, selected_ranks: set[int]) -> pa.Table:
        hosts = {track.rank: track.host for track in reversed(self._layout.tracks)}
        lengths = {steps.rank: (steps.end - steps.begin)[steps.is_selected] for steps in self._steps}
        rows = []
        for rank in sorted(selected_ranks.union(self._members.rank[self._is_last].tolist()) - {NOBODY}):
            own, own_steps = self._rows_of(rank), lengths.get(rank, ())
            rows.append(
                {
                    "rank": rank,
                    "host": hosts.get(rank),
                    "collectives": int(self._members.is_selected[own].sum()),
                    "steps": len(own_steps),
                    "mean_step_ns": round(np.mean(own_steps)) if len(own_steps) else None,
                }
            )
            if len(own):
                rows[-1]["times_last"] = int(self._is_last[own].sum())
                rows[-1]["caused_wait_ns"] = int(self._caused[own].sum())
            if rank in selected_ranks and len(own):
                rows[-1]["wait_ns"] = int(self._waited[own].sum())
        return table_of(RANKS, rows)

    def step_table(self) -> pa.Table:
        parts = [STEPS.empty_table()]
        for steps in self._steps:
            own, count = self._rows_of(steps.rank, steps.source), len(steps.number)
            is_unknown = np.full(count, not len(own))
            order = np.argsort(steps.number, kind="stable")
            at, is_in_step = arrays.find(steps.number[order], self._step[own])
            own, row = own[is_in_step], order[at[is_in_step]]
            columns: dict[str, Any] = {
                "step": steps.number,
                "rank": pa.repeat(pa.scalar(None if steps.rank == NOBODY else steps.rank, pa.int64()), count),
                "input": pa.repeat(self._labels[steps.source], count),
                "name": pa.repeat(steps.name, count),
                "ts": steps.begin,
                "dur_ns": steps.end - steps.begin,
                "wait_ns": pa.array(_sums(row, self._waited[own], count), mask=is_unknown),
                "caused_wait_ns": pa.array(_sums(row, self._caused[own], count), mask=is_unknown),
            }
            parts.append(pa.table(columns, STEPS).filter(steps.is_selected))
        return (
            pa.concat_tables(parts).sort_by([("step", "ascending"), ("rank", "ascending")]).combine_chunks()
        )

    def grid(self) -> WaitGrid | None:
        members = self._members
        shown: Mask = members.is_selected | self._is_last
        in_steps = shown & (self._step != NO_STEP)
        unit, number = "collective", members.collective
        if len(np.unique(self._step[in_steps])) > 1:
            unit, number, shown = "step", self._step, in_steps
        if not shown.any():
            return None
        parties, row = np.unique(self._party[shown], return_inverse=True)
        who = Coded([self._name(party) for party in parties.tolist()], row)
        return wait_grid(unit, who, number[shown], self._waited[shown], self._caused[shown])

    def _name(self, party: int) -> str:
        return f"rank {party}" if party < _FIRST_INPUT else str(self._labels[party - _FIRST_INPUT].as_py())

    def _rows_of(self, rank: int, source: int = NOBODY) -> Ints:
        return self._rows_of_party.get(int(_parties(rank, source)), np.empty(0, np.int64))

    def _step_numbers(self) -> Ints:
        """For each member. A kernel may run a step after its launch, so the reader's word comes first."""
        members = self._members
        numbers = np.full(len(members.rank), NO_STEP)
        for steps in self._steps:
            own = self._rows_of(steps.rank, steps.source)
            numbers[own] = np.append(steps.number, NO_STEP)[steps.at(members.begin[own])]
        for own in groups(members.source):
            events, launched = _steps_of_launches(self._layout.sources[members.source[own[0]]])
            at, is_known = arrays.find(events, members.event[own])
            numbers[own[is_known]] = launched[at[is_known]]
        return numbers


def _parties(rank: Ints | int, source: Ints | int) -> Ints:
    """A number for each rank. An input that states no rank stands for one of its own."""
    return np.where(rank == NOBODY, np.add(source, _FIRST_INPUT, dtype=np.int64), rank)


def _steps_of_launches(source: PlacedSource) -> tuple[Ints, Ints]:
    """The ids of the source's collective events that have a step, in order, and those steps."""
    file, events, steps = source.recording.keyed, [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for heading in file.headings:
        for keyed in file.parts(heading) if heading.role is Role.COLLECTIVE else ():
            if keyed.events is not None and keyed.steps is not None:
                events.append(keyed.events[keyed.steps != NO_STEP])
                steps.append(keyed.steps[keyed.steps != NO_STEP])
    order = np.argsort(np.concatenate(events))
    return np.concatenate(events)[order], np.concatenate(steps)[order]


def _sums(groups: Ints, values: Ints, count: int) -> Ints:
    sums = np.zeros(count, np.int64)
    np.add.at(sums, groups, values)
    return sums
