"""All that we do on a network: the addresses that we use, and asking for the time and telling it.

A question is its tag, the token of the host that is asked, and a random number. The answer has another tag,
the same number and the time. It is shorter than the question, so a forged sender gains nothing, and it is no
question itself, so two hosts cannot be made to answer each other for ever.

The time was read after the question left and before the answer came. That holds however slow or uneven the
two ways are, so a busy network widens the error and never makes it wrong.
"""

import fcntl
import hmac
import os
import socket
import struct
import time
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path
from typing import NamedTuple, TypeAlias

Address: TypeAlias = IPv4Address | IPv6Address
Network: TypeAlias = IPv4Network | IPv6Network

CLOCK = "monotonic_raw"
"""NTP neither steps nor slews it. Each host's clock samples tie its other clocks to it."""
ROUND_SECONDS = 0.2
_TRIES = 8
_QUESTION_TAG, _ANSWER_TAG = b"tracemerge?", b"tracemerge!"
_NUMBER_BYTES = 8
_ANSWER = struct.Struct(f"!{len(_ANSWER_TAG)}s{_NUMBER_BYTES}sq")
_READ_BYTES = 128  # more than either datagram has, so that a longer one shows
_SIOCGIFADDR = 0x8915


class RoundTrip(NamedTuple):
    """The other host's clock, and ours before and after it was read."""

    ticks: int
    before: int
    after: int

    @property
    def length(self) -> int:
        return self.after - self.before


def own_addresses() -> list[Address]:
    """Those of this host's interfaces, IPv4 first. Looking up its name could hang, or give a wrong one."""
    addresses: list[Address] = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as kernel:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # it has no IPv4 address
                described = fcntl.ioctl(kernel, _SIOCGIFADDR, struct.pack("40s", os.fsencode(name)))
                addresses.append(IPv4Address(described[20:24]))
    with suppress(OSError):  # IPv6 is turned off
        lines = Path("/proc/net/if_inet6").read_bytes().splitlines()
        addresses += [IPv6Address(int(line[:32], 16)) for line in lines]
    return list(dict.fromkeys(addresses))


def is_usable(address: Address, network: Network | None) -> bool:
    """Whether it is one host's ordinary address, and in the user's network if there is one."""
    is_special = address.is_multicast or address.is_link_local or address.is_reserved or not address.packed[0]
    # IPv6 can also spell an IPv4 address, or name an interface.
    is_disguised = isinstance(address, IPv6Address) and bool(address.ipv4_mapped or address.scope_id)
    is_ordinary = (address.is_loopback or not is_special) and not is_disguised
    return is_ordinary and (network is None or address in network)


def listen(address: Address) -> socket.socket:
    """One socket for each address, so that an answer comes from the address that was asked."""
    listener = _socket_for(address)
    try:
        listener.bind((str(address), 0))
    except OSError:
        listener.close()
        raise
    return listener


def answer(listener: socket.socket, token: str) -> bool:
    """Takes one datagram, and returns whether it was a question that got its answer."""
    with suppress(OSError):
        question, sender = listener.recvfrom(_READ_BYTES)
        if hmac.compare_digest(question[:-_NUMBER_BYTES], _QUESTION_TAG + token.encode()):
            listener.sendto(_ANSWER.pack(_ANSWER_TAG, question[-_NUMBER_BYTES:], _now()), sender)
            return True
    return False


def ask(address: Address, port: int, token: str) -> RoundTrip:
    """The tightest of several round trips. It takes at most `ROUND_SECONDS`.

    Raises `OSError` if there was none: `ConnectionRefusedError` if nothing listens there any more.
    """
    trips, sent = [], {}
    deadline = time.monotonic() + ROUND_SECONDS
    with _socket_for(address) as line:
        line.connect((str(address), port))
        try:
            for _ in range(_TRIES):
                # A lost datagram does not take the whole round, and a late answer still counts.
                if (patience := min(deadline - time.monotonic(), ROUND_SECONDS / 3)) <= 0:
                    break
                number = os.urandom(_NUMBER_BYTES)
                question = _QUESTION_TAG + token.encode() + number
                line.settimeout(patience)
                with suppress(TimeoutError, struct.error):
                    sent[number] = _now()
                    line.send(question)
                    reply, after = line.recv(_READ_BYTES), _now()
                    tag, number, ticks = _ANSWER.unpack(reply)
                    if tag == _ANSWER_TAG and number in sent:
                        trips.append(RoundTrip(ticks, sent[number], after))
        except OSError:
            if not trips:
                raise
    if not trips:
        raise TimeoutError
    return min(trips, key=lambda trip: trip.length)


def _socket_for(address: Address) -> socket.socket:
    opened = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM)
    opened.setblocking(False)
    return opened


def _now() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
