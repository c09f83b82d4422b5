"""Points out the settings that turned out to do nothing once the sources were read."""

from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import fields

from tracemerge.clocksync.participant import Node, Participant
from tracemerge.timeline.model.clocks import HOST_CLOCKS
from tracemerge.timeline.wording import some

from ..inputs.manifest import Sync
from ..inputs.plan import Plan
from ..read.stage import Read


def unused_settings(plan: Plan, read: Read) -> list[str]:
    return [
        *_source_keys(read),
        *_sync_columns(plan.syncs),
        *_loose_syncs(read),
    ]


def _source_keys(read: Read) -> Iterator[str]:
    """One source with no times among others that have them is no mistake, as with a folder's `clock`."""
    untimed: dict[tuple[str, object], list[str]] = {}
    heeded = set()
    for claim, source in zip(read.claims, read.sources, strict=True):
        shown = [use for use in source.recording.clocks if use.span]
        takes = {"offset": bool(shown), "clock": any(not use.clock.order_only for use in shown)}
        for key, value in claim.source.settings().items():
            if takes.get(key):
                heeded.add((key, value))
            elif key in takes:
                untimed.setdefault((key, value), []).append(claim.label)
    for (key, value), labels in untimed.items():
        if (key, value) not in heeded:
            yield f"`{key}`, set for {some(labels)}, has no effect: there is no event with a time in it"


def _sync_columns(syncs: Sequence[Sync]) -> Iterator[str]:
    columns = (fields(Sync).ticks, fields(Sync).before, fields(Sync).after)
    for number, sync in enumerate(syncs, 1):
        for column in columns if sync.samples is not None else ():
            if getattr(sync, column.name) != column.default:
                why = "it names a column of `path`, and `samples` were given"
                yield f"`{column.name}` of [[sync]] {number} has no effect: {why}"


def _nodes(source: Participant) -> list[Node]:
    return [source.node(clock) for clock in range(len(source.recording.clocks))]


def _loose_syncs(read: Read) -> Iterator[str]:
    """A sync must lead from the sources' clocks to another of them, or to a clock of their hosts."""
    known = {node for source in read.sources for node in _nodes(source)}
    hosts = {node.host for node in known}
    mentions = Counter(node for sync in read.syncs for node in _nodes(sync))
    reached = set(known)
    for _ in read.syncs:
        for sync in read.syncs:
            if reached.intersection(_nodes(sync)):
                reached.update(_nodes(sync))
    for sync in read.syncs:
        for node in _nodes(sync):
            is_of_a_host = node.name in HOST_CLOCKS and node.host in hosts
            if node not in reached or not (node in known or is_of_a_host or mentions[node] > 1):
                those = some(sorted({f"{each.name!r} of {each.host}" for each in known}))
                why = f"no source is on the clock {node.name!r} of {node.host}; they are on {those or 'none'}"
                yield f"{sync.label} has no effect: {why}"
                break
