"""Chooses the host to ask for the time.

No host is elected, since any of them may start last or end first. All sort the cards alike, and each asks the
first host before itself that answers. So they agree on the lowest rank for as long as that runs, and then on
the next. A host that has nobody before it, and that nobody asks, asks one after it. That serves a lowest rank
that has only just started, or that lets no datagram in.
"""

import math
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from attrs import Factory, define

from tracemerge.timeline.wording import some

from .cards import Card, Cards, Endpoint
from .datagrams import Address, Network, RoundTrip, ask

_MOST_TRIED = 2
"""How many hosts may fail to answer in one round, before the partner is asked."""
_FIRST_DELAY_SECONDS = 0.1
_ASKED_SECONDS = 3


@define(eq=False)
class _Peer:
    name: str
    card: Card | None = None
    endpoint: Endpoint | None = None
    """The quickest, while it answers there."""
    misses: int = 0
    due: float = -math.inf
    """Each miss doubles the delay, so a card that was left behind draws only a few datagrams."""


@define
class Partners:
    _cards: Cards
    _own: Card
    _addresses: Collection[Address]
    _network: Network | None
    last_asked: float = -math.inf
    """When we last answered another host."""
    is_over: bool = False
    """The recording has ended, so a round that is still under way asks nobody else."""
    _start: float = Factory(time.monotonic)
    _next_look: float = -math.inf
    _peers: dict[str, _Peer] = Factory(dict)
    _partner: _Peer | None = None
    _answered: set[str] = Factory(set)
    _unreached: dict[str, tuple[str, bool]] = Factory(dict)
    """By card: its host, and whether that refused, as it does once its recording has ended."""

    def measure(self, is_last: bool = False) -> tuple[Card, RoundTrip] | None:
        """One round. The job is waiting for the last, so that asks one host, and no silent one."""
        partner = self._partner
        if partner and not self._may_ask(partner):
            partner = None
        if is_last:
            peers = [partner] if partner else [peer for peer in self._candidates() if not peer.misses][:1]
        else:
            better = (peer for peer in self._candidates() if not partner or peer.name < partner.name)
            peers = [*better][:_MOST_TRIED] + ([partner] if partner else [])
        self._partner = None
        for peer in peers:
            if not self.is_over and (trip := self._ask(peer)) and peer.card:
                self._partner = peer
                return peer.card, trip
        return None

    def complaint(self) -> str | None:
        """For the user, if this host may not be tied to the others."""
        own, unreached = self._cards.own, self._unreached.copy().items()
        if any(name < own for name in self._answered.copy()):
            return None
        if self._answered or self.last_asked > -math.inf:
            hosts = {host for name, (host, refused) in unreached if name < own and not refused}
        elif not (hosts := {host for _, (host, _) in unreached}):
            return "found no other host; all must record into one shared folder, at once and as one user"
        return f"{some(sorted(hosts))} could not be reached by UDP" if hosts else None

    def _may_ask(self, peer: _Peer) -> bool:
        return peer.name < self._cards.own or time.monotonic() > self.last_asked + _ASKED_SECONDS

    def _candidates(self) -> list[_Peer]:
        """Those that were silent come last, so that many old cards do not hide a new one."""
        now = time.monotonic()
        # A thousand hosts that have their partner should not list the folder every second.
        if now >= self._next_look or not (self._partner and self._partner.name < self._cards.own):
            self._next_look = now + (now - self._start) / 10
            with suppress(OSError):  # a network file system may fail for a while
                self._peers = {name: self._peers.get(name) or _Peer(name) for name in self._cards.others()}
        due = (peer for peer in self._peers.values() if peer.due <= now and self._may_ask(peer))
        return sorted(due, key=lambda peer: (peer.misses, peer.name))

    def _ask(self, peer: _Peer) -> RoundTrip | None:
        card = peer.card = peer.card or self._cards.read(peer.name)
        if card and (card.host, card.machine) == (self._own.host, self._own.machine):
            peer.due = math.inf  # it reads our own clocks
            return None
        if card and (trip := self._quickest(peer, card)):
            peer.misses = 0
            self._answered.add(peer.name)
            self._unreached.pop(peer.name, None)
            return trip
        peer.endpoint, peer.due = None, time.monotonic() + _FIRST_DELAY_SECONDS * 2**peer.misses
        peer.misses += 1
        return None

    def _quickest(self, peer: _Peer, card: Card) -> RoundTrip | None:
        """Nothing says which of a host's addresses lead to it from here, so all are tried at once."""
        endpoints = card.endpoints(self._own.kernel, self._addresses, self._network)
        self._unreached.setdefault(peer.name, (card.host, False))
        with ThreadPoolExecutor(len(endpoints) + 1) as threads:
            asked = {
                threads.submit(ask, *endpoint, card.token): endpoint
                for endpoint in ([peer.endpoint] if peer.endpoint else endpoints)
            }
        if answered := [each for each in asked if not each.exception()]:
            best = min(answered, key=lambda each: each.result().length)
            peer.endpoint = asked[best]
            return best.result()
        refused = any(isinstance(each.exception(), ConnectionRefusedError) for each in asked)
        self._unreached[peer.name] = card.host, refused
        return None
