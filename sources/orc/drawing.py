"""Draws each message as one event: a CallWrapper as its call, once that has ended, and the others as marks.

A message that may yet get a Result or an arrow is held, with its event's `id`, and is read again with the
next batch of lines.

A call whose Result is not in the log looks like a hang, which is what users search for. So it is unfinished
only if the other side does not show that it returned, and no torn line may hold that Result.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Coded, Kind, Pointer, Recorder, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.arguments import non_empty, only
from tracemerge.timeline.model.facts import Fact

from ..common.lines.batch import UNKNOWN, LineRecorder, Lines
from .connections import Connections
from .messages import REMARKS, Remark, Side, What

_MAX_OPEN_CALLS = 2**16
_MAX_BOUNDS = 2**12
SERVER, CALLER = 0, 1
NOWHERE = -1


class Calls(NamedTuple):
    """A row for each call. It holds rows of the messages, or `NOWHERE`."""

    begins: Ints
    """Its CallWrapper, as the `SERVER` and as the `CALLER` saw it."""
    results: Ints
    """Likewise, its Result."""
    successor: Ints
    """Where another call took its key."""
    is_complete: Mask
    """No more of its lines are to be expected."""


class Drawing:
    def __init__(self, out: Recorder, recorders: Sequence[LineRecorder]) -> None:
        """There is a recorder for each log."""
        self._out, self._recorders, self._connections = out, recorders, Connections(out)
        self._clocks = [recorder.clock for recorder in recorders]
        self._held = Lines.none()
        self._bounds = self._unanswered = self._unknown_ends = 0

    def take(self, messages: Lines) -> None:
        if len(messages):
            self._draw(self._held + self._connections.follow(messages), _MAX_OPEN_CALLS)

    def end_connection(self) -> None:
        self._connections.end()
        self._draw(self._held, 0)

    def finish(self) -> None:
        self.end_connection()
        if self._unknown_ends:
            count = self._unknown_ends
            self._out.note(f"calls whose Result may be in a torn line, drawn with no length: {count:,}")
        if self._unanswered:
            self._out.note(f"calls with no Result, left unfinished: {self._unanswered:,}")

    def _draw(self, messages: Lines, max_open: int) -> None:
        if not len(messages):
            return
        calls = _pair(messages)
        is_open = _open(calls, max_open)
        ends, is_unknown = self._ends(messages, calls)
        is_hung = ((calls.begins != NOWHERE) & (ends == NOWHERE) & ~is_unknown).any(axis=1)
        self._unanswered += int(np.count_nonzero(is_hung & ~is_open))
        self._unknown_ends += int(np.count_nonzero(is_unknown.any(axis=1) & ~is_hung & ~is_open))
        messages = self._with_results(messages, calls, ends, is_unknown)
        rows, ids = _due(messages, calls, is_open), messages.column("id").copy()
        for group in groups(messages.column("clock")[rows]):
            ids[rows[group]] = self._record(messages[rows[group]])
        messages = messages.having(id=ids)
        self._link(messages, *_arrows(messages, calls, rows))
        is_held = np.isin(messages.column("step"), self._connections.awaited)
        waiting = np.append(calls.begins[is_open], calls.results[is_open])
        is_held[waiting[waiting != NOWHERE]] = True
        self._held = messages[is_held]
        self._connections.forget_all_but(self._held.column("connection"))

    def _ends(self, messages: Lines, calls: Calls) -> tuple[Ints, Mask]:
        """For each side of each call: the row at which it ends, and whether it may have ended elsewhere."""
        lacks, other = (calls.begins != NOWHERE) & (calls.results == NOWHERE), calls.results[:, ::-1]
        may_have_ended = np.zeros_like(lacks)
        may_have_ended[lacks] = self._connections.has_torn_since(messages[calls.begins[lacks]])
        # A caller gets a Result only if the server has sent it. The reverse does not hold.
        may_have_ended[:, CALLER] &= may_have_ended[:, SERVER] | ~lacks[:, SERVER]
        may_have_ended[:, SERVER] |= lacks[:, SERVER] & (other[:, SERVER] != NOWHERE)
        clock = messages.column("clock")
        borrows = may_have_ended & (other != NOWHERE) & (clock[other] == clock[calls.begins])
        ends = np.where(borrows, other, np.where(calls.begins == NOWHERE, NOWHERE, calls.results))
        return ends, may_have_ended & ~borrows

    def _with_results(self, messages: Lines, calls: Calls, ends: Ints, is_unknown: Mask) -> Lines:
        """With each call's `kind`, `end` and `result_size`, and what is to be remarked."""
        begins, results = calls.begins[ends != NOWHERE], ends[ends != NOWHERE]
        what, remark = messages.column("what"), messages.column("remark").copy()
        kind, last = np.where(what == What.CALL, Kind.UNFINISHED, Kind.INSTANT), np.arange(len(messages))
        kind[begins], last[begins] = Kind.SLICE, results
        remark[what == What.RESULT] = Remark.UNASKED
        remark[ends[(ends != NOWHERE) & (ends == calls.results)]] = UNKNOWN
        remark[calls.begins[(ends != NOWHERE) & (ends != calls.results)]] = Remark.BORROWED_END
        kind[calls.begins[is_unknown]], remark[calls.begins[is_unknown]] = Kind.INSTANT, Remark.UNKNOWN_END
        step, listed = messages.column("step"), messages.column("listed")
        # A call that was answered before the failure is not the one that failed.
        for send, failure in self._connections.unsent.items():
            row = min(int(np.searchsorted(step, send)), len(step) - 1)
            if step[row] == send and what[row] == What.CALL and not send < step[last[row]] < failure:
                remark[row] = Remark.UNSENT
        return messages.having(
            kind=kind,
            end=np.maximum(messages.time, messages.time[last]),
            result_size=messages.column("size")[last],
            listed=np.where((what == What.CALL) & (kind != Kind.SLICE), step[-1], listed[last]),
            remark=remark,
        )

    def _record(self, events: Lines) -> Ints:
        """Takes events on one clock."""
        recorder = self._recorders[int(events.column("clock")[0])]
        what, kind, seqno = (events.column(key) for key in ("what", "kind", "seqno"))
        is_call, is_message = what == What.CALL, what <= What.OTHER_MESSAGE
        row = np.where(is_call | (what == What.RESULT), 2 - _roles(events), 0)
        places = Coded.from_columns(events.column("connection"), events.column("side"), row)
        names, symbols, tags = self._names(events)
        args = {
            "seqno": only(seqno, seqno >= 0),
            "tag": only(tags, is_call),
            "symbol": non_empty(symbols),
            "bytes": only(events.column("size").astype(np.uint64), is_message),
            "result_bytes": only(events.column("result_size").astype(np.uint64), kind == Kind.SLICE),
            "tid": only(events.column("tid"), events.column("tid") != UNKNOWN),
            "remark": Coded(REMARKS, events.column("remark")),
        }
        tracks = places.map(lambda at: self._connections.known[at[0]].tracks[at[1]][at[2]])
        category = Coded(("orc", "orc.call"), is_call.astype(np.int8))
        end, role = events.column("end"), np.where(is_message, SliceRole.MESSAGE, SliceRole.LOG)
        ids = recorder.draw(events, tracks, names, category, args, kind=kind, end=end, role=role)
        self._out.facts(ids[is_call], Fact.REMOTE_CALL.of(np.zeros_like(ids[is_call])))
        return ids

    def _names(self, events: Lines) -> tuple[Coded[str], Coded[str], Coded[int]]:
        """Each event's name, symbol and tag."""
        # The executor's own calls go to JIT-linked code, which the Setup does not list.
        is_to_executor = (events.column("side") == Side.CONTROLLER) == events.column("sends")
        is_listed = (events.column("what") == What.CALL) & is_to_executor
        tag_addresses, steps = events.column("tag"), events.column("listed")
        known_in = np.where(is_listed, events.column("connection"), 0)
        cases = Coded.from_columns(Coded.from_arrow(events.text), tag_addresses, known_in, steps)
        names, symbols, tags = [], [], []
        for written, tag, connection, step in cases.values:
            tags.append(Pointer(tag % 2**64))
            symbols.append(self._connections.known[connection].symbol(tags[-1], step) if connection else "")
            short = symbols[-1].removeprefix("__llvm_orc_").removesuffix("_wrapper")
            names.append(short or written or "Invalid opcode")
        return Coded(names, cases.indices), Coded(symbols, cases.indices), Coded(tags, cases.indices)

    def _link(self, messages: Lines, sent: Ints, handled: Ints) -> None:
        """From each message as it was sent to the same message as it was handled."""
        tag, size, clock, ids = (messages.column(key) for key in ("tag", "size", "clock", "id"))
        agree = (tag[sent] == tag[handled]) & (size[sent] == size[handled])
        if not agree.all():
            self._out.warn("the two sides disagree about some messages, which get no arrow")
        is_timed = np.array([not each.order_only for each in self._clocks])[clock]
        usable = agree & (is_timed[sent] == is_timed[handled])
        sent, handled = sent[usable], handled[usable]
        if len(sent):
            self._out.link(ids[sent], ids[handled])
        if self._clocks[0].name != self._clocks[-1].name:
            crossing = np.flatnonzero(clock[sent] != clock[handled])[: _MAX_BOUNDS - self._bounds]
            sent, handled = sent[crossing], handled[crossing]
            self._bounds += len(sent)
            for sender in np.unique(clock[sent]).tolist():
                before, after = (messages.time[rows[clock[sent] == sender]] for rows in (sent, handled))
                self._out.bounds(self._clocks[sender], before, self._clocks[1 - sender], after)


