"""A summary as one screen of text."""

import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence

from tracemerge.timeline.wording import cut

from ..report.answer import answer
from ..report.cells import Section
from ..report.sections import sections
from ..report.summary import Summary
from .terminal import printable

_MOST_LINES = 50
_MOST_ROWS, _FEWEST_ROWS = 16, 2
_NARROWEST_TEXT = 16
_GAP = "  "


def screen(summary: Summary, width: int) -> str:
    """The fewer tables there are, the more rows each has."""
    said = answer(summary)
    opening = [line for text in said for line in wrapped(text, width)]
    for most in range(_MOST_ROWS, _FEWEST_ROWS - 1, -2):
        blocks = [
            opening,
            *(list(section_lines(each, width)) for each in sections(summary, most)),
        ]
        blocks.append([f"note: {printable(note)}" for note in summary.notes if note not in said])
        text = "\n\n".join(filter(None, map("\n".join, blocks)))
        if text.count("\n") < _MOST_LINES:
            break
    return text


def wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(printable(text), width, subsequent_indent=_GAP, break_on_hyphens=False)


def section_lines(section: Section, width: int) -> Iterator[str]:
    yield section.heading
    columns = {key: [row[key] for row in section.rows] for key in section.rows[0]}
    yield from (_GAP + line for line in table_lines(columns, section.texts, width))


def table_lines(cells: Mapping[str, Sequence[str]], text_keys: Collection[str], width: int) -> Iterator[str]:
    """A heading and the rows. Figures are set flush right, and texts are cut if the width needs it."""
    columns = {key: list(map(printable, (key, *own))) for key, own in cells.items()}
    widths = {key: max(map(len, cells)) for key, cells in columns.items()}
    texts = [key for key in columns if key in text_keys]
    for key in texts:
        widths[key] = min(widths[key], width)
    while texts and sum(widths.values()) + len(_GAP) * len(widths) > width:
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_TEXT:
            break
        widths[widest] -= 1
    for row in zip(*columns.values(), strict=True):
        padded = (
            cut(cell, size).ljust(size) if key in texts else cell.rjust(size)
            for cell, (key, size) in zip(row, widths.items(), strict=True)
        )
        yield _GAP.join(padded).rstrip()
