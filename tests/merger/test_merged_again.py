"""An output that is merged again claims no more than the merge that wrote it."""

from collections import Counter

import pytest

import tracemerge
from support.chrome import event, write_trace
from support.data import FIXTURES
from support.trace_processor import Trace
from tracemerge import Selection, Source

SUFFIXES = pytest.mark.parametrize("suffix", ["pftrace", "json", "parquet"])


def facts(report):
    shown = (source for source in report.sources if source.events)
    return {s.label: (s.host, s.rank, s.placement, s.error_ns, s.events, s.damaged, s.lost) for s in shown}


def rows(inputs, *columns, **settings):
    table = tracemerge.batches(inputs, **settings).read_all()
    return Counter(tuple(row.values()) for row in table.select(columns).to_pylist())


@SUFFIXES
def test_an_unaligned_source_stays_so(tmp_path, suffix):
    own = write_trace(tmp_path / "own.json", [event("own", 5, 1)])
    wall = write_trace(tmp_path / "wall.json", [event("wall", 1_790_000_000_000_000, 1)])
    tracemerge.merge([own, wall], first := tmp_path / f"first.{suffix}")
    for output in (first, tracemerge.merge(first, tmp_path / f"second.{suffix}").outputs[0]):
        found = {s.label: (s.placement, s.error_ns) for s in tracemerge.inspect(output).sources}
        assert found == {"own.json": ("unaligned", None), "wall.json": ("shared", 0)}
    with pytest.raises(tracemerge.StrictError, match="unaligned"):
        tracemerge.merge(first, tmp_path / "third.pftrace", strict=True)


@SUFFIXES
@pytest.mark.parametrize("name", ["faults/placing/record-hosts", "demo", "released/merge.toml", "npu/run"])
def test_each_source_keeps_its_placement_error_host_and_rank(tmp_path, suffix, name):
    first = tracemerge.merge(FIXTURES / name, output := tmp_path / f"first.{suffix}")
    again = tracemerge.merge(output, tmp_path / "second.pftrace")
    assert facts(again) == facts(first)
    columns = "kind", "dur", "value", "source", "host", "rank", "root"
    assert rows(output, *columns) == rows(FIXTURES / name, *columns)
    if suffix != "parquet":
        assert len(Trace(again.outputs[0]).arrows()) == len(Trace(output).arrows())


@SUFFIXES
def test_a_rank_can_be_selected(tmp_path, suffix):
    ranks, chosen = FIXTURES / "faults/placing/record-hosts", Selection(rank=2)
    tracemerge.merge(ranks, output := tmp_path / f"first.{suffix}")
    assert rows(output, "name", "rank", select=chosen) == rows(ranks, "name", "rank", select=chosen)


@SUFFIXES
def test_the_sources_of_a_shared_track_come_back_with_their_placement_and_damage(tmp_path, suffix):
    base = {"baseTimeNanoseconds": 10**18}
    whole = write_trace(tmp_path / "a.json", [event("a", 1, 1), event("alone", 1, 1, tid=3)], **base)
    cut = write_trace(tmp_path / "b.json", [event("b", 5, 1), event("lost", 6, 1)], **base)
    cut.write_text(cut.read_text()[:-30])
    tracemerge.merge([whole, Source(cut, offset="1us")], output := tmp_path / f"first.{suffix}")
    found = {s.label: (s.placement, s.damaged) for s in tracemerge.inspect(output).sources}
    # JSON says only whose a track is, not whose each event is.
    both = {"a.json + b.json": ("manual", True)} if "json" in suffix else {}
    assert found == {"a.json": ("shared", False), "b.json": ("manual", True), **both}


def test_all_its_sources_move_with_the_file_and_add_its_error(tmp_path):
    ticks = Source([{"name": "job", "begin": 500, "end": 600}], clock="dsp", label="dsp")
    host = Source([{"name": "call", "begin": 1000, "end": 2000}], clock="own", label="host")
    brackets = [[0, 900, 1100], [1000, 1900, 2100]]
    first = tracemerge.Manifest(
        sources=[host, ticks], syncs=[tracemerge.Sync(clock="dsp", reference="own", samples=brackets)]
    )
    before = facts(tracemerge.merge(first, output := tmp_path / "first.json"))
    wall = Source([{"name": "wall", "begin": 10**18 + n} for n in range(5)], clock="realtime", label="wall")
    samples = [[n, 10**18 + n - 5000, 10**18 + n + 5000] for n in (0, 3000)]
    sync = tracemerge.Sync(clock="merged", reference="realtime", samples=samples)
    after = facts(
        tracemerge.inspect(tracemerge.Manifest(sources=[wall, Source(output, clock="merged")], syncs=[sync]))
    )
    for label in ("dsp", "host"):
        assert after[label][2] == "sampled"
        assert after[label][3] == pytest.approx(before[label][3] + 5000, abs=20)


@pytest.mark.parametrize("suffix", ["pftrace", "json"])
def test_an_output_that_states_no_origins_claims_no_error(suffix):
    (source,) = tracemerge.inspect(FIXTURES / f"released/merged.{suffix}").sources
    assert (source.placement, source.error_ns) == ("assumed", None)


@pytest.mark.parametrize("suffix", ["pftrace", "json"])
def test_the_parts_of_a_split_together_have_each_event_once(tmp_path, suffix):
    report = tracemerge.merge(FIXTURES / "demo", tmp_path / f"part.{suffix}", split=500)
    columns = "kind", "dur", "value", "category"
    assert rows(report.outputs, *columns) == rows(FIXTURES / "demo", *columns)
    assert (
        sum(rows(part, *columns).total() for part in report.outputs) > rows(report.outputs, *columns).total()
    )


@pytest.mark.parametrize("suffix", ["pftrace", "parquet"])
def test_a_range_that_was_set_aside_takes_no_call_with_it(tmp_path, merged, suffix):
    calls = [event("main", 0, 100), event("enter", 10, 10), event("work", 30, 10), event("exit", 50, 10)]
    source = write_trace(tmp_path / "stack.json", [*calls, event("range", 15, 40)])
    tracemerge.merge(source, output := tmp_path / f"first.{suffix}")
    assert len(rows(output, "track_id")) == 1
    found = {s.name: (s.depth, "overlapping" in s.path[-1]) for s in merged(output).slices()}
    assert found == {"main": (0, False), "range": (0, True)} | dict.fromkeys(
        ("enter", "work", "exit"), (1, False)
    )
