"""Brings every time of a trace to the trace's own clock, and tells the recorder what its snapshots prove.

Within a file, times are converted as Perfetto converts them, by the latest earlier snapshot, so that its
events keep the very distances that its owner has seen. The whole is then placed like any other source.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise, permutations
from typing import Any

import numpy as np

from tracemerge.timeline import Clock, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import HOST_CLOCKS, SEQUENCE_CLOCK_IDS, ClockId

FINE_TWINS = {ClockId.REALTIME_COARSE: ClockId.REALTIME, ClockId.MONOTONIC_COARSE: ClockId.MONOTONIC}
_ADVICE = "the trace has no clock snapshot that ties it to a host clock; name its `clock` in a manifest"
# A snapshot reads its clocks one after the other, within a microsecond if nothing interrupts it.
_SNAPSHOT_ERROR_NS = 1000
_LONGEST_INTERRUPTION_NS = 10**7
_IMPOSSIBLE_NS = 2**62  # past the year 2116
_LONGEST_ROUND_TRIP_NS = 30 * 10**9


def clock_named(name: str) -> Clock:
    return next((clock for clock in HOST_CLOCKS.values() if clock.name == name), Clock(name, advice=_ADVICE))


def are_possible(times: Ints) -> Mask:
    """Perfetto drops what lies before zero too."""
    return (times >= 0) & (times < _IMPOSSIBLE_NS)


def readings(snapshot: Any) -> dict[int, int]:
    """Each clock's reading in nanoseconds, but for those that cannot be true."""
    found = {clock.clock_id: clock.timestamp * (clock.unit_multiplier_ns or 1) for clock in snapshot.clocks}
    return {clock: time for clock, time in found.items() if time < _IMPOSSIBLE_NS}


