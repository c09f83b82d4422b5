"""The lines of an ORC log that matter, among a great deal of other debug output.

Each line is written in about nine pieces with no lock around them, so threads and the two sides can tear
each other's lines. Those are counted, never repaired.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Clock, Recorder
from tracemerge.timeline.arrays import Mask

from ..input import Input
from ..lines import text
from ..lines.batch import Lines
from ..lines.log import Dialect, Log
from ..lines.text import Match
from .reader import MESSAGE

_DIALECT = Dialect(
    mark=r"SimpleRemoteEPC(?:Server)?::",
    start="SimpleRemoteEPC",
    whole=r" bytes$|Disconnect: (?:success|failure)$|sendMessage failed$",
)
_OTHER = (
    r"(?P<failed>\\--> SimpleRemoteEPC::sendMessage failed)|SimpleRemoteEPC::handleDisconnect: "
    r"(?P<outcome>success|failure)|(?P<block>SimpleRemoteEPC received setup message:)"
)
_IN_SETUP_BLOCK = (
    r"^ +(?:Triple: |Page size: |Bootstrap (?:map|symbols))|^ +\S+: (?:0x[0-9a-f]+|\d+-byte SPS.*)$"
)
_FRAGMENT = r"SimpleRemoteEPC(?:Server)?::(?:send|handle)Message:|(?:seqno|tag-addr|arg-buffer) = "

SETUP, CALL, RESULT = "Setup", "CallWrapper", "Result"
SEND_FAILED, DISCONNECT, SETUP_LINE = "send failed", "disconnect", "setup line"


class Side(IntEnum):
    CONTROLLER = 0
    EXECUTOR = 1


class Record(NamedTuple):
    what: str
    """A message's opcode, or one of the other kinds of line."""
    side: int
    sends: bool
    seqno: int
    tag: str
    size: str
    text: str
    line: int
    time: int
    timing: int
    clock: Clock


class OrcLog:
    def __init__(self, file: Input, out: Recorder) -> None:
        self._log, self._out = Log(file, out, _DIALECT), out
        self.clock = self._log.clock
        self._in_setup_block = False

    def __iter__(self) -> Iterator[Record]:
        for lines in self._log:
            yield from self._records(lines)

    def _records(self, lines: Lines) -> Iterator[Record]:
        message, other = Match(lines.text, f"(?P<all>{MESSAGE})"), Match(lines.text, _OTHER)
        what = text.distinct(message.text("opcode"))
        kinds = [
            message.found,
            other.has("failed"),
            other.has("outcome"),
            self._setup_lines(lines, message, other),
        ]
        codes = np.select(kinds, [what.indices, *range(len(what.values), len(what.values) + 3)], -1)
        leftover = text.joined(message.before("all"), message.after("all"))
        torn = text.matches(leftover, _FRAGMENT)
        self._out.skip("torn line", np.count_nonzero(torn), lines.place(torn))
        self._log.foreign(lines, (codes < 0) & ~torn & ~other.has("block"))
        rows, names = np.flatnonzero(codes >= 0), [*what.values, SEND_FAILED, DISCONNECT, SETUP_LINE]
        plain = text.between(lines.text, 0, text.lengths(lines.text) * ~message.found)
        columns = [
            [names[code] for code in codes[rows].tolist()],
            *(
                c[rows].tolist()
                for c in (1 * message.has("executor"), message.has("send"), message.integers("seqno"))
            ),
            *(_shared(text.pick(c, rows)) for c in (message.text("tag"), message.text("size"), plain)),
            *(c[rows].tolist() for c in (lines.number, lines.time, lines.timing)),
            [self.clock] * len(rows),
        ]
        return map(Record._make, zip(*columns, strict=True))

    def _setup_lines(self, lines: Lines, message: Match, other: Match) -> Mask:
        """The block that lists the executor's symbols. It ends with the controller's next message."""
        opens, closes = other.has("block"), message.found & ~message.has("executor")
        inside = text.carried_forward(1 * opens, opens | closes, self._in_setup_block) > 0
        self._in_setup_block = bool(inside[-1])
        return inside & text.matches(lines.text, _IN_SETUP_BLOCK)


def _shared(texts: pa.StringArray) -> list[str]:
    coded = text.distinct(texts)
    return [coded.values[code] for code in coded.indices.tolist()]
