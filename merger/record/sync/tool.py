"""The tool itself: one thread that answers, one that asks, and the files that the answers go to.

The program never waits for either. Once it has started, whatever fails here is only a warning.
"""

import errno
import hashlib
import os
import secrets
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from io import FileIO
from ipaddress import ip_network
from pathlib import Path

import tomli_w

from tracemerge.timeline.errors import TracemergeError

from ...clock_sampler import Stop
from ...inputs.walking import MANIFEST_NAME
from ..tool import Run, Setup, rank_in
from .cards import MOST_ADDRESSES, Card, Cards
from .datagrams import (
    CLOCK,
    ROUND_SECONDS,
    Network,
    RoundTrip,
    answer,
    is_usable,
    listen,
    own_addresses,
)
from .partners import Partners

NETWORK_VARIABLE = "TRACEMERGE_SYNC_NETWORK"
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_BOOT_ID, _TIME_NAMESPACE = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/timens_offsets")


class SyncTool:
    name = "sync"

    def prepare(self, run: Run) -> Setup:
        if not _BOOT_ID.exists():
            raise TracemergeError(f"it needs Linux, with {_BOOT_ID}")
        try:
            given = run.environment.get(NETWORK_VARIABLE)
            network = ip_network(given, strict=False) if given else None
        except ValueError:
            raise TracemergeError(f"{NETWORK_VARIABLE} must be like 10.1.0.0/16, not {given!r}") from None
        rank = rank_in(run.environment)
        if rank and not rank.is_first_on_host:
            return Setup()
        number, machine = rank.number if rank else None, machine_id(run.environment)
        return Setup(around=partial(_syncing, run.folder, number, machine, network))


def machine_id(environment: Mapping[str, str]) -> str:
    """Equal for processes that read the same clocks, which a host's name does not tell.

    Clocks begin anew at each boot. Within one, a time namespace or libfaketime gives a process its own.
    """
    offsets = _TIME_NAMESPACE.read_bytes() if _TIME_NAMESPACE.exists() else b""
    return _digest(_BOOT_ID.read_bytes() + offsets + os.fsencode(environment.get("FAKETIME", "")))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


@contextmanager
def _syncing(folder: Path, rank: int | None, machine: str, network: Network | None) -> Iterator[None]:
    """The session turns the error at the end into a warning."""
    with ExitStack() as stack:
        try:
            finish = _start(stack, folder, rank, machine, network)
        except (OSError, RuntimeError, TracemergeError) as error:  # the second, if no thread is to be had
            stack.close()
            finish = partial(str, error)
        try:
            yield
        finally:
            complaint = finish()
    if complaint:
        raise TracemergeError(f"--with sync on {socket.gethostname()}: {complaint}")


def _start(
    stack: ExitStack, folder: Path, rank: int | None, machine: str, network: Network | None
) -> Callable[[], str | None]:
    """Returns what takes the last round, and says what went wrong."""
    addresses, listeners = own_addresses(), {}
    for address in [each for each in addresses if is_usable(each, network)][:MOST_ADDRESSES]:
        with suppress(OSError):  # its interface may be down
            listeners[str(address)] = stack.enter_context(listen(address))
    if not listeners:
        raise TracemergeError(f"it has no address to listen on{f' in {network}' if network else ''}")
    card = Card(
        host=socket.gethostname().encode(errors="replace").decode(),
        machine=machine,
        kernel=_digest(_BOOT_ID.read_bytes()),
        token=secrets.token_hex(16),
        ports={address: listener.getsockname()[1] for address, listener in listeners.items()},
    )
    cards, log = Cards(folder.parent, rank), stack.enter_context(closing(_SyncLog(folder, card)))
    partners = Partners(cards, card, addresses, network)
    stack.callback(_in_background(partial(_keep_answering, list(listeners.values()), card, partners)))
    stack.enter_context(cards.showing(card, folder.stat().st_uid))
    end_asking = _in_background(partial(_keep_asking, partners, log))

    def finish() -> str | None:
        end_asking()
        partners.is_over = True
        return log.failure or partners.complaint()

    return finish


