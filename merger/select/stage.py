"""The select stage. It decides once which events are kept, and every later stage looks that up."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
from attrs import Factory, frozen

from tracemerge.timeline.arrays import Code, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.store.batch_file import unique_path
from tracemerge.timeline.store.event_column import EventColumn
from tracemerge.timeline.store.recording import LINKS_AT_ONCE

from ..read.dividing import Links
from ..relate.edges import Edges, edges_of
from ..relate.intervals import Intervals
from ..relate.placing import TASK_EVENTS, Events, Outline
from ..relate.stage import Related
from ..workers.pool import packed
from .filtering import MIN_DURATION, Filter
from .fitting import Fit, LeftOut
from .selection import Selection


class Verdict(Code):
    LEFT_OUT = 0
    DETAIL = 1
    """Left out only for being small, by `--fit` or `--min-duration`. It counts for its device's time."""
    KEPT = 2


@frozen(eq=False)
class Selected:
    related: Related
    selection: Selection
    window: tuple[int, int]
    """From the first to the last time that is chosen."""
    verdicts: Sequence[EventColumn] | None
    """For each source. None if everything is kept."""
    outlines: Sequence[Sequence[Outline]]
    """For each source, its batches that may have kept events."""
    keeps_carried: Sequence[bool]
    """For each source, whether the records that we do not model are kept."""
    left_out_to_fit: Sequence[LeftOut] = ()
    chosen_times: Mapping[int | None, Sequence[Intervals]] = Factory(dict)
    """By rank, what each of `--step` and `--around` chose. Empty if neither is given."""

    def verdict(self, events: Events) -> Ints:
        if self.verdicts is None:
            return events.exists * np.uint8(Verdict.KEPT)
        return self.verdicts[events.source].take(events.id)

    def keeps(self, events: Events) -> Mask:
        return events.exists if self.verdicts is None else self.verdict(events) == Verdict.KEPT

    def verdict_of_ids(self, source: Ints, event: Ints) -> Ints:
        """For events of any sources, which must exist."""
        verdict = np.full(len(event), Verdict.KEPT)
        if self.verdicts:
            for rows in groups(source):
                verdict[rows] = self.verdicts[source[rows[0]]].take(event[rows])
        return verdict

    @property
    def runs(self) -> int:
        """Of how many separate runs it has steps."""
        steps = self.related.steps
        return len(
            np.unique(
                self.related.run_of_steps[self.verdict_of_ids(steps.source, steps.event) > Verdict.LEFT_OUT]
            )
        )

    def batches(self, source: int) -> Iterator[tuple[Outline, Events, Mask]]:
        """The source's batches that have kept events, and which those are."""
        for outline in self.outlines[source]:
            events = self.related.sources[source].batch(outline.position)
            if (kept := self.keeps(events)).any():
                yield outline, events, kept

    def edges(self, links: Links) -> Iterator[Edges]:
        """Those whose two ends are kept."""
        for causes, effects in links.file.column_blocks(LINKS_AT_ONCE):
            if self.verdicts:
                verdicts = self.verdicts[links.cause].take(causes), self.verdicts[links.effect].take(effects)
                is_kept = np.minimum(*verdicts) == Verdict.KEPT
                causes, effects = causes[is_kept], effects[is_kept]
            yield edges_of(links, causes, effects, self.related.sources, self.related.tracks)

    def tasks(self, key_of_track: Ints) -> list[list[int]]:
        """Packs the sources into tasks. Sources that have events on tracks with one key share a task.

        A track with a negative key does not count, and a source with only such tracks is in no task.
        """
        leaders: dict[int, int] = {}
        first_with_key: dict[int, int] = {}

        def leader(index: int) -> int:
            while leaders[index] != index:
                leaders[index] = leaders[leaders[index]]
                index = leaders[index]
            return index

        for source in self.related.sources:
            keys = key_of_track[source.shown_tracks]
            for key in set(keys[keys >= 0].tolist()):
                leaders.setdefault(source.index, source.index)
                leaders[leader(source.index)] = leader(first_with_key.setdefault(key, source.index))
        together = defaultdict(list)
        for index in leaders:
            together[leader(index)].append(index)
        weighed = ((own, sum(self.related.sources[i].weight for i in own)) for own in together.values())
        return [list(chain.from_iterable(pack)) for pack in packed(weighed, TASK_EVENTS)]


def select(related: Related, chosen: Filter) -> Selected:
    selection, sources = chosen.selection, related.sources
    must_fit = selection.fit and sum(source.recording.events.rows for source in sources) > selection.fit
    fit = Fit(selection.fit, related) if selection.fit and must_fit else None
    carried = list(map(chosen.keeps_carried, sources))
    if not (chosen.tests or fit):
        return Selected(
            related, selection, chosen.window, None, [source.outlines for source in sources], carried
        )
    outlines = [list(filter(chosen.may_keep_any, source.outlines)) for source in sources]
    verdicts = [EventColumn(unique_path(related.scratch), "uint8") for _ in sources]
    for source in sources:
        for outline in outlines[source.index]:
            events = source.batch(outline.position)
            verdict = events.exists * np.uint8(Verdict.KEPT)
            for option, passes in chosen.tests.items():
                failed = Verdict.DETAIL if option == MIN_DURATION else Verdict.LEFT_OUT
                verdict = np.where(passes(events), verdict, np.minimum(verdict, np.uint8(failed)))
            verdicts[source.index].write(events.id, verdict)
            if fit:
                fit.add(events, verdict == Verdict.KEPT)
    for index, ids in fit.dropped() if fit else ():
        verdicts[index].write(ids, Verdict.DETAIL)
    ranks = {track.rank for track in related.tracks.all} if selection.step or selection.around else ()
    times = {rank: list(chosen.chosen_times(rank).values()) for rank in ranks}
    return Selected(
        related, selection, chosen.window, verdicts, outlines, carried, fit.left_out if fit else (), times
    )
