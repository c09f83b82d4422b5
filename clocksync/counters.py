"""Makes sense of counters that wrap or are reset, so that everything after can take time as rising."""

from itertools import pairwise

import numpy as np

from tracemerge.timeline.arrays import Floats, Ints


def shortest(steps: Ints, bits: int) -> Ints:
    """Each difference of two readings, taken the short way round."""
    return (steps << (64 - bits)) >> (64 - bits)


def unwrap(ticks: Ints, bits: int, previous: int) -> Ints:
    """Readings that each lie within half a period of the one before, without the wraps."""
    unwrapped: Ints = previous + np.cumsum(shortest(np.diff(ticks, prepend=previous), bits))
    return unwrapped


def nearest(ticks: Ints, bits: int, expected: Ints | int) -> Ints:
    """Of all the values that each reading can stand for, the one nearest to what is expected."""
    values: Ints = expected + shortest(ticks - expected, bits)
    return values


def unwrap_samples(ticks: Ints, bits: int, elapsed: Floats) -> Ints:
    """Like `unwrap`, however far apart the readings are. `elapsed` is the reference clock, in these ticks."""
    expected = np.rint(elapsed - elapsed[0]).astype(np.int64)
    drift = ticks - expected
    # A wrong sample must not carry all later ones round, so the drift is followed through a median.
    padded = np.pad(drift, 2, mode="reflect" if len(drift) > 2 else "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 5)
    spreads = np.abs(shortest(windows[:, :, None] - windows[:, None, :], bits)).sum(axis=2, dtype=float)
    typical = windows[np.arange(len(drift)), spreads.argmin(axis=1)]
    return nearest(ticks, bits, expected + unwrap(typical, bits, int(typical[0])))


def find_resets(ticks: Ints, elapsed: Floats) -> list[range]:
    """The runs of samples between resets. A reset sets the counter back for good; a wrong sample does not."""
    drift = (ticks - ticks[0]) - (elapsed - elapsed[0])
    starts = [0]
    for row in (np.flatnonzero(np.diff(ticks) < 0) + 1).tolist():
        before, after = drift[max(starts[-1], row - 3) : row], drift[row : row + 3]
        fall = drift[row - 1] - drift[row]
        is_noise = fall < 0.01 * (elapsed[-1] - elapsed[0]) / len(ticks)
        if not is_noise and before.min() - after.max() > fall / 2 and min(len(before), len(after)) > 1:
            starts.append(row)
    return [range(*ends) for ends in pairwise([*starts, len(ticks)])]
