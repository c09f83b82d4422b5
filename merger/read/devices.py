"""Works out which of the devices that sources declare are one and the same.

A UUID or a PCI address settles it. An index does not, since a process counts only the cards that it may use.
A device that is to `join` another and has a `scope` is *monitored*: its index is that of a tool that watches
the whole machine. Its fact `default_order` says that a process which sees every card counts them alike.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.clocksync.pairing.joins import Join
from tracemerge.clocksync.participant import Participant
from tracemerge.timeline import Device
from tracemerge.timeline.errors import InputError
from tracemerge.timeline.model.tracks import root_of
from tracemerge.timeline.wording import plural, some

_SETTLE_IT = 'set `visible_devices` to the cards that the job could use, like "2,3"'
_BY_NUMBER = (
    f"joined by number alone, which is wrong if the job was given other cards; to be sure, {_SETTLE_IT}"
)
_UNKNOWN_CARD = f"kept apart, since nothing says which of the traced devices is which card; {_SETTLE_IT}"
_SEVERAL_MACHINES = (
    f"kept apart, since it may be of another machine; give each source its `host`, or {_SETTLE_IT}"
)
_BUS_ID = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.([0-7]))?")


class Card(NamedTuple):
    """What identifies a physical device, in one spelling whichever tool wrote it.

    What a source does not know is empty.
    """

    uuid: str
    bus_id: tuple[int, ...]

    @classmethod
    def of(cls, *declarations: Device) -> "Card":
        uuids = (_plain_uuid(device.uuid) for device in declarations)
        bus_ids = (_bus_numbers(device.bus_id) for device in declarations)
        return cls(next(filter(None, uuids), ""), next(filter(None, bus_ids), ()))

    def is_same(self, other: "Card", *, on_one_host: bool) -> bool | None:
        """None if nothing tells. Machines of one make have the same addresses, so those need the host."""
        # AMD's tools each make another kind of UUID of a card's serial number.
        if self.uuid and len(self.uuid) == len(other.uuid):
            return self.uuid == other.uuid
        if self.bus_id and other.bus_id and (on_one_host or self.bus_id != other.bus_id):
            return self.bus_id == other.bus_id
        return None


class DeviceId(NamedTuple):
    host: str
    rank: int | None
    kind: str
    number: int | None
    scope: str

    @property
    def title(self) -> str:
        return self.kind if self.number is None else f"{self.kind} {self.number}"


@frozen
class Devices:
    identities: Mapping[tuple[int, Device], DeviceId]
    """By the index of a source, and a device as it declared it."""
    declarations: Mapping[DeviceId, Sequence[Device]]
    """All that the sources said of each."""
    warnings: Mapping[int, Sequence[str]]
    """By source."""


def identify_devices(
    sources: Sequence[Participant], joins: Sequence[Join], roaming: set[Participant]
) -> Devices:
    """The devices that a `roaming` source names may be on any host, since the user gave it none."""
    finder = _Finder(sources, joins, roaming)
    identities = {(s.index, device): finder.identify(s, device) for s in sources for device in _devices_of(s)}
    declarations = defaultdict(list)
    # What a source saw of a device itself counts before what one that only joins it says.
    for (_, device), identity in sorted(identities.items(), key=lambda item: _is_joining(item[0][1])):
        declarations[identity].append(device)
    return Devices(identities, dict(declarations), finder.warnings())


def with_device_rates(source: Participant, devices: Devices) -> Participant:
    """Gives each clock that asks for it the rate that another source knows of its device."""
    recording = source.recording
    for clock, use in enumerate(recording.clocks):
        if use.clock.rate_from:
            device, fact = use.clock.rate_from
            declared = devices.declarations[devices.identities[source.index, device]]
            stated = [each.facts[fact] for each in declared if fact in each.facts]
            if stated and stated[0] > 0:
                recording = recording.with_use(clock, use.with_clock(hz=stated[0]))
    return source.with_recording(recording)


def _devices_of(source: Participant) -> list[Device]:
    timed = [use.clock.rate_from[0] for use in source.recording.clocks if use.clock.rate_from]
    return [track for track in (*source.recording.tracks, *timed) if isinstance(track, Device)]


def _is_joining(device: Device) -> bool:
    return device.join or device.ran is not None


def _is_monitored(device: Device) -> bool:
    return device.join and bool(device.scope)


class _Finder:
    def __init__(
        self, sources: Sequence[Participant], joins: Sequence[Join], roaming: set[Participant]
    ) -> None:
        self._sources, self._joins, self._roaming = sources, joins, roaming
        self._seen: dict[tuple[Participant, Device], DeviceId] = {}
        """The devices that sources saw at work themselves, or at least listed."""
        self._in_use: defaultdict[DeviceId, list[tuple[Participant, Device]]] = defaultdict(list)
        self._on_host: defaultdict[str, dict[DeviceId, list[tuple[Participant, Device]]]] = defaultdict(dict)
        self._doubts: defaultdict[tuple[int, str], dict[str, None]] = defaultdict(dict)
        """The titles of devices, by their source and what is to be said of them."""
        # Sources with no rank come last, as they may join a rank's device.
        for source in sorted(sources, key=lambda source: source.recording.rank is None):
            used = source.recording.roots()
            for device in _devices_of(source):
                if not _is_joining(device) and (source, device) not in self._seen:
                    identity = self._seen[source, device] = self._place_seen(source, device)
                    if device in used:
                        self._in_use[identity].append((source, device))
                        self._on_host[identity.host][identity] = self._in_use[identity]

    def identify(self, source: Participant, device: Device) -> DeviceId:
        own = _own_id(source, device)
        if device.ran:
            return self._where_it_ran(source, device) or own._replace(scope=own.scope or source.label)
        if not device.join:
            return self._seen[source, device]
        if own.rank is not None:
            return own
        verdicts = self._verdicts(source, device, anywhere=source in self._roaming)
        if same := [other for other, verdict in verdicts.items() if verdict]:
            return same[0]
        if _is_monitored(device):
            return self._place_monitored(source, device, [o for o in verdicts if verdicts[o] is None])
        return self._place_named(source, device, verdicts)

    def warnings(self) -> dict[int, list[str]]:
        by_source = defaultdict(list)
        for (index, doubt), titles in self._doubts.items():
            by_source[index].append(f"{some(list(titles))}: {doubt}")
        return dict(by_source)

    def _doubt(self, source: Participant, device: DeviceId, doubt: str) -> None:
        self._doubts[source.index, doubt][device.title] = None

    def _verdicts(
        self, source: Participant, device: Device, *, anywhere: bool
    ) -> dict[DeviceId, bool | None]:
        """Whether each device in use of its kind is the same card, as far as that can be told."""
        card, candidates = Card.of(device), self._in_use if anywhere else self._on_host[source.host]
        return {
            other: card.is_same(Card.of(*(d for _, d in users)), on_one_host=other.host == source.host)
            for other, users in candidates.items()
            if other.kind.casefold() == device.kind.casefold()
        }

    def _place_seen(self, source: Participant, device: Device) -> DeviceId:
        own = _own_id(source, device)
        verdicts = {
            other: verdict
            for other, verdict in self._verdicts(source, device, anywhere=False).items()
            if own.rank in (None, other.rank) and other.scope == own.scope
            if all(user is not source for user, _ in self._in_use[other])
        }
        alike = [other for other, verdict in verdicts.items() if verdict] or [
            other
            for other, verdict in verdicts.items()
            if verdict is None and other.number == own.number and other.rank is not None
        ]
        if len(alike) == 1:
            return alike[0]
        # Its number may be taken by another card, or by one that another device of this source has joined.
        is_taken = own in self._in_use and verdicts.get(own, False) is False
        return own._replace(scope=own.scope or source.label) if is_taken else own

    def _place_named(
        self, source: Participant, device: Device, verdicts: Mapping[DeviceId, bool | None]
    ) -> DeviceId:
        own = _own_id(source, device)
        alike = [other for other in verdicts if own.number in (None, other.number)]
        alike = [other for other in alike if not other.scope] or alike
        possible = [other for other in alike if verdicts[other] is None]
        if len(possible) > 1:
            names = (" of ".join(filter(None, (o.title, o.scope, o.host))) for o in possible[:4])
            cause = f"device {own.title!r} matches {len(possible)} devices ({'; '.join(names)})"
            raise InputError(source.label, f"{cause}; give the source a `host`")
        if alike and not possible:
            self._doubt(source, own, "kept apart, since the traced device of that number is another card")
            return own._replace(scope=source.label)
        if not possible:
            return own
        named, listed = _numbers(source, device), self._listed(possible[0])
        if own.number is not None and not named <= listed:
            self._doubt(
                source,
                own,
                f"joined by number, but this source names {plural(len(named), 'device')} and the traced"
                f" process lists {len(listed)}. If it saw only some cards, its numbers mean other ones",
            )
        return possible[0]

    def _place_monitored(self, source: Participant, device: Device, possible: list[DeviceId]) -> DeviceId:
        """For a card that no UUID or address has placed. `possible` are those that none rules out."""
        own = _own_id(source, device)
        rivals = [
            other
            for other in self._sources
            if other is not source and other.host == source.host
            if any(map(_is_monitored, _devices_of(other)))
        ]
        alike = [other for other in possible if other.number == own.number]
        # An idle card needs no warning if the machine's other cards are joined.
        is_listed = any(self._counts_alike(source, device, other) for other in possible)
        if not all(map(_is_monitored, _devices_of(source))):
            pass  # the user has said which cards the job had, and this is none of them
        elif possible and (rivals or len({other.host for other in possible}) > 1):
            self._doubt(source, own, _SEVERAL_MACHINES)
        elif len(alike) == 1 and self._counts_alike(source, device, alike[0]):
            self._doubt(source, own, _BY_NUMBER)
            return alike[0]
        elif possible and (alike or not is_listed):
            self._doubt(source, own, _UNKNOWN_CARD)
        is_alone = not rivals and not self._in_use
        parts = ["" if is_alone else source.label, device.scope if own.number is None else ""]
        return own._replace(scope=", ".join(filter(None, parts)))

    def _counts_alike(self, source: Participant, device: Device, traced: DeviceId) -> bool:
        """Whether the process saw as many cards as the monitor, of the same model, in the usual order."""
        names = [each.name for _, each in self._in_use[traced] if each.name]
        return (
            bool(device.facts.get("default_order"))
            and _numbers(source, device) == self._listed(traced)
            and (not device.name or all(name == device.name for name in names))
        )

    def _listed(self, identity: DeviceId) -> set[int | None]:
        """The numbers of all the devices that the processes which used this one could see."""
        return set().union(*(_numbers(user, device) for user, device in self._in_use[identity]))

    def _where_it_ran(self, source: Participant, device: Device) -> DeviceId | None:
        assert device.ran
        series, key = device.ran
        for join in self._joins:
            lead, tracks = join.lead.source, join.lead.keyed.tracks
            if join.follower.source is source and join.follower.keyed.series == series and tracks is not None:
                for row in np.flatnonzero(join.follower.keys.astype(str) == str(key))[:1]:
                    root = root_of(lead.recording.tracks[tracks[row]])
                    if isinstance(root, Device) and not root.ran:
                        return self.identify(lead, root)
        return None


def _own_id(source: Participant, device: Device) -> DeviceId:
    return DeviceId(source.host, source.recording.rank, device.kind, device.index, device.scope)


def _numbers(source: Participant, like: Device) -> set[int | None]:
    """The indices of the source's devices that are of this one's kind and numbering."""
    return {d.index for d in _devices_of(source) if (d.kind, d.scope) == (like.kind, like.scope)}


def _plain_uuid(written: str) -> str:
    digits = re.sub(r"^(gpu|mig)-|^0x|[-{}]", "", written.strip().lower())
    # Tools write zeros, or words like `N/A`, for a card that has none.
    return digits if re.fullmatch(r"[0-9a-f]+", digits) and digits.strip("0") else ""


def _bus_numbers(written: str) -> tuple[int, ...]:
    """Domain, bus, device and function, of `00000000:3B:00.0`, `0000:3b:00.0` or `3b:00`."""
    address = _BUS_ID.fullmatch(written.strip().lower())
    return tuple(int(part, 16) for part in address.groups("0")) if address else ()
