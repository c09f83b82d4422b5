"""The vocabulary that readers, clock alignment and exporters share. Plugins use the names in `__all__`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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

_NAMES_BY_HOME = {
    ".coded": "Coded",
    ".errors": "InputError",
    ".merged": "Relocation Timeline",
    ".model.arguments": "Pointer Unsigned",
    ".model.clocks": "BOOTTIME MONOTONIC MONOTONIC_RAW REALTIME Clock",
    ".model.events": "Kind",
    ".model.evidence": "Role",
    ".model.roles": "SliceRole",
    ".model.tracks": "AnyTrack Counter Device Group Process Thread Track",
    ".store.recorder": "Recorder",
}
_HOMES = {name: home for home, names in _NAMES_BY_HOME.items() for name in names.split()}

if not TYPE_CHECKING:  # with it, a type checker would accept any name

    def __getattr__(name: str) -> Any:
        """Imports on first use, so that the errors and the wording can be had without NumPy and Arrow."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)
