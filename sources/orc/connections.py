"""Pairs the messages of each connection into calls.

Each side numbers its own calls from 0, so a call is known by its connection, its caller and its seqno.
It makes four lines: sent, handled, result sent, result handled. A log may hold those of one side only.
"""

import re
from collections import OrderedDict

from attrs import Factory, define, evolve

from tracemerge.timeline import Group, Kind, Recorder, Track

from .drawing import Drawing, Event
from .messages import CALL, DISCONNECT, RESULT, SEND_FAILED, SETUP, SETUP_LINE, Record, Side

_MAX_OPEN_CALLS = 2**16
_MAX_SYMBOLS = 2**16
# Threads take their numbers before they print, so calls may come slightly out of order.
_SEQNO_SLACK = 8
_ROWS = ("Connection", "Calls made", "Calls served")


@define(eq=False)
class _Connection:
    number: int
    tracks: list[list[Track]]
    symbols: dict[int, str] = Factory(dict)
    sides: set[int] = Factory(set)
    setup: Event | None = None
    """The executor's Setup and its event, until the controller has it."""
    seqnos: dict[tuple[int, bool], tuple[int, int]] = Factory(dict)
    """For each side and direction: the latest seqno that was believed, and the very latest."""


@define(eq=False)
class _Half:
    """A call as one side saw it."""

    begin: Record
    remark: str = ""
    event: Event | None = None
    result: Event | None = None


_Key = tuple[_Connection, int, int]


