"""Operations between ranks. Their slices get the role of communication, and are evidence to align ranks.

A *series* is what one rank runs in the same order as its partners: the collectives of one group, or the
messages to one peer. This module sorts the operations into series by all that a file says about them.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import AnyTrack, Clock, Coded, Recorder, Role
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import communication
from tracemerge.timeline.model.communication import (
    GLOO_PREFIX,
    CommunicationNames,
    is_part,
    operation_name,
    synchronises,
)
from tracemerge.timeline.model.evidence import NO_STEP, Direction, Operations, Pattern, RankGroup
from tracemerge.timeline.model.facts import Fact

from .process_groups import Job, ProcessGroup, gloo_lanes
from .recorded import Recorded

NCCL_RANGE_PREFIX = "nccl:"
# In these libraries, every rank that takes part in an operation runs one slice for it.
_TWO_SIDED = re.compile(rf"(?:void )?(?:{communication.NCCL_KERNEL}|rccl_main_kernel)|{GLOO_PREFIX}")
# In these operations some ranks only give or only take, so their ends say nothing about each other.
_ROOTED = re.compile("broadcast|bcast|reduce|gather|scatter|scan")
_EXCHANGES = ("all_to_all", "dispatch", "combine")
_BATCH, _UNKNOWN = "send_recv", "collective"
_DIRECTIONS = {"send": Direction.SENDS, "recv": Direction.RECEIVES}
_NCCL_RANGE = re.compile(rf"{NCCL_RANGE_PREFIX}_?(\w+)(?: [0-9]+(?:->|<-)([0-9]{{1,9}}))?")
_NO_SEQUENCE = -1


class Collective(NamedTuple):
    """What a reader knows about one rank's part in an operation between ranks."""

    operation: str
    """The producer's word, like `AllReduce` or `all_gather_base`."""
    is_evidence: bool = False
    """The other ranks have a slice for the same operation, which may be matched with this one."""
    is_whole: bool = True
    """The slice is known to be the operation itself, and not just some work that belongs to it."""
    library: str = ""
    """Set for those that run on the host: `Gloo` or `MPI`."""
    is_ring: bool = False
    group: ProcessGroup | None = None
    queue: int = 0
    """Whatever else tells the groups of one rank apart, such as Gloo's thread or MPI's handle."""
    sequence: int | None = None
    """The group's count of its operations."""
    peer: int | None = None
    """The rank that is sent to or received from. Producers count it within the job or within the group."""
    tag: str = ""
    size: str = ""
    """A count or a shape."""
    bytes: int | None = None
    reaches_all: bool | None = None
    """Whether an all-to-all has a share for every rank, if the file says."""
    instruction: str = ""
    """Which instruction of a compiled program it is."""

    @staticmethod
    def named(name: str, names: CommunicationNames) -> "Collective | None":
        """All that the name of a kernel or of Gloo's range says. None if it does not communicate."""
        if (operation := names.operation(name)) is None:
            return None
        is_shared = bool(_TWO_SIDED.match(name)) or operation_name(operation) in _EXCHANGES
        return Collective(
            operation,
            is_evidence=synchronises(operation) or (is_shared and not is_part(operation)),
            library="Gloo" if name.startswith(GLOO_PREFIX) else "",
            is_ring="_RING" in name,
        )

    @staticmethod
    def launched_in(range_name: str) -> "Collective | None":
        """What PyTorch's range around a launch says, as in `nccl:all_to_all` or `nccl:send 0->1`."""
        found = _NCCL_RANGE.match(range_name)
        if not found or found[1] == "coalesced":
            return None
        return Collective(found[1], peer=int(found[2]) if found[2] else None)

    @property
    def direction(self) -> Direction:
        return _DIRECTIONS.get(operation_name(self.operation), Direction.BOTH)


class _Member(NamedTuple):
    event: int
    track: AnyTrack
    begin: int
    end: int
    stated: Collective
    """By the slice itself."""


class _Series(NamedTuple):
    role: Role
    name: str
    group: RankGroup


class _Traits(NamedTuple):
    """A row of `Operations`."""

    kind: int
    synchronises: bool
    pattern: Pattern