def _first_rows(calls: Calls) -> Ints:
    first: Ints = np.where(calls.begins == NOWHERE, calls.begins[:, ::-1], calls.begins).min(axis=1)
    return first


def _open(calls: Calls, most: int) -> Mask:
    """The calls to wait for: the newest of those that may go on."""
    is_open: Mask = ~calls.is_complete & (calls.successor == NOWHERE)
    waiting = np.flatnonzero(is_open)
    is_open[waiting[np.argsort(-_first_rows(calls)[waiting])[most:]]] = False
    return is_open


def _due(messages: Lines, calls: Calls, is_open: Mask) -> Ints:
    """The rows to draw now, in the order in which each was answered or given up."""
    given_up = np.where(calls.successor == NOWHERE, len(messages) + _first_rows(calls), calls.successor)
    fate = np.where(calls.results == NOWHERE, np.where(is_open, NOWHERE, given_up)[:, None], calls.results)
    known_at, is_logged = np.arange(len(messages)), calls.begins != NOWHERE
    known_at[calls.begins[is_logged]] = fate[is_logged]
    rows = np.flatnonzero((known_at != NOWHERE) & (messages.column("id") == UNKNOWN))
    return rows[np.argsort(known_at[rows], kind="stable")]


def _arrows(messages: Lines, calls: Calls, drawn: Ints) -> Ints:
    """The rows at the two ends of each arrow that the rows just `drawn` complete."""
    caused = drawn[messages.column("cause")[drawn] != UNKNOWN]
    causes = np.searchsorted(messages.column("step"), messages.column("cause")[caused])
    results = calls.results[calls.results[:, SERVER] < calls.results[:, CALLER]]
    ends = np.vstack(
        [calls.begins[:, [CALLER, SERVER]], results[:, [SERVER, CALLER]], np.column_stack([causes, caused])]
    )
    ends = ends[((ends != NOWHERE) & (messages.column("id")[ends] != UNKNOWN)).all(axis=1)]
    rank = np.full(len(messages), NOWHERE)
    rank[drawn] = np.arange(len(drawn))
    completed = rank[ends].max(axis=1)
    is_new = completed != NOWHERE
    in_order: Ints = ends[is_new][np.argsort(completed[is_new])]
    return in_order.T


