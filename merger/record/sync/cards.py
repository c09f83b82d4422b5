"""How hosts find each other: each leaves a card in the run's folder that says where it listens.

Every card has a name that was never used before and is written once. So no host waits for a lock, a job that
starts again overwrites nothing, and a network file system has no older content to show. The names are hidden,
so a merge passes them by. A card that a killed recording left behind has a token that nobody answers to.
"""

import os
import re
import secrets
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import msgspec

from tracemerge.timeline.errors import TracemergeError

from .datagrams import Address, Network, is_usable

MOST_ADDRESSES = 16
_MOST_BYTES = 4096
_NO_RANK = 999_999_999
_NAME = re.compile(r"\.sync-\d{9}-\d{19}-[0-9a-f]{8}")
_OTHERS = stat.S_IRWXG | stat.S_IRWXO

_Hex = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{12,32}\Z")]
_Port = Annotated[int, msgspec.Meta(ge=1024, le=65535)]  # the system's own services have the lower ones
Endpoint = tuple[Address, int]


class Card(msgspec.Struct, frozen=True):
    host: Annotated[str, msgspec.Meta(min_length=1, max_length=255)]
    machine: _Hex
    """Equal for processes that read the same clocks."""
    kernel: _Hex
    """Equal for the containers of one computer."""
    token: _Hex
    """In digits, so that a card cannot make our datagram say something in another protocol."""
    ports: Annotated[dict[str, _Port], msgspec.Meta(max_length=MOST_ADDRESSES)]
    """By address."""

    def endpoints(self, kernel: str, ours: Collection[Address], network: Network | None) -> list[Endpoint]:
        """Where a host with that kernel and those addresses may send.

        Many hosts have `127.0.0.1`, or Docker's `172.17.0.1`. Such an address leads to the asker's own.
        """
        endpoints = []
        for text, port in self.ports.items():
            with suppress(ValueError):  # a name, which we never look up
                address = ip_address(text)
                leads_here = address.is_loopback or address in ours
                if is_usable(address, network) and (kernel == self.kernel or not leads_here):
                    endpoints.append((address, port))
        return endpoints


class Cards:
    """The cards in a run's folder, by name. Names sort by rank, and then by the time of the start."""

    def __init__(self, folder: Path, rank: int | None) -> None:
        self._folder = folder
        number = _NO_RANK if rank is None else rank
        self.own = f".sync-{number:09d}-{time.time_ns():019d}-{secrets.token_hex(4)}"
        self._owner: int | None = None

    @contextmanager
    def showing(self, card: Card, owner: int) -> Iterator[None]:
        """`owner` is the user whose recording it is, also under `sudo`."""
        path = self._folder / self.own
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with os.fdopen(descriptor, "wb") as file:
                if os.fstat(descriptor).st_uid != owner:
                    os.fchown(descriptor, owner, -1)
                if os.fstat(descriptor).st_mode & _OTHERS:
                    raise TracemergeError(f"the file system of {self._folder} cannot keep a token private")
                file.write(msgspec.json.encode(card))
            self._owner = owner
            yield
        finally:
            with suppress(OSError):
                path.unlink()

    def others(self) -> list[str]:
        """A listing makes NFS ask its server, whereas it may remember for a minute that a name is missing."""
        names = (path.name for path in self._folder.iterdir())
        return sorted(name for name in names if _NAME.fullmatch(name) and name != self.own)

    def read(self, name: str) -> Card | None:
        """None if it is gone, not yet whole, or may have been written by another user."""
        with suppress(OSError, ValueError, RecursionError, msgspec.DecodeError):
            descriptor = os.open(self._folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                status = os.fstat(descriptor)
                if (
                    stat.S_ISREG(status.st_mode)
                    and status.st_uid == self._owner
                    and not status.st_mode & _OTHERS
                ):
                    return msgspec.json.decode(os.read(descriptor, _MOST_BYTES), type=Card)
            finally:
                os.close(descriptor)
        return None
