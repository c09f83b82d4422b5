"""Finds the operations between ranks among kernels and ranges. They are the evidence that aligns ranks."""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracemerge.timeline import AnyTrack, Clock, Coded, Recorder, Role
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.communication import CommunicationNames, is_part, synchronises
from tracemerge.timeline.model.evidence import Direction, Operations, RankGroup

from .recorded import Recorded
from .steps import Steps

_GLOO = "gloo:"
# In these some ranks only give or only take, and their ends say nothing of each other.
_ROOTED = ("broadcast", "reduce", "gather", "scatter")
_DIRECTIONS = {"send": Direction.SENDS, "recv": Direction.RECEIVES}
_NO_NUMBER = -1


class _Series(NamedTuple):
    role: Role
    name: str
    group: RankGroup


class _Operation(NamedTuple):
    event: int
    track: AnyTrack
    begin: int
    end: int
    correlation: int
    number: int
    kind: int
    synchronises: bool


class Collectives:
    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._clock = out, clock
        self._series: defaultdict[_Series, list[_Operation]] = defaultdict(list)

    @staticmethod
    def is_telling(name: str) -> bool:
        return name.startswith(_GLOO)

    def state_unpaired(self, kernels: Recorded) -> Mask:
        """For kernels that must not be paired. Returns which of them communicate."""
        chosen = kernels.name.where(_kind_by_name)
        words = kernels.name.take(chosen).used().map(lambda name: _word(name, {}))
        self._out.communication(kernels.ids[chosen], words)
        return chosen

    def add_kernels(self, kernels: Recorded, correlation: Ints) -> Mask:
        """Returns which of them communicate."""
        chosen = kernels.name.where(_kind_by_name)
        if kernels.args is not None:
            # PyTorch's own helper kernels inherit the arguments of the collective that they prepare.
            described = arguments.lookup(kernels.args, "Collective name")[0]
            chosen[described] |= kernels.name.take(described).where(lambda name: "at::native" not in name)
        if len(rows := np.flatnonzero(chosen)):
            self._add(kernels.take(rows), correlation[rows].tolist())
        return chosen

    def add_ranges(self, ranges: Recorded) -> None:
        if len(rows := np.flatnonzero(ranges.name.where(self.is_telling))):
            self._add(ranges.take(rows), [_NO_NUMBER] * len(rows))

    def _add(self, found: Recorded, correlations: list[int]) -> None:
        places = found.ids.tolist(), found.track.to_list(), found.begin.tolist(), found.end.tolist()
        rows = zip(found.name.to_list(), found.arguments(), correlations, *places, strict=True)
        words = []
        for name, args, correlation, event, track, begin, end in rows:
            words.append(_word(name, args))
            series, kind, synchronises = _classify(name, args)
            # Each rank counts its own sends and receives, so only a collective's number is shared.
            number = _integer(args.get("Seq")) if series.group.direction is Direction.BOTH else _NO_NUMBER
            self._series[series].append(
                _Operation(event, track, begin, end, correlation, number, kind, synchronises)
            )
        self._out.communication(found.ids, Coded.from_list(words))

    def finish(self, steps: Steps, group_sizes: Sequence[int], world_size: int) -> None:
        """`group_sizes` are those of all the groups that this rank is in, if the file lists them."""
        is_only_group = world_size == 2 or (
            world_size > 0 and bool(group_sizes) and set(group_sizes) <= {1, world_size}
        )
        steps.keep_launches_of(
            np.array([each.correlation for found in self._series.values() for each in found])
        )
        for (role, name, group), found in self._series.items():
            events, tracks, *numbers = zip(*found, strict=True)
            begin, end, correlation, keys, kinds, synchronises = map(np.array, numbers)
            if is_only_group and group.direction is Direction.BOTH:
                group = group._replace(is_certain=True)
            self._out.keyed(
                role,
                name,
                keys if keys.min() >= 0 else None,
                self._clock,
                begin,
                end,
                events=events,
                tracks=Coded.from_list(tracks),
                operations=Operations(group, kinds, synchronises, steps.of(begin, correlation)),
            )


_kind_by_name = CommunicationNames().operation


def _word(name: str, args: dict[str, Any]) -> str:
    return str(args.get("Collective name") or _kind_by_name(name))


def _classify(name: str, args: dict[str, Any]) -> tuple[_Series, int, bool]:
    """An operation's series, a number for its kind, and whether it is sure to wait for all ranks."""
    by_name, word = _kind_by_name(name), _word(name, args)
    kind = word.lower().replace("_", "")
    if is_part(by_name or "") or (not synchronises(word) and any(known in kind for known in _ROOTED)):
        return _Series(Role.EXCHANGE, word, RankGroup()), 0, False
    direction = _DIRECTIONS.get(kind, Direction.BOTH)
    is_named = "Process Group Name" in args
    members = str(args.get("Process Group Ranks", ""))
    peer = _integer(args.get("Dst Rank" if direction is Direction.SENDS else "Src Rank"))
    is_pair = peer != _NO_NUMBER or re.fullmatch(r"\[\d+, ?\d+\]", members) is not None
    group = RankGroup(
        is_certain=is_named and (direction is Direction.BOTH or is_pair),
        is_named=is_named,
        direction=direction,
        peer=None if direction is Direction.BOTH or peer == _NO_NUMBER else peer,
    )
    series = "collectives" if direction is Direction.BOTH else "sends and receives"
    if is_named:
        series += f" of group {args['Process Group Name']} {members}".rstrip()
    if name.startswith(_GLOO):
        series = f"Gloo {series}"
    if direction is not Direction.BOTH:
        kind = "message"
    elif "allreduce" in kind:
        # Only an all-reduce is sure to be of one size on all ranks.
        kind += str(args.get("In msg nelems") or args.get("Input Dims") or "")
    return (
        _Series(Role.COLLECTIVE, series, group),
        kind_number(kind),
        synchronises(word) and by_name is not None,
    )


def kind_number(kind: str) -> int:
    """The same in every source."""
    return zlib.crc32(kind.encode(errors="backslashreplace"))


def _integer(value: Any) -> int:
    is_whole = re.fullmatch(r"[0-9]{1,18}(\.0)?", str(value))
    return int(str(value).removesuffix(".0")) if is_whole else _NO_NUMBER
