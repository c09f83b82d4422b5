"""An axis of nanoseconds, with round ticks."""

import math

from attrs import frozen

_UNITS = (("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 1.0))


@frozen
class Axis:
    low: float
    high: float
    first: float
    last: float
    """Where `low` and `high` are drawn."""

    def __call__(self, value: float) -> float:
        return self.first + (value - self.low) / (self.high - self.low) * (self.last - self.first)

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """The position and label of each."""
        least_step = (self.high - self.low) / most
        power = 10.0 ** math.floor(math.log10(least_step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least_step)
        reach = max(abs(self.low), abs(self.high))
        unit, size = next(((unit, size) for unit, size in _UNITS if reach >= size), _UNITS[-1])
        decimals = max(0, -math.floor(math.log10(step / size) + 1e-9))
        values = (n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1))
        return [(self(v), f"{v / size:.{decimals}f} {unit}".replace("-", "−") if v else "0") for v in values]
