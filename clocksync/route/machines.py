"""Decides which sources really share a host's clocks. A name is only a hint: containers repeat them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from attrs import evolve

from tracemerge.timeline import Counter, Device

from ..pairing.pairs import Pairing
from ..participant import Machine, Participant

_Process = list[Participant]


def with_true_machines(
    sources: Sequence[Participant], doubts: Mapping[Participant, str], tools: Sequence[Pairing]
) -> tuple[list[Participant], list[tuple[Participant, str]]]:
    """The sources, each on the machine whose clocks it read, and warnings."""
    warnings = []
    machines = {source: source.machine for source in sources}
    by_host = defaultdict(list)
    for source in sources:
        if source.recording.rank is not None:
            by_host[source.host].append(source)
    is_multi_rank = len({source.recording.rank for source in sources} - {None}) > 1
    for source, doubt in doubts.items():
        if source.host_is_stated or source.recording.rank is None:
            warnings.append((source, f"{doubt}; if they ran on different machines, give each its own `host`"))
    for host, members in by_host.items():
        processes = _processes([source for source in members if not source.host_is_stated])
        is_named = any(source.recording.host for source in members)
        reasons = (doubts[source] for process in processes for source in process if source in doubts)
        reason = next(reasons, None) or (_repeated_device(processes) if is_named else None)
        if reason or (is_multi_rank and not is_named):
            # If one rank is on another machine, the shared name proves nothing for the others either.
            for number, process in enumerate(processes):
                machines |= dict.fromkeys(process, Machine(host, number))
        if reason:
            text = (
                f"ranks that name the host {host!r} are aligned as if on different machines, since {reason}"
            )
            advice = "set `host` if they do share one"
            warnings += [(source, f"{text}; {advice}") for process in processes[1:] for source in process]
    for pairing in tools:
        both = pairing.own.source, pairing.other.source
        for source, partner in (both, both[::-1]):
            if not _says_where(source) and _says_where(partner):
                machines[source] = machines[partner]
    return [evolve(source, true_machine=machines[source]) for source in sources], warnings


def _says_where(source: Participant) -> bool:
    return source.host_is_stated or bool(source.recording.host) or source.recording.rank is not None


def _processes(sources: list[Participant]) -> list[_Process]:
    """The files of one rank are of one process, as in profiling cycles, unless they show otherwise."""

    def are_apart(first: Participant, second: Participant) -> bool:
        if not first.recording.host and first.pids and second.pids and not first.pids & second.pids:
            return True
        spans = first.wall_span, second.wall_span
        if spans[0] is None or spans[1] is None or first.format != second.format:
            return False
        return spans[0][0] < spans[1][1] and spans[1][0] < spans[0][1]

    by_rank: defaultdict[int, list[_Process]] = defaultdict(list)
    for source in sorted(sources, key=lambda source: source.recording.rank or 0):
        known = by_rank[source.recording.rank or 0]
        if home := next((each for each in known if not any(are_apart(source, s) for s in each)), None):
            home.append(source)
        else:
            known.append([source])
    return [process for known in by_rank.values() for process in known]


def _repeated_device(processes: list[_Process]) -> str | None:
    """Ranks of one host seldom share a GPU. Those of several hosts all have a GPU 0."""
    users: dict[Device, tuple[Participant, Device]] = {}
    for process in processes:
        roots = {root for source in process for root in source.recording.roots(without=Counter)}
        devices = [root for root in roots if isinstance(root, Device)]
        if len(devices) != 1:
            continue
        described = next(t for source in process for t in source.recording.tracks if t == devices[0])
        assert isinstance(described, Device)
        first, known = users.setdefault(described, (process[0], described))
        if first is not process[0] and not (known.uuid and known.uuid == described.uuid):
            return f"{first.label} and {process[0].label} both use {known.kind} {known.index}"
    return None
