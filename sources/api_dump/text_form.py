"""api_dump's text: for each call an optional head line, the call, and an indented line for each value."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common import limits
from ..common.lines import decoding, text
from .calls import CALL_LINE, Calls, argument_column, numbers_in, report_cut, typed

# The program's own output may share the stream, and need not end its lines.
_IS_HEAD = r"(?:Thread \d+, Frame \d+|Time \d+ us):$"
_CALL = r"^(?P<name>vk[A-Z]\w*)\([\w, ]*\) returns \w+ ?(?P<result>.*?):?$"
_IS_VALUE = r"^[ \t]+[\w\[\]]+:"


def calls(stream: BinaryIO, out: Recorder) -> Iterator[Calls]:
    held, first_line, is_cut = arrays.strings([]), 1, False
    for block in decoding.around_holes(decoding.blocks(stream), out):
        if is_cut := block.unended:
            break
        lines = pa.concat_arrays([held, block.lines])
        is_call = text.matches(lines, CALL_LINE)
        # The last call may go on in the next block. It is held back with the line before it.
        last = int(np.flatnonzero(is_call)[-1]) if is_call.any() else len(lines)
        stop = last - 1 if last and text.matches(lines[last - 1 : last], _IS_HEAD)[0] else last
        stop = len(lines) if lines[stop:].nbytes > limits.MAX_RECORD_BYTES else stop
        yield _calls_in(lines[:stop], is_call[:stop], out)
        held, first_line = lines[stop:], first_line + stop
    is_call = text.matches(held, CALL_LINE)
    # A blank line ends every call. A log that stops without one, but after a whole line, is taken as it is.
    if is_cut and is_call.any() and text.lengths(held)[is_call.argmax() :].all():
        report_cut(out, f"line {first_line:,}")
        return
    yield _calls_in(held, is_call, out)
    if is_cut and re.match(r"Thread \d|Time \d|vk[A-Z]", block.lines[0].as_py()):
        report_cut(out, f"line {first_line + len(held):,}")
    elif is_cut:
        out.tally("other programs' lines")


def _calls_in(lines: pa.StringArray, is_call: Mask, out: Recorder) -> Calls:
    rows, is_blank = np.flatnonzero(is_call), text.lengths(lines) == 0
    latest_call = arrays.latest(is_call)
    is_value = text.matches(lines, _IS_VALUE) & (latest_call >= 0)
    after_gap = np.flatnonzero(is_value & (arrays.latest(is_blank) > latest_call))
    is_value[after_gap] = text.matches(text.pick(lines, after_gap), r"^[^=]+ = ")
    before = text.pick(lines, (rows - 1).clip(0))
    has_head = text.matches(before, _IS_HEAD)
    out.tally("other programs' lines", np.count_nonzero(~(is_call | is_value | is_blank)) - has_head.sum())
    call = pc.extract_regex(text.pick(lines, rows), _CALL)
    return Calls(
        Coded.from_arrow(call.field("name")),
        thread=numbers_in(before, r"Thread (?P<n>\d+), Frame \d+(?:, Time \d+ us)?:$"),
        time=numbers_in(before, r"Time (?P<n>\d+) us:$"),
        frame=numbers_in(before, r", Frame (?P<n>\d+)(?:, Time \d+ us)?:$"),
        result=Coded.from_arrow(call.field("result")).map(lambda result: typed(result) if result else None),
        args=_arguments(text.pick(lines, is_value), (np.cumsum(is_call) - 1)[is_value], len(rows)),
    )


def _arguments(lines: pa.StringArray, owners: Ints, count: int) -> pa.ListArray:
    indents = text.lengths(lines) - text.lengths(pc.ascii_ltrim_whitespace(lines))
    firsts = np.flatnonzero(indents <= indents[arrays.latest(arrays.run_starts(owners))])
    blocks = pc.binary_join(arrays.lists(np.append(firsts, len(lines)), lines), arrays.strings(["\n"])[0])
    return argument_column(blocks, owners[firsts], count, _argument)


def _argument(block: str) -> tuple[str, Any]:
    # For each open level: its indent, and the names and values so far.
    levels: list[tuple[int, list[tuple[str, Any]]]] = [(-1, [])]
    for line in block.split("\n"):
        name, _, rest = line.partition(":")
        indent = len(name) - len(name := name.lstrip())
        while len(levels) > 2 and indent < levels[-1][0]:
            _close(levels)
        if indent > levels[-1][0]:
            levels.append((indent, []))
        levels[-1][1].append((name, _value(rest)))
    while len(levels) > 2:
        _close(levels)
    return levels[1][1][0]


def _close(levels: list[tuple[int, list[tuple[str, Any]]]]) -> None:
    """The members or items replace their owner's address."""
    members, siblings = levels.pop()[1], levels[-1][1]
    is_array = members[0][0].endswith("]")
    siblings[-1] = siblings[-1][0], [value for _, value in members] if is_array else dict(members)


def _value(rest: str) -> Any:
    """From `type = value`. The type may be switched off."""
    kind, equals, value = rest.partition(" = ")
    value = value if equals and '"' not in kind else rest.strip()
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] == '"' else typed(value.removesuffix(":"))
