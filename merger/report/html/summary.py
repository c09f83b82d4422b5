"""The summary's part of the page: why it was slow, and where the time went."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np
import pyarrow as pa
from attrs import evolve, frozen

from tracemerge.timeline import Coded
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.wording import format_duration, plural

from ..answer import answer, which_steps, whose
from ..cells import Row, Section, percent
from ..sections import is_healthy, sections, shown_devices
from ..summary import Summary
from .markup import Content, tag
from .tables import box, figures_table

# The picture of waiting draws the ranks most waited for, and adds up neighbouring steps or collectives.
MOST_RANKS, MOST_COLUMNS = 64, 96
_MOST_ROWS = 20
_WIDTH, _TOP, _LETTER_WIDTH, _LONGEST_LABEL = 1000.0, 20.0, 7.5, 32
_WIDEST_CELL, _LABEL_WIDTH = 120.0, 48.0


@frozen(eq=False)
class WaitGrid:
    unit: str
    """What a column is: `step` or, without several steps, `collective`."""
    columns: Sequence[tuple[int, int]]
    """The first and last number of those that each column adds up."""
    ranks: Sequence[str]
    waited: Ints
    caused: Ints
    """Nanoseconds, by rank and column."""
    omitted_ranks: int


def wait_grid(waiting: pa.Table) -> WaitGrid:
    """From the rows of `figures.waiting`. Of too many ranks, it has those most waited for."""
    unit, rank = waiting["unit"][0].as_py(), Coded.from_list(waiting["who"].to_pylist())
    number, waited, caused = (np.array(waiting[key]) for key in ("number", "waited_ns", "caused_ns"))
    numbers, column = np.unique(number, return_inverse=True)
    width = -(-len(numbers) // MOST_COLUMNS)
    runs = [numbers[start : start + width] for start in range(0, len(numbers), width)]
    ranks, row = rank.values, rank.indices
    cells = np.zeros((2, len(ranks), len(runs)), np.int64)
    for sums, values in zip(cells, (waited, caused), strict=True):
        np.add.at(sums, (row, column // width), values)
    shown = np.sort(np.argsort(-cells[1].sum(axis=1), kind="stable")[:MOST_RANKS])
    columns = [(int(run[0]), int(run[-1])) for run in runs]
    return WaitGrid(
        unit, columns, [ranks[at] for at in shown], cells[0, shown], cells[1, shown], len(ranks) - len(shown)
    )


def draw(summary: Summary) -> Iterator[Element]:
    for position, text in enumerate(said := answer(summary)):
        yield tag("p", text, class_="answer" if position else "headline")
    yield from (tag("p", note, class_="faint") for note in summary.notes if note not in said)
    if len(summary.causes):
        yield from _causes(summary)
    if waiting := summary._waiting:
        grid = wait_grid(waiting)
        yield from _waiting(evolve(grid, caused=0 * grid.caused) if is_healthy(summary) else grid)
    for section in sections(summary, _MOST_ROWS):
        yield tag("h2", section.title, tag("span", f" {section.remark}", class_="remark"))
        table = figures_table(section)
        if section.table == "devices":
            yield _add_bars(table, shown_devices(summary, _MOST_ROWS))
        yield table


def _causes(summary: Summary) -> Iterator[Element]:
    """Each has a bar for its share of the time, and a strip of all steps in which its own are marked."""
    causes, judged = summary.causes[:_MOST_ROWS].to_pylist(), summary.judged_ns or 1
    numbers = sorted(
        {*summary.steps["step"].to_pylist(), *(step for cause in causes for step in cause["steps"])}
    )
    rows = [
        {
            "lost": format_duration(cause["lost_ns"]),
            "share": percent(cause["lost_ns"], judged),
            "where": whose(cause, summary),
            "kind": cause["kind"].replace("_", " "),
            "name": cause["name"] or (f"none; the log says: {cause['log']}" if cause["log"] else "none"),
        }
        for cause in causes
    ]
    table = figures_table(Section("causes", "Causes", "", rows, ["where", "kind", "name"]))
    header, *drawn = table.iter("tr")
    header.append(tag("th", f"of {format_duration(judged)}", class_="span"))
    header.append(tag("th", f"steps {numbers[0]} to {numbers[-1]}" if numbers else "", class_="span"))
    for row, cause in zip(drawn, causes, strict=True):
        share = 100 * cause["lost_ns"] / judged
        bar = [
            box(0, 100, "idle", ""),
            box(0, share, "caused", f"{format_duration(cause['lost_ns'])} lost"),
        ]
        # Neighbours share a cell where there are too many steps.
        cells = np.array_split(numbers, min(len(numbers), MOST_COLUMNS)) if numbers else []
        strip, words = [], which_steps(cause["steps"], summary)
        for at, cell in enumerate(cells):
            look = ("caused", words) if np.isin(cell, cause["steps"]).any() else ("idle", f"step {cell[0]}")
            strip.append(box(100 * at / len(cells), 90 / len(cells), *look))
        row.extend([tag("td", tag("svg", *boxes), class_="span parts") for boxes in (bar, strip)])
    yield tag("h2", "Causes")
    yield table


def _add_bars(table: Element, devices: list[Row]) -> Element:
    """Returns the legend. All bars have one scale, so a device that worked for longer has a longer one."""
    header, *rows = table.iter("tr")
    parts = list(map(_parts, devices))
    used = [part for part in parts[0] if any(own[part] for own in parts)]
    header.append(tag("th"))
    longest = max(device["span_ns"] for device in devices) or 1
    for row, own in zip(rows, parts, strict=True):
        bars, left = [], 0.0
        for part in filter(own.get, used):
            width = 100 * own[part] / longest
            bars.append(box(left, width, part, f"{part}: {format_duration(own[part])}"))
            left += width
        row.append(tag("td", tag("svg", *bars), class_="span parts"))
    return tag("p", *_legend(*((part, part) for part in used)), class_="legend faint")


def _parts(device: Row) -> dict[str, int]:
    """Communication is divided into transfer and waiting only where the waiting is known."""
    waiting, unlaunched = device["wait_ns"], device["idle_unlaunched_ns"] or 0
    return {
        "compute": device["compute_ns"],
        "communication": device["communication_ns"] if waiting is None else 0,
        "transfer": 0 if waiting is None else device["communication_ns"] - waiting,
        "waiting": waiting or 0,
        "copies": device["copy_ns"],
        "unlaunched": unlaunched,
        "idle": (device["idle_ns"] or 0) - unlaunched,
    }


def _waiting(grid: WaitGrid) -> Iterator[Element]:
    title = f"Waiting, by rank and {grid.unit}"
    remark = (
        f" without the {plural(grid.omitted_ranks, 'rank')} least waited for" if grid.omitted_ranks else ""
    )
    yield tag("h2", title, tag("span", remark, class_="remark"))
    most_caused, most_waited = int(grid.caused.max()), int(grid.waited.max())
    meanings = (
        ("caused", f"made the others wait, up to {format_duration(most_caused)} in all"),
        ("waited", f"waited, up to {format_duration(most_waited)}"),
    )
    yield tag("p", *_legend(*meanings[not most_caused :]), class_="legend faint")
    left = 16 + _LETTER_WIDTH * min(max(map(len, grid.ranks)), _LONGEST_LABEL)
    width = min((_WIDTH - left) / len(grid.columns), _WIDEST_CELL)
    height = 20.0 if len(grid.ranks) <= 16 else 13.0
    drawn = []
    for column in range(0, len(grid.columns), int(_LABEL_WIDTH // width) + 1):
        number = str(grid.columns[column][0])
        drawn.append(tag("text", number, x=left + (column + 0.5) * width, y=13, text_anchor="middle"))
    for row, rank in enumerate(grid.ranks):
        top = _TOP + row * height
        drawn.append(
            tag("text", rank[:_LONGEST_LABEL], x=left - 8, y=top + height / 2 + 4, text_anchor="end")
        )
        for column, (first, last) in enumerate(grid.columns):
            waited, caused = int(grid.waited[row, column]), int(grid.caused[row, column])
            where = f"{grid.unit} {first}" if first == last else f"{grid.unit}s {first} to {last}"
            words = f"waited {format_duration(waited)}, made the others wait {format_duration(caused)}"
            # One late rank holds up all the others, so the two have scales of their own.
            strengths = {"waited": waited / (most_waited or 1), "caused": caused / (most_caused or 1)}
            style = max(strengths, key=strengths.__getitem__)
            place = {"x": left + column * width, "y": top, "width": width - 1, "height": height - 1}
            tip, opacity = tag("title", f"{rank}, {where}: {words}"), 0.05 + 0.95 * strengths[style]
            drawn.append(tag("rect", tip, class_=style, opacity=f"{opacity:.2f}", **place))
    view = f"0 0 {_WIDTH:.0f} {_TOP + len(grid.ranks) * height:.0f}"
    yield tag("svg", *drawn, viewBox=view, role="img", aria_label=title)


def _legend(*entries: tuple[str, str]) -> Iterator[Content]:
    for style, meaning in entries:
        yield tag("span", "█", class_=style)
        yield meaning
