"""Takes an output that is merged again apart into the sources that it was made of.

Its times are all on one clock, which says nothing of how well each source was placed on that. So each track
states its origin. The events of one origin become a source again, with its host, rank, placement and error.
Roles and facts come back with them, so the output gives the same figures as its inputs did.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from attrs import evolve
from msgspec.structs import replace

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline import Coded, SliceRole
from tracemerge.timeline.arrays import INT64_MIN
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.model.origins import (
    CARRIED_KEY,
    HOST_KEY,
    PART_KEY,
    ROLES_KEY,
    DeviceTime,
    Lacks,
    Origin,
    Part,
)
from tracemerge.timeline.model.roles import WORK, has_role
from tracemerge.timeline.model.tracks import ancestry
from tracemerge.timeline.store.batch_file import unique_path
from tracemerge.timeline.store.event_column import EventColumn
from tracemerge.timeline.store.recorder import LOSS_CATEGORY
from tracemerge.timeline.store.recording import Findings, Recording

from ..inputs.claims import Claim, labelled
from ..inputs.manifest import Source
from ..workers.pool import Workers
from .dividing import Links, divide
from .hosts import UNNAMED_HOST

_MARK = re.compile(rf"\(({Placement.UNALIGNED}|{Placement.ORDER_ONLY})\)")
_RANK = re.compile(r"rank (\d{1,9}) · ")
# We gave these categories ourselves, so they are sure even in an output without roles.
_OUR_CATEGORIES = {
    "wave": SliceRole.WAVE,
    "instruction": SliceRole.INSTRUCTION,
    LOSS_CATEGORY: SliceRole.LOSS,
}


class Saved(NamedTuple):
    """What an earlier output says of one of its sources."""

    output: Path
    """The parts of a split have the same, since they number their collectives together."""
    placement: Placement
    clock_host: str | None
    """The host whose clock the file's times are on, if it has a name."""
    has_roles: bool
    device_times: Mapping[int, DeviceTime]
    """By the recording's track that stated it."""
    lacks: Lacks | None


class Restored(NamedTuple):
    claim: Claim
    recording: Recording
    first_of_file: int
    """The position of the first source that came from its file."""
    saved: Saved | None = None


def restore_sources(
    claims: Sequence[Claim], recordings: Sequence[Recording], workers: Workers
) -> tuple[list[Restored], list[Links]]:
    """Any other recording stays one source. The links are those that no recording holds."""
    sources: list[Restored] = []
    links: list[Links] = []
    for claim, recording, (tick, lacks) in zip(
        claims, recordings, _among_parts(claims, recordings), strict=True
    ):
        first = len(sources)
        if not recording.stated:
            sources.append(Restored(claim, recording, first))
            continue
        restored, own_links = _restored(claim, recording, tick, lacks, first, workers)
        sources += restored
        links += (each._replace(cause=first + each.cause, effect=first + each.effect) for each in own_links)
    if len(sources) > len(claims):
        relabelled = labelled([source.claim for source in sources])
        sources = [source._replace(claim=claim) for source, claim in zip(sources, relabelled, strict=True)]
    return sources, links


def _among_parts(
    claims: Sequence[Claim], recordings: Sequence[Recording]
) -> Iterator[tuple[int, Lacks | None]]:
    """The first tick that is new in each file, and what the given parts of its split lack together.

    A part of a split repeats what reaches into it. That would count twice beside the part before.
    """
    folders = [claim.file.path.parent for claim in claims]
    parts = [Part.from_json(recording.stated.get(PART_KEY)) for recording in recordings]
    present = defaultdict(set)
    for folder, part in zip(folders, parts, strict=True):
        if part:
            present[folder, part.of].add(part.number)
    for folder, part in zip(folders, parts, strict=True):
        if not part:
            yield INT64_MIN, None
            continue
        numbers = present[folder, part.of]
        lacks = Lacks.EVENTS if max(numbers) - min(numbers) >= len(numbers) else Lacks.TIME
        tick = part.start if part.start and part.number - 1 in numbers else INT64_MIN
        yield tick, None if len(numbers) == part.total else lacks


