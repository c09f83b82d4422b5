"""Counters that throttle and wall clocks that are steered are followed, and wrong evidence is not."""

import numpy as np
import pyarrow as pa
import pytest
from attrs import evolve

from support.clocks import SECOND, Scene, SimulatedClock, brackets
from tracemerge import ClockSpec, Manifest, Source, Sync, inspect
from tracemerge.timeline import MONOTONIC_RAW, REALTIME, Clock, Group, Role

US, MS = 10**3, 10**6
DEVICE = Clock("device")
HOST = SimulatedClock(zero=5 * 10**12)
TIMES = np.linspace(0, 30 * SECOND, 1501)
EVERY_SECOND = np.arange(31) * SECOND


def counter(changes):
    """Reads a counter that runs at each share of its stated rate from that second on."""
    edges = np.array([-100, *changes, 1000]) * SECOND
    readings = np.cumsum([10**12, *np.array([1, *changes.values()]) * (1 + 17e-6) * np.diff(edges)])
    return lambda times: np.interp(times, edges, readings).astype(np.int64)


def power_capped(rng, seconds, steps):
    return counter(
        dict(zip(np.sort(rng.uniform(0, seconds, steps)), rng.uniform(0.8, 1, steps), strict=True))
    )


def placed(scene, ticks, times):
    """How far each tick is placed from its true time, and the stated errors, which must cover that."""
    mapping = scene.align().mappings[0][0]
    misses, errors = np.abs(mapping(ticks) - mapping.shift - HOST.read(times)), mapping.error(ticks)
    assert (misses <= errors + 2).all()
    assert np.isfinite(errors).all()
    assert (np.diff(mapping(np.sort(ticks))) >= 0).all()
    return misses, errors


def sampled(folder, read, moments=EVERY_SECOND, reference=MONOTONIC_RAW, clock=DEVICE, wrong=0):
    scene = Scene(folder)
    out, (before, after) = scene.source(), brackets(np.random.default_rng(0), moments, 2000)
    out.columns(clock, Group(), "event", read(TIMES))
    out.samples(clock, read(moments + wrong), reference, HOST.read(before), HOST.read(after) + 1)
    return *placed(scene, read(TIMES), TIMES), scene.warnings(0)


# Samples


