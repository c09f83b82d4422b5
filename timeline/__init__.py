"""The vocabulary that readers, clock alignment and exporters share. Plugins import from here."""

from .coded import Coded
from .errors import InputError
from .merged import Relocation, Timeline
from .model.arguments import Pointer, Unsigned
from .model.clocks import BOOTTIME, MONOTONIC, MONOTONIC_RAW, REALTIME, Clock
from .model.events import Kind
from .model.evidence import Role
from .model.roles import SliceRole
from .model.tracks import AnyTrack, Counter, Device, Group, Process, Thread, Track
from .store.recorder import Recorder

__all__ = [
    "BOOTTIME",
    "MONOTONIC",
    "MONOTONIC_RAW",
    "REALTIME",
    "AnyTrack",
    "Clock",
    "Coded",
    "Counter",
    "Device",
    "Group",
    "InputError",
    "Kind",
    "Pointer",
    "Process",
    "Recorder",
    "Relocation",
    "Role",
    "SliceRole",
    "Thread",
    "Timeline",
    "Track",
    "Unsigned",
]
