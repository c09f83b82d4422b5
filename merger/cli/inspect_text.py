"""The report as `inspect` prints it: what each source holds, and what there is to select by."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from tracemerge.timeline.wording import format_duration, plural, some

from ..notation import exact_duration, number_ranges
from ..read.hosts import rank_host
from ..relate.track_names import natural_order
from ..report.model import Report, SourceReport
from . import report_text
from .report_text import MOST_ROWS, WARNING, shown, styled
from .terminal import printable

_MOST_RANKS_APART, _MOST_NAMES, _MOST_OUTCOMES = 3, 12, 4


def details(report: Report, in_full: bool = False) -> str:
    """Many ranks of one format are told as one, and long lists are cut short, unless `in_full`."""
    text = []
    for sources in _blocks(report.sources, in_full):
        if len(sources) == 1:
            (source,) = sources
            title, facts = source.path, _of_source(source, report)
            remarks = [f"{WARNING} {warning}" for warning in source.warnings]
            remarks += [f"note: {note}" for note in source.notes]
        else:
            title = f"ranks {_ranks(sources)}: {some([source.path for source in sources], 1)}"
            facts, remarks = _of_ranks(sources), list(report_text.remarks(sources, report))
        rows = [("format", sources[0].format), *_extent(sources, report), *facts]
        rows += _choices(sources, report, in_full)
        lines = [f"{name:<10} {value}" for name, value in rows if value] + remarks
        text += [styled(printable(title), bold=True), *(shown(f"  {line}") for line in lines), ""]
    lines = [f"{WARNING} {warning}" for warning in report.warnings]
    lines += report_text.ignored(report, MOST_ROWS)
    length = format_duration(report.end_ns - report.start_ns)
    lines.append(f"timeline: {length} {report_text.on_clock(report)}, from @{report.start_ns}")
    return "\n".join([*text, *map(shown, lines)])


def _blocks(sources: Sequence[SourceReport], in_full: bool) -> list[list[SourceReport]]:
    ranked = Counter(source.format for source in sources if source.rank is not None)
    blocks: defaultdict[str | int, list[SourceReport]] = defaultdict(list)
    for index, source in enumerate(sources):
        is_one_of_many = source.rank is not None and ranked[source.format] > _MOST_RANKS_APART
        blocks[source.format if is_one_of_many and not in_full else index].append(source)
    return list(blocks.values())


def _extent(sources: Sequence[SourceReport], report: Report) -> Iterator[tuple[str, str]]:
    counts, arrows = [source.events for source in sources], sum(source.arrows for source in sources)
    each = f" ({min(counts):,} to {max(counts):,} in a file)" if len(sources) > 1 else ""
    linked = f", with {plural(arrows, 'arrow')}" if arrows else ""
    yield "events", f"{sum(counts):,}{each}{linked}"
    if times := [time for s in sources for time in (s.start_ns, s.end_ns) if time is not None]:
        yield "span", _span(min(times), max(times), report)


def _span(start: int, end: int, report: Report) -> str:
    first, last = (exact_duration(time - report.start_ns) for time in (start, end))
    return f"{format_duration(end - start)}: --from {first} --to {last}"


def _of_source(source: SourceReport, report: Report) -> Iterator[tuple[str, str]]:
    is_rank_said = source.rank is None or source.host == rank_host(source.rank)
    yield "host", source.host if is_rank_said else f"{source.host} (rank {source.rank})"
    yield "clocks", some(source.clocks)
    yield "devices", some(source.devices)
    yield "placement", report_text.placement(source)
    yield "wall clock", _wall_clock(source)
    yield "error", report_text.where_large(source, report)
    yield "losses", report_text.losses(source) or "none"


def _of_ranks(sources: Sequence[SourceReport]) -> Iterator[tuple[str, str]]:
    yield "hosts", some(_distinct(source.host for source in sources), 3)
    yield "clocks", some(_distinct(clock for source in sources for clock in source.clocks))
    yield "devices", some(_distinct(device for source in sources for device in source.devices), 2)
    errors: defaultdict[str, int] = defaultdict(int)
    for source in sources:
        errors[source.placement] = max(errors[source.placement], source.error_ns or 0)

    def placement(source: SourceReport) -> str:
        if not source.error_ns:
            return source.placement
        return f"{source.placement} ±{format_duration(errors[source.placement])} or better"

    yield "placement", _by_outcome(sources, placement)
    if moved := list(filter(_wall_clock, sources)):
        furthest = max(moved, key=lambda source: abs(source.moved_ns or 0))
        yield "wall clock", f"{_wall_clock(furthest)}, on rank {furthest.rank}"
    yield "losses", _by_outcome(sources, report_text.losses) or "none"


def _by_outcome(sources: Sequence[SourceReport], outcome: Callable[[SourceReport], str]) -> str:
    """Each outcome once, with its ranks unless all have it."""
    having = defaultdict(list)
    for source in sources:
        having[outcome(source)].append(source)
    if len(having) == 1:
        return next(iter(having))
    return some([f"{text} (rank {_ranks(own)})" for text, own in having.items() if text], _MOST_OUTCOMES)


def _choices(sources: Sequence[SourceReport], report: Report, in_full: bool) -> Iterator[tuple[str, str]]:
    def listed(names: Sequence[str]) -> str:
        return some(names, len(names) if in_full else _MOST_NAMES)

    yield "steps", _by_outcome(sources, lambda source: number_ranges(step[0] for step in source.steps))
    for number, start, end in sources[0].steps if in_full else ():
        yield f"step {number}", _span(start, end, report)
    categories = sum((Counter(source.categories) for source in sources), Counter[str]())
    yield "categories", listed([f"{name} ({count:,})" for name, count in categories.most_common()])
    yield "groups", listed(_distinct(group for source in sources for group in source.tracks))
    yield "tracks", listed(_distinct(name for s in sources for names in s.tracks.values() for name in names))


def _wall_clock(source: SourceReport) -> str:
    if not source.moved_ns or source.placement == "manual":
        return ""
    side = "behind" if source.moved_ns > 0 else "ahead of"
    return f"up to {format_duration(abs(source.moved_ns))} {side} the timeline's"


def _ranks(sources: Iterable[SourceReport]) -> str:
    return number_ranges(source.rank for source in sources if source.rank is not None)


def _distinct(names: Iterable[str]) -> list[str]:
    return sorted(dict.fromkeys(names), key=natural_order)
