"""The reading stage: from a plan to sources that are ready to be aligned."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from attrs import evolve, frozen

from tracemerge.clocksync.counters.resets import straighten_clocks
from tracemerge.clocksync.pairing.joins import Joins, join_keys
from tracemerge.clocksync.participant import Participant
from tracemerge.sources import Input
from tracemerge.timeline.errors import InputError, TracemergeError
from tracemerge.timeline.store.batch_file import BatchFile
from tracemerge.timeline.store.recording import Recording

from ..inputs.claims import Claim
from ..inputs.plan import Plan
from ..inputs.walking import Failures
from ..workers.pool import Workers
from .cache import Cache
from .devices import Devices, identify_devices, settle_rates
from .earlier_outputs import restore_sources
from .hosts import assign_hosts
from .matches import add_matches
from .named_clocks import NamedClocks
from .read_job import Outcome, ReadJob
from .scheduling import read_all
from .tied_clocks import tie_clocks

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
    links: Sequence[tuple[int, int, BatchFile]]
    """Arrows between the sources of an earlier output: the causes' source, the effects', and their ids."""
    devices: Devices
    unreadable: Sequence[str]
    warnings: Sequence[str]


def read_sources(plan: Plan, infer: bool, workers: Workers, cache: Cache | None, progress: Progress) -> Read:
    scratch = workers.scratch
    clocks, failures = NamedClocks(plan.clocks, plan.syncs), Failures(plan.keep_going)
    work = [
        ReadJob(_with_clock(claim, clocks), claim.format, scratch, infer, plan.communication)
        for claim in plan.claims
    ]
    claims, recordings = [], []
    for claim, outcome in zip(plan.claims, _read(work, plan, workers, cache, progress), strict=True):
        if isinstance(outcome, Recording):
            claims.append(claim)
            recordings.append(outcome)
        else:
            failures.messages.append(str(outcome))
    if not claims:
        raise TracemergeError(f"no input could be read: {[*plan.unreadable, *failures.messages][0]}")
    unused = _unused_communication(plan, recordings)
    restored = restore_sources(claims, recordings, scratch)
    claims, recordings = [each.claim for each in restored], [each.recording for each in restored]
    clocks.adopt(recordings)
    hosts, default_host = assign_hosts([claim.source.host for claim in claims], recordings)
    sources = [
        Participant(
            index,
            claim.label,
            host,
            recording,
            offset=claim.source.offset,
            folders=_folders_down_to(claim.file.path.parent),
            format=claim.format,
            host_is_stated=bool(claim.stated_host),
            first_of_file=each.first_of_file,
            earlier_placement=each.placement,
        )
        for index, (claim, host, recording, each) in enumerate(
            zip(claims, hosts, recordings, restored, strict=True)
        )
    ]
    for each in restored:
        for use in each.recording.clocks if each.placement else ():
            use.host = each.claim.stated_host or each.clock_host or default_host
    links = [(cause, index, file) for index, each in enumerate(restored) for cause, file in each.arrows_in]
    syncs: list[Participant] = []
    for number, sync in enumerate(plan.syncs, 1):
        label = f"[[sync]] {number}" if sync.path is None else str(sync.path)
        with failures.guarded(label):
            recording = clocks.record(sync, scratch / f"sync{number}")
            # With no host given, a clock that only one host has can only mean that one.
            owners = {s.host for s in sources for use in s.recording.clocks if use.clock.name == sync.clock}
            host = sync.host or (owners.pop() if len(owners) == 1 else default_host)
            syncs.append(Participant(len(sources) + len(syncs), label, host, recording))
    straighten_clocks([*sources, *syncs])
    add_matches(plan.matches, claims, recordings)
    joins = join_keys(sources)
    roaming = {source for source, claim in zip(sources, claims, strict=True) if not claim.source.host}
    devices = identify_devices(sources, joins.found, roaming)
    settle_rates(sources, devices)
    warnings = [*tie_clocks(plan.perfetto_manifests, claims, sources), *unused]
    return Read(claims, sources, syncs, joins, links, devices, failures.messages, warnings)


def _unused_communication(plan: Plan, recordings: Sequence[Recording]) -> list[str]:
    return [
        f"[communication] {glob!r} has no effect: no device work has such a name, or an earlier entry took it"
        for glob, _ in plan.communication.added
        if not any(glob in recording.communication_globs for recording in recordings)
    ]


@lru_cache(maxsize=1)
def _folders_down_to(folder: Path) -> frozenset[str]:
    return frozenset(map(str, (folder, *folder.parents)))


def _with_clock(claim: Claim, clocks: NamedClocks) -> Input:
    return evolve(claim.file, clock=clocks.clock(claim.source.clock) if claim.source.clock else None)


def _read(
    work: Sequence[ReadJob], plan: Plan, workers: Workers, cache: Cache | None, progress: Progress
) -> list[Outcome]:
    outcomes: dict[int, Outcome] = {}
    progress("reading", 0, len(work))
    for index, outcome in read_all(work, workers, cache):
        if isinstance(outcome, InputError) and not plan.keep_going:
            raise outcome
        outcomes[index] = outcome
        progress("reading", len(outcomes), len(work))
    return [outcomes[index] for index in range(len(work))]
