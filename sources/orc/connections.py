"""Follows the connections of a log. Python visits only the seqnos and the few lines outside of calls."""

import re
from typing import NamedTuple

import numpy as np
from attrs import Factory, define, evolve

from tracemerge.timeline import Coded, Group, Recorder, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.lines.batch import UNKNOWN, Lines
from .messages import OPCODES, Remark, Side, What

_MAX_SYMBOLS = 2**16
# Threads take their numbers before they print, so calls may come slightly out of order.
_SEQNO_SLACK = 8
_ROWS = ("Connection", "Calls made", "Calls served")


@define(eq=False)
class Connection:
    number: int
    tracks: list[list[Track]]
    symbols: dict[int, list[tuple[int, str]]] = Factory(dict)
    """The names of each address, each after the step at which it was listed."""
    symbol_count: int = 0
    sides: set[int] = Factory(set)
    setup: int = UNKNOWN
    """The step at which the executor sent its Setup."""
    torn: dict[tuple[int, int], int] = Factory(dict)
    """The step of the latest torn message, by its side and by whether that side sent it."""

    def symbol(self, address: int, step: int) -> str:
        return next((name for since, name in reversed(self.symbols.get(address, [])) if since <= step), "")


class _Message(NamedTuple):
    step: int
    side: int
    name: str
    seqno: int = UNKNOWN


