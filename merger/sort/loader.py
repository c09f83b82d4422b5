"""Turns a recorded batch into events of the timeline: placed, selected, and with lanes and arrows."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.timeline import arrays
from tracemerge.timeline.model import arguments, events

from ..analysis.member_arguments import MemberArguments
from ..relate.arrows import Arrows
from ..relate.stage import Layout
from ..workers.pool import Shared
from .lane_table import LaneTable
from .sorter import Span


@frozen(eq=False)
class Loader:
    layout: Shared[Layout]
    lanes: Mapping[int, LaneTable]
    arrows: Arrows
    members: MemberArguments

    def load(self, index: int, position: int, span: Span) -> pa.RecordBatch:
        """The events of a source's batch that begin in the span."""
        layout = self.layout.get()
        source, chosen = layout.sources[index], layout.filter
        _, batch, kind, track, begin, end = located = source.located(position)
        is_wanted = chosen.keeps(located, source.participant.label) & (begin >= span[0]) & (begin <= span[1])
        count, rows = len(kind), np.flatnonzero(is_wanted)
        if chosen.selection.args:
            args, carried = self.members.added_to(batch["args"], index, located.first), batch["carried"]
        else:
            args, carried = arguments.no_arguments(count), arrays.empty_binaries(count)
        leaving, entering = self.arrows.of_batch(index, position, count)
        batch = events.replace(
            batch,
            events.PLACED,
            kind=kind,
            track=track,
            begin=begin,
            end=end,
            args=args,
            carried=carried,
            source=np.full(count, index, np.int32),
            lane=self.lanes[index].of_batch(index, position, count),
            tie=self.arrows.ties(track, begin),
            arrows_out=leaving,
            arrows_in=entering,
            facts=arrays.lists(np.zeros(count + 1, np.int32), arrays.to_arrow(np.empty(0, np.int64))),
        )
        # They are being copied anyway, so the merge need not copy them again to sort them.
        return batch if len(rows) == count else events.take(batch, rows[arrays.stable_order(begin[rows])])


def load(loader: Shared[Loader], index: int, position: int, span: Span) -> pa.RecordBatch:
    return loader.get().load(index, position, span)
