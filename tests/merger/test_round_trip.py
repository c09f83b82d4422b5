"""For any set of events, what Perfetto reads back is what went in."""

from collections import Counter
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tracemerge
from support.chrome import event, write_trace
from tracemerge import Source
from tracemerge.sort import sorter, windows

NAMES = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=6)
VALUES = st.one_of(st.integers(-(2**63), 2**63 - 1), st.booleans(), NAMES, st.sampled_from([0.5, -1e300]))
EVENTS = st.fixed_dictionaries(
    {
        "name": NAMES,
        "ts": st.integers(0, 12),
        "dur": st.one_of(st.none(), st.integers(-1, 12)),
        "tid": st.integers(2, 4),
        "args": st.dictionaries(st.sampled_from("abc"), VALUES),
    }
)
with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def tiny_batches(monkeypatch):
    monkeypatch.setattr(sorter, "BATCH_ROWS", 4)
    monkeypatch.setattr(sorter, "_RUN_BATCH_ROWS", 2)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 1500)


def write_sources(folder, sources):
    return [
        write_trace(folder / f"{number}.json", [event(**each) for each in events], baseTimeNanoseconds=10**18)
        for number, events in enumerate(sources)
    ]


@with_fixtures
@given(sources=st.lists(st.lists(EVENTS, min_size=1, max_size=25), min_size=1, max_size=6))
def test_slices_and_arguments_come_back(merged, tmp_path, tiny_batches, sources):
    trace = merged(*write_sources(tmp_path, sources), memory=1)
    wanted = Counter(
        (e["name"], e["ts"], max((e["dur"] or 0) * 1000, -1), str(e["tid"]), frozenset(e["args"].items()))
        for events in sources
        for e in events
    )
    found = [
        (s.name, (s.ts - 10**18) / 1000, s.dur, s.path[1], frozenset(s.args.items())) for s in trace.slices()
    ]
    assert Counter(found) == wanted
    assert not trace.problems()


@with_fixtures
@given(events=st.lists(EVENTS, min_size=2, max_size=12), data=st.data())
def test_every_arrow_is_drawn_as_stated_or_counted(merged, tmp_path, tiny_batches, events, data):
    rows = [event(**each | {"name": str(row)}) for row, each in enumerate(events)]
    pairs = list(zip(*[iter(data.draw(st.permutations(range(len(rows)))))] * 2, strict=False))
    for cause, effect in pairs:
        rows[cause] |= {"bind_id": cause, "flow_out": True}
        rows[effect] |= {"bind_id": cause, "flow_in": True}
    trace = merged(write_trace(tmp_path / "flows.json", rows))
    drawn, (report,) = {(int(a.name), int(b.name)) for a, b in trace.arrows()}, trace.report.sources
    assert {(a, b) for a, b in pairs if rows[a]["ts"] < rows[b]["ts"]} <= drawn <= set(pairs)
    assert (report.arrows, report.effects_before_cause) == (len(drawn), len(pairs) - len(drawn))
    assert not trace.problems()


def test_an_arrow_between_tracks_survives_equal_times(merged, tmp_path):
    rows = [
        event("effect", 5, 9, tid=2, bind_id=1, flow_in=True),
        event("inside the effect", 5, 1, tid=2),
        event("cause", 5, 1, tid=3, bind_id=1, flow_out=True),
    ]
    trace = merged(write_trace(tmp_path / "tie.json", rows))
    assert [(a.name, b.name) for a, b in trace.arrows()] == [("cause", "effect")]
    assert [s.depth for s in trace.slices("name = 'inside the effect'")] == [1]


def test_an_effect_before_its_cause_is_reported_and_not_reversed(merged, tmp_path):
    rows = [
        event("launch", 10, 2, cat="cuda_runtime", args={"correlation": 1}),
        event("kernel", 9, 5, cat="kernel", pid=0, tid=7, args={"correlation": 1}),
    ]
    trace = merged(write_trace(tmp_path / "early.json", rows), infer=False)
    assert (trace.arrows(), trace.report.sources[0].effects_before_cause) == ([], 1)
    assert "1 effect precedes its cause" in trace.report.sources[0].warnings[0]


def test_nested_slices_share_a_lane_and_crossing_ones_do_not(merged, tmp_path):
    spans = {"a": (0, 10), "b": (1, 3), "c": (5, 10), "d": (12, 1), "e": (20, 1)}
    trace = merged(write_trace(tmp_path / "lanes.json", [event(name, *span) for name, span in spans.items()]))
    rows = trace.query("select name, track_id, depth from slice")
    together = {a[0] + b[0] for a, b in combinations(sorted(rows), 2) if a[1] == b[1]}
    assert together == {"ab", "ad", "ae", "bd", "be", "de"}
    assert {name for name, _, depth in rows if depth} == {"b"}


def test_nesting_deeper_than_perfetto_allows_loses_nothing(merged, tmp_path):
    trace = merged(
        write_trace(tmp_path / "deep.json", [event("level", n, 4000 - 2 * n) for n in range(1500)])
    )
    assert [s.dur for s in trace.slices()] == [(4000 - 2 * n) * 1000 for n in range(1500)]


def test_unfinished_slices_fill_one_lane_after_the_other(merged, tmp_path, monkeypatch):
    monkeypatch.setattr(sorter, "BATCH_ROWS", 70)
    rows = [event("open", 10 * n, -1) for n in range(1200)] + [
        event("short", 10 * n + 1, 5) for n in range(1200)
    ]
    trace = merged(write_trace(tmp_path / "open.json", rows))
    assert [s.dur for s in trace.slices()] == [-1, 5000] * 1200
    lanes = trace.query("select count(*) from slice where name = 'open' group by track_id order by min(ts)")
    assert [count for (count,) in lanes] == [500, 500, 200]


@pytest.mark.parametrize("memory", ["1MB", "1GB"])
def test_the_sort_is_stable_with_and_without_spilling(memory, monkeypatch):
    monkeypatch.setattr(sorter, "BATCH_ROWS", 20_000)
    rng = np.random.default_rng(0)
    begins = rng.integers(0, 50_000, (12, 20_000))
    tables = [
        pa.table({"begin": row, "value": n * 20_000.0 + np.arange(20_000)}) for n, row in enumerate(begins)
    ]
    result = pa.Table.from_batches(
        tracemerge.batches([Source(t, clock="boottime") for t in tables], memory=memory)
    )
    assert result["value"].to_pylist() == np.argsort(begins.ravel(), kind="stable").tolist()
