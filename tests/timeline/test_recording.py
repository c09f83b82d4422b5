"""A recording never changes: a correction gives a new one."""

import pickle

import numpy as np

from tracemerge.timeline import BOOTTIME, Group, Kind, Recorder, SliceRole, Track
from tracemerge.timeline.model import events


def begins(recording):
    return events.column(recording.take(np.arange(3), ["begin"]), "begin").tolist()


def test_corrections_add_up_and_leave_the_earlier_recordings_as_they_were(tmp_path):
    out = Recorder(tmp_path / "source")
    for begin in (10, 20, 30):
        out.slice(BOOTTIME, Track(Group(), "row"), "work", begin, begin + 5, role=SliceRole.CALL)
        out.flush()
    read = out.finish()

    def later(first, batch):
        return events.replace(batch, **{n: events.column(batch, n) + 100 * first for n in ("begin", "end")})

    moved = read.corrected(later)
    void = np.array([Kind.VOID])
    fewer = moved.corrected(lambda first, batch: events.replace(batch, kind=void) if first == 2 else batch)
    fewer = pickle.loads(pickle.dumps(fewer))

    assert (begins(read), read.clocks[0].span) == ([10, 20, 30], (10, 35))
    assert (begins(moved), moved.clocks[0].span) == ([10, 120, 230], (10, 235))
    assert (fewer.clocks[0].span, fewer.kinds) == ((10, 125), {Kind.SLICE: 2, Kind.VOID: 1})
    assert events.column(fewer.batch(0), "role").tolist() == [SliceRole.CALL]
