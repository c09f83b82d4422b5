"""The lines of an ORC log that matter, among a great deal of other debug output.

Each line is written in about nine pieces with no lock around them, so threads and the two sides can tear
each other's lines. Those are counted, never repaired.
"""

from enum import IntEnum

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.lines import text
from ..common.lines.batch import UNKNOWN, Lines
from ..common.lines.log import Dialect
from .grammar import FRAGMENT, IN_SETUP_BLOCK, MARK, MESSAGE, OTHER

DIALECT = Dialect(
    mark=MARK,
    start="SimpleRemoteEPC",
    whole=r" bytes$|Disconnect: (?:success|failure)$|sendMessage failed$",
)


class Side(IntEnum):
    CONTROLLER = 0
    EXECUTOR = 1


class What(IntEnum):
    """Messages come first."""

    SETUP = 0
    CALL = 1
    RESULT = 2
    OTHER_MESSAGE = 3
    """A Hangup, or an opcode that the receiver did not know."""
    SEND_FAILED = 4
    DISCONNECT = 5
    SETUP_LINE = 6


class Remark(IntEnum):
    JUMPS = 0
    UNSENT = 1
    UNASKED = 2


OPCODES = ("Setup", "CallWrapper", "Result")
REMARKS = ("its seqno does not follow the one before", "it could not be sent", "its call is not in the log")


class Messages:
    def __init__(self, out: Recorder) -> None:
        self._out = out
        self._in_setup_block = False

    def among(self, lines: Lines) -> tuple[Lines, Lines]:
        """ORC's lines, with the columns `what`, `side`, `sends`, `seqno`, `tag` and `size`, and the others.

        Their text is what names them: a call's tag, or another message's opcode.
        """
        message = text.Captures(lines.shapes, f"(?P<all>{MESSAGE})")
        other = text.Captures(lines.shapes, OTHER)
        seqno = message.text("seqno")
        # Only a tear puts a zero before a number.
        message.found &= ~text.starts_with(seqno, "0") | (text.lengths(seqno) == 1)
        opcodes = Coded.from_arrow(message.text("opcode")).map(_what)
        what = np.where(self._setup_lines(lines, message, other), What.SETUP_LINE, UNKNOWN)
        what[other.has("outcome")] = What.DISCONNECT
        what[other.has("failed")] = What.SEND_FAILED
        what = np.where(message.found, np.array(opcodes.values)[opcodes.indices], what)
        torn = _torn(lines, message)
        self._out.skip("torn line", *lines.count_and_place(torn))
        glued = lines.glued_before(np.where(torn, 0, message.span("all")[0]))
        others = (lines[(what == UNKNOWN) & ~torn & ~other.has("block")] + glued).in_order()
        ours = lines.with_text(_names(lines, what, message)).having(
            what=what,
            side=np.where(message.has("executor"), Side.EXECUTOR, Side.CONTROLLER),
            sends=message.has("send").astype(np.int64),
            **{group: message.integers(group) for group in ("seqno", "tag", "size")},
        )
        return ours[what != UNKNOWN], others

    def _setup_lines(self, lines: Lines, message: text.Captures, other: text.Captures) -> Mask:
        """The block that lists the executor's symbols. It ends with the controller's next message."""
        opens, closes = other.has("block"), message.found & ~message.has("executor")
        inside = arrays.forward_filled(opens.astype(np.int64), opens | closes, self._in_setup_block) > 0
        self._in_setup_block = bool(inside[-1])
        return inside & text.matches(lines.shapes, IN_SETUP_BLOCK)


def _what(opcode: str) -> What:
    return What(OPCODES.index(opcode)) if opcode in OPCODES else What.OTHER_MESSAGE


def _torn(lines: Lines, message: text.Captures) -> Mask:
    """The lines that hold a piece of a message, besides any whole one."""
    start, stop = message.span("all")
    rows, torn = stop - start < text.lengths(lines.text), np.zeros(len(lines), bool)
    leftover = text.joined(*(text.pick(part, rows) for part in (message.before("all"), message.after("all"))))
    torn[rows] = text.matches(leftover, FRAGMENT)
    return torn


def _names(lines: Lines, what: Ints, message: text.Captures) -> pa.StringArray:
    start, stop = np.where(what == What.CALL, message.span("tag"), message.span("opcode"))
    names = text.between(lines.text, start, np.where(what == What.SETUP_LINE, text.lengths(lines.text), stop))
    rows = np.flatnonzero(what == What.DISCONNECT)
    outcomes = (line.rpartition("Disconnect: ")[2][:7] for line in text.pick(lines.text, rows).to_pylist())
    return arrays.substituted(names, rows, arrays.strings([f"Disconnect: {outcome}" for outcome in outcomes]))