@pytest.mark.parametrize("reference", [MONOTONIC_RAW, REALTIME])
@pytest.mark.parametrize("burst", [1, 4])
def test_a_throttle_is_followed_and_only_its_edges_are_in_doubt(tmp_path, reference, burst):
    moments = (EVERY_SECOND[:, None] + np.arange(burst) * 20 * US).ravel()
    misses, errors, warnings = sampled(tmp_path, counter({11.3: 0.7, 18.6: 1}), moments, reference)
    is_at_an_edge = np.isin(TIMES // SECOND, [11, 18]) & (TIMES % SECOND > 0)
    assert misses.max() < 5 * US
    into = TIMES[is_at_an_edge] % SECOND
    assert (errors[is_at_an_edge] >= np.maximum(into, SECOND - into) - MS).all()
    assert errors.max() < SECOND + MS
    assert np.median(errors) < 10 * US
    assert warnings.endswith("between 0.7 and 1 times the stated one, which was followed")


@pytest.mark.parametrize(
    "changes",
    [{0.4: 0.7}, {29.1: 0.7}, {27.5: 0.6}, {14.2: 0.7, 14.9: 1}, {9.5: 0.2, 12.5: 1}, {8.2: 0.9, 8.22: 1}],
)
def test_a_slowdown_is_no_leap_and_no_wrong_sample(tmp_path, changes):
    read = counter(changes)
    misses, _, warnings = sampled(tmp_path, read)
    straight = np.interp(read(TIMES), read(EVERY_SECOND), EVERY_SECOND)
    assert misses.max() < np.abs(straight - TIMES).max() + 10 * US
    assert "leapt" not in warnings
    assert "set aside" not in warnings


@pytest.mark.parametrize("count", [2, 3, 31, 300])
def test_a_rate_that_never_settles_has_the_error_that_monotony_allows(tmp_path, count):
    read, moments = power_capped(np.random.default_rng(count), 30, 2000), np.linspace(0, 30 * SECOND, count)
    _, errors, _ = sampled(tmp_path, read, moments)
    assert errors[1:-1].max() == pytest.approx(moments[1], rel=1e-3)


def test_a_stated_wander_narrows_the_error_between_samples(tmp_path):
    read = power_capped(np.random.default_rng(0), 30, 2000)
    _, errors, _ = sampled(tmp_path, read, clock=evolve(DEVICE, wander=0.2))
    assert errors.max() < 150 * MS


def test_wrong_samples_of_a_throttled_counter_are_set_aside(tmp_path):
    moments = np.linspace(0, 30 * SECOND, 121)
    wrong = np.zeros(121)
    wrong[[15, 60, 100]] = 30 * MS, -4 * SECOND, -MS
    misses, _, warnings = sampled(tmp_path, counter({11.3: 0.7, 18.6: 1}), moments, wrong=wrong)
    assert misses.max() < 5 * US
    assert "3 of 121 pairs" in warnings


@pytest.mark.parametrize("ppm", [300, -3000])
def test_a_slewed_wall_clock_is_followed(tmp_path, ppm):
    misses, errors, warnings = sampled(tmp_path, counter({11.3: 1 + ppm / 1e6, 13.6: 1}), reference=REALTIME)
    assert misses.max() < abs(ppm) * US / 4
    assert errors.max() < 2 * abs(ppm) * US
    assert np.median(errors) < 10 * US
    assert warnings.endswith("ppm, which was followed")


@pytest.mark.parametrize(("reference", "size"), [(REALTIME, 0.2), (MONOTONIC_RAW, 50)])
@pytest.mark.parametrize("changes", [{}, {5.3: 0.97, 12.6: 1}])
def test_a_leap_is_still_a_step(tmp_path, reference, size, changes):
    scene, read = Scene(tmp_path), counter(changes)
    out, times = scene.source(), TIMES[(TIMES <= 20 * SECOND) | (TIMES >= 21 * SECOND)]
    host = HOST.read(EVERY_SECOND + size * SECOND * (EVERY_SECOND > 20 * SECOND))
    out.columns(DEVICE, Group(), "event", read(times))
    out.samples(DEVICE, read(EVERY_SECOND), reference, host - US, host + US)
    misses, _ = placed(scene, read(times), times + size * SECOND * (times > 20 * SECOND))
    assert misses.max() < 5 * US
    early = scene.align().mappings[0][0](read(np.array([20.1, 20.2]) * SECOND))
    assert np.diff(early) == pytest.approx(100 * MS, rel=1e-4)
    assert "leapt by" in scene.warnings(0)


# Samples that are minutes apart, and counters that wrap


def report_on(ticks, samples, **spec):
    manifest = Manifest(
        sources=[Source(pa.table({"begin": ticks}), label="work", clock="device", name="work")],
        clocks={"device": ClockSpec(**spec)},
        syncs=[Sync(clock="device", reference="monotonic_raw", samples=samples)],
    )
    return inspect(manifest).sources[0]


def readings(ticks, times):
    return [(int(tick), int(time) - US, int(time) + US) for tick, time in zip(ticks, times, strict=True)]


@pytest.mark.parametrize("count", [2, 3])
def test_samples_ten_minutes_apart_allow_for_a_crystal_that_warms(tmp_path, count):
    def read(times):  # it ends up 15 ppm fast
        return (times + 15e-6 * (times - 150e9 * (1 - np.exp(-times / 150e9)))).astype(np.int64)

    scene, times, moments = Scene(tmp_path), 20 * TIMES, np.linspace(0, 600 * SECOND, count)
    out = scene.source()
    out.columns(DEVICE, Group(), "event", read(times))
    out.samples(DEVICE, read(moments), MONOTONIC_RAW, HOST.read(moments - US), HOST.read(moments + US))
    _, errors = placed(scene, read(times), times)
    assert errors.max() < 6 * MS
    assert not scene.warnings(0)


def test_a_stated_wander_holds_however_far_apart_the_samples_are():
    ends = [SECOND, 601 * SECOND]
    report = report_on([301 * SECOND], readings(ends, ends), wander_ppm=2)
    assert report.error_ns == pytest.approx(2e-6 * 300 * SECOND, rel=0.01)


@pytest.mark.parametrize(("every", "share"), [(0.5, 0.7), (2, 0.2), (3, 0.7), (4, 0.55)])
def test_a_throttled_counter_that_wraps(every, share):
    read, moments = counter({7.3: share, 22.6: 1}), np.arange(0, 30 + every, every) * SECOND
    samples = readings(read(moments) % 2**32, HOST.read(moments))
    report = report_on(read(TIMES[1:-10]) % 2**32, samples, bits=32)
    assert abs(report.end_ns - HOST.read(TIMES[-11])) < 10 * US
    assert report.error_ns < 1.01 * every * SECOND


def test_periods_that_a_throttle_may_hide_leave_no_bound():
    read, moments = counter({10.5: 0.6, 19.5: 1}), np.arange(4) * 10 * SECOND
    samples = readings(read(moments) % 2**32, HOST.read(moments))
    report = report_on(read(TIMES) % 2**32, samples, bits=32)
    assert report.error_ns is None
    assert "how often it wrapped" in report.warnings[0]


# Matches


def matched(folder, read, begin, calls=None, clock=DEVICE):
    """Work of 1 ms that begins at these true times, matched with calls around it or around other times."""
    scene, rng, keys = Scene(folder), np.random.default_rng(1), np.arange(len(begin))
    calls = begin if calls is None else calls
    (submit, _), (_, wait) = brackets(rng, calls, 20 * US), brackets(rng, calls + MS, 20 * US)
    device, host = scene.source(), scene.source()
    device.columns(clock, Group(), "work", read(begin), read(begin + MS))
    device.keyed(Role.INNER, "calls", keys, clock, read(begin), read(begin + MS))
    host.columns(MONOTONIC_RAW, Group(), "call", HOST.read(submit), HOST.read(wait))
    host.keyed(Role.OUTER, "calls", keys, MONOTONIC_RAW, HOST.read(submit), HOST.read(wait))
    return scene


def launches(rng, count=400, jitter=5 * MS):
    return np.cumsum(10 * MS + rng.uniform(0, jitter, count))


@pytest.mark.parametrize(
    "read",
    [
        counter({1.7: 0.7, 2.9: 1}),
        counter({4.5: 0.7}),
        counter({-1: 0.8}),
        counter({1.0: 0.9, 1.02: 1, 3.0: 0.9, 3.02: 1}),
        power_capped(np.random.default_rng(0), 5, 10),
    ],
)
def test_matches_follow_a_throttled_counter(tmp_path, read):
    begin = launches(np.random.default_rng(0))
    scene = matched(tmp_path, read, begin)
    misses, errors = placed(scene, read(begin), begin)
    assert misses.max() < 100 * US
    assert np.median(errors) < 100 * US
    assert "followed" in scene.warnings(0)
    assert "set aside" not in scene.warnings(0)


@pytest.mark.parametrize("jitter", [100 * US, 5 * MS])
@pytest.mark.parametrize("fault", ["shuffled", "far off", "another run", "another run with pauses"])
def test_wrong_keys_are_not_taken_for_a_changing_rate(tmp_path, fault, jitter):
    rng = np.random.default_rng(0)
    begin = launches(rng, 450, jitter)
    calls = {"shuffled": rng.permutation(begin), "far off": begin[50:]}.get(fault, launches(rng, 450, jitter))
    if "pauses" in fault:
        step = np.tile(10 * MS + rng.uniform(0, jitter, 50), 9)
        is_first = np.arange(450) % 50 == 0
        begin, calls = (np.cumsum(step + is_first * rng.uniform(20 * MS, 30 * MS, 450)) for _ in range(2))
    scene = matched(tmp_path, counter({}), begin[:400], calls[:400])
    assert scene.align().mappings[0][0].placement == "unaligned"
    assert "were refused" in scene.warnings(0)


@pytest.mark.parametrize("wander", [None, 0.25])
def test_matches_with_a_rate_that_never_settles_need_a_stated_wander(tmp_path, wander):
    rng = np.random.default_rng(0)
    read, begin = power_capped(rng, 5, 1000), launches(rng)
    scene = matched(tmp_path, read, begin, clock=evolve(DEVICE, wander=wander) if wander else DEVICE)
    if wander:
        assert placed(scene, read(begin), begin)[0].max() < 200 * US
    else:
        assert scene.align().mappings[0][0].placement == "unaligned"
        assert "set `wander_ppm`" in scene.warnings(0)