class Collectives:
    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._clock = out, clock
        self._members: list[_Member] = []
        self._callers: defaultdict[int, list[tuple[int, int, Collective]]] = defaultdict(list)
        """By track: the begin and end of each range that starts an operation, and what it says of that."""

    def add(self, slices: Recorded, described: Coded[Collective | None]) -> None:
        """Slices that are described by None are passed over."""
        if not len(rows := np.flatnonzero(described.where(bool))):
            return
        slices, own = slices.take(rows), described.take(rows).used()
        sizes = np.array([-1 if not each or each.bytes is None else each.bytes for each in own.values])
        is_sized = sizes[own.indices] >= 0
        self._out.facts(slices.ids[is_sized], Fact.BYTES.of(sizes[own.indices[is_sized]]))
        is_evidence = own.where(lambda each: each and each.is_evidence)
        operations = own.take(~is_evidence).map(lambda each: each.operation if each else "")
        self._out.communication(slices.ids[~is_evidence], operations)
        slices, stated = slices.take(is_evidence), own.take(is_evidence).to_list()
        columns = slices.ids.tolist(), slices.track.to_list(), slices.begin.tolist(), slices.end.tolist()
        self._members += map(_Member, *columns, filter(None, stated))

    def add_callers(self, ranges: Recorded, described: Coded[Collective | None]) -> None:
        """Host ranges that know more about the operation which starts within them than its own slice does."""
        ranges, described = ranges.take(described.where(bool)), described.take(described.where(bool))
        tracks = ranges.track.used().map(self._out.declare).to_list()
        columns = ranges.begin.tolist(), ranges.end.tolist(), filter(None, described.to_list())
        for track, caller in zip(tracks, zip(*columns, strict=True), strict=True):
            self._callers[track].append(caller)

    def events(self) -> Ints:
        return np.array([member.event for member in self._members], np.int64)

    def finish(self, launches: Mapping[int, tuple[int, int]], steps: Mapping[int, int], job: Job) -> None:
        """`launches` has the track and time of each kernel's launch, and `steps` their numbers by begin."""
        if not (members := self._members):
            return
        known = self._with_callers(launches)
        self._out.communication(self.events(), Coded.from_list([each.operation for each in known]))
        lanes = gloo_lanes(Counter(each.queue for each in known if _is_on_gloo_worker(each)), job)
        by_series: defaultdict[_Series, list[int]] = defaultdict(list)
        series_of = lru_cache(maxsize=None)(lambda address: _series(address, job))
        for row, each in enumerate(known):
            lane, group = lanes[each.queue] if _is_on_gloo_worker(each) else (each.queue, each.group)
            by_series[series_of(_address(each, lane, group))].append(row)
        # A kernel may run long after its launch, and belongs to the step that launched it.
        launched = np.array([launches.get(member.event, (0, member.begin))[1] for member in members])
        step_numbers = np.array([NO_STEP, *(steps[begin] for begin in sorted(steps))])
        own_steps = step_numbers[np.searchsorted(sorted(steps), launched, side="right")]
        message_numbers = _message_numbers(known, by_series)
        for series, rows in by_series.items():
            events, tracks, begin, end, stated = zip(*(members[row] for row in rows), strict=True)
            traits = (_traits(own, known[row], series.group) for own, row in zip(stated, rows, strict=True))
            kinds, wait_for_all, patterns = map(np.array, zip(*traits, strict=True))
            keys = np.array([message_numbers.get(row, _shared_number(known[row])) for row in rows])
            self._out.keyed(
                series.role,
                series.name,
                keys if keys.min() >= 0 else None,
                self._clock,
                np.array(begin),
                np.array(end),
                events=events,
                tracks=Coded.from_list(tracks),
                operations=Operations(series.group, kinds, wait_for_all, own_steps[rows], patterns),
            )

    def _with_callers(self, launches: Mapping[int, tuple[int, int]]) -> list[Collective]:
        """What is known of each member, from its slice and from the range that started it."""
        known = [member.stated for member in self._members]
        if not self._callers:
            return known
        callers = {track: sorted(own, key=lambda each: each[0]) for track, own in self._callers.items()}
        begins = {track: np.array([each[0] for each in own]) for track, own in callers.items()}
        unlaunched, seen = [], defaultdict(set)
        for row, member in enumerate(self._members):
            if not _needs_caller(stated := member.stated):
                continue
            start = (self._out.declare(member.track), member.begin) if stated.library else None
            if not (start := start or launches.get(member.event)):
                unlaunched.append(row)
                continue
            track, time = start
            at = int(begins[track].searchsorted(time, side="right")) - 1 if track in begins else -1
            if at >= 0 and time <= callers[track][at][1]:
                begin, _, caller = callers[track][at]
                if stated.library:
                    # Gloo's range begins only after the message has left, and it may have arrived by then.
                    self._members[row] = member._replace(begin=begin)
                known[row] = stated._replace(operation=caller.operation, peer=caller.peer, tag=caller.tag)
            seen[member.track, stated].add(known[row])
        # A kernel that was launched before the recording began is like the others of its name and stream.
        for row in unlaunched:
            if len(alike := seen[self._members[row].track, known[row]]) == 1:
                (known[row],) = alike
        return known


def _needs_caller(stated: Collective) -> bool:
    lacks_peer = stated.direction is not Direction.BOTH and stated.peer is None
    return lacks_peer or operation_name(stated.operation) in (_BATCH, _UNKNOWN)


