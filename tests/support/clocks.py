"""Simulated clocks whose true reading is known at every moment, and sources that use them."""

import numpy as np

from tracemerge.clocksync.alignment import align
from tracemerge.clocksync.pairing.joins import join_keys
from tracemerge.clocksync.participant import Participant
from tracemerge.timeline import Recorder

SECOND = 10**9


class SimulatedClock:
    """Runs `ppm` fast, and its rate swings through a range of `wander_ppm`."""

    def __init__(self, hz=SECOND, ppm=0.0, wander_ppm=0.0, period=20 * SECOND, zero=0, phase=0.0):
        self.hz, self.zero = hz, zero
        self._rate, self._swing, self._turn, self._phase = (
            1 + ppm / 1e6,
            wander_ppm / 2e6,
            period / 6.283,
            phase,
        )

    @classmethod
    def random(cls, rng, wander_ppm=1.5):
        return cls(
            hz=int(rng.choice([SECOND, 19_200_000, 100_000_000, 2_400_000_000])),
            ppm=rng.uniform(-200, 200),
            wander_ppm=rng.uniform(0, wander_ppm),
            period=rng.uniform(5, 100) * SECOND,
            zero=int(rng.integers(0, 10**15)),
            phase=rng.uniform(0, 6),
        )

    def read(self, true_ns):
        true_ns = np.asarray(true_ns, float)
        own_ns = true_ns * self._rate + self._swing * self._turn * np.sin(true_ns / self._turn + self._phase)
        return self.zero + np.floor(own_ns * (self.hz / SECOND)).astype(np.int64)


def brackets(rng, true_ns, width):
    """True times shortly before and after each one, of widely varying distance."""
    return (true_ns + sign * (1 + rng.exponential(width / 2, len(true_ns))) for sign in (-1, 1))


class Scene:
    """Sources written through the recorder, and then aligned."""

    def __init__(self, folder):
        self._folder, self._sources = folder, []

    def source(self, host="host", offset=None, rank=None):
        out = Recorder(self._folder / f"source{len(self._sources)}")
        out.identify(rank=rank)
        self._sources.append((out, host, offset))
        return out

    def align(self, infer=True):
        self.sources = [
            Participant(index, f"source {index}", host, out.finish(), offset)
            for index, (out, host, offset) in enumerate(self._sources)
        ]
        self._joins = join_keys(self.sources)
        self._alignment = align(self.sources, self._joins.found, infer)
        return self._alignment

    def warnings(self, index):
        return "\n".join([*self._joins.warnings[index], *self._alignment.warnings[index]])
