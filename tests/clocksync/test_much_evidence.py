"""Evidence beyond a limit is thinned, and the truth stays within the stated error."""

import numpy as np
import pytest

from support.clocks import SECOND, Scene, SimulatedClock, brackets
from tracemerge.clocksync.pairing import families
from tracemerge.timeline import BOOTTIME, REALTIME, Clock, Group, Role
from tracemerge.timeline.store import thinning

RUN = 30 * SECOND
HOST = SimulatedClock(zero=5 * 10**12)


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(thinning, "KEPT_READINGS", 500)
    monkeypatch.setattr(families, "_KEPT_IN_ALL", 400)


def sampled(scene, declared, ticks, moments):
    out = scene.source()
    before, after = brackets(np.random.default_rng(0), moments, 1000)
    for rows in np.array_split(np.arange(len(moments)), 70):
        out.samples(declared, ticks[rows], BOOTTIME, HOST.read(before[rows]), HOST.read(after[rows]) + 1)
    return out


def test_a_burst_of_samples_is_thinned_and_the_sparse_ones_stay(tmp_path):
    scene, clock, declared = Scene(tmp_path), SimulatedClock(ppm=80, wander_ppm=1.5), Clock("device")
    sparse = np.linspace(0, RUN, 60)
    moments = np.sort(np.concatenate([sparse, np.linspace(10.2, 10.6, 20_000) * SECOND]))
    out, times = sampled(scene, declared, clock.read(moments), moments), np.linspace(0, RUN, 999)
    out.columns(declared, Group(), "event", clock.read(times))

    mapping, recording = scene.align().mappings[0][0], scene.sources[0].recording
    kept = np.concatenate([samples.ticks for samples in recording.evidence])
    assert len(kept) <= 1500
    assert len(kept) + recording.findings.tallies.total() == len(moments)
    assert np.isin(clock.read(sparse), kept).all()
    error = mapping.error(clock.read(times))
    assert (np.abs(mapping(clock.read(times)) - HOST.read(times)) <= error + 2).all()
    assert error.max() < 5000


def test_a_counter_that_wraps_keeps_every_sample(tmp_path):
    moments = np.linspace(0, RUN, 5000)
    out = sampled(Scene(tmp_path), Clock("narrow", bits=24), moments.astype(np.int64) % 2**24, moments)
    assert sum(len(samples.ticks) for samples in out.finish().evidence) == 5000


def test_of_many_collectives_the_tightest_are_used(tmp_path):
    rng, scene = np.random.default_rng(0), Scene(tmp_path)
    ends = np.linspace(0, RUN, 5000)
    clocks = [SimulatedClock(ppm=ppm, zero=17 * 10**17 + 10**7 * n) for n, ppm in enumerate([0, 40, -90, 7])]
    for rank, clock in enumerate(clocks):
        out, begins = scene.source(f"host {rank}", rank=rank), ends - rng.uniform(5000, 10**6, len(ends))
        out.columns(REALTIME, Group(), "all-reduce", clock.read(begins), clock.read(ends))
        out.keyed(Role.COLLECTIVE, "sum", np.arange(5000), REALTIME, clock.read(begins), clock.read(ends))

    alignment = scene.align()
    for clock, (mapping,) in zip(clocks[1:], alignment.mappings[1:], strict=True):
        error = mapping.error(clock.read(ends))
        assert (np.abs(mapping(clock.read(ends)) - clocks[0].read(ends)) <= error + 2).all()
        assert np.median(error) < 15_000
    assert max(len(route.hop.evidence.upper) for route in alignment.routes.values() if route.hop) <= 100
