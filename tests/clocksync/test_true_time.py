"""Over simulated clocks, the true time lies within the stated error, and no mapping runs backwards."""

import os

import numpy as np
import pytest

from support.clocks import SECOND, Scene, SimulatedClock, brackets
from tracemerge.timeline import BOOTTIME, REALTIME, Clock, Group, Role

SEEDS = range(400 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 20)
RUN = 30 * SECOND
HOST = SimulatedClock(zero=5 * 10**12)


def assert_true(mapping, ticks, true_times, placement):
    placed, error = mapping(ticks) - mapping.shift, mapping.error(ticks)
    # An event is stamped with the tick that it falls in.
    assert (np.abs(placed - true_times) <= error + SECOND / mapping.use.clock.hz + 1).all()
    assert np.isfinite(error).all()
    assert (np.diff(placed[np.argsort(ticks)]) >= 0).all()
    assert mapping.placement == placement
    return error


def device_with_events(scene, rng, clock):
    """Events reach beyond the evidence on both sides."""
    out, declared = scene.source(), Clock("device", clock.hz)
    times = np.sort(rng.uniform(-0.2 * RUN, 1.2 * RUN, 500))
    out.columns(declared, Group(), "event", clock.read(times))
    return out, declared, times


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("wrong_share", [0, 0.08])
def test_samples(tmp_path, seed, wrong_share):
    rng, scene = np.random.default_rng(seed), Scene(tmp_path)
    clock, count = (
        SimulatedClock.random(rng),
        int(rng.choice([30, 200, 3000] if wrong_share else [1, 2, 5, 300])),
    )
    out, declared, times = device_with_events(scene, rng, clock)
    moments = (np.arange(count) + rng.uniform(0, 0.5, count)) * RUN / count
    before, after = brackets(rng, moments, rng.choice([300, 2000]))
    wrong = rng.choice(count, int(count * wrong_share), replace=False)
    moments[wrong] += rng.choice([-1, 1], len(wrong)) * 10 ** rng.uniform(6.2, 10, len(wrong))
    out.samples(declared, clock.read(moments), BOOTTIME, HOST.read(before), HOST.read(after) + 1)

    error = assert_true(scene.align().mappings[0][0], clock.read(times), HOST.read(times), "sampled")
    if count >= 30:
        assert np.median(error) < 10_000
    assert ("set aside" in scene.warnings(0)) == bool(len(wrong))


@pytest.mark.parametrize("seed", SEEDS)
def test_wander_beyond_the_assumed_is_learned_from_the_samples(tmp_path, seed):
    rng, scene = np.random.default_rng(seed), Scene(tmp_path)
    clock = SimulatedClock(ppm=30, wander_ppm=rng.uniform(5, 40), period=RUN / 2, phase=seed)
    out, declared, times = device_with_events(scene, rng, clock)
    moments = np.linspace(0, RUN, 120)
    before, after = brackets(rng, moments, 500)
    out.samples(declared, clock.read(moments), BOOTTIME, HOST.read(before), HOST.read(after) + 1)

    assert_true(scene.align().mappings[0][0], clock.read(times), HOST.read(times), "sampled")
    assert not scene.warnings(0)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_of_clocks(tmp_path, seed):
    rng, scene = np.random.default_rng(seed), Scene(tmp_path)
    clocks = [*(SimulatedClock.random(rng, wander_ppm=0.9) for _ in range(3)), HOST]
    out, declared, times = device_with_events(scene, rng, clocks[0])
    names = [declared, Clock("second", clocks[1].hz), Clock("third", clocks[2].hz), BOOTTIME]
    for step in range(3):
        own, reference = (step, step + 1)[:: rng.choice([-1, 1])]
        moments = np.sort(rng.uniform(0, RUN, rng.integers(1, 60)))
        before, after = (clocks[reference].read(time) for time in brackets(rng, moments, 1000))
        out.samples(names[own], clocks[own].read(moments), names[reference], before, after)

    assert_true(scene.align().mappings[0][0], clocks[0].read(times), HOST.read(times), "sampled")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("wrong_share", [0, 0.05])
def test_work_inside_its_calls(tmp_path, seed, wrong_share):
    rng, scene = np.random.default_rng(seed), Scene(tmp_path)
    clock, count = (
        SimulatedClock.random(rng),
        int(rng.choice([40, 4000] if wrong_share else [1, 3, 40, 4000])),
    )
    out, declared, times = device_with_events(scene, rng, clock)
    begin = (np.arange(count) + rng.uniform(0, 0.5, count)) * RUN / count
    end = begin + rng.uniform(1000, 100_000, count)
    (submit, _), (_, wait) = brackets(rng, begin, 20_000), brackets(rng, end, 20_000)
    host = scene.source()
    host.columns(BOOTTIME, Group(), "call", HOST.read(submit), HOST.read(wait))
    host.keyed(Role.OUTER, "calls", np.arange(count), BOOTTIME, HOST.read(submit), HOST.read(wait))
    keys, wrong = np.arange(count), rng.choice(count, int(count * wrong_share), replace=False)
    keys[wrong] = keys[np.roll(wrong, 1)]
    out.keyed(Role.INNER, "calls", keys, declared, clock.read(begin), clock.read(end))

    assert_true(scene.align().mappings[0][0], clock.read(times), HOST.read(times), "inferred")
    assert (f"{len(wrong)} of {count:,} pairs" in scene.warnings(0)) == bool(len(wrong))


@pytest.mark.parametrize("seed", SEEDS)
def test_ranks_in_chained_subgroups(tmp_path, seed):
    rng, scene = np.random.default_rng(seed), Scene(tmp_path)
    epoch = 1_700_000_000 * SECOND
    clocks = [
        SimulatedClock(
            ppm=rng.uniform(-200, 200), wander_ppm=0.9, zero=epoch + int(rng.uniform(-1, 1) * SECOND)
        )
        for _ in range(4)
    ]
    ranks = [scene.source(host=f"node{rank}", rank=rank) for rank in range(4)]
    for group in range(3):
        last_arrival = np.linspace(0, RUN, 50) + rng.uniform(0, 1e8, 50)
        for rank in (group, group + 1):
            begin, end = last_arrival - rng.exponential(3e5, 50), last_arrival + rng.normal(2e5, 3000, 50)
            spans = clocks[rank].read(begin), clocks[rank].read(end)
            ranks[rank].columns(REALTIME, Group(), "all-reduce", *spans)
            ranks[rank].keyed(Role.COLLECTIVE, f"group {group}", None, REALTIME, *spans)

    mappings, times = scene.align().mappings, np.linspace(0, RUN, 100)
    for rank in range(1, 4):
        assert_true(mappings[rank][0], clocks[rank].read(times), clocks[0].read(times), "inferred")
        # The ends place it far better than the bounds could.
        assert np.abs(mappings[rank][0](clocks[rank].read(times)) - clocks[0].read(times)).max() < 15_000