class Clocks:
    def __init__(self, primary: int, main: Clock) -> None:
        self.primary = primary
        self.main = main
        """What we call the primary clock. It is no host clock if the file only calls it so."""
        self._units: dict[tuple[int, int], int] = {}
        # By machine, then by pair of clocks: their readings in each snapshot.
        self._pairs: defaultdict[int, dict[tuple[int, int], list[tuple[int, int]]]] = defaultdict(dict)
        self._remote_leads: dict[int, int] = {}
        self._own_snapshots: list[dict[int, int]] = []
        self._adrift: set[tuple[int, int]] = set()

    def learn(self, packet: Any) -> bool:
        """Take in a snapshot or a remote machine's round trips. Returns whether that relates any clocks."""
        if packet.HasField("remote_clock_sync"):
            self._add_round_trips(packet.machine_id, packet.remote_clock_sync)
            return True
        return self._add_snapshot(packet.machine_id, packet.clock_snapshot)

    def _add_snapshot(self, machine: int, snapshot: Any) -> bool:
        found = {clock: time for clock, time in readings(snapshot).items() if clock not in SEQUENCE_CLOCK_IDS}
        units = {(machine, c.clock_id): wire.signed(c.unit_multiplier_ns) for c in snapshot.clocks}
        self._units |= {key: unit for key, unit in units.items() if unit > 1 and key[1] in found}
        for first, second in permutations(list(found)[:32], 2):
            self._pairs[machine].setdefault((first, second), []).append((found[first], found[second]))
        if not machine and len(found) > 1:
            self._own_snapshots.append(found)
        return len(found) > 1

    def _add_round_trips(self, machine: int, sync: Any) -> None:
        """Each round trip says how far another machine's clock is ahead of the recording host's."""
        rounds = [(readings(both.client_clocks), readings(both.host_clocks)) for both in sync.synced_clocks]
        times = [(a[self.primary], b[self.primary]) for a, b in rounds if self.primary in a.keys() & b.keys()]
        leads = []
        for (client, host), (next_client, next_host) in pairwise(times):
            if 0 <= next_client - client < _LONGEST_ROUND_TRIP_NS:
                leads += [(client + next_client) // 2 - host, next_client - (host + next_host) // 2]
        if leads and machine:
            self._remote_leads[machine] = wire.signed(sum(leads) // len(leads))

    def or_trace(self, machine: int, clock: int) -> int:
        """For fields that are on `clock` by convention, which counts only where a snapshot holds it."""
        return clock if self.relates(machine, clock) else ClockId.TRACE

    def relates(self, machine: int, clock: int) -> bool:
        return (machine, clock) not in self._adrift and self._path(machine, clock or self.primary) is not None

    def unit(self, machine: int, clock: int) -> int:
        return self._units.get((machine, clock), 1)

    def convert(self, machine: int, clock: int, times: Ints) -> tuple[Clock, Ints]:
        """Nanoseconds of any clock of a machine, on the main clock if snapshots lead there."""
        # A later snapshot must not bring some events of a clock over and leave the earlier ones behind.
        path = None if (machine, clock) in self._adrift else self._path(machine, clock or self.primary)
        if path is None:
            self._adrift.add((machine, clock))
            return self._unrelated(machine, clock), times
        for step in pairwise(path):
            times = self.step(machine, *step, times)
        return self.main, times - self._remote_leads.get(machine, 0)

    def convert_all(self, machines: Ints, clocks: Ints, times: Ints) -> tuple[list[Clock], Ints, Ints]:
        """`convert` for columns. Returns the clocks, each row's index into them, and the times."""
        found, codes, converted = {self.main: 0}, np.zeros(len(times), np.int64), times.copy()
        for rows in groups(machines, clocks):
            clock, converted[rows] = self.convert(int(machines[rows[0]]), int(clocks[rows[0]]), times[rows])
            codes[rows] = found.setdefault(clock, len(found))
        return list(found), codes, converted

    def step(self, machine: int, source: int, target: int, times: Ints) -> Ints:
        """From one clock to another of the same snapshots; unchanged if there is none."""
        if (source, target) not in self._pairs[machine]:
            return times
        pairs = np.array(self._pairs[machine][source, target])
        pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
        latest = (np.searchsorted(pairs[:, 0], times, side="right") - 1).clip(0)
        moved: Ints = times + (pairs[:, 1] - pairs[:, 0])[latest]
        return moved

    def _path(self, machine: int, clock: int) -> list[int] | None:
        paths, waiting = {clock: [clock]}, [clock]
        for here in waiting:
            if here == self.primary:
                return paths[here]
            for source, target in self._pairs[machine]:
                if source == here and target not in paths:
                    paths[target] = [*paths[here], target]
                    waiting.append(target)
        return None

    def _unrelated(self, machine: int, clock: int) -> Clock:
        twins: Mapping[Any, ClockId] = FINE_TWINS
        if not machine and (fine := twins.get(clock, clock)) in HOST_CLOCKS:
            return HOST_CLOCKS[ClockId(fine)]
        return Clock(f"clock {clock}" + (f" of machine {machine}" if machine else ""), advice=_ADVICE)

    def give_evidence(self, out: Recorder, real: frozenset[str] | None) -> None:
        """`real` names the host clocks that were truly read, where the file says so."""
        named: dict[int, Clock] = {i: c for i, c in HOST_CLOCKS.items() if real is None or c.name in real}
        readings_by_clocks: defaultdict[tuple[Clock, Clock], dict[int, tuple[int, int]]] = defaultdict(dict)
        for snapshot, error in zip(self._own_snapshots, self._errors().tolist(), strict=True):
            if not (held := [clock for clock in named if clock in snapshot]):
                continue
            anchor = self.primary if self.primary in snapshot else held[-1]
            reference = self.main if anchor == self.primary else named[anchor]
            for clock in held:
                margin = 0 if clock == anchor else error
                # One tick cannot be at two times, as it is in traces of two hosts that were joined.
                readings_by_clocks[named[clock], reference].setdefault(
                    snapshot[clock], (snapshot[anchor] - margin, snapshot[anchor] + margin)
                )
            if ClockId.REALTIME in held and ClockId.BOOTTIME in held:
                out.identify(boot=snapshot[ClockId.REALTIME] - snapshot[ClockId.BOOTTIME])
        for (own, reference), by_tick in readings_by_clocks.items():
            if own != reference:
                before, after = zip(*by_tick.values(), strict=True)
                out.samples(own, list(by_tick), reference, before, after)

    def _errors(self) -> Ints:
        """Two clocks that tick together show by how much each snapshot was interrupted."""
        leads = (own.get(ClockId.MONOTONIC, 0) - own.get(ClockId.BOOTTIME, 0) for own in self._own_snapshots)
        gaps = np.fromiter(map(wire.signed, leads), np.int64)
        order = np.argsort(gaps)
        rising = gaps[order]
        # A larger difference is a suspend, after which the least gap is another.
        starts = arrays.run_starts(np.cumsum(np.diff(rising, prepend=rising[:1]) > _LONGEST_INTERRUPTION_NS))
        gaps[order] = rising - rising[starts][np.cumsum(starts) - 1]
        errors: Ints = _SNAPSHOT_ERROR_NS + gaps.clip(0, _LONGEST_INTERRUPTION_NS)
        return errors
