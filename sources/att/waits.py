"""Which memory instructions each `s_waitcnt` waited for, from a wave's `waitcnt` list.

The list has a row for each counter on which a wait found something, in the order of execution. A row names
the wait by its place in the program, and does not say which of its executions is meant.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from tracemerge.timeline.arrays import Ints

from .capture import NO_WAIT, Line

WaitRows = list[tuple[int, list[list[int]]]]
"""The key of a wait, and rows that begin with the key of an instruction that it waited for."""


def awaited_by_each(rows: WaitRows, keys: Ints, known: dict[tuple[int, ...], int]) -> Ints:
    """For a wave's instructions, the number that `known` has for what each waited for, or `NO_WAIT`.

    If a wait's rows do not divide evenly among its executions, each execution gets all of them.
    """
    by_wait: defaultdict[int, list[list[int]]] = defaultdict(list)
    for wait, awaited in rows:
        by_wait[wait].append([each[0] for each in awaited if each])
    numbers = np.full(len(keys), NO_WAIT)
    for wait, own in by_wait.items():
        if not len(executions := np.flatnonzero(keys == wait)):
            continue
        size = len(own) if len(own) % len(executions) else len(own) // len(executions)
        parts = (tuple(dict.fromkeys(chain(*own[at : at + size]))) for at in range(0, len(own), size))
        numbers[executions] = [known.setdefault(part, len(known)) if part else NO_WAIT for part in parts]
    return numbers


def described(keys: Sequence[int], listing: Mapping[int, Line]) -> str:
    """Like `0x17d8 buffer_load_dwordx4, 0x1800 buffer_load_dword`."""
    lines = filter(None, map(listing.get, keys))
    return ", ".join(f"{line.address:#x} {line.text.partition(' ')[0]}" for line in lines)
