"""Takes an output that is merged again apart into the sources that it was made of.

Its times are all on one clock, which says nothing of how well each source was placed on that. So each track
states its origin. The tracks of one origin become a source again, with its host, rank, placement and error.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from attrs import evolve

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline.arrays import INT64_MIN
from tracemerge.timeline.model.origins import CARRIED_KEY, HOST_KEY, PART_KEY, Origin, Part
from tracemerge.timeline.model.tracks import ancestry
from tracemerge.timeline.store.batch_file import BatchFile
from tracemerge.timeline.store.recording import Findings, Recording

from ..inputs.claims import Claim, labelled
from ..inputs.manifest import Source
from .dividing import divide
from .hosts import UNNAMED_HOST

_MARK = re.compile(rf"\(({Placement.UNALIGNED}|{Placement.ORDER_ONLY})\)")
_RANK = re.compile(r"rank (\d{1,9}) · ")


class Restored(NamedTuple):
    """A source. Only one from an earlier output has the last three fields."""

    claim: Claim
    recording: Recording
    first_of_file: int
    """The position of the first source that came from its file."""
    placement: Placement | None = None
    clock_host: str | None = None
    """The host whose clock the file's times are on, if it has a name."""
    arrows_in: Sequence[tuple[int, BatchFile]] = ()
    """Causes and effects, after the position of the causes' source."""


def restore_sources(
    claims: Sequence[Claim], recordings: Sequence[Recording], scratch: Path
) -> list[Restored]:
    sources: list[Restored] = []
    for claim, recording, tick in zip(claims, recordings, _first_new_ticks(claims, recordings), strict=True):
        if recording.stated:
            sources += _restored(claim, recording, tick, len(sources), scratch)
        else:
            sources.append(Restored(claim, recording, len(sources)))
    if len(sources) == len(claims):
        return sources
    relabelled = labelled([source.claim for source in sources])
    return [source._replace(claim=claim) for source, claim in zip(sources, relabelled, strict=True)]


def _first_new_ticks(claims: Sequence[Claim], recordings: Sequence[Recording]) -> Iterator[int]:
    """A part of a split repeats what reaches into it. That would count twice beside the part before."""
    folders = [claim.file.path.parent for claim in claims]
    parts = [Part.from_json(recording.stated.get(PART_KEY)) for recording in recordings]
    present = {(folder, part.of, part.number) for folder, part in zip(folders, parts, strict=True) if part}
    for folder, part in zip(folders, parts, strict=True):
        yield (
            part.start if part and part.start and (folder, part.of, part.number - 1) in present else INT64_MIN
        )


def _restored(
    claim: Claim, whole: Recording, first_new_tick: int, first: int, scratch: Path
) -> Iterator[Restored]:
    origins, of_tracks = _origins(whole, claim.label)
    shares = divide(whole, of_tracks, len(origins), first_new_tick, scratch)
    clock_host, has_losses = _named(whole.stated.get(HOST_KEY)), set()
    for origin, (recording, arrows_in) in zip(origins, shares, strict=True):
        # A source whose tracks are of several ranks comes back as several, and lost its events once.
        recording = _with_origin(recording, origin, 0 if origin.label in has_losses else origin.lost)
        has_losses.add(origin.label)
        label = " ".join(filter(None, [claim.source.label, origin.label]))
        own = evolve(claim, source=Source(claim.source.path, **claim.source.settings() | {"label": label}))
        arrows = [(first + share, file) for share, file in arrows_in.items()]
        placement = Placement(origin.placement)
        yield Restored(own if len(origins) > 1 else claim, recording, first, placement, clock_host, arrows)


def _origins(whole: Recording, label: str) -> tuple[list[Origin], dict[int, int]]:
    """The distinct origins, with that of the carried records first, and the position of each track's."""
    stated = {track: Origin.from_json(whole.origins.get(track)) for track, _ in sorted(whole.shown)}
    # The reader adds a track of its own to mark a cut.
    any_stated = next(filter(None, stated.values()), None)
    of_tracks = {
        track: origin or any_stated or _by_names(label, [each.name for each in ancestry(whole.tracks[track])])
        for track, origin in stated.items()
    }
    origins = sorted(dict.fromkeys(of_tracks.values()), key=lambda origin: origin.rank or 0)
    if whole.carried_records or not origins:
        carried = Origin.from_json(whole.stated.get(CARRIED_KEY)) or _by_names(label, [])
        origins.insert(0, next((origin for origin in origins if origin.label == carried.label), carried))
    positions = {origin: position for position, origin in enumerate(dict.fromkeys(origins))}
    return list(positions), {track: positions[origin] for track, origin in of_tracks.items()}


def _by_names(label: str, names: Sequence[str]) -> Origin:
    """For an output that states no origins. Its tracks' names say something, but give no error."""
    mark, rank = _MARK.search(" ".join(names)), _RANK.match(names[-1]) if names else None
    number = int(rank[1]) if rank else None
    label = " ".join(filter(None, [label, rank and f"rank {number}", mark and mark[0]]))
    return Origin(label, UNNAMED_HOST, number, Placement(mark[1] if mark else "assumed").value, None)


def _with_origin(recording: Recording, origin: Origin, lost: int | None) -> Recording:
    warnings = ["its file was damaged when it was first merged"] if origin.is_damaged else []
    if origin.placement in (Placement.ASSUMED, Placement.UNALIGNED, Placement.ORDER_ONLY):
        warnings.append(f"{origin.placement}: an earlier merge left it so; merge the recordings to do better")
    clocks = [evolve(use, error_ns=origin.error_ns) for use in recording.clocks]
    recording = evolve(recording, host=_named(origin.host), rank=origin.rank, clocks=clocks)
    return recording.with_findings(Findings(lost=lost, damaged=origin.is_damaged, warnings=warnings))


def _named(host: str | None) -> str | None:
    return None if host == UNNAMED_HOST else host
