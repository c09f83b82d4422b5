"""Operations between ranks. Their slices get the role of communication, and are evidence to align ranks."""

import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from tracemerge.timeline import AnyTrack, Clock, Coded, Recorder, Role
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import communication
from tracemerge.timeline.model.communication import GLOO_PREFIX, CommunicationNames, is_part, synchronises
from tracemerge.timeline.model.evidence import NO_STEP, Direction, Operations, RankGroup

from .recorded import Recorded

# In these libraries, every rank that takes part in an operation runs one slice for it.
_TWO_SIDED = re.compile(rf"(?:void )?(?:{communication.NCCL_KERNEL}|rccl_main_kernel)|{GLOO_PREFIX}")
# In these operations some ranks only give or only take, so their ends say nothing about each other.
_ROOTED = re.compile("broadcast|reduce|gather|scatter")
_DIRECTIONS = {"send": Direction.SENDS, "recv": Direction.RECEIVES}
_NO_SEQUENCE = -1


class Collective(NamedTuple):
    """What a reader knows about one rank's part in an operation between ranks."""

    operation: str
    """The producer's word, like `AllReduce` or `all_gather_base`."""
    is_evidence: bool = False
    """The other ranks have a slice for the same operation, which may be matched with this one."""
    is_whole: bool = True
    """The slice is known to be the operation itself, and not just some work that belongs to it."""
    is_gloo: bool = False
    group: str | None = None
    members: str = ""
    """The ranks of the group, as the producer lists them."""
    is_pair: bool = False
    """The group has two ranks."""
    sequence: int | None = None
    """The group's count of its operations."""
    peer: int | None = None
    """The rank that is sent to or received from."""
    size: str = ""
    """A count or a shape."""
    instruction: str = ""
    """Which instruction of a compiled program it is."""

    @staticmethod
    def named(name: str, names: CommunicationNames) -> "Collective | None":
        """All that the name of a kernel or of Gloo's range says. None if it does not communicate."""
        if (operation := names.operation(name)) is None:
            return None
        is_evidence = synchronises(operation) or (bool(_TWO_SIDED.match(name)) and not is_part(operation))
        return Collective(operation, is_evidence, is_gloo=name.startswith(GLOO_PREFIX))

    @property
    def direction(self) -> Direction:
        return _DIRECTIONS.get(_plain(self.operation), Direction.BOTH)


_Series: TypeAlias = tuple[Role, str, RankGroup]


class _Member(NamedTuple):
    event: int
    track: AnyTrack
    begin: int
    end: int
    sequence: int
    kind: int
    synchronises: bool


class Collectives:
    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._clock = out, clock
        self._series: defaultdict[_Series, list[_Member]] = defaultdict(list)

    def add(self, slices: Recorded, described: Coded[Collective | None]) -> None:
        """Slices that are described by None are passed over."""
        if not len(rows := np.flatnonzero(described.where(bool))):
            return
        own = described.take(rows).used()
        self._out.communication(slices.ids[rows], own.map(lambda each: each.operation if each else ""))
        placed = own.map(lambda each: _placed(each) if each and each.is_evidence else None)
        slices, placed = slices.take(rows[placed.where(bool)]), placed.take(placed.where(bool))
        columns = slices.ids.tolist(), slices.track.to_list(), slices.begin.tolist(), slices.end.tolist()
        for place, event, track, begin, end in zip(placed.to_list(), *columns, strict=True):
            assert place
            self._series[place[0]].append(_Member(event, track, begin, end, *place[1:]))

    def events(self) -> Ints:
        return np.array([member.event for members in self._series.values() for member in members], np.int64)

    def finish(
        self,
        launch_times: Mapping[int, int],
        steps: Mapping[int, int],
        group_sizes: Sequence[int],
        world_size: int,
    ) -> None:
        """`steps` has their numbers by their begins. `group_sizes` are of all groups that this rank is in."""
        is_only_group = world_size == 2 or (
            world_size > 0 and bool(group_sizes) and set(group_sizes) <= {1, world_size}
        )
        step_begins = sorted(steps)
        step_numbers = np.array([NO_STEP, *map(steps.__getitem__, step_begins)])
        for (role, name, group), members in self._series.items():
            events, tracks, *numbers = zip(*members, strict=True)
            begin, end, keys, kinds, wait_for_all = map(np.array, numbers)
            if is_only_group and group.direction is Direction.BOTH:
                group = group._replace(is_certain=True)
            # A kernel may run long after its launch, and belongs to the step that launched it.
            launched = [launch_times.get(member.event, member.begin) for member in members]
            own_steps = step_numbers[np.searchsorted(step_begins, launched, side="right")]
            self._out.keyed(
                role,
                name,
                keys if keys.min() >= 0 else None,
                self._clock,
                begin,
                end,
                events=events,
                tracks=Coded.from_list(tracks),
                operations=Operations(group, kinds, wait_for_all, own_steps),
            )


@lru_cache(maxsize=4096)
def _placed(collective: Collective) -> tuple[_Series, int, int, bool]:
    """The series that it belongs to, and the last three fields of its `_Member`."""
    kind, direction = _plain(collective.operation), collective.direction
    is_shared = direction is Direction.BOTH
    # Each rank counts its own sends and receives, so only a collective's number is the same on all ranks.
    sequence = collective.sequence if is_shared and collective.sequence is not None else _NO_SEQUENCE
    waits_for_all = synchronises(collective.operation)
    if not waits_for_all and _ROOTED.search(kind):
        return (Role.EXCHANGE, collective.operation, RankGroup()), sequence, 0, False
    is_named = collective.group is not None
    group = RankGroup(
        is_certain=is_named and (is_shared or collective.is_pair or collective.peer is not None),
        is_named=is_named,
        direction=direction,
        peer=None if is_shared else collective.peer,
    )
    series = ("Gloo " if collective.is_gloo else "") + ("collectives" if is_shared else "sends and receives")
    if is_named:
        series += f" of group {collective.group} {collective.members}".rstrip()
    # Only an all-reduce is sure to be of one size on all ranks.
    size = collective.size if "allreduce" in kind else ""
    number = kind_number(kind + size + collective.instruction if is_shared else "message")
    return (Role.COLLECTIVE, series, group), sequence, number, waits_for_all and collective.is_whole


def _plain(operation: str) -> str:
    return operation.lower().replace("_", "")


def kind_number(kind: str) -> int:
    """A number for a text that is the same in every source."""
    return zlib.crc32(kind.encode(errors="backslashreplace"))