def _restored(
    claim: Claim, whole: Recording, first_new_tick: int, lacks: Lacks | None, first: int, workers: Workers
) -> tuple[list[Restored], list[Links]]:
    has_roles, part = ROLES_KEY in whole.stated, Part.from_json(whole.stated.get(PART_KEY))
    whole = whole if has_roles else _with_sure_roles(whole, workers.scratch)
    of_tracks = _track_origins(whole, claim.label)
    origins, shares_of_track = _sources(whole, of_tracks, claim.label, has_roles)
    divided = divide(whole, shares_of_track, len(origins), first_new_tick, workers)
    operations = max((origin.operations for origin in of_tracks.values()), key=len, default=())
    output = claim.file.path.parent / part.of if part else claim.file.path
    sources, has_losses = [], set[str]()
    for origin, recording, tracks in zip(origins, divided.recordings, divided.tracks, strict=True):
        # A source whose tracks are of several ranks comes back as several, and lost its events once.
        recording = _with_origin(recording, origin, 0 if origin.label in has_losses else origin.lost)
        has_losses.add(origin.label)
        if has_roles:
            ids, numbers = recording.stated_facts(Fact.STEP)
            steps = dict(zip(ids.tolist(), numbers.tolist(), strict=True))
            recording = evolve(
                recording, steps=steps, operations={name: n for n, name in enumerate(operations)}
            )
        label = " ".join(filter(None, [claim.source.label, origin.label]))
        own = evolve(claim, source=Source(claim.source.path, **claim.source.settings() | {"label": label}))
        times = {number: time for track, number in tracks.items() if (time := of_tracks[track].device_time)}
        host = _named(whole.stated.get(HOST_KEY))
        own_lacks = lacks if lacks is Lacks.EVENTS else origin.lacks or lacks
        saved = Saved(
            output, Placement(origin.placement), host, has_roles, times if has_roles else {}, own_lacks
        )
        sources.append(Restored(own if len(origins) > 1 else claim, recording, first, saved))
    return sources, divided.links


def _with_sure_roles(whole: Recording, scratch: Path) -> Recording:
    """For JSON and for outputs of earlier releases. Their reader can only guess which slices are work."""
    roles, stated = EventColumn(unique_path(scratch), "uint8"), set[int]()
    for first, batch in whole.batches():
        guessed, categories = whole.roles.between(first, len(batch)), Coded.from_arrow(batch["category"])
        sure = np.array([_OUR_CATEGORIES.get(name, 0) for name in categories.values], np.uint8)[
            categories.indices
        ]
        role = np.where((sure > 0) | has_role(guessed, WORK), sure, guessed)
        roles.write(first + np.arange(len(role)), role)
        stated.update(np.unique(role).tolist())
    return evolve(whole, roles=roles, stated_roles=stated)


def _track_origins(whole: Recording, label: str) -> dict[int, Origin]:
    stated = {track: Origin.from_json(whole.origins.get(track)) for track, _ in sorted(whole.shown)}
    # The reader adds a track of its own to mark a cut.
    any_stated = next((_bare(origin) for origin in stated.values() if origin), None)
    return {
        track: origin or any_stated or _by_names(label, [each.name for each in ancestry(whole.tracks[track])])
        for track, origin in stated.items()
    }


def _sources(
    whole: Recording, of_tracks: Mapping[int, Origin], label: str, has_roles: bool
) -> tuple[list[Origin], dict[int, list[int]]]:
    """The distinct origins, with that of the carried records first, and the positions of each track's."""
    sharing = {
        track: list(map(_bare, origin.sources if has_roles and origin.sources else [origin]))
        for track, origin in of_tracks.items()
    }
    origins = sorted(
        (origin for own in sharing.values() for origin in own), key=lambda origin: origin.rank or 0
    )
    if whole.carried_records or not origins:
        carried = _bare(Origin.from_json(whole.stated.get(CARRIED_KEY)) or _by_names(label, []))
        origins.insert(0, next((origin for origin in origins if origin.label == carried.label), carried))
    positions = {origin: position for position, origin in enumerate(dict.fromkeys(origins))}
    return list(positions), {track: [positions[origin] for origin in own] for track, own in sharing.items()}


def _bare(origin: Origin) -> Origin:
    """Without what is said of one track only."""
    return replace(origin, sources=(), operations=(), device_time=None)


def _by_names(label: str, names: Sequence[str]) -> Origin:
    """For an output that states no origins. Its tracks' names say something, but give no error."""
    mark, rank = _MARK.search(" ".join(names)), _RANK.match(names[-1]) if names else None
    number = int(rank[1]) if rank else None
    label = " ".join(filter(None, [label, rank and f"rank {number}", mark and mark[0]]))
    return Origin(label, UNNAMED_HOST, number, Placement(mark[1] if mark else "assumed").value, None)


def _with_origin(recording: Recording, origin: Origin, lost: int | None) -> Recording:
    warnings = ["its file was damaged when it was first merged"] if origin.is_damaged else []
    if origin.placement in (Placement.ASSUMED, Placement.UNALIGNED, Placement.ORDER_ONLY):
        warnings.append(f"{origin.placement} since an earlier merge; align its original recording instead")
    clocks = [evolve(use, error_ns=origin.error_ns) for use in recording.clocks]
    recording = evolve(recording, host=_named(origin.host), rank=origin.rank, clocks=clocks)
    return recording.with_findings(Findings(lost=lost, damaged=origin.is_damaged, warnings=warnings))


def _named(host: str | None) -> str | None:
    return None if host == UNNAMED_HOST else host
