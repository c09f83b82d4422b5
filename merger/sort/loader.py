"""Turns a recorded batch into events of the timeline: placed, selected, and with lanes, arrows and facts."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.timeline import arrays
from tracemerge.timeline.model import arguments, events
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.store.batch_file import joined
from tracemerge.timeline.store.event_column import EventColumn

from ..select.arrows import Arrows, End, lists_by_row
from ..select.stage import Selected
from ..workers.pool import Shared
from .provenance import Derived
from .sorter import Span


@frozen(eq=False)
class Loader:
    selected: Shared[Selected]
    lanes: Mapping[int, EventColumn]
    arrows: Arrows
    derived: Derived

    def load(self, source: int, position: int, span: Span) -> pa.RecordBatch:
        """The events of a source's batch that begin in the span."""
        selected = self.selected.get()
        own = selected.related.sources[source].batch(position)
        count, rows = (
            len(own.id),
            np.flatnonzero(selected.keeps(own) & (own.begin >= span[0]) & (own.begin <= span[1])),
        )
        if selected.selection.args:
            args, carried = self.derived.arguments(own), own.batch["carried"]
        else:
            args, carried = arguments.no_arguments(count), arrays.empty_binaries(count)
        row, end, edge = self.arrows.of_batch(source, position)
        facts = self.derived.facts(own)
        for which, fact in ((End.UNDRAWN_CAUSE, Fact.WAIT_CAUSE), (End.UNDRAWN_EFFECT, Fact.WAIT_EFFECT)):
            facts.append((row[end == which], fact.of(edge[end == which])))
        fact_rows, fact_values = joined(facts)
        batch = events.replace(
            own.batch,
            events.PLACED,
            kind=own.kind,
            role=own.role,
            track=own.track,
            begin=own.begin,
            end=own.end,
            args=args,
            carried=carried,
            source=np.full(count, source, np.int32),
            lane=self.lanes[source].between(selected.related.first_ids[source] + own.id[0], count),
            tie=self.arrows.ties(own.track, own.begin),
            arrows_out=lists_by_row(row[end == End.ARROW_OUT], edge[end == End.ARROW_OUT], count),
            arrows_in=lists_by_row(row[end == End.ARROW_IN], edge[end == End.ARROW_IN], count),
            facts=lists_by_row(fact_rows, fact_values, count),
        )
        # They are being copied anyway, so the merge need not copy them again to sort them.
        return batch if len(rows) == count else events.take(batch, rows[arrays.stable_order(own.begin[rows])])


def load(loader: Shared[Loader], source: int, position: int, span: Span) -> pa.RecordBatch:
    return loader.get().load(source, position, span)
