"""Pairs messages into calls.

Each side numbers its own calls from 0, so a call is known by its connection, its caller and its seqno.
It makes four lines: sent, handled, result sent, result handled. A log may hold those of one side only.
Sorted by that key, a call's lines lie together, so none is visited in Python.
"""

from typing import NamedTuple

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.lines.batch import Lines
from .messages import What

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


def roles(messages: Lines) -> Ints:
    """Whether the server or the caller wrote each CallWrapper and Result."""
    return np.where((messages.column("what") == What.CALL) == messages.column("sends"), CALLER, SERVER)


def pair(messages: Lines) -> Calls:
    what, role = messages.column("what"), roles(messages)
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

    # Of several Results on one side, the first after the CallWrapper counts.
    own_begin = begin_of[call[latest], role[results]]
    answers = np.flatnonzero((own_begin != NOWHERE) & (own_begin < results))
    answers = answers[np.unique(own_begin[answers], return_index=True)[1]]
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
