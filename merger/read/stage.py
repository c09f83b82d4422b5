"""The reading stage: from a plan to sources that are ready to be aligned."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from attrs import evolve, frozen

from tracemerge.clocksync.counters.resets import split_at_resets
from tracemerge.clocksync.counters.wraps import undo_wraps
from tracemerge.clocksync.pairing.joins import Joins, join_keys
from tracemerge.clocksync.participant import Participant
from tracemerge.timeline.errors import InputError, TracemergeError
from tracemerge.timeline.store.recording import Recording

from ..inputs.claims import Claim
from ..inputs.plan import Plan
from ..inputs.walking import Failures
from ..workers.pool import Workers
from .cache import Cache
from .devices import Devices, identify_devices, with_device_rates
from .dividing import Links
from .earlier_outputs import Restored, Saved, restore_sources
from .hosts import assign_hosts, with_observed_hosts
from .matches import with_matches
from .named_clocks import named_clock, record_sync, tie_clocks, with_declared_clocks
from .read_job import Outcome, ReadJob
from .scheduling import read_all

Progress: TypeAlias = Callable[[str, int, int], None]


@frozen
class Read:
    """Every source on disk, with all that it left open under a key resolved. No later stage changes them."""

    claims: Sequence[Claim]
    sources: Sequence[Participant]
    """One for each claim."""
    syncs: Sequence[Participant]
    """They take part in alignment like sources, but have no events."""
    joins: Joins
    saved: Mapping[int, Saved]
    """For the sources that come from earlier outputs."""
    links: Sequence[Links]
    """The edges of those that no one recording holds."""
    devices: Devices
    unreadable: Sequence[str]
    warnings: Sequence[str]


def read_sources(plan: Plan, infer: bool, workers: Workers, cache: Cache | None, progress: Progress) -> Read:
    failures = Failures(plan.keep_going)
    claims, recordings = _read_files(plan, infer, workers, cache, progress, failures)
    unused = _unused_communication(plan, recordings)
    restored, links = restore_sources(claims, recordings, workers)
    claims = [each.claim for each in restored]
    saved = {index: each.saved for index, each in enumerate(restored) if each.saved}

    # Which clocks and which host each source has.
    given_hosts = [claim.source.host for claim in claims]
    recordings = with_declared_clocks(plan, [each.recording for each in restored])
    recordings = with_observed_hosts(given_hosts, recordings)
    hosts, default_host = assign_hosts(given_hosts, recordings)
    sources = [
        _participant(i, each, recordings[i], hosts[i], default_host) for i, each in enumerate(restored)
    ]
    syncs = _read_syncs(plan, sources, default_host, workers.scratch, failures)
    rising = split_at_resets(undo_wraps([*sources, *syncs]))
    sources, syncs = rising[: len(sources)], rising[len(sources) :]

    # What one source left open and another knows.
    sources = with_matches(plan.matches, claims, sources)
    joins = join_keys(sources)
    roaming = {source for source in sources if not given_hosts[source.index]}
    devices = identify_devices(sources, joins.found, roaming)
    sources = [with_device_rates(source, devices) for source in sources]
    sources, warnings = tie_clocks(plan.perfetto_manifests, claims, sources)
    joins = joins.with_sources(sources)
    return Read(claims, sources, syncs, joins, saved, links, devices, failures.messages, [*warnings, *unused])


def _read_files(
    plan: Plan, infer: bool, workers: Workers, cache: Cache | None, progress: Progress, failures: Failures
) -> tuple[list[Claim], list[Recording]]:
    """The claims that could be read, and their recordings."""
    jobs = []
    for claim in plan.claims:
        file = evolve(claim.file, clock=named_clock(claim.source.clock, plan) if claim.source.clock else None)
        jobs.append(ReadJob(file, claim.format, workers.scratch, infer, plan.communication))
    outcomes: dict[int, Outcome] = {}
    progress("reading", 0, len(jobs))
    for index, outcome in read_all(jobs, workers, cache):
        if isinstance(outcome, InputError) and not plan.keep_going:
            raise outcome
        outcomes[index] = outcome
        progress("reading", len(outcomes), len(jobs))
    claims, recordings = [], []
    for index, claim in enumerate(plan.claims):
        if isinstance(outcome := outcomes[index], Recording):
            claims.append(claim)
            recordings.append(outcome)
        else:
            failures.messages.append(str(outcome))
    if not claims:
        raise TracemergeError(f"no input could be read: {[*plan.unreadable, *failures.messages][0]}")
    return claims, recordings


def _participant(
    index: int, restored: Restored, recording: Recording, host: str, default_host: str
) -> Participant:
    claim = restored.claim
    if restored.saved:  # all times of an earlier output are on the clock of one host
        clock_host = claim.stated_host or restored.saved.clock_host or default_host
        recording = evolve(recording, clocks=[evolve(use, host=clock_host) for use in recording.clocks])
    return Participant(
        index,
        claim.label,
        host,
        recording,
        offset=claim.source.offset,
        folders=_folders_down_to(claim.file.path.parent),
        format=claim.format,
        host_is_stated=bool(claim.stated_host),
        first_of_file=restored.first_of_file,
        earlier_placement=restored.saved.placement if restored.saved else None,
    )


def _read_syncs(
    plan: Plan, sources: Sequence[Participant], default_host: str, scratch: Path, failures: Failures
) -> list[Participant]:
    syncs: list[Participant] = []
    for number, sync in enumerate(plan.syncs, 1):
        label = f"[[sync]] {number}" if sync.path is None else str(sync.path)
        with failures.guarded(label):
            recording = record_sync(sync, plan, [s.recording for s in sources], scratch / f"sync{number}")
            # With no host given, a clock that only one host has can only mean that one.
            owners = {s.host for s in sources for use in s.recording.clocks if use.clock.name == sync.clock}
            host = sync.host or (owners.pop() if len(owners) == 1 else default_host)
            syncs.append(Participant(len(sources) + len(syncs), label, host, recording))
    return syncs


def _unused_communication(plan: Plan, recordings: Sequence[Recording]) -> list[str]:
    return [
        f"[communication] {glob!r} has no effect: no device work has such a name, or an earlier entry took it"
        for glob, _ in plan.communication.added
        if not any(glob in recording.communication_globs for recording in recordings)
    ]


@lru_cache(maxsize=1)
def _folders_down_to(folder: Path) -> frozenset[str]:
    return frozenset(map(str, (folder, *folder.parents)))
