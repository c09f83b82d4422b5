"""Track descriptors: one for each track of the timeline, and one for each further lane."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline.arrays import Ints, binaries, utf8
from tracemerge.timeline.coded import Coded
from tracemerge.timeline.merged import Timeline, TrackKind
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import (
    COUNTER_UNITS,
    FORMAT,
    KIND_FIELD,
    LANE_OF_FIELD,
    ORIGIN_FIELD,
    pb,
)

from ..process_ids import process_ids
from .header import Machines, framed, packet

_UNITS = {name: number for number, name in COUNTER_UNITS.items()}


class Descriptors:
    """A track's uuid is its position plus one. Further lanes get the numbers after those, in turn."""

    def __init__(self, timeline: Timeline, machines: Machines, lanes: Iterable[tuple[int, int]]) -> None:
        """`lanes` are pairs of a track and a lane. Any other lane is described when it first appears."""
        self._tracks = timeline.tracks
        self._machines = machines
        self._spread_tracks, self._has_process_order = timeline.spread_tracks, timeline.has_process_order
        self._ids = process_ids(timeline, hosts_apart=len(machines) > 1)
        self._parents = {track.parent for track in self._tracks if not track.is_left_out}
        self._roots = sum(track.parent is None for track in self._tracks)
        self._lanes = {lane: uuid for uuid, lane in enumerate(lanes, len(self._tracks) + 1)}
        self._unsent: list[bytes] = []

    def packets(self) -> pa.BinaryArray:
        """The framed descriptors of all tracks, and of the lanes that are known."""
        machines = range(len(self._machines))
        return binaries([framed(own, machine) for machine in machines for own in self._of_machine(machine)])

    def _of_machine(self, machine: int) -> Iterator[bytes]:
        own = np.flatnonzero(self._machines.of_track == machine).tolist()
        own = [index for index in own if not self._tracks[index].is_left_out]
        if ordering := self._ordering(own):
            yield packet(track_descriptor=pb.TrackDescriptor(uuid=0, **ordering))
        yield from (self._track(index) for index in own)
        for (index, _), uuid in self._lanes.items():
            if self._machines.of_track[index] == machine:
                yield self._lane(index, uuid)

    def _ordering(self, own: list[int]) -> dict[str, int]:
        """What the machine's root track must say, for the ranks of processes and threads to count."""
        ordering = {}
        if self._has_process_order:
            ordering["process_ordering"] = pb.TrackDescriptor.PROCESS_ORDERING_EXPLICIT
        # A thread has a rank only if the Perfetto input that it came from gave it one.
        threads = (self._tracks[index] for index in own if self._tracks[index].kind is TrackKind.THREAD)
        brought = (pb.TrackDescriptor.FromString(t.carried) for t in threads if t.carried_format == FORMAT)
        if any(described.sibling_order_rank for described in brought):
            ordering["thread_ordering"] = pb.TrackDescriptor.THREAD_ORDERING_EXPLICIT
        return ordering

    def uuids(self, track: Ints, lane: Ints) -> Ints:
        uuids = track.astype(np.int64) + 1
        if len(rows := np.flatnonzero(lane)):
            lanes = Coded.from_columns(track[rows], lane[rows])
            uuids[rows] = np.array([self._lane_uuid(*key) for key in lanes.values])[lanes.indices]
        return uuids

    def take_new(self) -> list[bytes]:
        """The packets of the lanes that are new since the last call."""
        unsent, self._unsent = self._unsent, []
        return unsent

    def _lane_uuid(self, index: int, lane: int) -> int:
        if (index, lane) not in self._lanes:
            uuid = self._lanes[index, lane] = len(self._tracks) + len(self._lanes) + 1
            self._unsent.append(self._lane(index, uuid))
        return self._lanes[index, lane]

    def _lane(self, index: int, uuid: int) -> bytes:
        # The UI draws siblings of one name as one track, unless they are threads, processes or parents.
        if index not in self._ids and index not in self._parents:
            described = self._described(index, uuid)
        else:
            name = utf8(f"{self._tracks[index].name} (overlapping)".lstrip())
            described = pb.TrackDescriptor(uuid=uuid, parent_uuid=index + 1, name=name)
        described.MergeFromString(wire.number_field(LANE_OF_FIELD, index + 1))
        return packet(track_descriptor=described)

    def _track(self, index: int) -> bytes:
        track, described = self._tracks[index], self._described(index, index + 1)
        if track.origin:
            described.MergeFromString(wire.message_field(ORIGIN_FIELD, track.origin.to_json().encode()))
        if track.kind in (TrackKind.DEVICE, TrackKind.GROUP):
            described.MergeFromString(wire.message_field(KIND_FIELD, track.kind.value.encode()))
        return packet(track_descriptor=described)

    def _described(self, index: int, uuid: int) -> Any:
        track = self._tracks[index]
        described = pb.TrackDescriptor(uuid=uuid, **self._identity(index))
        if index in self._parents:
            described.child_ordering = pb.TrackDescriptor.EXPLICIT
        if description := self._description(index):
            described.description = utf8(description)
        if track.carried_format == FORMAT:
            # Both may hold part of the process, thread or counter. Perfetto would read only the later part.
            described.MergeFromString(track.carried)
        return described

    def _identity(self, index: int) -> dict[str, Any]:
        """The fields that say what a track is and where it belongs. One that is None is not written."""
        track = self._tracks[index]
        name = utf8(track.name) or None
        if index not in self._ids:
            return {
                "name": name,
                "parent_uuid": None if track.parent is None else track.parent + 1,
                "sibling_order_rank": track.order,
                "counter": _unit(track.unit) if track.kind is TrackKind.COUNTER else None,
            }
        if track.kind is TrackKind.THREAD and track.parent is not None:
            return {
                "thread": {"pid": self._ids[track.parent], "tid": self._ids[index], "thread_name": name},
                # Otherwise the UI draws the further lanes above the thread.
                "disallow_merging_with_system_tracks": True if index in self._spread_tracks else None,
            }
        return {
            "process": {"pid": self._ids[index], "process_name": name},
            # Processes that only kernel events show have rank 0, and come after these.
            "sibling_order_rank": track.order - self._roots if self._has_process_order else None,
        }

    def _description(self, index: int) -> str:
        """With the producer's pid or tid, if another one is written."""
        track = self._tracks[index]
        if track.number is None or self._ids.get(index) == track.number:
            return track.description
        return f"{track.description}\nRecorded as {track.kind.value} {track.number}.".lstrip()


def _unit(unit: str) -> dict[str, Any]:
    return {"unit": _UNITS[unit]} if unit in _UNITS else {"unit_name": utf8(unit) or None}
