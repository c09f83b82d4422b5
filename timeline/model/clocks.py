"""What a clock is: a counter with a rate, a width and a host."""

from fractions import Fraction

from attrs import field, frozen

from .tracks import Device

NANOSECONDS_PER_SECOND = 1_000_000_000
DATES = range(10**18, 4 * 10**18)  # the years 2001 to 2096, in nanoseconds
DEFAULT_TOLERANCE = 500e-6
DEFAULT_WANDER = 2e-6


def exact_rate(hz: int | float | Fraction) -> Fraction:
    """A rate as a ratio. A float counts as the decimal that it prints as."""
    rate = Fraction(str(hz)) if isinstance(hz, float) else Fraction(hz)
    if rate <= 0:
        raise ValueError(f"a clock's rate must be above zero, not {hz}")
    return rate


@frozen(cache_hash=True)
class Clock:
    """A counter that events are timed by. After a restart or a reset, use a new one.

    A clock is private to its source unless it is `shared`: then every source of the host that uses the
    name means the same counter. They may read it in different units, so
    `attrs.evolve(MONOTONIC, hz=1_000_000)` is the monotonic clock in microseconds.
    """

    name: str
    hz: Fraction = field(default=Fraction(NANOSECONDS_PER_SECOND), converter=exact_rate)
    bits: int | None = field(default=None, kw_only=True)
    """The counter's width, if it wraps."""
    shared: bool = field(default=False, kw_only=True)
    order_only: bool = field(default=False, kw_only=True)
    """Ticks number the records and say nothing about time."""
    resolution: int = field(default=1, kw_only=True)
    """The step that times are rounded to, in ticks."""
    tolerance: float = field(default=DEFAULT_TOLERANCE, kw_only=True)
    """How far the true rate may be from `hz`, as a share of it."""
    wander: float = field(default=DEFAULT_WANDER, kw_only=True)
    """How much the true rate may change during the run, as a share of it."""
    follows: str | None = field(default=None, kw_only=True)
    """The clock of this source that this one replaced. Without evidence, its events go after that one's."""
    rate_from: tuple[Device, str] | None = field(default=None, kw_only=True)
    """A device and the name of its fact that holds the rate. If no source states it, `hz` stands."""
    needs_host: bool = field(default=False, kw_only=True)
    """Its events mean little by themselves, so it is unaligned even where it is the only clock."""
    is_rate_stated: bool = field(default=False, kw_only=True, eq=False)
    """The user gave `hz`. A reader follows it by deriving its clock from `Input.clock`."""
    is_wander_stated: bool = field(default=False, kw_only=True, eq=False)
    """The user gave `wander`, so it holds however long the run is."""
    may_be_wall: bool = field(default=False, kw_only=True)
    """If it reads like a date, it was set from the host's wall clock, and is assumed to agree with it."""
    advice: str = field(default="", kw_only=True, eq=False)
    """What the user should record if this clock cannot be placed."""


REALTIME = Clock("realtime", shared=True)
MONOTONIC = Clock("monotonic", shared=True)
MONOTONIC_RAW = Clock("monotonic_raw", shared=True)
BOOTTIME = Clock("boottime", shared=True)
HOST_CLOCKS = {clock.name: clock for clock in (BOOTTIME, MONOTONIC, MONOTONIC_RAW, REALTIME)}

# The kernel steers these together, so only a step or a suspend changes their differences.
STEERED_TOGETHER = frozenset({REALTIME.name, MONOTONIC.name, BOOTTIME.name})
