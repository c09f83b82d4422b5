"""How two records of one run recognise the same call: the n-th of its name on its first handle.

One record has the call as a slice. The other has the moment it was entered, and that of the thread's next
call. Whichever of the two layers is nearer the application, those two spans overlap.
"""

import numpy as np

from tracemerge.timeline import Clock, Recorder, Role, arrays
from tracemerge.timeline.arrays import Ints

# Calls that the profiling layer records and never makes itself, with the name of their first handle.
MATCHED = {
    "vkQueueSubmit": "queue",
    "vkCmdDispatch": "commandBuffer",
    "vkBeginCommandBuffer": "commandBuffer",
    "vkCmdBindPipeline": "commandBuffer",
}
_SPREAD = 0x1E3779B97F4A7C15


def keys_of(handles: Ints, times: Ints) -> Ints:
    """Handles are addresses, so another run of the program has other keys."""
    order = np.lexsort((times, handles))
    positions = np.arange(len(order))
    counts = np.empty(len(order), np.int64)
    counts[order] = positions - np.maximum.accumulate(
        np.where(arrays.run_starts(handles[order]), positions, 0)
    )
    return handles + counts * _SPREAD


def state_slices(out: Recorder, name: str, keys: Ints, clock: Clock, begin: Ints, end: Ints) -> None:
    out.keyed(Role.EFFECT, f"entry of {name}", keys, clock, end)
    out.keyed(Role.CAUSE, f"call after {name}", keys, clock, begin)


def state_entries(out: Recorder, name: str, keys: Ints, clock: Clock, entered: Ints, following: Ints) -> None:
    """`following` is below zero for a thread's last call."""
    out.keyed(Role.CAUSE, f"entry of {name}", keys, clock, entered)
    out.keyed(Role.EFFECT, f"call after {name}", keys[following >= 0], clock, following[following >= 0])
