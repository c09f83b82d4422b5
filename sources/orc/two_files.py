"""A controller's log and an executor's: which belong together, and in what order their lines came."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeAlias

from ..input import Input
from ..lines import sample
from ..lines.text import Match
from .messages import CALL, RESULT, SETUP, OrcLog, Record
from .reader import MESSAGE

# What each message held, by its sender, opcode and number.
_Contents: TypeAlias = dict[tuple[bool, str, int], tuple[str, str]]

_MAX_IN_FLIGHT = 2**16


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
    message = Match(sample.lines_like(file, MESSAGE)[: sample.LEADING_LINES], MESSAGE)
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


def in_causal_order(logs: Sequence[OrcLog]) -> Iterable[Record]:
    if len(logs) != 2:
        return chain.from_iterable(logs)
    records = _interleaved([iter(log) for log in logs])
    if all(log.clock.order_only for log in logs):
        return (record._replace(time=step) for step, record in enumerate(records, 1))
    return records


def _interleaved(streams: list[Iterator[Record]]) -> Iterator[Record]:
    """Each side goes on until it handles a message that the other has yet to send."""
    heads = [next(stream, None) for stream in streams]
    sent: set[tuple[int, str, int]] = set()
    turn = 0

    def waits(head: Record) -> bool:
        is_handled = head.what in (SETUP, CALL, RESULT) and not head.sends
        return is_handled and (1 - head.side, head.what, head.seqno) not in sent

    while present := [(index, head) for index in (turn, 1 - turn) if (head := heads[index])]:
        ready = next((pair for pair in present if not waits(pair[1])), None)
        # If both wait, a sender's line was lost: that of the earlier message.
        turn, record = ready or min(present, key=lambda pair: (pair[1].seqno, pair[1].what == RESULT))
        if record.sends:
            if len(sent) >= _MAX_IN_FLIGHT:
                sent.clear()
            sent.add((record.side, record.what, record.seqno))
        else:
            sent.discard((1 - record.side, record.what, record.seqno))
        yield record
        heads[turn] = next(streams[turn], None)