# Pairing messages into calls
#
# Each side numbers its own calls from 0, so a call is known by its connection, its caller and its seqno. It
# makes four lines: sent, handled, result sent, result handled. A log may hold those of one side only. Sorted
# by that key, a call's lines lie together, so Python visits none of them.


def _roles(messages: Lines) -> Ints:
    """Whether the server or the caller wrote each CallWrapper and Result."""
    return np.where((messages.column("what") == What.CALL) == messages.column("sends"), CALLER, SERVER)


def _pair(messages: Lines) -> Calls:
    what, role = messages.column("what"), _roles(messages)
    keys = np.array([messages.column("seqno"), messages.column("side") ^ role, messages.column("connection")])
    rows = np.flatnonzero((what == What.CALL) | (what == What.RESULT))
    rows = rows[np.lexsort(keys[:, rows])]
    key = np.full(len(messages), NOWHERE)
    key[rows] = np.cumsum(arrays.run_starts(*keys[:, rows]))
    is_begin = what[rows] == What.CALL
    begins, results = rows[is_begin], rows[~is_begin]
    latest = np.cumsum(is_begin)[~is_begin] - 1
    is_asked = key[results] == np.append(key[begins], NOWHERE)[latest]
    results, latest = results[is_asked], latest[is_asked]

    # A call ends with the caller's Result, or with the server's if the caller writes no log.
    ends_call = (role == CALLER) | (messages.column("alone") > 0)
    is_ended = np.zeros(len(begins), bool)
    is_ended[latest[ends_call[results] & (role[results] == role[begins[latest]])]] = True
    call = _numbered(key[begins], role[begins], is_ended)
    firsts = begins[arrays.run_starts(call)]
    begin_of, result_of = np.full((2, len(firsts), 2), NOWHERE)
    begin_of[call, role[begins]] = begins

    # Of several Results on one side, the first after the CallWrapper counts. That line may have been torn.
    answers = np.flatnonzero(begin_of[call[latest], role[results]] < results)
    answers = answers[np.unique((2 * call[latest] + role[results])[answers], return_index=True)[1]]
    result_of[call[latest[answers]], role[results[answers]]] = results[answers]

    following = np.roll(firsts, -1)
    successor = np.where((key[following] == key[firsts]) & (following > firsts), following, NOWHERE)
    is_answered = (result_of != NOWHERE).all(axis=1)
    is_answered[call[is_ended & (begin_of == NOWHERE).any(axis=1)[call]]] = True
    return Calls(begin_of, result_of, successor, is_answered)


def _numbered(key: Ints, role: Ints, is_ended: Mask) -> Ints:
    """The call of each CallWrapper. It joins the one before, if that waits for its other side."""
    may_join = ~arrays.run_starts(key) & arrays.run_starts(role) & ~np.roll(is_ended, 1)
    joins = (arrays.rows_since(~may_join)) % 2 == 1
    call: Ints = np.cumsum(~joins) - 1
    return call
