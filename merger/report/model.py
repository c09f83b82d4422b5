"""What a merge did with each input. The JSON form has these same keys."""

import re
from typing import Any

import msgspec
import pyarrow as pa
from attrs import Factory, asdict, define

from tracemerge.timeline.errors import TracemergeError
from tracemerge.timeline.wording import format_duration, plural

_MOST_PRINTED = 8
FOLDED_FROM = 9
_SOURCE_COLUMNS = pa.schema(
    [
        *((name, pa.string()) for name in ("label", "path", "format", "host")),
        *((name, pa.int64()) for name in ("rank", "events", "filtered", "skipped", "lost")),
        ("damaged", pa.bool_()),
        ("placement", pa.string()),
        *((name, pa.int64()) for name in ("error_ns", "typical_error_ns", "moved_ns", "start_ns", "end_ns")),
        *((name, pa.int64()) for name in ("arrows", "effects_before_cause")),
        *((name, pa.list_(pa.string())) for name in ("clocks", "devices", "warnings", "notes")),
    ]
)

_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")
# JSON may hold these bare, but a terminal would obey them.
_TERMINAL_CODES = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@define(kw_only=True)
class ClockPlot:
    """One clock's offset from its reference, less the straight line through the fit's two ends.

    Each point is (timeline nanoseconds since the report's `start_ns`, offset in nanoseconds).
    """

    fit: list[tuple[float, float]]
    error_ns: list[float] | None
    """For each point of `fit`, how far the truth can be from it."""
    upper: list[tuple[float, float]]
    """Some of the bounds that the offset must lie under, the tightest first choice."""
    lower: list[tuple[float, float]]
    hints: list[tuple[float, float]]


@define(kw_only=True)
class ClockReport:
    """One fitted step on the way to the timeline."""

    name: str
    host: str
    source: str | None
    """The label of the source that it is private to."""
    reference: str
    reference_host: str
    placement: str
    """`sampled` or `inferred`."""
    rate_ppm: float
    """How much faster than its reference it ran, on average."""
    bounds: int
    set_aside: int
    plot: ClockPlot


@define(kw_only=True, repr=False)
class SourceReport:
    path: str
    label: str
    format: str
    host: str = ""
    rank: int | None = None
    events: int = 0
    skipped: int = 0
    """Records that could not be used."""
    lost: int | None = 0
    """Records that the producer lost; None for an unknown number."""
    damaged: bool = False
    placement: str = "unaligned"
    error_ns: int | None = None
    """The most that any of its events can be off; None if the evidence sets no bound."""
    typical_error_ns: int | None = None
    large_errors: list[tuple[int, int, int]] = Factory(list)
    """Where the error is far above the typical one: (start_ns, end_ns, error_ns)."""
    moved_ns: int | None = None
    """The largest correction against its own wall clock, negative if that was ahead; None without one."""
    start_ns: int | None = None
    end_ns: int | None = None
    clocks: list[str] = Factory(list)
    devices: list[str] = Factory(list)
    arrows: int = 0
    effects_before_cause: int = 0
    """After alignment. They get no arrow."""
    filtered: int = 0
    """Events that the selection left out."""
    skipped_by_reason: dict[str, int] = Factory(dict)
    tallies: dict[str, int] = Factory(dict)
    """Records that needed no event and lose nothing, by kind."""
    warnings: list[str] = Factory(list)
    notes: list[str] = Factory(list)
    steps: list[tuple[int, int, int]] = Factory(list)
    """The training steps: (number, start_ns, end_ns). Only `inspect` fills this and the next two."""
    categories: dict[str, int] = Factory(dict)
    """The number of events in each."""
    tracks: dict[str, list[str]] = Factory(dict)
    """The names below each device, process or other group."""

    def __repr__(self) -> str:
        error = f" ±{format_duration(self.error_ns)}" if self.error_ns else ""
        facts = [self.format, plural(self.events, "event"), self.placement + error]
        if self.skipped:
            facts.append(f"{self.skipped:,} skipped")
        if self.lost != 0:
            facts.append("some lost" if self.lost is None else f"{self.lost:,} lost")
        if self.damaged:
            facts.append("damaged")
        if self.warnings:
            facts.append(plural(len(self.warnings), "warning"))
        return f"<SourceReport {self.label!r}: {', '.join(facts)}>"


