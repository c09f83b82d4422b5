import json
from itertools import combinations, count
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.data import CORPUS, needs_corpus
from tracemerge import Selection, Source
from tracemerge.sort import lanes
from tracemerge.sort.lanes import UNFINISHED, Slices
from tracemerge.timeline.store import event_writer, spill


def lanes_of(rows):
    """The lane of each (track, begin, end) or (track, begin, end, stated depth)."""
    track, begin, end, depth = np.array([(*row, 0)[:4] for row in rows]).T
    slices, found = Slices(track, begin, end, depth, np.arange(len(rows))), {}
    for window, own in lanes.assign_lanes([slices.by_track()]):
        found |= dict(zip(window.event.tolist(), own.tolist(), strict=True))
    return [found[row] for row in range(len(rows))]


def cross(a, b):
    return a[0] == b[0] and (a[1] < b[1] < a[2] < b[2] or b[1] < a[1] < b[2] < a[2])


def fewest_to_remove(rows):
    pairs = [{i, j} for i, j in combinations(range(len(rows)), 2) if cross(rows[i], rows[j])]
    choices = (set(chosen) for size in count() for chosen in combinations(range(len(rows)), size))
    return len(next(chosen for chosen in choices if all(pair & chosen for pair in pairs)))


def drawn_slices(size, latest):
    lengths = st.integers(1, latest // 2) | st.integers(1, 4) | st.just(UNFINISHED)
    one = st.tuples(st.integers(0, 1), st.integers(0, latest), lengths)
    return st.lists(one.map(lambda s: (*s[:2], min(s[1] + s[2], UNFINISHED))), min_size=1, max_size=size)


def check_nesting(rows, found):
    for (a, lane), (b, other) in combinations(zip(rows, found, strict=True), 2):
        assert lane != other or not cross(a, b)


@given(drawn_slices(14, 16), st.sampled_from([1, 2**58]))
def test_no_other_choice_sets_fewer_slices_aside(rows, unit):
    rows = [(track * 9, begin * unit, min(end * unit, UNFINISHED)) for track, begin, end in rows]
    found = lanes_of(rows)
    check_nesting(rows, found)
    assert np.count_nonzero(found) == fewest_to_remove(rows)


def test_dense_tangles_against_brute_force():
    dice = np.random.default_rng(1)
    for _ in range(200):
        rows = [(0, *sorted(dice.choice(20, 2, replace=False).tolist())) for _ in range(11)]
        found = lanes_of(rows)
        check_nesting(rows, found)
        assert np.count_nonzero(found) == fewest_to_remove(rows)


@given(drawn_slices(40, 40), st.integers(1, 50), st.sampled_from([0, 1000]))
def test_within_any_limits_lanes_nest_and_ignore_other_tracks(rows, window, steps):
    with (
        patch.multiple(lanes, MAX_DEPTH=3, CHUNK_ROWS=window),
        patch.multiple(lanes, FREE_STEPS=steps, STEPS_PER_SLICE=0),
    ):
        found = lanes_of(rows)
        for track in {row[0] for row in rows}:
            alone = lanes_of([row for row in rows if row[0] == track])
            assert alone == [lane for row, lane in zip(rows, found, strict=True) if row[0] == track]
    check_nesting(rows, found)
    placed = list(zip(rows, found, strict=True))
    for (track, time, _), lane in placed:
        assert sum((on, own) == (track, lane) and b <= time < e for (on, b, e), own in placed) <= 3


def test_a_stated_child_goes_where_its_parent_goes():
    first, second = [(0, 0, 50, 1), (0, 1, 2, 2), (0, 3, 4, 2)], [(0, 10, 60, 1), (0, 55, 56, 2)]
    assert lanes_of([*first, *second, (0, 60, 60, 2)]) == [0, 0, 0, 1, 1, 1]
    held_by_both = [(0, 0, 100, 1), (0, 10, 50, 1), (0, 20, 30, 2), (0, 60, 70, 2)]
    assert lanes_of(held_by_both) == [0, 1, 1, 0]


def test_a_range_gives_way_to_a_stated_frame_and_all_that_is_in_it():
    frame = [(0, 10, 100, 1), (0, 20, 30, 2), (0, 30, 30, 2), (0, 40, 50, 2)]
    assert lanes_of([(0, 0, 15), *frame]) == [1, 0, 0, 0, 0]


def test_unfinished_slices_beyond_the_deepest_stated_level_still_share_lanes():
    rows = [(0, n, UNFINISHED, min(n + 1, 2**16 - 1)) for n in range(70_000)]
    with patch.object(lanes, "CHUNK_ROWS", 30_100):
        assert lanes_of(rows) == [n // 500 for n in range(70_000)]


def annotated_call(start):
    """As with `with_stack=True`: the range begins inside `__enter__` and ends inside `__exit__`."""
    times = {
        "main": (0, 100),
        "__enter__": (1, 4),
        "my_region": (3, 90),
        "forward": (10, 70),
        "aten::mm": (20, 30),
        "__exit__": (90, 5),
    }
    return [
        {"ph": "X", "name": n, "ts": start + t, "dur": d, "pid": 10, "tid": 10} for n, (t, d) in times.items()
    ]


def written(path, events):
    path.write_text(json.dumps({"traceEvents": events}))
    return path


def places(trace):
    return {(found.name, found.depth, "overlapping" in found.path[-1]) for found in trace.slices()}


WHOLE_STACK = {
    ("main", 0, False),
    ("__enter__", 1, False),
    ("forward", 1, False),
    ("aten::mm", 2, False),
    ("__exit__", 1, False),
    ("my_region", 0, True),
}


@pytest.mark.parametrize("calls", [1, 40])
def test_a_call_stack_stays_on_its_thread(tmp_path, merged, monkeypatch, calls):
    monkeypatch.setattr(lanes, "CHUNK_ROWS", 7)
    monkeypatch.setattr(spill, "BLOCK_ROWS", 16)
    monkeypatch.setattr(event_writer, "BATCH_ROWS", 4)
    events = [event for call in range(calls) for event in annotated_call(call * 100)]
    trace = merged(written(tmp_path / "trace.json", events[::-1]), jobs=1)
    assert places(trace) == WHOLE_STACK
    assert sorted(found.dur for found in trace.slices()) == sorted(e["dur"] * 1000 for e in events)


def test_the_misfits_are_drawn_below_their_thread(tmp_path, merged):
    trace = merged(written(tmp_path / "trace.json", annotated_call(0)))
    trace.query("include perfetto module viz.summary.track_event")  # the UI's own order
    rows = trace.query("select name from _track_event_tracks_ordered_groups where utid > 0 order by order_id")
    assert rows == [(None,), ("(overlapping)",)]


def test_sources_that_share_a_thread_share_its_lanes(tmp_path, merged):
    events = annotated_call(1_700_000_000 * 10**6)
    ranges, frames = written(tmp_path / "a.json", [events.pop(2)]), written(tmp_path / "b.json", events)
    assert places(merged(Source(ranges, host="a"), Source(frames, host="a"))) == WHOLE_STACK


def test_what_the_selection_leaves_out_displaces_nothing(tmp_path, merged):
    trace = merged(written(tmp_path / "trace.json", annotated_call(0)), select=Selection(min_duration="10us"))
    assert places(trace) == {
        (name, n, False) for n, name in enumerate(["main", "my_region", "forward", "aten::mm"])
    }


@needs_corpus
def test_a_real_python_stack_stays_on_its_thread(merged):
    slices = merged(CORPUS / "h200/with_stack.pt.trace.json.gz").slices()
    aside = [found for found in slices if "overlapping" in found.path[-1]]
    assert 0 < len(aside) < len(slices) / 100
