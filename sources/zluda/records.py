"""Tells ZLUDA's calls and notes from other output."""

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.lines import text
from ..common.lines.batch import Lines
from ..common.lines.calls import MAX_HELD_LINES, broken_calls, held_from
from .grammar import CALL, DARK_NAME, KNOWN_NAME, RESULT, TAG

_HEAD = rf"^(?P<indent> *)(?:(?P<name>\w+|{DARK_NAME})(?P<open>\())?"
_INDENT = 4
_MAX_DEPTH = 32


@frozen(eq=False)
class Records:
    """Calls and notes, in the log's order. A note has no name."""

    lines: Lines
    name: Coded[str]
    arguments: pa.StringArray
    result: Coded[str]
    parent: Ints
    """The row of the call that made this one, or -1."""
    last: Ints
    """The last row that is nested in this one, or its own."""


def untagged(lines: Lines) -> tuple[Lines, Lines]:
    """The lines after their tag, and the output with no line end that came before it or a whole call."""
    tag = text.Captures(lines.shapes, f"(?P<tag>{TAG})")
    glued, start = map(np.copy, tag.span("tag"))
    rows = np.flatnonzero(~tag.found)
    rows = rows[~text.matches(text.pick(lines.text, rows), CALL)]
    late = text.Captures(text.pick(lines.text, rows), rf"(?P<gap>\S\s) *(?:{KNOWN_NAME})\(.*{RESULT}")
    glued[rows] = start[rows] = late.span("gap")[1]
    bodies = lines.with_text(text.between(lines.text, start))
    return bodies.having(tagged=tag.found.astype(np.int8)), lines.glued_before(glued)


def complete_groups(lines: Lines) -> tuple[Lines, Lines]:
    """The lines up to the last outermost call, and the rest, to which more may belong."""
    skipped = max(len(lines) - MAX_HELD_LINES, 0)
    rows = skipped + np.flatnonzero(text.matches(lines.text[skipped:], rf"^(?:{KNOWN_NAME})\("))
    return held_from(lines, int(rows[-1]) if len(rows) else 0)


def parse(lines: Lines, *, tags_notes: bool) -> tuple[Records, Lines]:
    """The records, and the lines that are not ZLUDA's."""
    lines = _mended(lines)
    head, tail = text.Captures(lines.shapes, _HEAD), text.Captures(lines.shapes, f"(?P<close>{RESULT})")
    tagged, indent = lines.column("tagged") > 0, head.span("indent")[1]
    is_known = text.matches(lines.shapes, CALL)
    # With neither tag nor result, a line may be source code in a traceback.
    is_call = np.where(tail.found, is_known | (tagged & head.has("open")), is_known & tagged)
    is_call |= is_known & ~tail.found & text.matches(lines.shapes, r"^(?:    )*[^ (]+\(\w+: ")
    ours = is_call | (tagged & (text.lengths(lines.text) > 0))
    if not tags_notes:
        ours |= _follow(lines, ours, (indent > 0) & (indent % _INDENT == 0))
    stop = tail.span("close", text.lengths(lines.text))[0]
    start, name_stop = head.span("open")[1], head.span("name")[1]
    name = text.pick(text.between(lines.text, indent, np.where(is_call, name_stop, 0)), ours)
    arguments = text.pick(text.between(lines.text, start, np.where(is_call, stop, 0)), ours)
    result = Coded.from_arrow(text.pick(tail.text("result"), ours))
    nesting = _nesting(np.minimum(indent // _INDENT, _MAX_DEPTH)[ours], is_call[ours])
    return Records(lines[ours], Coded.from_arrow(name), arguments, result, *nesting), lines[~ours]


def _mended(lines: Lines) -> Lines:
    """Strings are not escaped, so one with a line end in it spreads its call over several lines."""
    starts = text.matches(lines.shapes, CALL) | (lines.column("tagged") > 0)
    rows = np.column_stack(broken_calls(starts, text.matches(lines.shapes, RESULT))).tolist()
    spread = [(first, last) for first, last in rows if "(" in lines.text[first].as_py()]
    if not spread:
        return lines
    whole = arrays.strings(["\n".join(lines.text[first : last + 1].to_pylist()) for first, last in spread])
    kept = np.ones(len(lines), bool)
    for first, last in spread:
        kept[first + 1 : last + 1] = False
    return lines.with_text(arrays.substituted(lines.text, np.array(spread)[:, 0], whole))[kept]


def _follow(lines: Lines, ours: Mask, indented: Mask) -> Mask:
    """The indented lines that come straight after one of ours, or after another such line."""
    chained = indented & ~ours & (np.diff(lines.number, prepend=-1) == 1)
    chain_start = arrays.latest(~chained)
    follows: Mask = chained & (chain_start >= 0) & ours[chain_start]
    return follows


def _nesting(depth: Ints, is_call: Mask) -> tuple[Ints, Ints]:
    rows = np.arange(len(depth))
    parent, last = np.full(len(depth), -1), rows.copy()
    levels = np.unique(depth).tolist()
    for level in levels[1:]:
        above = arrays.latest(depth < level)
        here = (depth == level) & (above >= 0) & is_call[above]
        parent[here] = above[here]
    for level in reversed(levels[1:]):
        nested = (depth == level) & (parent >= 0)
        np.maximum.at(last, parent[nested], last[nested])
    return parent, last