def _is_on_gloo_worker(known: Collective) -> bool:
    return known.library == "Gloo" and known.direction is Direction.BOTH


def _address(known: Collective, lane: int, group: ProcessGroup | None) -> Collective:
    """The part of it that chooses its series."""
    is_message = known.direction is not Direction.BOTH
    return Collective(
        known.operation,
        library=known.library,
        group=group,
        queue=0 if is_message else lane,
        peer=known.peer if is_message else None,
        tag=known.tag,
    )


def _series(address: Collective, job: Job) -> _Series:
    name, direction = operation_name(address.operation), address.direction
    if not synchronises(address.operation) and _ROOTED.search(name):
        return _Series(Role.EXCHANGE, address.operation, RankGroup())
    stated = address.group and job.completed(address.group)
    group = stated or job.only_group()
    what = "collectives" if direction is Direction.BOTH else "sends and receives"
    # Kernels that name no group are told apart by their streams, and those keep the order of all kinds.
    what = "batches of sends" if stated and name == _BATCH else what
    title = f"{address.library} {what}".lstrip() + (f" with tag {address.tag}" if address.tag else "")
    # Gloo's groups are inferred, which may not succeed on every rank.
    if stated and address.library != "Gloo":
        title += f" of group {stated.name} {stated.members}".rstrip()
    ranks = RankGroup(
        is_certain=group is not None,
        is_named=stated is not None,
        name=stated.name if stated else "",
        title=group.title if group else "",
        size=group.size if group else job.size,
        ranks=group.ranks if group else (),
        choices=() if group else tuple(each.ranks for each in job.groups),
        lane=0 if stated else address.queue,
    )
    if direction is not Direction.BOTH:
        peers = job.peers(address.peer, group)
        is_certain = bool(peers) or (ranks.is_certain and ranks.size == 2)
        ranks = ranks._replace(is_certain=is_certain, direction=direction, peers=peers, choices=())
        ranks = ranks._replace(lane=address.peer or 0)
    return _Series(Role.COLLECTIVE, title, ranks)


def _traits(stated: Collective, known: Collective, group: RankGroup) -> _Traits:
    name, is_pair = operation_name(known.operation), group.is_certain and group.size == 2
    if group.direction is not Direction.BOTH:
        pattern = Pattern.THREADS if known.library == "Gloo" else Pattern.RING
        is_addressed = is_pair or known.peer is not None
        return _Traits(kind_number("message"), False, pattern if is_addressed else Pattern.UNADDRESSED)
    # The kind rests on the slice alone, since a partner's trace may lack the range that launched it.
    # Only an all-reduce is sure to be of one size on all ranks.
    word = operation_name(stated.operation)
    kind = kind_number(word + (stated.size if word == "all_reduce" else "") + stated.instruction)
    if name == _BATCH:
        return _Traits(kind, False, Pattern.EXCHANGE if is_pair else Pattern.UNADDRESSED)
    if name in _EXCHANGES:
        pattern = Pattern.SPARSE if known.reaches_all is False else Pattern.EXCHANGE
        return _Traits(kind, bool(known.reaches_all) and known.is_whole, pattern)
    pattern = Pattern.THREADS if known.library == "Gloo" else Pattern.RING if known.is_ring else Pattern.TREE
    return _Traits(kind, synchronises(known.operation) and known.is_whole, pattern)


def _shared_number(known: Collective) -> int:
    """Each rank counts its own sends and receives, so only a collective's number is the same on all ranks."""
    is_shared = known.direction is Direction.BOTH and operation_name(known.operation) != _BATCH
    return known.sequence if is_shared and known.sequence is not None else _NO_SEQUENCE


def _message_numbers(known: Sequence[Collective], by_series: Mapping[_Series, list[int]]) -> dict[int, int]:
    """By row. If the rank's own count shows that none is missing since the job began, each has its number."""
    counted: defaultdict[str, list[int]] = defaultdict(list)
    for series, rows in by_series.items():
        if series.group.direction is not Direction.BOTH:
            counted[series.group.name] += (known[row].sequence or 0 for row in rows)
    complete = {name for name, own in counted.items() if sorted(own) == list(range(1, len(own) + 1))}

    def numbered() -> Iterator[tuple[int, int]]:
        for series, rows in by_series.items():
            if series.group.peers and series.group.name in complete:
                ordered = sorted(rows, key=lambda row: known[row].sequence or 0)
                yield from zip(ordered, range(len(rows)), strict=True)

    return dict(numbered())


def kind_number(kind: str) -> int:
    """A number for a text that is the same in every source."""
    return zlib.crc32(kind.encode(errors="backslashreplace"))
