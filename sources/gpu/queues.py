"""The tracks below a device, named and ordered alike whichever profiler recorded them."""

from tracemerge.timeline import Counter, Device, Group, Track
from tracemerge.timeline.model.tracks import Key

BELOW_QUEUES = 1
_EVERY_STREAM = ("-1", str(2**32 - 1))


def stream_track(device: Device | Group, stream: int | str) -> Track:
    """A CUDA or HIP stream. Waits for the whole device are on the stream with all bits set."""
    return Track(device, "All streams" if str(stream) in _EVERY_STREAM else f"Stream {stream}")


def queue_track(
    device: Device | Group, queue: int | str, suffix: str = "", *, key: Key = "", description: str = ""
) -> Track:
    """A hardware or API queue. Give a `key` where each process numbers its own queues."""
    name = " ".join(filter(None, ("Queue", str(queue), suffix)))
    return Track(device, name, key=key, description=description)


def copy_track(device: Device | Group, direction: str) -> Track:
    """For copies that are on no stream. `direction` is like `"host to device"`."""
    return Track(device, f"Copies, {direction}", order=BELOW_QUEUES)


def device_counter(device: Device, name: str, unit: str) -> Counter:
    return Counter(device, name, unit=unit, order=BELOW_QUEUES)
