"""The linear-time algorithms against their definitions, worked out pair by pair."""

import numpy as np
import pytest

from tracemerge.clocksync.curve import Points
from tracemerge.clocksync.fit import outliers
from tracemerge.clocksync.fit.band import Slopes, ceiling, forced_slopes

ALLOWED = Slopes(-0.3, 0.5)


def random_bounds(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 30, 2)
    return [
        Points.of(rng.integers(0, 300, n) * 1.0, rng.normal(y, 8, n).round())
        for n, y in zip(sizes, (9, -9), strict=True)
    ]


def cones(upper, x):
    run = x[:, None] - upper.x
    return upper.y + np.maximum(ALLOWED.least * run, ALLOWED.most * run)


@pytest.mark.parametrize("seed", range(30))
def test_the_ceiling_is_the_lowest_cone(seed):
    (upper, _), x = random_bounds(seed), np.linspace(-50, 350, 801)
    assert ceiling(upper, ALLOWED)(x) == pytest.approx(cones(upper, x).min(axis=1), abs=0.02)


@pytest.mark.parametrize("seed", range(30))
def test_forced_slopes_are_the_extremes_over_all_pairs(seed):
    upper, lower = random_bounds(seed)
    pairs = [
        (lx - ux, ly - uy)
        for ux, uy in zip(upper.x, upper.y, strict=True)
        for lx, ly in zip(lower.x, lower.y, strict=True)
    ]
    rise, fall = forced_slopes(upper, lower, ALLOWED)
    assert rise.slope == pytest.approx(max([ALLOWED.least, *(dy / dx for dx, dy in pairs if dx > 0)]))
    assert fall.slope == pytest.approx(min([ALLOWED.most, *(dy / dx for dx, dy in pairs if dx < 0)]))


@pytest.mark.parametrize("seed", range(30))
def test_no_two_bounds_conflict_once_the_impossible_are_gone(seed):
    upper, lower = random_bounds(seed)
    conflicts = lower.y[:, None] > cones(upper, lower.x) + 0.02
    bad_upper, bad_lower = outliers.impossible(upper, lower, ALLOWED)
    assert not conflicts[~bad_lower][:, ~bad_upper].any()
    assert conflicts.any(axis=0)[bad_upper].all()
    assert conflicts.any(axis=1)[bad_lower].all()
