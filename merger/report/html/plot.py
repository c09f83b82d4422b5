"""One clock's evidence, fit and error band, as SVG."""

import math
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from attrs import frozen

from ..model import ClockPlot
from .markup import tag

_UNITS = (("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 1.0))
_WIDTH, _HEIGHT = 1000, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 76.0, 976.0, 8.0, 292.0
# Each mark is a path from its point. A bound's triangle touches the point from the side that it rules out.
_MARKS = {"upper": "l-4-7h8z", "lower": "l-4 7h8z", "hints": "m-2.5 0a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0"}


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


def draw(plot: ClockPlot, title: str) -> tuple[Element, int]:
    """The picture, and how many points of evidence lie outside it."""
    evidence = {"upper": plot.upper, "lower": plot.lower, "hints": plot.hints}
    errors = plot.error_ns or [0.0] * len(plot.fit)
    above, below = (
        [(x, y + sign * e) for (x, y), e in zip(plot.fit, errors, strict=True)] for sign in (1, -1)
    )
    times = [time for points in (plot.fit, *evidence.values()) for time, _ in points]
    x = Axis(*_padded(times, 0.01), _LEFT, _RIGHT)
    y = Axis(*_padded(_heights(plot, errors), 0.15), _BOTTOM, _TOP)

    drawn = []
    if plot.error_ns:
        drawn.append(tag("polygon", class_="band", points=_line(above + below[::-1], x, y)))
    drawn.append(tag("polyline", class_="fit", points=_line(plot.fit, x, y)))
    outside = 0
    for kind, points in evidence.items():
        marks = [
            f"M{x(time):.1f} {y(offset):.1f}{_MARKS[kind]}" for time, offset in points if y.holds(offset)
        ]
        outside += len(points) - len(marks)
        drawn.append(tag("path", class_=kind, d="".join(marks)))
    # An inner <svg> clips what it holds.
    box = {"x": _LEFT, "y": _TOP, "width": _RIGHT - _LEFT, "height": _BOTTOM - _TOP}
    frame = tag("svg", *drawn, viewBox=" ".join(map(str, box.values())), **box)
    picture = tag("svg", *_grid(x, y), frame, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return picture, outside


def _heights(plot: ClockPlot, errors: list[float]) -> list[float]:
    """What must show: the fit, its usual error and the nearer evidence. Strays would flatten the rest."""
    fit = [offset for _, offset in plot.fit] or [0.0]
    usual_error = sorted(errors or [0.0])[len(errors) * 4 // 5]
    heights = [min(fit) - usual_error, max(fit) + usual_error]
    for points in (plot.upper, plot.lower, plot.hints):
        nearest = sorted((offset for _, offset in points), key=abs)
        heights += nearest[: 1 + len(nearest) // 4]
    return heights


def _padded(values: list[float], share: float) -> tuple[float, float]:
    low, high = min(values, default=0.0), max(values, default=0.0)
    margin = max((high - low) * share, abs(high) * 1e-9, 1.0)
    return low - margin, high + margin


def _line(points: Iterable[tuple[float, float]], x: Axis, y: Axis) -> str:
    return " ".join(f"{x(time):.1f},{y(offset):.1f}" for time, offset in points)


def _grid(x: Axis, y: Axis) -> Iterator[Element]:
    for position, label in x.ticks(10):
        yield tag("line", x1=position, x2=position, y1=_TOP, y2=_BOTTOM)
        yield tag("text", label, x=position, y=_BOTTOM + 18, text_anchor="middle")
    for position, label in y.ticks(8):
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=position, y2=position)
        yield tag("text", label, x=_LEFT - 8, y=position + 4, text_anchor="end")
