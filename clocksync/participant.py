"""A source as alignment sees it."""

from functools import cached_property
from typing import NamedTuple

from attrs import Factory, evolve, frozen

from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND, REALTIME, Clock
from tracemerge.timeline.model.tracks import Process
from tracemerge.timeline.store.recording import ClockUse, Recording

from .mapping import ClockMapping, Placement, Readings, covering


class Machine(NamedTuple):
    """A set of host clocks."""

    host: str
    number: int = 0
    """Tells apart machines that have one name."""


class Node(NamedTuple):
    """One real counter. Several sources may have read it, in different units."""

    machine: Machine
    name: str
    owner: int = -1
    """The source that it is private to, or -1."""

    @property
    def host(self) -> str:
        return self.machine.host


@frozen(eq=False)
class Participant:
    index: int
    label: str
    host: str
    recording: Recording
    offset: int | None = None
    """The user's offset, in nanoseconds. It takes the place of what other sources imply."""
    folders: frozenset[str] = frozenset()
    """The folders above its file. Files that lie together are likelier to be of one run."""
    format: str = ""
    host_is_stated: bool = False
    """The user named its host, so no evidence overrules that."""
    true_machine: Machine | None = None
    """Set where the evidence knows better than `host`."""
    first_of_file: int = Factory(lambda self: self.index, takes_self=True)
    """The sources that one earlier output is taken apart into share their private clocks and tracks."""
    earlier_placement: Placement | None = None
    """How the merge that wrote its file placed it."""

    @property
    def machine(self) -> Machine:
        return self.true_machine or Machine(self.host)

    @cached_property
    def pids(self) -> frozenset[int]:
        return frozenset(root.pid for root in self.recording.roots() if isinstance(root, Process))

    @cached_property
    def wall_span(self) -> tuple[int, int] | None:
        walls = (use for use in self.recording.clocks if use.clock.name == REALTIME.name)
        return covering(ClockMapping(use, Placement.SHARED).span for use in walls)

    def with_recording(self, recording: Recording) -> "Participant":
        return self if recording is self.recording else evolve(self, recording=recording)

    def node(self, clock: int) -> Node:
        use = self.recording.clocks[clock]
        machine = Machine(use.host) if use.host else self.machine
        return Node(machine, use.clock.name, -1 if use.clock.shared else self.first_of_file)


class Side(NamedTuple):
    """A clock, and the source that read it."""

    source: Participant
    clock: int

    @property
    def node(self) -> Node:
        return self.source.node(self.clock)

    @property
    def use(self) -> ClockUse:
        return self.source.recording.clocks[self.clock]

    @property
    def declared(self) -> Clock:
        return self.use.clock

    @property
    def resolution(self) -> float:
        """In nanoseconds."""
        clock = self.declared
        return clock.resolution * NANOSECONDS_PER_SECOND * clock.hz.denominator / clock.hz.numerator

    def readings(self, ticks: Ints) -> Readings:
        return Readings.of(self.use, ticks)

    def times(self, ticks: Ints) -> Readings:
        """Like `readings`, for the times of events, which the user's offset moves."""
        return Readings.of(self.use, ticks, self.source.offset or 0)
