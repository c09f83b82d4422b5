"""Decides which reader gets which files, and under what name."""

import glob
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, cast

from attrs import evolve, frozen

from tracemerge.sources import GroupingReader, Input, Reader
from tracemerge.sources.registry import readers
from tracemerge.timeline.errors import TracemergeError, UsageError, unknown
from tracemerge.timeline.model.communication import CommunicationNames
from tracemerge.timeline.wording import plural

from .claims import Claim, Request, answers_to, detect, labelled, unused_requests
from .ignoring import Ignored, Siblings, copied, head_key, is_named_like, repacked, settings_key
from .lookalikes import NOT_READ, describe, is_earlier_output
from .manifest import AnyInput, ClockSpec, Match, ObservedHost, Source, Sync
from .manifest_file import check_keys, options_for
from .perfetto_manifest import PerfettoManifests, is_perfetto_manifest
from .walking import Candidate, Failures, Reach, Walk

Overrides: TypeAlias = Mapping[str, Mapping[str, Any]]


@frozen
class Plan:
    claims: Sequence[Claim]
    clocks: Mapping[str, ClockSpec]
    syncs: Sequence[Sync]
    matches: Sequence[Match]
    communication: CommunicationNames
    perfetto_manifests: PerfettoManifests
    keep_going: bool
    inputs: Sequence[Path]
    """No output may replace these: sources, manifests, archives, sample files and unreadable files."""
    ignored: Mapping[str, str]
    """The reason for each."""
    unreadable: Sequence[str]
    damage: Sequence[str]
    """Broken archives, and traces that should be there and are not."""
    warnings: Sequence[str]


def make_plan(
    inputs: Iterable[AnyInput],
    overrides: Overrides,
    keep_going: bool,
    scratch: Path,
    targets: Sequence[Path] = (),
) -> Plan:
    """`targets` are the files that will be written."""
    failures = Failures(keep_going)
    walk = Walk(scratch, failures)
    for given in inputs:
        walk.add(given, Reach())
    _shorten_hosts(walk)
    warnings = list(readers().warnings)
    candidates = _distinct(walk, warnings)
    overriding = [_override(pattern, settings, candidates) for pattern, settings in overrides.items()]
    files = {_input(c, scratch): c for c in (_overridden(c, overrides) for c in candidates)}
    copies = repacked({file: candidate.source for file, candidate in files.items()})
    detected: dict[Input, Reader | None] = {}
    manifest_files, heads = [], {}
    for file, candidate in files.items():
        if file in copies:
            continue
        with failures.guarded(file.shown, file.path):
            if is_perfetto_manifest(file):
                manifest_files.append(file)
            else:
                detected[file], heads[file] = _detect(file, candidate, warnings), head_key(file)
        file.forget_head()

    claims, left_over = _claim(detected, files)
    ignored = Ignored(Siblings(f.shown for c in claims for f in c.files), targets)
    for file in left_over:
        with failures.guarded(file.shown, file.path):
            if files[file].named and not detected[file]:
                raise file.error(describe(file).words)
            ignored.add_file(file, detected[file], files[file].source.format)
    for copy, original in copied(claims, heads).items():
        if is_named_like(copy.file, original.file):
            copies |= zip(copy.files, original.files, strict=True)
        else:
            ignored.faults.append(
                f"{copy.file.shown}: has the same bytes as {original.file.shown}, so its events count twice"
            )
    claims = [claim for claim in claims if claim.file not in copies]
    ignored.reasons |= {copy.shown: f"repeats {original.shown}" for copy, original in copies.items()}
    ignored.add_links(walk.dangling)
    ignored.reasons |= dict.fromkeys(walk.special, "is a pipe, a socket or a device; name it to read it")
    _check_result(claims, failures.messages, ignored.reasons)

    requests = [*(evolve(request, overridden_by=overriding) for request in walk.requests), *overriding]
    warnings += unused_requests(requests, claims)
    manifests = PerfettoManifests()
    for file in manifest_files:
        claims = manifests.apply(file, claims)
    sources = [path for claim in claims for path in claim.paths]
    return Plan(
        claims=labelled(claims),
        clocks=walk.clocks,
        syncs=walk.syncs,
        matches=walk.matches,
        communication=CommunicationNames(tuple(walk.communication.items())),
        perfetto_manifests=manifests,
        keep_going=keep_going,
        inputs=[
            *sources,
            *walk.consulted,
            *failures.paths,
            *(file.path for file in (*manifest_files, *copies)),
        ],
        ignored=ignored.reasons,
        unreadable=failures.messages,
        damage=[*walk.damage, *ignored.faults],
        warnings=list(dict.fromkeys([*warnings, *ignored.warnings, *manifests.warnings])),
    )


def _shorten_hosts(walk: Walk) -> None:
    """A recorded host goes by its plain name, unless several machines had that name."""
    hosts = {candidate.source.host for candidate in walk.candidates}
    hosts |= {host for sync in walk.syncs for host in (sync.host, sync.reference_host)}
    marked = [host for host in hosts if isinstance(host, ObservedHost) and host != host.name]
    machines = Counter(host.name for host in marked)
    plain: dict[Any, str] = {host: ObservedHost(host.name) for host in marked if machines[host.name] == 1}

    def shortened(settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: plain.get(value, value) if key == "host" else value for key, value in settings.items()}

    if plain:
        walk.candidates = [
            evolve(c, source=Source(c.source.path, **shortened(c.source.settings()))) for c in walk.candidates
        ]
        walk.requests = [evolve(request, settings=shortened(request.settings)) for request in walk.requests]
        walk.syncs = [
            evolve(
                s,
                host=plain.get(s.host, s.host),
                reference_host=plain.get(s.reference_host, s.reference_host),
            )
            for s in walk.syncs
        ]


