"""A trace is written a window of time at a time. No seam may show."""

import io
import zlib
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from attrs import evolve
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

import tracemerge
from support.chrome import event, phase, write_trace
from support.data import FIXTURES
from support.trace_processor import Trace
from tracemerge import Selection
from tracemerge.exporters.perfetto import PerfettoExporter
from tracemerge.sort import sorter, windows
from tracemerge.timeline.store import event_writer
from tracemerge.workspace import Workspace

EPOCH = 10**18


@pytest.fixture
def tiny_windows(monkeypatch):
    monkeypatch.setattr(event_writer, "BATCH_ROWS", 4)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 300)
    monkeypatch.setattr(windows, "_MOST_RELOADS", 1000)


def packets(data):
    for packet in pb.Trace.FromString(data).packet:
        yield from (
            packets(zlib.decompress(packet.compressed_packets)) if packet.compressed_packets else [packet]
        )


def times_by_window(path):
    """The time of each event packet, from the deltas. A window starts with a snapshot of their clocks."""
    found, now = [], {}
    for packet in packets(path.read_bytes()):
        if started := {c.clock_id: c.timestamp for c in packet.clock_snapshot.clocks if c.is_incremental}:
            now = started
            found.append([])
        elif packet.HasField("track_event") and packet.timestamp_clock_id in now:
            now[packet.timestamp_clock_id] += packet.timestamp
            found[-1].append(now[packet.timestamp_clock_id])
    return found


def crossing_slices(path):
    """They straddle each other, so they need lanes, and each lasts for many windows."""
    rows = [event(f"s{n}", 10 * n, 95 + n % 3) for n in range(60)]
    return write_trace(path, [event("all", 0, 1000), *rows], baseTimeNanoseconds=EPOCH)


def test_slices_end_in_later_windows_and_the_file_is_in_time_order(merged, tmp_path, tiny_windows):
    trace = merged(crossing_slices(tmp_path / "a.json"))
    wanted = [("all", 0, 1000), *((f"s{n}", 10 * n, 95 + n % 3) for n in range(60))]
    assert [(s.name, (s.ts - EPOCH) // 1000, s.dur // 1000) for s in trace.slices()] == wanted
    assert not trace.problems()
    times = times_by_window(trace.path)
    assert len(times) > 5 and sum(map(len, times)) == 2 * len(wanted)
    assert all(max(own) < min(later) for own, later in pairwise(times))


def test_clipped_slices_end_at_the_edge(merged, tmp_path, tiny_windows):
    trace = merged(
        crossing_slices(tmp_path / "a.json"), select=Selection(start="203us", end="404us", clip=True)
    )
    spans = [(0, 1000), *((10 * n, 10 * n + 95 + n % 3) for n in range(60))]
    wanted = [(max(begin, 203), min(end, 404)) for begin, end in spans if end > 203 and begin < 404]
    assert sorted(((s.ts - EPOCH) // 1000, (s.end - EPOCH) // 1000) for s in trace.slices()) == sorted(wanted)
    assert len(times_by_window(trace.path)) > 1
    assert trace.report.written_ns == [EPOCH + 203_000, EPOCH + 404_000]


@pytest.mark.parametrize("seed", range(3))
def test_stated_nesting_holds_where_a_window_starts(merged, tmp_path, tiny_windows, seed):
    steps = np.random.default_rng(seed).integers(0, 2, (70, 2)).tolist()
    rows, stack, wanted, now = [], [], {}, 0
    for number, (opens, elapsed) in enumerate([*steps, *[(False, 0)] * len(steps)]):
        now += elapsed
        if opens or not number:
            stack.append((f"s{number}", now))
            rows.append(phase("B", f"s{number}", now))
        elif stack:
            name, begin = stack.pop()
            rows.append(phase("E", name, now))
            wanted[name] = ((now - begin) * 1000, stack[-1][0] if stack else None)
    trace = merged(write_trace(tmp_path / "stack.json", rows))
    found = trace.query("select s.name, s.dur, p.name from slice s left join slice p on s.parent_id = p.id")
    assert {name: (duration, parent) for name, duration, parent in found} == wanted


def contents(trace):
    slices = Counter((s.path, s.name, s.ts, s.dur, s.depth, repr(s.args)) for s in trace.slices())
    return slices, Counter((a.ts, a.path, b.ts, b.path) for a, b in trace.arrows()), trace.counters()


def test_windows_change_nothing_in_a_trace_of_several_machines(merged, monkeypatch):
    whole = merged(FIXTURES / "all-families")
    monkeypatch.setattr(windows, "WINDOW_BYTES", 8000)
    monkeypatch.setattr(windows, "_MOST_RELOADS", 1000)
    cut = merged(FIXTURES / "all-families")
    assert len(times_by_window(cut.path)) > len(times_by_window(whole.path)) + 3
    assert contents(cut) == contents(whole) and not cut.problems()
    assert evolve(cut.report, outputs=[]) == evolve(whole.report, outputs=[])


def test_many_small_sources_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(sorter, "_MOST_BATCHES_PER_RUN", 4)
    for number in range(30):
        rows = [event(f"{time} {number:02}", time) for time in range(3)]
        write_trace(tmp_path / f"{number:02}.json", rows, baseTimeNanoseconds=EPOCH)
    names = tracemerge.batches(tmp_path).read_all()["name"].to_pylist()
    assert names == [f"{time} {number:02}" for time in range(3) for number in range(30)]


def test_an_exporter_that_changes_the_batches_can_still_hand_them_to_ours(tmp_path, tiny_windows):
    with Workspace(crossing_slices(tmp_path / "a.json"), {}, {}) as work:
        stream = work.stream()
        timeline, file = stream.timeline(stream.batches), io.BytesIO()
        first_three = next(timeline.batches)[:3]
        PerfettoExporter().write(evolve(timeline, batches=[first_three]), file, ".pftrace")
    (tmp_path / "out.pftrace").write_bytes(file.getvalue())
    found = [(s.name, s.dur) for s in Trace(tmp_path / "out.pftrace").slices()]
    assert found == [("all", 1_000_000), ("s0", 95_000), ("s1", 96_000)]