def folded(sources: list[SourceReport]) -> tuple[list[SourceReport], list[SourceReport]]:
    """Those that need a row each, and the healthy ones if they are so many as to hide the others."""

    def is_healthy(source: SourceReport) -> bool:
        has_fault = source.skipped or source.lost != 0 or source.damaged or source.warnings
        return not (has_fault or source.large_errors or source.error_ns is None)

    healthy = list(filter(is_healthy, sources))
    if len(healthy) < FOLDED_FROM:
        return sources, []
    return [source for source in sources if not is_healthy(source)], healthy


@define(kw_only=True, repr=False)
class Report:
    version: int = 1
    timeline: str
    """The clock whose nanoseconds the output's times are."""
    shift_ns: int = 0
    """Added to all times, so that none is negative."""
    start_ns: int = 0
    end_ns: int = 0
    written_ns: list[int] | None = None
    """With a selection, the first and the last time of what was written."""
    window_ns: list[int] | None = None
    """The times that the selection asked for. Without `clip`, slices that cross them are written whole."""
    outputs: list[str] = Factory(list)
    sources: list[SourceReport] = Factory(list)
    ignored: list[str] = Factory(list)
    """Files in the given folders that no reader claimed."""
    ignored_reasons: dict[str, str] = Factory(dict)
    """Why, for each of them."""
    unreadable: list[str] = Factory(list)
    """With `keep_going`, the error of each input that was left out."""
    left_out_to_fit: dict[str, int] = Factory(dict)
    """The slices that `Selection.fit` left out, by kind. They are among the sources' `filtered`."""
    not_exported: dict[str, int] = Factory(dict)
    """What the output's format could not carry, by reason."""
    warnings: list[str] = Factory(list)
    clocks: list[ClockReport] = Factory(list)

    def __repr__(self) -> str:
        events = plural(sum(source.events for source in self.sources), "event")
        length = format_duration(self.end_ns - self.start_ns)
        warnings = [*self.warnings, *(warning for source in self.sources for warning in source.warnings)]
        lines = [f"<Report: {plural(len(self.sources), 'source')}, {events}, {length} on {self.timeline!r}"]
        lines += _first(list(map(repr, self.sources)), "source")
        lines += _first([f"warning: {warning!r}" for warning in dict.fromkeys(warnings)], "warning")
        return "\n  ".join(lines) + ">"

    def to_table(self) -> pa.Table:
        """One row for each source, with its single values and its remarks. `to_dict` has the rest."""
        return pa.Table.from_pylist(self.to_dict()["sources"], _SOURCE_COLUMNS)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self, value_serializer=_encodable)

    def to_json(self) -> str:
        return json_text(self.to_dict())


def _first(lines: list[str], noun: str) -> list[str]:
    if len(lines) <= _MOST_PRINTED:
        return lines
    return [*lines[:_MOST_PRINTED], f"and {plural(len(lines) - _MOST_PRINTED, f'more {noun}')}"]


def json_text(content: dict[str, Any] | list[Any]) -> str:
    text = msgspec.json.format(_ENCODER.encode(content)).decode()
    return _TERMINAL_CODES.sub(lambda code: f"\\u{ord(code[0]):04x}", text) + "\n"


def _encodable(_owner: object, _field: object, value: Any) -> Any:
    # A file name that is not UTF-8 holds lone surrogates.
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


class StrictError(TracemergeError):
    """With `strict`, something was skipped, damaged or unaligned. `report` says what."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])