def _input(candidate: Candidate, scratch: Path) -> Input:
    return Input(candidate.path.absolute(), candidate.shown, candidate.source.options, scratch=scratch)


def _distinct(walk: Walk, warnings: list[str]) -> list[Candidate]:
    """Each file once, unless it was given with different settings. Naming it outranks finding it."""
    consulted = {path.resolve() for path in walk.consulted}
    by_file = defaultdict(list)
    for candidate in walk.candidates:
        status = candidate.path.stat()
        by_file[(status.st_dev, status.st_ino) if status.st_ino else candidate.path.resolve()].append(
            candidate
        )
    kept: set[Candidate] = set()
    for same in by_file.values():
        chosen = [c for c in same if c.named] or [
            c for c in same if not consulted or c.path.resolve() not in consulted
        ]
        by_settings = {settings_key(c.source): c for c in reversed(chosen)}
        if len(by_settings) < len(chosen) and chosen[0].named:
            warnings.append(f"{chosen[0].shown} was given more than once, and is read once")
        kept.update(by_settings.values())
    return [candidate for candidate in walk.candidates if candidate in kept]


def _override(pattern: str, settings: Mapping[str, Any], candidates: Sequence[Candidate]) -> Request:
    check_keys(settings, settings.get("format"))
    paths = [c.path for c in candidates if answers_to(c.path, c.shown, c.source.label, pattern)]
    if candidates and not paths:
        raise UsageError(unknown("input", pattern, [candidate.shown for candidate in candidates]))
    return Request("all inputs" if pattern == "*" else pattern, Source("", **settings).settings(), paths)


def _overridden(candidate: Candidate, overrides: Overrides) -> Candidate:
    for pattern, settings in overrides.items():
        if answers_to(candidate.path, candidate.shown, candidate.source.label, pattern):
            source = Source(candidate.path, **candidate.source.settings() | {**settings})
            candidate = evolve(candidate, source=source)
            # To give this very file a format is to ask for it, even if it was found in a folder.
            names = (Path(candidate.shown), candidate.path.absolute())
            if (
                "format" in settings
                and Path(pattern).parts
                and any(name.match(glob.escape(pattern)) for name in names)
            ):
                candidate = evolve(candidate, named=True, walked=False)
    return candidate


def _detect(file: Input, candidate: Candidate, warnings: list[str]) -> Reader | None:
    format = candidate.source.format
    if candidate.walked and is_earlier_output(file):
        return None
    if format and candidate.named:
        return readers().named(format)
    return detect(file, format, warnings)


def _claim(
    detected: dict[Input, Reader | None], files: Mapping[Input, Candidate]
) -> tuple[list[Claim], list[Input]]:
    """The sources, and the files that are part of none."""
    leads = _group(detected, files)
    taken = {companion for lead in leads for companion in lead.companions}
    claims, left_over = [], []
    for file, reader in detected.items():
        if reader and file in leads:
            source = files[file].source
            for part in (file, *file.companions):
                part.options = options_for(reader, source.options)
                part.damage = None
                part.forget_head()
            claims.append(Claim(file, reader.name, source))
        elif file not in taken:
            left_over.append(file)
    return claims, left_over


def _group(detected: dict[Input, Reader | None], files: Mapping[Input, Candidate]) -> set[Input]:
    """The files that are passed to a reader. They get their companions here."""
    leads, unclaimed = set(), [file for file, reader in detected.items() if not reader]
    together: defaultdict[tuple[GroupingReader, str | None], list[Input]] = defaultdict(list)
    is_grouping = {name: isinstance(each, GroupingReader) for name, each in readers().by_name.items()}
    # A reader may name the files beside its own that hold the same events in a poorer format.
    repeats = {
        file.path.with_name(name)
        for file, reader in detected.items()
        if reader and hasattr(reader, "repeated_by")
        for name in reader.repeated_by(file)
    }
    for file, reader in detected.items():
        if not reader or (repeats and file.path.with_name(file.name) in repeats):
            continue
        if is_grouping[reader.name]:
            together[cast(GroupingReader, reader), files[file].source.host].append(file)
        else:
            leads.add(file)
    for (grouping, _), own in together.items():
        for lead, *companions in grouping.group(own, unclaimed):
            lead.companions = companions
            leads.add(lead)
            detected[lead] = detected[own[0]]
    return leads


def _check_result(claims: Sequence[Claim], unreadable: Sequence[str], ignored: Mapping[str, str]) -> None:
    if not claims:
        if unreadable:
            raise TracemergeError(f"no input could be read: {unreadable[0]}")
        found = "found no trace"
        if ignored:
            name = min(ignored, key=lambda name: not ignored[name].startswith(NOT_READ))
            found += f" among {plural(len(ignored), 'file')}, such as {name} ({ignored[name]})"
        raise TracemergeError(f"{found}; `tracemerge formats` lists what can be read")
    used = {key for claim in claims for key in claim.file.options}
    for claim in claims:
        for key in sorted(claim.source.options.keys() - used):
            raise UsageError(f"{claim.file.shown}: the {claim.format} reader has no option {key!r}")
