"""Where a viewer should start, if what matters is only a sliver of the timeline."""

from typing import TypeAlias

import numpy as np

from tracemerge.timeline.merged import StartView

from ..relate.placing import PlacedSource
from ..relate.stage import Layout

Span: TypeAlias = tuple[int, int]

_SLIVER = 0.2
_MARGIN = 20  # times shorter than what it surrounds


def start_view(layout: Layout, timeline: Span, part: Span | None, work: Span | None) -> StartView | None:
    """On the first source that asks for it, and else on the devices' `work`."""
    starts, ends = zip(timeline, layout.filter.window, part or timeline, strict=True)
    start, end, chosen = max(starts), min(ends), layout.filter
    # Slices that reach into a window are kept whole, and may stretch the trace as far as before.
    shown = end - start if part or chosen.selection.clip else timeline[1] - timeline[0]
    asked = filter(None, (_asked_by(source, layout) for source in layout.sources))
    views = [view for view in asked if view.window[0] < end and view.window[1] > start]
    if views:
        view = min(views, key=lambda view: view.window)
    elif work and work[1] - work[0] < _SLIVER * shown:
        view = StartView(work)
    else:
        return None
    first, last = view.window
    # The UI ignores a view that reaches beyond the trace, and a selection may end the trace right here.
    margin = (last - first) // _MARGIN if part is None and not (chosen.tests or chosen.fit) else 0
    first, last = max(first - margin, start), min(last + margin, end)
    return StartView((first, last), view.expanded) if first < last else None


def _asked_by(source: PlacedSource, layout: Layout) -> StartView | None:
    if source.recording.focus is None or source.span is None:
        return None
    ((position, _, (row,)),) = source.recording.events.holding(np.array([source.recording.focus]))
    if position not in (batch.position for batch in layout.filter.needed(source)):
        return None
    located = source.located(position)
    if not layout.filter.keeps(located, source.participant.label)[row]:
        return None
    names, track = [], layout.tracks[located.track[row]]
    while track.parent is not None:
        track = layout.tracks[track.parent]
        names.append(track.name)
    return StartView(source.span, names[::-1])
