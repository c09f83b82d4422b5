"""The lines of an ORC log that matter, among a great deal of other debug output.

Each line is written in about nine pieces with no lock around them, so threads and the two sides can tear
each other's lines. Those are counted, never repaired. But the first piece stays whole, and says which side
sent or handled some message there.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import chain, islice, product
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import Coded, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.input import Input
from ..common.lines import sniffing, text
from ..common.lines.batch import UNKNOWN, Lines
from ..common.lines.log import Dialect

# RE2 patterns.
MARK = r"SimpleRemoteEPC(?:Server)?::"
MESSAGE = (
    r"SimpleRemoteEPC(?P<executor>Server)?::(?:(?P<send>send)|handle)Message: opc = (?P<opcode>[A-Za-z]*), "
    r"seqno = (?P<seqno>\d{1,18}), tag-addr = (?P<tag>0x[0-9a-f]{1,16}), "
    r"arg-buffer = (?P<size>0x[0-9a-f]{1,16}) bytes"
)
OTHER = (
    r"(?P<failed>\\--> SimpleRemoteEPC::sendMessage failed)|SimpleRemoteEPC::handleDisconnect: "
    r"(?P<outcome>success|failure)|(?P<block>SimpleRemoteEPC received setup message:)"
)
IN_SETUP_BLOCK = (
    r"^ +(?:Triple: |Page size: |Bootstrap (?:map|symbols))|^ +\S+: (?:0x[0-9a-f]+|\d+-byte SPS.*)$"
)
FRAGMENT = r"SimpleRemoteEPC(?:Server)?::(?:send|handle)Message:|(?:seqno|tag-addr|arg-buffer) = "


DIALECT = Dialect(
    mark=MARK,
    start="SimpleRemoteEPC",
    whole=r" bytes$|Disconnect: (?:success|failure)$|sendMessage failed$",
)


class Side(IntEnum):
    CONTROLLER = 0
    EXECUTOR = 1


class What(IntEnum):
    """What a line says. The kinds of message come first, so that they can be told by a comparison."""

    SETUP = 0
    CALL = 1
    RESULT = 2
    OTHER_MESSAGE = 3
    """A Hangup, or an opcode that the receiver did not know."""
    SEND_FAILED = 4
    DISCONNECT = 5
    SETUP_LINE = 6
    TORN = 7
    """A message of which only the side and the direction are known."""


class Remark(IntEnum):
    JUMPS = 0
    UNSENT = 1
    UNASKED = 2
    BORROWED_END = 3
    UNKNOWN_END = 4


OPCODES = ("Setup", "CallWrapper", "Result")
REMARKS = (
    "its seqno does not follow the one before",
    "it could not be sent",
    "its call is not in the log",
    "it returned, but only the other side's line says when",
    "its end is unknown, as its Result may be in a torn line",
)


class Messages:
    """Picks ORC's lines out of a log."""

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
        torn, pieces = _torn(lines, message)
        self._out.skip("torn line", *lines.count_and_place(torn))
        glued = lines.glued_before(np.where(torn, 0, message.span("all")[0]))
        others = (lines[(what == UNKNOWN) & ~torn & ~other.has("block")] + glued).in_order()
        ours = lines.with_text(_names(lines, what, message)).having(
            what=what,
            side=np.where(message.has("executor"), Side.EXECUTOR, Side.CONTROLLER),
            sends=message.has("send").astype(np.int64),
            **{group: message.integers(group) for group in ("seqno", "tag", "size")},
        )
        return (ours[what != UNKNOWN] + _torn_messages(pieces)).in_order(), others

    def _setup_lines(self, lines: Lines, message: text.Captures, other: text.Captures) -> Mask:
        """The block that lists the executor's symbols. It ends with the controller's next message."""
        opens, closes = other.has("block"), message.found & ~message.has("executor")
        inside = arrays.forward_filled(opens.astype(np.int64), opens | closes, self._in_setup_block) > 0
        self._in_setup_block = bool(inside[-1])
        return inside & text.matches(lines.shapes, IN_SETUP_BLOCK)


def _what(opcode: str) -> What:
    return What(OPCODES.index(opcode)) if opcode in OPCODES else What.OTHER_MESSAGE


def _torn(lines: Lines, message: text.Captures) -> tuple[Mask, Lines]:
    """Which lines hold a piece of a message, and those lines without any whole one."""
    start, stop = message.span("all")
    rows, torn = stop - start < text.lengths(lines.text), np.zeros(len(lines), bool)
    leftover = text.joined(*(text.pick(part, rows) for part in (message.before("all"), message.after("all"))))
    torn[rows] = text.matches(leftover, FRAGMENT)
    return torn, lines[torn].with_text(text.pick(leftover, torn[rows]))


def _torn_messages(pieces: Lines) -> Lines:
    found = Lines.none()
    for side, sends in product(Side, (0, 1)) if len(pieces) else ():
        head = f"SimpleRemoteEPC{'Server' * side}::{'send' if sends else 'handle'}Message:"
        own = pieces[text.matches(pieces.text, head)]
        said = {"what": What.TORN, "side": side, "sends": sends}
        own = own.with_text(arrays.strings(["torn message"] * len(own)))
        found += own.having(**{key: np.full(len(own), value) for key, value in said.items()})
    return found


class Ties:
    """Puts lines that share a time a nanosecond apart, so that arrows and calls keep the log's order."""

    def __init__(self) -> None:
        self._earlier: Ints = np.empty((2, 0), np.int64)
        """Each time of the batch before, and how many lines have had it."""

    def broken(self, lines: Lines) -> Lines:
        order, (times, counts) = arrays.stable_order(lines.time), self._earlier
        time = lines.time[order]
        starts, (at, is_old) = arrays.run_starts(time), arrays.find(times, time)
        rank = arrays.rows_since(starts) + np.where(is_old, np.append(counts, 0)[at], 0)
        self._earlier = np.array([time, rank + 1])[:, np.roll(starts, -1)]
        spread = np.empty_like(time)
        spread[order] = time + rank
        return evolve(lines, time=spread)


