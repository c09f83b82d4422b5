"""Async events of Chrome's format, whose halves and steps are tied together by an id and not by a thread.

All events with one id in one scope are an *operation*. Each operation is drawn on a track that is named after
its first event, and the recorder pairs its begins and ends. JSON and Perfetto's legacy events both use this.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from tracemerge.timeline import Kind, Track

KINDS = {
    **dict.fromkeys("bS", Kind.BEGIN),
    **dict.fromkeys("eF", Kind.END),
    **dict.fromkeys("nTp", Kind.INSTANT),
}
"""By phase."""

# Operations that overlap must not look nested, so neighbours get tracks of their own. Those share a name,
# and the UI packs them into one.
_TRACKS_PER_NAME = 256


class Operation(NamedTuple):
    number: int
    """Operations count from 0, in the order of their first events."""
    track: Track
    """With no parent. The reader puts it below the operation's process."""


class Operations:
    def __init__(self) -> None:
        self.by_key: dict[Any, Operation] = {}

    def find(self, key: Hashable, name: str, category: str) -> Operation:
        """The operation with this id and scope. The name and category are those of the event that asks."""
        if key not in self.by_key:
            number = len(self.by_key)
            self.by_key[key] = Operation(number, Track(None, name or category, key=number % _TRACKS_PER_NAME))
        return self.by_key[key]