def _in_background(work: Callable[[Stop], None]) -> Callable[[], None]:
    """Starts a thread, and returns what ends it. A silent host or a hung file system is not waited for."""
    stop = Stop()
    thread = threading.Thread(target=work, args=[stop], daemon=True)
    thread.start()

    def end() -> None:
        stop.set()
        thread.join(ROUND_SECONDS * 1.5)
        if not thread.is_alive():
            stop.close()

    return end


def _keep_answering(listeners: Sequence[socket.socket], card: Card, partners: Partners, stop: Stop) -> None:
    by_descriptor, waiting = {listener.fileno(): listener for listener in listeners}, select.poll()
    for descriptor in (stop.descriptor, *by_descriptor):
        waiting.register(descriptor, select.POLLIN)
    while stop.descriptor not in (ready := dict(waiting.poll())):
        for descriptor in ready:
            if answer(by_descriptor[descriptor], card.token):
                partners.last_asked = time.monotonic()


def _keep_asking(partners: Partners, log: "_SyncLog", stop: Stop) -> None:
    """Rounds are frequent at first and with each new partner, so that even a short run shows a rate."""
    pause, partner, is_last = _SHORTEST_PAUSE, None, False
    while not log.failure:
        measured = None
        with suppress(RuntimeError):  # no thread is to be had just now
            measured = partners.measure(is_last)
        if measured:
            log.add(*measured)
            if measured[0] != partner:
                pause, partner = _SHORTEST_PAUSE, measured[0]
        if is_last:
            return
        is_last = stop.wait(pause)
        pause = min(pause * 1.3, _LONGEST_PAUSE)


class _SyncLog:
    """A table of round trips for each host that has answered, and its `[[sync]]` in the manifest.

    A table has its first row before the manifest names it, so the folder merges whenever we are killed.
    """

    def __init__(self, folder: Path, own: Card) -> None:
        self.failure: str | None = None
        self._own, self._lock = own, threading.Lock()
        self._tables: dict[tuple[str, str], FileIO] = {}
        # Under `sudo` we are root, and the program could later put links in place of these.
        self._manifest = FileIO(folder / MANIFEST_NAME, "a")
        self._folder = os.open(folder, os.O_RDONLY)

    def add(self, other: Card, trip: RoundTrip) -> None:
        key, row = (other.host, other.machine), ",".join(map(str, trip)) + "\n"
        with self._lock:
            try:
                if self._manifest.closed:
                    return
                if key in self._tables:
                    _append(self._tables[key], row)
                    return
                name = f"round-trips-{len(self._tables) + 1}.csv"
                opener = partial(os.open, mode=0o666, dir_fd=self._folder)
                self._tables[key] = FileIO(name, "x", opener=opener)
                _append(self._tables[key], ",".join(RoundTrip._fields) + "\n" + row)
                _append(self._manifest, "\n[[sync]]\n" + tomli_w.dumps(self._sync(other, name)))
            except OSError as error:
                self.failure = f"its round trips end early: {error.strerror}"

    def _sync(self, other: Card, path: str) -> dict[str, str]:
        """It is the other host's clock that was read between two readings of ours."""
        return {
            "path": path,
            "clock": CLOCK,
            "host": other.host,
            "machine": other.machine,
            "reference": CLOCK,
            "reference_host": self._own.host,
            "reference_machine": self._own.machine,
        }

    def close(self) -> None:
        with self._lock:
            for file in (self._manifest, *self._tables.values()):
                with suppress(OSError):
                    file.close()
            os.close(self._folder)


def _append(file: FileIO, text: str) -> None:
    """Whole or not at all: half a number would be a wrong time, and half a table no TOML."""
    data, size = text.encode(), file.seek(0, os.SEEK_END)
    if file.write(data) != len(data):
        file.truncate(size)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