class Connections:
    def __init__(self, out: Recorder) -> None:
        self._out, self._drawing, self._count = out, Drawing(out), 0
        self._current: dict[int, _Connection] = {}
        self._calls: OrderedDict[_Key, dict[bool, _Half]] = OrderedDict()
        """The caller's half under True, and the server's under False."""
        self._latest_send: Record | None = None
        self._hangup: Event | None = None
        self._unanswered = 0

    def take(self, record: Record) -> None:
        if record.what == CALL:
            self._call(record)
        elif record.what == RESULT:
            self._result(record)
        elif record.what == SETUP_LINE:
            self._describe(record)
        elif record.what == SETUP:
            self._setup(record)
        elif record.what == SEND_FAILED:
            self._send_failed(record)
        elif record.what == DISCONNECT:
            self._mark(record, f"Disconnect: {record.text.rpartition('Disconnect: ')[2][:7]}")
        else:
            self._other_message(record)
        if record.sends:
            self._latest_send = record

    def finish(self) -> None:
        while self._calls:
            self._give_up(*self._calls.popitem(last=False))
        self._drawing.flush()
        if self._unanswered:
            self._out.note(f"calls with no Result, left unfinished: {self._unanswered:,}")

    # Connections

    def _connection(self, side: int) -> _Connection:
        if side not in self._current:
            self._join(side, self._current.get(1 - side) or self._new())
        return self._current[side]

    def _new(self) -> _Connection:
        self._count += 1
        suffix = f", connection {self._count}" if self._count > 1 else ""
        homes = [Track(Group(), side.name.title() + suffix, order=2 * self._count + side) for side in Side]
        tracks = [[Track(home, name, order=order) for order, name in enumerate(_ROWS)] for home in homes]
        return _Connection(self._count, tracks)

    def _join(self, side: int, connection: _Connection) -> None:
        self._current[side] = connection
        connection.sides.add(side)

    def _setup(self, record: Record) -> None:
        other = self._current.get(1 - record.side)
        self._join(record.side, other if other and record.side not in other.sides else self._new())
        connection = self._current[record.side]
        event = self._mark(record, SETUP)
        if record.sends:
            connection.setup = event
        elif connection.setup:
            self._drawing.arrow(connection.setup, event)

    def _describe(self, record: Record) -> None:
        key, _, value = record.text.strip().rpartition(": ")
        connection = self._connection(Side.CONTROLLER)
        if key == "Triple":
            home = connection.tracks[Side.CONTROLLER][0].parent
            assert isinstance(home, Track)
            self._out.declare(evolve(home, description=f"Its executor is {value}."))
        elif re.fullmatch("0x[0-9a-f]{1,16}", value) and len(connection.symbols) < _MAX_SYMBOLS:
            connection.symbols[int(value, 16)] = key
        self._out.tally("lines that describe the executor")

    def _other_message(self, record: Record) -> None:
        """A Hangup, or an opcode that the receiver did not know."""
        event = self._mark(record, record.what or "Invalid opcode")
        if record.sends:
            self._hangup = event
        elif self._hangup and self._hangup.record.side != record.side and self._hangup.name == event.name:
            self._drawing.arrow(self._hangup, event)
            self._hangup = None

    def _send_failed(self, record: Record) -> None:
        """Both sides print the same text, so it is taken to be about the latest send."""
        send = self._latest_send
        if send:
            record = record._replace(side=send.side, seqno=send.seqno)
            halves = self._calls.get((self._connection(send.side), send.side, send.seqno), {})
            if send.what == CALL and True in halves:
                halves[True].remark = "it could not be sent"
        self._mark(record, f"Send failed: {send.what}" if send else "Send failed")
        self._out.note("a message could not be sent; see `Send failed` on the timeline")

    # Calls

    def _call(self, record: Record) -> None:
        connection = self._connection(record.side)
        key = connection, record.side if record.sends else 1 - record.side, record.seqno
        if record.sends in self._calls.get(key, ()):
            self._give_up(key, self._calls.pop(key))
        half = self._calls.setdefault(key, {})[record.sends] = _Half(record)
        if not self._follows(connection, record):
            half.remark = "its seqno does not follow the one before"
            self._out.warn("some seqnos jump, so lines are missing or were torn into plausible ones")
        if len(self._calls) > _MAX_OPEN_CALLS:
            self._give_up(*self._calls.popitem(last=False))

    def _follows(self, connection: _Connection, record: Record) -> bool:
        seqno, stream = record.seqno, (record.side, record.sends)
        believed, latest = connection.seqnos.get(stream, (seqno, seqno))
        follows = abs(seqno - believed) <= _SEQNO_SLACK or seqno == latest + 1
        connection.seqnos[stream] = seqno if follows else believed, seqno
        return follows

    def _result(self, record: Record) -> None:
        connection, is_caller = self._connection(record.side), not record.sends
        key = connection, record.side if is_caller else 1 - record.side, record.seqno
        halves = self._calls.get(key, {})
        half, other = halves.get(is_caller), halves.get(not is_caller)
        if not half or half.event is not None:
            self._mark(record, RESULT, 2 - is_caller, "its call is not in the log")
            return
        self._draw(key, half, other, record)
        half.result = self._mark(record, RESULT, 2 - is_caller)
        if is_caller and other and other.result:
            self._drawing.arrow(other.result, half.result)
        if (other.event is not None) if other else (is_caller or key[1] not in connection.sides):
            del self._calls[key]

    def _give_up(self, key: _Key, halves: dict[bool, _Half]) -> None:
        unanswered = [(is_caller, half) for is_caller, half in halves.items() if half.event is None]
        self._unanswered += bool(unanswered)
        for is_caller, half in unanswered:
            self._draw(key, half, halves.get(not is_caller), None)

    def _draw(self, key: _Key, half: _Half, other: _Half | None, result: Record | None) -> None:
        (connection, caller, _), call = key, half.begin
        # The executor's own calls go to JIT-linked code, which the Setup does not list.
        symbol = connection.symbols.get(int(call.tag, 16), "") if caller == Side.CONTROLLER else ""
        name = symbol.removeprefix("__llvm_orc_").removesuffix("_wrapper") or call.tag
        track, kind = connection.tracks[call.side][2 - call.sends], Kind.SLICE if result else Kind.UNFINISHED
        half.event = self._drawing.add(Event(call, track, name, half.remark, kind, symbol, result))
        if other and other.event:
            self._drawing.arrow(*((half.event, other.event) if call.sends else (other.event, half.event)))

    def _mark(self, record: Record, name: str, row: int = 0, remark: str = "") -> Event:
        track = self._connection(record.side).tracks[record.side][row]
        return self._drawing.add(Event(record, track, name, remark))