def _names(lines: Lines, what: Ints, message: text.Captures) -> pa.StringArray:
    start, stop = np.where(what == What.CALL, message.span("tag"), message.span("opcode"))
    names = text.between(lines.text, start, np.where(what == What.SETUP_LINE, text.lengths(lines.text), stop))
    rows = np.flatnonzero(what == What.DISCONNECT)
    outcomes = (line.rpartition("Disconnect: ")[2][:7] for line in text.pick(lines.text, rows).to_pylist())
    return arrays.substituted(names, rows, arrays.strings([f"Disconnect: {outcome}" for outcome in outcomes]))


# Separate logs
#
# The controller and the executor may each have written a file. These find the two that belong together, and
# put their lines into one order.


# What each message held, by its sender, opcode and number.
_Contents: TypeAlias = dict[tuple[bool, str, int], tuple[str, str]]
# A line's seqno, opcode and sender as one number; whether it sends; whether it must follow a line that does.
_Head: TypeAlias = tuple[int, int, bool]

_MAX_IN_FLIGHT = 2**16
_BATCH = 2**15


def partners(files: Sequence[Input]) -> list[list[Input]]:
    """Two files are one connection if they tell of the same messages, and no third one does."""
    seen = {file: _first_messages(file) for file in files}
    controllers, executors = ([f for f in files if seen[f][0] == {side}] for side in (False, True))
    fitting = [(c, e) for c in controllers for e in executors if _agree(seen[c][1], seen[e][1])]
    groups = {file: [file] for file in files}
    for candidates in (fitting, [(c, e) for c, e in fitting if c.path.parent == e.path.parent]):
        count = Counter(chain.from_iterable(candidates))
        for controller, executor in candidates:
            if count[controller] == count[executor] == 1 and executor in groups:
                groups[controller] += groups.pop(executor)
    return list(groups.values())


def _first_messages(file: Input) -> tuple[set[bool], _Contents]:
    message = text.Captures(sniffing.lines_like(file, MESSAGE)[: sniffing.LEADING_LINES], MESSAGE)
    executor = message.has("executor")
    keys = (
        (executor == message.has("send")).tolist(),
        message.text("opcode").to_pylist(),
        message.integers("seqno").tolist(),
    )
    contents = zip(message.text("tag").to_pylist(), message.text("size").to_pylist(), strict=True)
    # Of several connections, the first one counts.
    return set(executor.tolist()), dict(reversed(list(zip(zip(*keys, strict=True), contents, strict=True))))


def _agree(one: _Contents, other: _Contents) -> bool:
    """Nearly all must, as a tear can leave a plausible number."""
    same = [one[key] == other[key] for key in one.keys() & other.keys()]
    return bool(same) and sum(same) >= 0.9 * len(same)


def in_causal_order(logs: Sequence[Iterator[Lines]], *, renumber: bool) -> Iterator[Lines]:
    """The lines of two logs as one. If neither has times, `renumber` gives them steps in that order."""
    streams = [_Stream(log) for log in logs]
    turns, steps = _turns([stream.heads() for stream in streams]), 0
    while len(turn := np.fromiter(islice(turns, _BATCH), np.int8)):
        first, second = (stream.take(int(np.count_nonzero(turn == at))) for at, stream in enumerate(streams))
        lines = (first + second)[np.argsort(np.argsort(turn, kind="stable"))]
        if renumber:
            lines = evolve(lines, time=steps + 1 + np.arange(len(lines)))
        steps += len(lines)
        yield lines


class _Stream:
    """A log whose lines are ordered one by one, and then taken as columns."""

    def __init__(self, batches: Iterator[Lines]) -> None:
        self._batches, self._seen = batches, Lines.none()

    def heads(self) -> Iterator[_Head]:
        for lines in self._batches:
            self._seen += lines
            what, side, sends, seqno = (lines.column(key) for key in ("what", "side", "sends", "seqno"))
            # It is the same for a message as it is sent and as it is handled.
            key = seqno * 8 + np.minimum(what, What.OTHER_MESSAGE) * 2 + (side ^ sends)
            needs_sender = (what <= What.RESULT) & (sends == 0)
            yield from zip(key.tolist(), sends.tolist(), needs_sender.tolist(), strict=True)

    def take(self, count: int) -> Lines:
        taken, self._seen = self._seen.split(count)
        return taken


def _turns(streams: list[Iterator[_Head]]) -> Iterator[int]:
    """Whose line comes next. Each side goes on until it handles a message that the other has yet to send."""
    heads = [next(stream, None) for stream in streams]
    sent: set[int] = set()
    turn = 0

    def waits(head: _Head) -> bool:
        key, _, needs_sender = head
        return needs_sender and key not in sent

    while head := heads[turn] or heads[turn := 1 - turn]:
        # If both wait, a sender's line was lost: that of the earlier message.
        if waits(head) and (other := heads[1 - turn]) and (not waits(other) or _age(other) < _age(head)):
            turn, head = 1 - turn, other
        key, sends, _ = head
        if not sends:
            sent.discard(key)
        elif len(sent) < _MAX_IN_FLIGHT:
            sent.add(key)
        else:
            sent = {key}
        yield turn
        heads[turn] = next(streams[turn], None)


def _age(head: _Head) -> tuple[int, bool]:
    seqno, rest = divmod(head[0], 8)
    return seqno, rest // 2 == What.RESULT
