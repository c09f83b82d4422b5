"""Works out the overview and the start view, once and only if an exporter asks for them."""

from functools import cached_property

from tracemerge.timeline.merged import FirstScreen

from ..relate.stage import Layout
from ..workers.pool import Workers
from .collectives import Collectives
from .overview import OverviewRows
from .start_view import start_view


class FirstScreens:
    def __init__(
        self, layout: Layout, collectives: Collectives, workers: Workers, has_overview: bool
    ) -> None:
        self._layout, self._collectives, self._workers = layout, collectives, workers
        self._has_overview = has_overview

    @property
    def has_collectives(self) -> bool:
        return len(self._collectives) > 0

    @cached_property
    def _rows(self) -> OverviewRows | None:
        return OverviewRows(self._layout, self._collectives, self._workers) if self._has_overview else None

    def of(self, timeline: tuple[int, int], part: tuple[int, int] | None) -> FirstScreen:
        """Of a timeline with this start and end, or of one part of it."""
        rows = self._rows
        view = start_view(self._layout, timeline, part, rows.span if rows else None)
        return FirstScreen(rows.within(part) if rows else None, view)
