"""The vocabulary that readers, clock alignment and exporters share. Plugins use the names in `__all__`."""

from .coded import Coded
from .errors import InputError as InputError
from .merged import Relocation as Relocation
from .merged import Timeline as Timeline
from .model.arguments import Pointer as Pointer
from .model.arguments import Unsigned as Unsigned
from .model.clocks import BOOTTIME, MONOTONIC, MONOTONIC_RAW, REALTIME, Clock
from .model.events import Kind
from .model.evidence import Role
from .model.roles import SliceRole
from .model.tracks import AnyTrack as AnyTrack
from .model.tracks import Counter, Device, Group, Process, Thread, Track
from .store.recorder import Recorder

__all__ = [
    "BOOTTIME",
    "MONOTONIC",
    "MONOTONIC_RAW",
    "REALTIME",
    "Clock",
    "Coded",
    "Counter",
    "Device",
    "Group",
    "Kind",
    "Process",
    "Recorder",
    "Role",
    "SliceRole",
    "Thread",
    "Track",
]
