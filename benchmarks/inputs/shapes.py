"""Synthetic inputs whose shape, rather than their size, can make a merger slow or large."""

import json
import random
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from .ranks import make_long_run

_STACK_DEPTH = 200
_ARGUMENT_BYTES = 10_000
_ROWS_PER_KEY = 100
_MANIFEST = '[[source]]\npath = "rows.jsonl"\nbegin = "time"\n'

_Event = dict[str, Any]


def _event(phase: str, name: str, thread: int, time: int, **more: Any) -> _Event:
    return {"ph": phase, "name": name, "pid": 1, "tid": thread, "ts": time, **more}


def _handover(number: int, time: int) -> Iterator[_Event]:
    """A flow from whatever is open on thread 1 to a new slice on thread 2."""
    yield _event("s", "handover", 1, time, cat="queue", id=number)
    yield _event("X", "task", 2, time + 3, dur=3)
    yield _event("f", "handover", 2, time + 4, cat="queue", id=number, bp="e")


def _trace(folder: Path, events: Iterable[_Event]) -> Path:
    with (path := folder / "trace.json").open("w") as file:
        file.write('{"traceEvents": [\n')
        file.writelines((",\n" if number else "") + json.dumps(event) for number, event in enumerate(events))
        file.write("\n]}\n")
    return path


def unfinished(folder: Path, count: int) -> tuple[Path, int]:
    return _trace(folder, (_event("B", "call", 1, time) for time in range(count))), count


def flows_under_unfinished(folder: Path, count: int) -> tuple[Path, int]:
    steps = ([_event("B", "call", 1, 10 * n), *_handover(n, 10 * n + 1)] for n in range(count))
    return _trace(folder, chain.from_iterable(steps)), 2 * count


def flows_under_a_stack(folder: Path, count: int) -> tuple[Path, int]:
    end = 10 * count + 2 * _STACK_DEPTH
    frames = (_event("X", f"frame {level}", 1, level, dur=end - 2 * level) for level in range(_STACK_DEPTH))
    flows = chain.from_iterable(_handover(n, _STACK_DEPTH + 10 * n) for n in range(count))
    return _trace(folder, chain(frames, flows)), _STACK_DEPTH + count


def large_arguments(folder: Path, count: int) -> tuple[Path, int]:
    dice = random.Random(1)
    texts = (dice.randbytes(_ARGUMENT_BYTES // 2).hex() for _ in range(count))
    events = (_event("X", "request", 1, 10 * n, dur=5, args={"body": text}) for n, text in enumerate(texts))
    return _trace(folder, events), count


def sparse_keys(folder: Path, count: int) -> tuple[Path, int]:
    """Each row has one of many keys, and there are more keys in more rows."""
    dice, keys = random.Random(1), max(1, count // _ROWS_PER_KEY)
    with (folder / "rows.jsonl").open("w") as file:
        file.writelines(f'{{"time": {n}, "metric{dice.randrange(keys)}": {n}}}\n' for n in range(count))
    (folder / "merge.toml").write_text(_MANIFEST)
    return folder, count


# A title with a place for the count, what makes the input, and the smaller of its two counts.
SHAPES = (
    ("{:,} unfinished slices", unfinished, 100_000),
    ("{:,} flows under as many unfinished slices", flows_under_unfinished, 100_000),
    ("{:,} flows under a stack of 200", flows_under_a_stack, 100_000),
    ("{:,} arguments of 10 KB", large_arguments, 20_000),
    ("{:,} JSON Lines with a hundredth as many keys", sparse_keys, 100_000),
    ("one file of {} profiles end to end", make_long_run, 8),
)
