"""Splits the lines in which output with no line end, most often a progress bar, precedes other output."""

import numpy as np
import pyarrow.compute as pc

from tracemerge.timeline import Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.lines import text
from ..common.lines.batch import Lines
from . import grammar
from .headers import Grade, Headers

# The end of tqdm's bar: `[00:01<00:09,  1.00it/s, loss=3]`.
_BAR_END = r"\[[\d:]+(?:<[\d:?]+)?, [^\[\]]*(?:/s|s/\w+)[^\[\]]*\]"
_AFTER_A_BAR = rf"{_BAR_END}(?P<space> +)?(?P<next>\S)"
_BAR = rf"{_BAR_END}|\d ?%|\d/\d"
_LONGEST_TAGS = 200
_PASTED_COLOUR = r"\[\d\d?(?:;\d{1,3})*m"  # copying from a terminal drops the escape character


def last_states(lines: Lines, out: Recorder) -> Lines:
    """Like `split_lines`, for lines that are drawn: the states that it leaves out are tallied."""
    lines, redrawn = split_lines(lines)
    out.tally("earlier states of a progress bar", redrawn)
    return lines


def split_lines(lines: Lines) -> tuple[Lines, int]:
    """Each part as a line of its own, with the number and the launcher's tags of the whole.

    A bar keeps only its last state. The count of the others is returned too.
    """
    # The first pattern names no digit, so it is tried only on the shapes.
    if lines.have(r"\[\d(?:;\d)?m") and lines.have(r"\[0(?:;0)?m"):
        texts = text.without(lines.text, _PASTED_COLOUR)
        lines = lines.with_text(texts)[text.lengths(texts) > 0]
    is_mixed = text.matches(lines.shapes, rf"\r|{_AFTER_A_BAR}|{grammar.GLUED_HEADER}")
    if not is_mixed.any():
        return lines, 0
    mixed = lines[is_mixed]
    stop = text.Captures(mixed.shapes, f"^(?P<all>{grammar.TAGS})").span("all")[1]
    stop = np.where(stop <= _LONGEST_TAGS, stop, 0)
    parts = _at_returns(mixed.with_text(text.between(mixed.text, stop)).having(whole=np.arange(len(mixed))))
    parts = _cut_at(parts, _after_the_last_bar(parts))
    parts = _cut_at(parts, _glued_header(parts))
    is_redrawn = _are_redrawn(parts)
    parts = parts[~is_redrawn]
    tags = text.pick(text.between(mixed.text, 0, stop), parts.column("whole"))
    parts = parts.with_text(text.joined(tags, parts.text))
    return (lines[~is_mixed] + parts).in_order(), int(is_redrawn.sum())


def _at_returns(lines: Lines) -> Lines:
    offsets, parts = arrays.list_parts(pc.split_pattern(lines.text, "\r"))
    # Without its text, which would be copied for each part.
    lines = lines.with_text(text.blanked(lines.text, np.ones(len(lines), bool)))
    lines = lines[np.repeat(np.arange(len(lines)), np.diff(offsets))]
    parts = pc.ascii_rtrim_whitespace(parts)
    return lines.with_text(parts)[text.lengths(parts) > 0]


def _after_the_last_bar(lines: Lines) -> Ints:
    """Where other output follows a bar, or 0. After a space, only a header shows that the bar has ended."""
    found = text.Captures(lines.shapes, f"^.*{_AFTER_A_BAR}")
    start, is_spaced = found.span("next")[0].copy(), found.has("space")
    if is_spaced.any():
        start[is_spaced] *= Headers.of(text.pick(text.between(lines.text, start), is_spaced)).grade > 0
    return start


def _glued_header(lines: Lines) -> Ints:
    """Where a header begins within each line, or 0. A part of the line's own header does not count."""
    start = text.Captures(lines.shapes, grammar.GLUED_HEADER).span("header")[0].copy()
    if len(rows := np.flatnonzero(start)):
        own = Headers.of(text.pick(lines.text, rows))
        reach = text.lengths(lines.text)[rows] - text.lengths(own.rest) + np.maximum(own.stop, own.end)
        start[rows[start[rows] < reach]] = 0
    return start


def _cut_at(lines: Lines, start: Ints) -> Lines:
    """Each line as two, where its `start` is above 0."""
    lines = lines.having(part=np.arange(len(lines)))
    parts = lines.glued_before(start) + lines.with_text(text.between(lines.text, start))
    return parts[np.argsort(parts.column("part"), kind="stable")]


def _are_redrawn(lines: Lines) -> Mask:
    is_bar = text.matches(lines.shapes, _BAR)
    if is_bar.any():
        is_bar[is_bar] = Headers.of(text.pick(lines.text, is_bar)).grade < Grade.PLAIN
    return np.append(is_bar[:-1] & is_bar[1:] & (np.diff(lines.number) == 0), False)[: len(lines)]