class Connections:
    def __init__(self, out: Recorder) -> None:
        self._out, self._count, self._steps, self._highest_seqno = out, 0, 0, 0
        self.known: dict[int, Connection] = {}
        self.unsent: dict[int, int] = {}
        """The steps of the sends that the latest lines call failed, and of the lines that do."""
        self._current: dict[int, Connection] = {}
        self._latest_send: _Message | None = None
        self._hangup: _Message | None = None
        self._seqnos: dict[int, tuple[int, int]] = {}
        """For each connection, side and direction: the latest believed seqno, and the very latest."""

    def follow(self, messages: Lines) -> Lines:
        """The lines to draw, with more columns.

        `step` counts the lines, and `cause` is the step at which a Setup or Hangup was sent.
        `alone` says that the other side of the `connection` has not been heard so far.
        No symbol was `listed` between that step and the line's own.
        """
        messages = messages.having(step=self._steps + np.arange(len(messages)))
        self._steps += len(messages)
        messages = self._with_connections(self._with_failed_sends(messages))
        messages = messages.having(cause=self._causes(messages), remark=self._remarks(messages))
        describes = messages.column("what") == What.SETUP_LINE
        step, connection = messages.column("step"), messages.column("connection")
        for row in np.flatnonzero(describes).tolist():
            self._describe(self.known[int(connection[row])], messages.text[row].as_py(), int(step[row]))
        listed = arrays.forward_filled(step, describes, int(step[0]) - 1)
        is_torn = messages.column("what") == What.TORN
        columns = connection, messages.column("side"), messages.column("sends"), step
        doubted = is_torn | self._fused_results(messages)
        for number, side, sends, at in zip(*(column[doubted].tolist() for column in columns), strict=True):
            self.known[number].torn[side, sends] = at
        return messages.having(listed=listed)[~describes & ~is_torn]

    def _fused_results(self, messages: Lines) -> Mask:
        """A tear may join two seqnos in a line that looks whole. No call has so high a number."""
        what, seqno = messages.column("what"), messages.column("seqno")
        highest = np.maximum.accumulate(np.where(what == What.CALL, seqno, 0)).clip(self._highest_seqno)
        self._highest_seqno = int(highest[-1])
        is_fused: Mask = (what == What.RESULT) & (seqno > highest + _SEQNO_SLACK)
        return is_fused

    def end(self) -> None:
        """Whichever side is heard next is on a new connection."""
        self._current, self._hangup = {}, None

    def has_torn_since(self, calls: Lines) -> Mask:
        """Whether each call's Result may be a torn message. The side that got the call sends that."""
        ends = Coded.from_columns(calls.column("connection"), calls.column("side"), 1 - calls.column("sends"))
        latest = ends.map(lambda end: self.known[end[0]].torn.get(end[1:], UNKNOWN))
        has_torn: Mask = np.array(latest.values, np.int64)[latest.indices] > calls.column("step")
        return has_torn

    @property
    def awaited(self) -> list[int]:
        """The steps of Setups and Hangups that the other side may yet handle."""
        hangups = [self._hangup.step] if self._hangup else []
        return [*hangups, *(connection.setup for connection in self._current.values())]

    def forget_all_but(self, numbers: Ints) -> None:
        kept = {*np.unique(numbers).tolist(), *(connection.number for connection in self._current.values())}
        self.known = {number: self.known[number] for number in kept}
        self._seqnos = {stream: seen for stream, seen in self._seqnos.items() if stream // 4 in kept}

    def _with_failed_sends(self, messages: Lines) -> Lines:
        """Both sides print the same text, so it is taken to be about the latest send."""
        side, seqno = messages.column("side").copy(), messages.column("seqno").copy()
        latest = arrays.latest(messages.column("sends") > 0)
        rows, names, self.unsent = np.flatnonzero(messages.column("what") == What.SEND_FAILED), [], {}
        for row in rows.tolist():
            if send := self._send(messages, int(latest[row])):
                side[row], seqno[row] = send.side, send.seqno
                self.unsent.setdefault(send.step, int(messages.column("step")[row]))
            names.append(f"Send failed: {send.name}" if send else "Send failed")
            self._out.note("a message could not be sent; see `Send failed` on the timeline")
        self._latest_send = self._send(messages, int(latest[-1]))
        texts = arrays.substituted(messages.text, rows, arrays.strings(names))
        return messages.with_text(texts).having(side=side, seqno=seqno)

    def _send(self, messages: Lines, row: int) -> _Message | None:
        return self._latest_send if row < 0 else _message(messages, row)

    def _with_connections(self, messages: Lines) -> Lines:
        """Which one a side is on changes only with a Setup, or when the side is first heard."""
        side, is_setup = messages.column("side"), messages.column("what") == What.SETUP
        visited = is_setup.copy()
        visited[np.unique(side, return_index=True)[1]] = True
        states = []
        for own, begins in zip(side[visited].tolist(), is_setup[visited].tolist(), strict=True):
            if begins or own not in self._current:
                other = self._current.get(1 - own)
                self._current[own] = other if other and own not in other.sides else self._new()
                self._current[own].sides.add(own)
            current = (self._current.get(each, self._current[own]) for each in Side)
            states.append([(connection.number, len(connection.sides) == 1) for connection in current])
        connection, alone = np.array(states)[np.cumsum(visited) - 1, side].T
        return messages.having(connection=connection, alone=alone)

    def _new(self) -> Connection:
        self._count += 1
        suffix = f", connection {self._count}" if self._count > 1 else ""
        homes = [Track(Group(), side.name.title() + suffix, order=2 * self._count + side) for side in Side]
        tracks = [[Track(home, name, order=order) for order, name in enumerate(_ROWS)] for home in homes]
        self.known[self._count] = Connection(self._count, tracks)
        return self.known[self._count]

    def _causes(self, messages: Lines) -> Ints:
        what, causes = messages.column("what"), np.full(len(messages), UNKNOWN)
        for row in np.flatnonzero((what == What.SETUP) | (what == What.OTHER_MESSAGE)).tolist():
            message, sends = _message(messages, row), messages.column("sends")[row]
            connection = self.known[int(messages.column("connection")[row])]
            if what[row] == What.SETUP and sends:
                connection.setup = message.step
            elif what[row] == What.SETUP:
                causes[row] = connection.setup
            elif sends:
                self._hangup = message
            elif self._hangup and self._hangup.side != message.side and self._hangup.name == message.name:
                causes[row], self._hangup = self._hangup.step, None
        return causes

    def _remarks(self, messages: Lines) -> Ints:
        rows, remarks = np.flatnonzero(messages.column("what") == What.CALL), np.full(len(messages), UNKNOWN)
        streams = 4 * messages.column("connection") + 2 * messages.column("side") + messages.column("sends")
        seqnos = messages.column("seqno")
        follows = np.array(list(map(self._follows, streams[rows].tolist(), seqnos[rows].tolist())), bool)
        if not follows.all():
            remarks[rows[~follows]] = Remark.JUMPS
            self._out.warn("some seqnos jump, so lines are missing or were torn into plausible ones")
        return remarks

    def _follows(self, stream: int, seqno: int) -> bool:
        believed, latest = self._seqnos.get(stream, (seqno, seqno))
        follows = seqno == latest + 1 or abs(seqno - believed) <= _SEQNO_SLACK
        self._seqnos[stream] = seqno if follows else believed, seqno
        return follows

    def _describe(self, connection: Connection, line: str, step: int) -> None:
        key, _, value = line.strip().rpartition(": ")
        if key == "Triple":
            home = connection.tracks[Side.CONTROLLER][0].parent
            assert isinstance(home, Track)
            self._out.declare(evolve(home, description=f"Its executor is {value}."))
        elif re.fullmatch("0x[0-9a-f]{1,16}", value) and connection.symbol_count < _MAX_SYMBOLS:
            connection.symbol_count += 1
            connection.symbols.setdefault(int(value, 16), []).append((step, key))
        self._out.tally("lines that describe the executor")


def _message(messages: Lines, row: int) -> _Message:
    step, side, what, seqno = (int(messages.column(key)[row]) for key in ("step", "side", "what", "seqno"))
    name = OPCODES[What.CALL] if what == What.CALL else messages.text[row].as_py()
    return _Message(step, side, name, seqno)
