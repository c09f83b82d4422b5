"""The figures of `tracemerge summary`: the tables of `figures.sql`, and notes on what they leave out."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline import SliceRole
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.wording import plural, some

from ..relate.runs import separate_runs
from ..relate.stage import Related
from ..select.stage import Selected
from .causes.blame import Blame
from .causes.stage import Replay
from .database import Database

_TABLES = (
    *("collectives", "ranks", "steps", "devices", "gaps", "operators", "ranges", "kernels"),
    *("calls", "commands", "waves", "stalls", "lines"),
)


class Figures(NamedTuple):
    tables: Mapping[str, pa.Table]
    waiting: pa.Table
    """By rank, and by step or collective."""
    waits_at_start: Mapping[int, int]
    """By collective."""
    notes: list[str]
    is_empty: bool
    """The selection kept nothing."""
    judged_ns: int | None
    has_several_runs: bool


class Replayed(NamedTuple):
    """What the figures need of a replay, which is too large to be kept beside the database."""

    blame: pa.Table
    causes: pa.Table
    took: int | None
    notes: list[str]

    @classmethod
    def of(cls, replay: Replay) -> "Replayed":
        return cls(Blame(replay).table(), replay.table(), replay.took, list(replay.notes()))


def find_figures(database: Database, selected: Selected, replayed: Replayed) -> Figures:
    database.add("blame", replayed.blame)
    database.run_file("figures.sql")
    tables = {name: database.batches(f"FROM figures.{name}").read_all() for name in (*_TABLES, "waiting")}
    tables["causes"], waiting = replayed.causes, tables.pop("waiting")
    took, runs, related = replayed.took, selected.runs, selected.related
    if runs > 1:
        tables["causes"], waiting, took = tables["causes"][:0], waiting[:0], None
    at_start = dict(
        zip(*database.batches("FROM figures.waits_at_start").read_all().to_pydict().values(), strict=True)
    )
    notes = [*_about_sources(related), *_about_figures(tables, len(related.members.event) > 0)]
    if unread := database.batches("FROM figures.unread_instructions").read_all()[0][0].as_py():
        notes.append(f"the stalls lack {plural(unread, 'instruction')}; --detail instructions reads them all")
    if is_empty := bool(related.tracks.all) and not len(database.batches("FROM track LIMIT 1").read_all()):
        notes.append("the selection keeps no event")
    elif not notes and not any(len(table) for name, table in tables.items() if name != "ranks"):
        notes.append("there are no collectives, steps, kernels, calls or thread traces")
    notes += [separate_runs(runs)] if runs > 1 else () if is_empty else replayed.notes
    return Figures(tables, waiting, at_start, notes, is_empty, took, runs > 1)


def _about_sources(related: Related) -> Iterator[str]:
    sources = related.sources
    reasons = {
        "it does not say which slices are work; give the recordings, or merge those to .pftrace": [
            sources[index] for index in related.without_roles
        ],
        "the records have an order but no times": [s for s in sources if s.placement is Placement.ORDER_ONLY],
    }
    for reason, found in reasons.items():
        if found:
            yield f"no times from {some([source.label for source in found], 2)}: {reason}"
    if overruns := sum(len(source.overruns[0]) for source in sources):
        yield (
            f"{plural(overruns, 'kernel is', 'kernels are')} recorded as lasting over many later kernels"
            " of the same stream, which is impossible; each counts only until the next one starts"
        )
    for device in (track for track in related.tracks.all if track.kind is TrackKind.DEVICE):
        profiles = [
            sources[i] for i in device.sources if SliceRole.COMPUTE in sources[i].recording.stated_roles
        ]
        if len(profiles) > 1 and (adrift := [s.label for s in profiles if not s.placement.is_placed]):
            yield f"{some(adrift, 2)} is not aligned, so work that another tool also saw counts twice"
            break


def _about_figures(tables: Mapping[str, pa.Table], has_collectives: bool) -> Iterator[str]:
    if has_collectives:
        ranks = [f"rank {row['rank']}" for row in tables["ranks"].to_pylist() if row["times_last"] is None]
        if ranks:
            yield f"no collective of {some(ranks, 3)} could be matched, so waiting there is unknown"
    elif len(tables["ranks"]) > 1 or "communication" in tables["kernels"]["kind"].to_pylist():
        yield "no collective could be matched between two ranks, so waiting is unknown"
    if unsure := [row["device"] for row in tables["devices"].to_pylist() if row["idle_ns"] is None]:
        yield f"an earlier merge left out much of the work of {some(unsure, 2)}, so idle time is unknown"
