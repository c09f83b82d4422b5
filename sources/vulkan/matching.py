"""How two records of one run recognise the same call: the n-th of its name on its first handle.

One record has the call as a slice. The other has the moment it was entered, and that of the thread's next
call. Whichever of the two layers is nearer the application, those two spans overlap.
"""

import numpy as np

from tracemerge.timeline import Clock, Coded, Recorder, Role, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.tracks import AnyTrack

# Calls that the profiling layer records and never makes itself, with the name of their first handle.
MATCHED = {
    "vkQueueSubmit": "queue",
    "vkCmdDispatch": "commandBuffer",
    "vkBeginCommandBuffer": "commandBuffer",
    "vkCmdBindPipeline": "commandBuffer",
}
DEVICE_KIND = "Vulkan device"
_ENTRY, _AFTER = "entry of ", "call after "
_SPREAD = 0x1E3779B97F4A7C15


def keys_of(handles: Ints, times: Ints) -> Ints:
    """Handles are addresses, so another run of the program has other keys."""
    order = np.lexsort((times, handles))
    counts = np.empty(len(order), np.int64)
    counts[order] = arrays.rows_since(arrays.run_starts(handles[order]))
    return handles + counts * _SPREAD


def first_submit(queue: int) -> tuple[str, int]:
    """The series and the key by which to ask for a queue's device."""
    return _AFTER + "vkQueueSubmit", queue


def state_slices(
    out: Recorder, name: str, keys: Ints, clock: Clock, begin: Ints, end: Ints, queues: Coded[AnyTrack] | None
) -> None:
    """`end` equals `begin` for a call that did not return."""
    out.keyed(Role.EFFECT, _ENTRY + name, keys[end > begin], clock, end[end > begin])
    out.keyed(Role.CAUSE, _AFTER + name, keys, clock, begin, tracks=queues)


def state_entries(out: Recorder, name: str, keys: Ints, clock: Clock, entered: Ints, following: Ints) -> None:
    """`following` is below zero for a thread's last call."""
    out.keyed(Role.CAUSE, _ENTRY + name, keys, clock, entered)
    out.keyed(Role.EFFECT, _AFTER + name, keys[following >= 0], clock, following[following >= 0])
