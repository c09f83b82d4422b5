"""The stretch of time that is left of a run after a selection."""

from collections.abc import Iterator

from ..relate.stage import Layout
from .model import Report


def add_written_span(report: Report, layout: Layout, of_events: tuple[int, int] | None) -> None:
    chosen = layout.filter
    if chosen.has_window and chosen.has_time:
        report.window_ns = [min(max(time, report.start_ns), report.end_ns) for time in chosen.window]
    if (chosen.tests or chosen.fit) and (times := [*(of_events or ()), *_carried_times(layout)]):
        report.written_ns = [min(times), max(times)]


def _carried_times(layout: Layout) -> Iterator[int]:
    window = layout.filter.window
    for source in layout.sources:
        if source.span and source.recording.carried_records and layout.filter.keeps_carried(source):
            start, end = max(source.span[0], window[0]), min(source.span[1], window[1])
            if start <= end:
                yield from (start, end)
