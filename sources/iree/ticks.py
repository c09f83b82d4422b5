"""A device's counter. IREE states no rate, but reads the counter between two readings of the host's clock."""

from fractions import Fraction
from typing import Any

from tracemerge.timeline import Clock, Recorder
from tracemerge.timeline.model.clocks import DEFAULT_TOLERANCE, NANOSECONDS_PER_SECOND

# The flags of a `clock_correlation`.
_HAS_TICK, _HAS_BRACKET, _OTHER_TICKS = 1, 8, 16
_ADVICE = "the profile has no clock correlation that fits its device's ticks"


class Ticks:
    def __init__(self, name: str) -> None:
        self.stand_in = Clock(name)
        self._samples: list[tuple[int, int, int]] = []
        """The host's times before and after a tick, and that tick."""
        self._are_other_ticks = False
        self._longest = 0, 0
        """The longest event that IREE gave a duration: in ticks, and in nanoseconds."""

    def add_sample(self, row: dict[str, Any]) -> bool:
        """Returns whether it is usable."""
        keys = ("flags", "device_tick", "host_time_begin_ns", "host_time_end_ns")
        flags, tick, before, after = numbers = [row.get(key, -1) for key in keys]
        if not all(isinstance(number, int) and 0 <= number < 2**64 for number in numbers):
            return False
        self._are_other_ticks |= bool(flags & _OTHER_TICKS)
        if not (flags & _HAS_TICK and flags & _HAS_BRACKET and before <= after):
            return False
        # Vulkan reads the host's clock together with the counter, so the bracket is centred on that
        # reading. Other drivers read another clock there.
        if isinstance(paired := row.get("host_cpu_timestamp_ns"), int) and before <= paired <= after:
            reach = max(paired - before, after - paired)
            before, after = paired - reach, paired + reach
        self._samples.append((before, after, tick))
        return True

    def note_duration(self, ticks: int, nanoseconds: int) -> None:
        self._longest = max(self._longest, (ticks, nanoseconds))

    def settle(self, out: Recorder, host: Clock) -> bool:
        """Gives the stand-in its rate and its evidence. Returns whether any rate is known."""
        samples = [] if self._are_other_ticks else sorted(self._samples)
        (ticks, nanoseconds), tolerance = self._longest, DEFAULT_TOLERANCE
        before, after, read = zip(*samples, strict=True) if samples else ((), (), ())
        if samples and read[-1] > read[0] and before[-1] > after[0]:
            shortest, longest = before[-1] - after[0], after[-1] - before[0]
            ticks, nanoseconds = read[-1] - read[0], (shortest + longest) // 2
            tolerance += min(0.5, (longest - shortest) / nanoseconds)
        if ticks <= 0 or nanoseconds <= 0:
            out.rebind(self.stand_in, Clock(self.stand_in.name, order_only=True, advice=_ADVICE))
            return False
        hz = max(1, round(Fraction(ticks * NANOSECONDS_PER_SECOND, nanoseconds)))
        clock = Clock(self.stand_in.name, hz, tolerance=tolerance, advice=_ADVICE)
        out.rebind(self.stand_in, clock)
        if samples:
            out.samples(clock, read, host, before, after)
        return True
