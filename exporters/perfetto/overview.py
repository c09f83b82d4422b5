"""The overview's slices, and what ties the members of a collective to each other and to those slices.

The overview has packet sequences of its own, by which our reader leaves it out. It is small, so its times are
absolute and it is written ahead of the events.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Kind, Timeline, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.merged import NO_BLAME, NO_TARGETS, Blame, Overview, Targets
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.derived import COLLECTIVE, OVERVIEW_CATEGORY
from tracemerge.timeline.model.events import column
from tracemerge.timeline.wire import encoding, wire
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import TRACE_PACKET, Event, Packet

from .header import CLOCK_IDS, Machines, envelope, packet, primary_clock
from .track_events import Interning, begins


class OverviewArrows:
    """From a wait to the member of the collective that came last, and from the critical path to its slices.

    Each has an id of its own, or Perfetto would chain them.
    """

    def __init__(self, overview: Overview | None, machines: Machines) -> None:
        blame, targets = NO_BLAME, NO_TARGETS
        if overview:
            machine = machines.of_track[column(overview.slices, "track")]
            rows = np.flatnonzero(machine[overview.blame.row] == machines.of_track[overview.blame.owner])
            rows = rows[arrays.stable_order(overview.blame.collective[rows])]
            blame = Blame(*(values[rows] for values in overview.blame))
            rows = np.flatnonzero(machine[overview.targets.row] == machines.of_track[overview.targets.track])
            rows = rows[arrays.stable_order(overview.targets.begin[rows])]
            targets = Targets(*(values[rows] for values in overview.targets))
        self._blame, self._targets = blame, targets

    def leaving(self, rows: Ints) -> pa.ListArray:
        """The arrows of these slices of the overview."""
        has_arrow = np.isin(rows, np.append(self._blame.row, self._targets.row))
        return arrays.lists(arrays.offsets_of(has_arrow), arrays.to_arrow(_arrow_ids(rows[has_arrow])))

    def target_fields(self, batch: pa.RecordBatch) -> list[Column]:
        """The field that ends the arrows from the critical path."""
        targets, begin = self._targets, column(batch, "begin")
        first, stop = (np.searchsorted(begin, targets.begin, side) for side in ("left", "right"))
        rows, target = arrays.ranges(first, stop - first), np.repeat(np.arange(len(first)), stop - first)
        is_it = column(batch, "track")[rows] == targets.track[target]
        is_it &= column(batch, "end")[rows] == targets.end[target]
        if not is_it.any():
            return []
        order = np.flatnonzero(is_it)[arrays.stable_order(rows[is_it])]
        ids = encoding.fixed64s(Event.TERMINATING_FLOW_IDS, _arrow_ids(targets.row[target[order]]) + 1)
        return [ids.grouped(arrays.offsets_of(np.bincount(rows[order], minlength=len(batch))))]

    def member_fields(self, batch: pa.RecordBatch, is_carrying: Mask) -> list[Column]:
        """The fields that give a collective's members one colour, and that end the arrows at the last one.

        Events that `is_carrying` marks came from a Perfetto input, and have their colour already.
        """
        collective, is_member = arguments.numbers(batch["args"], COLLECTIVE)
        is_member &= ~is_carrying
        if not is_member.any():
            return []
        collective, blame = collective[is_member], self._blame
        fields = [encoding.numbers(Event.CORRELATION_ID, collective).spread(is_member)]
        first, stop = (np.searchsorted(blame.collective, collective, side) for side in ("left", "right"))
        is_late = np.append(blame.begin, -1)[first] == column(batch, "begin")[is_member]
        counts = np.zeros(len(batch), np.int64)
        counts[is_member] = (stop - first) * is_late
        if counts.any():
            ids = _arrow_ids(blame.row[arrays.ranges(first, counts[is_member])]) + 1
            fields.append(
                encoding.fixed64s(Event.TERMINATING_FLOW_IDS, ids).grouped(arrays.offsets_of(counts))
            )
        return fields


def _arrow_ids(rows: Ints) -> Ints:
    return rows.astype(np.int64) + schema.FIRST_OVERVIEW_FLOW


def overview_packets(
    overview: Overview, timeline: Timeline, machines: Machines, arrows: OverviewArrows
) -> Iterator[pa.BinaryArray]:
    of_rows = machines.of_track[column(overview.slices, "track")]
    for machine in np.unique(of_rows).tolist():
        rows = np.flatnonzero(of_rows == machine)
        slices, interning = overview.slices.take(arrays.to_arrow(rows)), Interning()
        uuid = column(slices, "track").astype(np.int64) + 1
        events = begins(_as_events(slices, arrows.leaving(rows)), uuid, [], interning)
        own = envelope(machine, schema.OVERVIEW_SEQUENCES.start)
        cleared = packet(sequence_flags=schema.STATE_CLEARED) + own
        yield arrays.binaries([wire.message_field(TRACE_PACKET, cleared)])
        yield from interning.take_new(own)
        # Each end comes before the next begin, which may have the same time.
        in_turn = np.arange(2 * len(rows)).reshape(2, -1).T.ravel()
        times = np.concatenate([column(slices, "begin"), column(slices, "end")])[in_turn]
        clock_id = np.full(len(times), CLOCK_IDS[primary_clock(timeline)])
        timestamps = encoding.numbers(Packet.TIMESTAMP, times)
        yield events.with_ends(uuid, in_turn).packets(own, clock_id, timestamps)


def _as_events(slices: pa.RecordBatch, arrows: pa.ListArray) -> pa.RecordBatch:
    count = len(slices)
    columns = {
        "kind": arrays.to_arrow(np.full(count, Kind.SLICE, np.uint8)),
        "role": arrays.to_arrow(np.zeros(count, np.uint8)),
        "category": arrays.coded(np.zeros(count, np.int32), arrays.strings([OVERVIEW_CATEGORY])),
        "name": slices["name"],
        "args": slices["args"],
        "arrows_out": arrows,
        "arrows_in": arrays.lists(np.zeros(count + 1, np.int32), arrows.values[:0]),
    }
    return pa.record_batch(columns)
