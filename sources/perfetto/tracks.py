"""Decides the track of each event.

A track's descriptor may come anywhere in the file. So events are first recorded on a stand-in track for their
`Spot`, and each stand-in is moved to its real track once the whole file has been read.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline import Coded, Counter, Device, Group, Process, Recorder, Thread, Track, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model.tracks import AnyTrack, UnnamedMachine
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import COUNTER_UNITS, KIND_FIELD, LANE_OF_FIELD, ORIGIN_FIELD

from . import command_lines
from .concatenation import ConcatenationSigns
from .protos import parse, pb, text, track_name

_MAX_DEPTH = 64
_OUR_TAGS = {
    wire.tag(ORIGIN_FIELD, wire.DELIMITED),
    wire.tag(KIND_FIELD, wire.DELIMITED),
    wire.tag(LANE_OF_FIELD, wire.VARINT),
}
_CHRONOLOGICAL, _EXPLICIT = pb.TrackDescriptor.CHRONOLOGICAL, pb.TrackDescriptor.EXPLICIT
_BUILT_IN_COUNTERS = {1: ("thread_time", "ns"), 2: ("thread_instruction_count", "count")}
_ORDERINGS = ("child_ordering", "process_ordering", "thread_ordering")
_MODELLED = {
    "": ("uuid", "parent_uuid", "name", "static_name", "atrace_name", "description", "sibling_order_rank"),
    "process": ("pid", "process_name", "start_timestamp_ns"),
    "thread": ("pid", "tid", "thread_name", "reference_timestamp_us"),
    "counter": ("unit", "unit_name", "unit_multiplier", "is_incremental"),
}


class Spot(NamedTuple):
    """Where an event says it belongs: on a described track, or else with a thread, a process or neither."""

    machine: int
    uuid: int | None = None
    is_counter: bool = False
    pid: int | None = None
    tid: int | None = None
    below: Track | None = None
    """A further track below that thread or process, given without a parent."""


class Tracks:
    def __init__(self, out: Recorder) -> None:
        self._out = out
        self.concatenation = ConcatenationSigns(out)
        self._descriptors: dict[tuple[int, int], Any] = {}
        self._owners: dict[tuple[int, int, int | None], Any] = {}
        self._our_fields: dict[tuple[int, int | None], dict[int, Any]] = {}
        """What our own output adds to a descriptor, by the number of the field."""
        self._numbers: dict[Spot, int] = {}
        self._first_events: dict[int, tuple[int, str]] = {}
        self._machine_names = {0: ""}
        self._settled: dict[Spot, AnyTrack] = {}
        self.spots: list[Spot] = []

    # While reading

    def describe(self, machine: int, raw: bytes) -> None:
        raw, our_fields = _without_our_fields(raw)
        described = parse(pb.TrackDescriptor, raw)
        if described is None:
            self._out.skip("broken track descriptor")
            return
        if our_fields:
            self._our_fields[machine, wire.signed(described.uuid)] = our_fields
        command_lines.shorten_in_descriptor(described)
        # The first descriptor of a track stands, but threads and processes may be renamed.
        known = self._descriptors.setdefault((machine, wire.signed(described.uuid)), described)
        if known is not described:
            self.concatenation.compare_tracks(known, described)
        if known is not described and not track_name(known):
            known.name = track_name(described)
        if described.HasField("thread") or described.HasField("process"):
            self.describe_owner(machine, described)

    def describe_owner(self, machine: int, described: Any) -> None:
        is_thread = described.HasField("thread")
        pid, tid = (
            (described.thread.pid, described.thread.tid) if is_thread else (described.process.pid, None)
        )
        _update(self._owners.setdefault((machine, pid, tid), pb.TrackDescriptor()), described)

    def name_machine(self, machine: int, name: str = "") -> str:
        """A machine keeps the first name that it is given or asked for."""
        if machine not in self._machine_names:
            is_free = name not in self._machine_names.values()
            self._machine_names[machine] = name if is_free else UnnamedMachine(f"machine {machine}")
        return self._machine_names[machine]

    def counter_of(self, machine: int, uuid: int) -> Any:
        return self._descriptors.get((machine, uuid), pb.TrackDescriptor()).counter

    def pid_of(self, spot: Spot) -> int | None:
        for described in self._ancestry(spot):
            if described.HasField("thread") or described.HasField("process"):
                return int(described.thread.pid or described.process.pid)
        return spot.pid

    def number(self, spot: Spot) -> int:
        number = self._numbers.setdefault(spot, len(self.spots))
        if number == len(self.spots):
            self.spots.append(spot)
        return number

    def stand_ins(self, numbers: Ints) -> Coded[AnyTrack]:
        return Coded.from_integers(numbers).map(_stand_in)

    def note_first_events(self, numbers: Ints, times: Ints, names: Coded[str]) -> None:
        """A track with no name is called after its earliest event."""
        least = np.full(len(self.spots), arrays.INT64_MAX)
        np.minimum.at(least, numbers, times)
        earliest = np.flatnonzero(times == least[numbers])
        for row in earliest[distinct(numbers[earliest])[0]].tolist():
            number, time = int(numbers[row]), int(times[row])
            if number not in self._first_events or time < self._first_events[number][0]:
                self._first_events[number] = time, names.values[names.indices[row]]

    # At the end

    def settle(self, special: Mapping[int, AnyTrack]) -> None:
        """Move every stand-in to its real track. `special` holds those that a dialect has decided."""
        # The layout learns of further machines from their processes, and a machine may have none.
        for machine in sorted({*(spot.machine for spot in self.spots), *self._machine_names} - {0}):
            self._out.declare(Process(0, machine=self.name_machine(machine)))
        for machine, pid, tid in self._owners:
            self._out.declare(self._owner(machine, pid, tid))
        for number, spot in enumerate(self.spots):
            self._out.move(_stand_in(number), special.get(number) or self._track(self._first_lane(spot)))

    def origins(self) -> dict[AnyTrack, str]:
        """What our own output says of each stand-in."""
        stated = (self._our_field(self._first_lane(spot), ORIGIN_FIELD) for spot in self.spots)
        return {_stand_in(number): origin for number, origin in enumerate(stated) if origin}

    def further_lanes(self) -> list[int]:
        """The recorder's numbers of the stand-ins for the lanes that our own output added to its tracks."""
        return [self._out.declare(_stand_in(n)) for n in range(len(self.spots)) if self.is_further_lane(n)]

    def is_further_lane(self, number: int) -> bool:
        return bool(self._our_field(self.spots[number], LANE_OF_FIELD))

    def _our_field(self, spot: Spot, field: int) -> Any:
        return self._our_fields.get((spot.machine, spot.uuid), {}).get(field)

    def _first_lane(self, spot: Spot) -> Spot:
        """The lanes that our output spread a track over become one track again."""
        return spot._replace(uuid=self._our_field(spot, LANE_OF_FIELD) or spot.uuid)

    def _ancestry(self, spot: Spot) -> Iterator[Any]:
        """The descriptor of a track and those of its parents, up to a thread, a process or a loop."""
        uuid, seen = spot.uuid, set()
        while uuid is not None and uuid not in seen and (spot.machine, uuid) in self._descriptors:
            seen.add(uuid)
            yield (described := self._descriptors[spot.machine, uuid])
            if described.HasField("thread") or described.HasField("process") or len(seen) == _MAX_DEPTH:
                return
            uuid = wire.signed(described.parent_uuid) or None

    def _track(self, spot: Spot) -> AnyTrack:
        if spot.uuid is None:
            owner: AnyTrack = Group()
            if spot.pid is not None:
                owner = self._owner(spot.machine, spot.pid, spot.tid)
            elif spot.machine:
                owner = Track(None, "Global", machine=self.name_machine(spot.machine))
            return evolve(spot.below, parent=owner) if spot.below else owner
        ancestry = list(self._ancestry(spot)) or [pb.TrackDescriptor(uuid=spot.uuid % 2**64)]
        track, ordering = None, 0
        for described in reversed(ancestry):
            is_counter = spot.is_counter and described is ancestry[0]
            own = Spot(spot.machine, wire.signed(described.uuid), is_counter)
            if own not in self._settled:
                self._settled[own] = self._described(own, described, track, ordering)
            track, ordering = self._settled[own], described.child_ordering
        return self._settled[own]

    def _described(self, spot: Spot, described: Any, parent: AnyTrack | None, ordering: int) -> AnyTrack:
        if described.HasField("thread") or described.HasField("process"):
            tid = described.thread.tid if described.HasField("thread") else None
            parent = self._owner(spot.machine, described.thread.pid or described.process.pid, tid)
            if not spot.is_counter:
                return parent
            described = pb.TrackDescriptor()
        if parent is None and not spot.is_counter and (kind := self._our_field(spot, KIND_FIELD)):
            # A device's whole name serves as its kind, so that the name stays as it is.
            return (Device if kind == "device" else Group)(
                track_name(described), description=text(described.description)
            )
        time, first_name = self._first_events.get(self._numbers.get(spot, -1), (0, ""))
        details: dict[str, Any] = {
            "key": f"{spot.machine}/{spot.uuid}",
            "machine": self.name_machine(spot.machine) if parent is None else "",
            "order": {_CHRONOLOGICAL: time, _EXPLICIT: described.sibling_order_rank}.get(ordering, 0),
            "description": text(described.description),
        }
        if not spot.is_counter:
            name = track_name(described) or (first_name if spot.uuid else "Default Track")
            return Track(parent, name, carried=_unmodelled(described, "counter", "state"), **details)
        counter = described.counter
        name, unit = _BUILT_IN_COUNTERS.get(counter.type, (first_name, COUNTER_UNITS.get(counter.unit)))
        unit = unit or text(counter.unit_name)
        return Counter(
            parent, track_name(described) or name, unit=unit, carried=_unmodelled(described), **details
        )

    def _owner(self, machine: int, pid: int, tid: int | None) -> Process | Thread:
        # Ranks count only if the machine's root track says so.
        root = self._descriptors.get((machine, 0), pb.TrackDescriptor())
        described = self._owners.get((machine, pid, None), pb.TrackDescriptor())
        order = described.sibling_order_rank if root.process_ordering == root.PROCESS_ORDERING_EXPLICIT else 0
        name, carried = text(described.process.process_name), _unmodelled(described, "counter")
        process = Process(pid, name, machine=self.name_machine(machine), order=order, carried=carried)
        if tid is None:
            return process
        described = self._owners.get((machine, pid, tid), pb.TrackDescriptor())
        carried = _unmodelled(described, "counter", "process")
        if root.thread_ordering == root.THREAD_ORDERING_EXPLICIT and described.sibling_order_rank:
            carried += pb.TrackDescriptor(sibling_order_rank=described.sibling_order_rank).SerializeToString()
        return Thread(process, tid, text(described.thread.thread_name), carried=carried)


