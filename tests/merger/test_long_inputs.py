"""What would grow with the input is worked on a block at a time. Tiny blocks must change nothing."""

import numpy as np
import pyarrow as pa
import pytest

import tracemerge
from support.chrome import event, write_trace
from tracemerge import Source
from tracemerge.sort import sorter, windows
from tracemerge.sources.common import json_stream
from tracemerge.timeline.store import event_writer, recording, spill


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(event_writer, "BATCH_ROWS", 40)
    monkeypatch.setattr(spill, "BLOCK_ROWS", 25)
    monkeypatch.setattr(recording, "LINKS_AT_ONCE", 30)
    monkeypatch.setattr(sorter, "BATCH_ROWS", 50)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 20_000)


def names_of(trace):
    return sorted((cause.name, effect.name) for cause, effect in trace.arrows())


def test_launches_find_their_kernels_across_blocks(merged, tmp_path, tiny_blocks):
    ids = np.random.default_rng(0).permutation(200).tolist()
    rows = [event(f"l{n}", 10 * n, 2, cat="cuda_runtime", args={"correlation": ids[n]}) for n in range(200)]
    rows += [
        event(f"k{n}", 10 * n + 500, 2, cat="kernel", pid=0, tid=7, args={"correlation": ids[n]})
        for n in range(0, 200, 2)
    ]
    trace = merged(write_trace(tmp_path / "launches.json", rows))
    assert names_of(trace) == sorted((f"l{n}", f"k{n}") for n in range(0, 200, 2))


def test_flows_find_their_slices_across_blocks(merged, tmp_path, tiny_blocks):
    rows = [event("unfinished", 0, -1, tid=4), event("much later", 90_000, 1, tid=5)]
    rows += [event(f"from {n}", 10 * n, 4) for n in range(150)]
    rows += [event(f"to {n}", 10 * n + 5, 3, tid=3) for n in range(150)]
    expected = []
    for n in range(149):
        tid, binding, target = [
            (3, {"bp": "e"}, f"to {n}"),
            (3, {}, f"to {n + 1}"),
            (4, {"bp": "e"}, "unfinished"),
            (5, {}, "much later"),
        ][n % 4]
        rows += [
            event("f", 10 * n + 1, ph="s", id=n),
            event("f", 10 * n + 6, ph="f", id=n, tid=tid, **binding),
        ]
        expected.append((f"from {n}", target))
    trace = merged(write_trace(tmp_path / "flows.json", [*rows[:1], *rows[2:], rows[1]]))
    # The unfinished slice begins before its causes.
    backward = [pair for pair in expected if pair[1] == "unfinished"]
    assert names_of(trace) == sorted(set(expected) - set(backward))
    assert trace.report.sources[0].effects_before_cause == len(backward)


def test_batches_that_hardly_overlap_are_merged_where_they_lie(tmp_path):
    rng = np.random.default_rng(0)
    begins = np.arange(600_000).reshape(-1, 2).T // 3 + rng.integers(0, 500, (2, 300_000))
    tables = [
        pa.table({"begin": row, "value": n * 300_000.0 + np.arange(300_000)}) for n, row in enumerate(begins)
    ]
    values = []
    sources = [Source(table, clock="boottime") for table in tables]
    for batch in tracemerge.batches(sources, memory="32MB", temp_dir=tmp_path):
        assert not list(tmp_path.glob("*/*.run"))
        values += batch["value"].to_pylist()
    assert values == np.argsort(begins.ravel(), kind="stable").tolist()


def test_a_narrow_selection_does_not_pile_up_the_batches_that_it_picks_from(tmp_path):
    rows = np.arange(1_000_000)
    table = pa.table({"begin": 10 * rows, "duration": np.where(rows % 5000, 1, 9), "row": rows})
    selected = tracemerge.batches(
        Source(table), select=tracemerge.Selection(min_duration=5), temp_dir=tmp_path
    )
    sizes = [len(batch) for batch in selected]
    assert sum(sizes) == 200
    assert max(sizes) <= 2 * sorter.BATCH_ROWS // 5000 + 1
