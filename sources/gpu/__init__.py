"""What every GPU profiler has: devices and their queues, launches, collectives. Plugins import from here."""

from .activity import GpuActivity
from .queues import queue_track, stream_track
from .recorded import Correlation, Recorded

__all__ = ["Correlation", "GpuActivity", "Recorded", "queue_track", "stream_track"]