def _stand_in(number: int) -> Track:
    return Track(None, "", key=number)


def _without_our_fields(raw: bytes) -> tuple[bytes, dict[int, Any]]:
    """A descriptor without the fields that our own output adds, and their values by number."""
    fields = wire.fields_of(raw, 0, len(raw)) if any(tag in raw for tag in _OUR_TAGS) else None
    kept, ours = [], {}
    for tag, value, start, end in fields or ():
        if wire.varint(tag) in _OUR_TAGS:
            ours[tag >> 3] = value if tag & 7 == wire.VARINT else text(raw[end - value : end])
        else:
            kept.append(raw[start:end])
    return b"".join(kept) if ours else raw, ours


def _update(known: Any, described: Any) -> None:
    for field in ("cmdline", "process_labels"):
        if getattr(described.process, field) and known.HasField("process"):
            known.process.ClearField(field)
    for field in ("process_name", "thread_name"):
        owner = getattr(described, field.removesuffix("_name"))
        if owner.HasField(field) and not getattr(owner, field):
            owner.ClearField(field)
    if known.HasField("sibling_order_rank"):  # the first rank holds
        described.sibling_order_rank = known.sibling_order_rank
    known.MergeFrom(described)


def _unmodelled(described: Any, *unwanted: str) -> bytes:
    """The descriptor without what the exporter writes from the track itself."""
    rest = pb.TrackDescriptor()
    rest.CopyFrom(described)
    for field, value in rest.ListFields():
        if field.name in _MODELLED:
            for name in _MODELLED[field.name]:
                value.ClearField(name)
        is_emptied = field.name in _MODELLED and not value.ByteSize()
        if is_emptied or field.name in (*_MODELLED[""], *_ORDERINGS, *unwanted):
            rest.ClearField(field.name)
    return bytes(rest.SerializeToString())
