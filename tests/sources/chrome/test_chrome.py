import gzip
import json
import zlib

import pytest

import tracemerge
from support.chrome import arrows, event, named, phase, write_trace
from tracemerge import Source
from tracemerge.sources.common import json_stream, limits
from tracemerge.timeline import MONOTONIC, REALTIME, Device, InputError, Kind, Process, Thread, Track


def spans(result):
    return [(e.kind, e.name, e.begin // 1000, e.end // 1000) for e in result.events]


def test_decimal_times_are_exact(chrome):
    (found,) = chrome('[{"ph":"X","name":"a","ts":1712195495505583.001,"dur":"1.5e-2"}]').events
    assert (found.begin, found.end - found.begin, found.clock.name) == (1712195495505583001, 15, "realtime")


@pytest.mark.parametrize(
    ("keys", "clock", "origin"),
    [
        ({"baseTimeNanoseconds": 17 * 10**17}, REALTIME, 17 * 10**17),
        ({"baseTimeNanoseconds": 1.7e18}, REALTIME, 17 * 10**17),
        ({"baseTimeNanoseconds": "1700000000000000001"}, REALTIME, 17 * 10**17 + 1),
        ({"beginningOfTime": 17 * 10**14}, REALTIME, 17 * 10**17),
        ({"viztracer_metadata": {}}, MONOTONIC, 0),
    ],
)
def test_each_producers_origin_even_after_the_events(chrome, keys, clock, origin):
    (found,) = chrome(json.dumps({"traceEvents": [event("a", 2)], **keys})).events
    assert (found.clock.name, found.begin) == (clock.name, origin + 2000)


def test_arguments_keep_their_types_and_nesting(chrome):
    args = {"i": -3, "big": 2**64 - 1, "f": 1.0, "b": True, "s": "7", "n": None, "grid": [1, [2, {"x": "y"}]]}
    (found,) = chrome([event("a", 1, args=args)]).events
    assert found.args == args
    assert [isinstance(found.args[key], kind) for key, kind in (("f", float), ("b", bool))] == [True, True]


def test_begins_and_ends_pair_in_time_order(chrome):
    halves = [phase("E", "", 9, args={"r": 1}), phase("B", "a", 1), phase("B", "b", 2), phase("E", "", 3)]
    result = chrome([*halves, phase("E", "lone", 10), phase("B", "open", 11), phase("X", "no dur", 12)])
    assert spans(result) == [
        (Kind.SLICE, "a", 1, 9),
        (Kind.SLICE, "b", 2, 3),
        (Kind.INSTANT, "lone", 10, 10),
        (Kind.UNFINISHED, "open", 11, 11),
        (Kind.UNFINISHED, "no dur", 12, 12),
    ]
    assert result.named("a")[0].args == {"r": 1}


def test_async_operations_pair_by_id_across_threads(chrome):
    halves = [("b", 1, "0x1", 2), ("b", 2, "0x2", 2), ("e", 3, "0x1", 3), ("e", 5, "0x2", 4)]
    result = chrome([phase(ph, "load", ts, id=key, tid=tid, cat="net") for ph, ts, key, tid in halves])
    assert spans(result) == [(Kind.SLICE, "load", 1, 3), (Kind.SLICE, "load", 2, 5)]


def test_an_async_end_closes_the_latest_begin_of_its_name_or_with_no_name_the_latest_of_all(chrome):
    def spans_of(*halves):
        events = [phase(half[0], half[1:], ts, id=1, cat="net") for ts, half in enumerate(halves, 1)]
        return [span[1:] for span in spans(chrome(events)) if span[0] == Kind.SLICE]

    assert spans_of("bA", "bB", "eA", "eB") == [("A", 1, 3), ("B", 2, 4)]
    assert spans_of("bA", "bB", "e", "e") == [("A", 1, 4), ("B", 2, 3)]
    assert spans_of("bA", "eB", "eA") == [("A", 1, 3)]


def test_each_series_of_a_counter_is_a_track(chrome):
    result = chrome([phase("C", "heap", 1, args={"used": 5, "free": "2.5", "label": "x"})])
    assert [(e.track.name, e.value) for e in result.events] == [("heap used", 5), ("heap free", 2.5)]
    assert result.findings.skipped.total() == 1


def test_names_may_come_last_and_ids_may_be_text(chrome):
    names = [
        {"ph": "M", "name": f"{of}_name", "pid": 1, "tid": 2, "args": {"name": of}}
        for of in ("process", "thread")
    ]
    first, second = chrome([event("a", 1, pid="1"), event("b", 1, tid="stream 7"), *names]).events
    assert (first.track, first.track.name, first.track.process.name) == (
        Thread(Process(1), 2),
        "thread",
        "process",
    )
    assert (second.track.parent, second.track.name) == (Process(1), "stream 7")


@pytest.mark.parametrize("spell", [int, float, str])
def test_ids_count_however_they_are_spelt(chrome, spell):
    rows = [event(f"launch {n}", n, 1, cat="cuda_runtime", args={"correlation": spell(n)}) for n in (7, 8)]
    rows += [
        event(f"kernel {n}", 20, 1, cat="kernel", pid=0, args={"correlation": n}) for n in (7, 8.5, "--8")
    ]
    result = chrome(
        rows, distributedInfo={"rank": spell(3)}, deviceProperties=[{"id": spell(0), "name": "H200"}]
    )
    assert arrows(result) == [("launch 7", "kernel 7")]
    assert (result.recording.rank, result.named("kernel 7")[0].track.parent.name) == (3, "H200")


def test_flows_bind_to_the_enclosing_slice_or_the_next(chrome):
    slices = [
        event("outer", 0, 9),
        event("sender", 1, 3),
        event("around", 4, 9, tid=3),
        event("next", 7, 1, tid=3),
    ]
    flows = [phase("s", "f", 2, id=n) for n in (1, 2, 3)]
    flows += [phase("f", "f", 5, id=1, tid=3, bp="e"), phase("f", "f", 5, id=2, tid=3)]
    assert arrows(chrome(slices + flows)) == [("sender", "around"), ("sender", "next")]


def test_a_graph_launch_owns_all_its_kernels(chrome):
    kernels = [
        event(f"k{n}", 5 + n, 1, cat="kernel", pid=1, tid=7, args={"correlation": n // 3}) for n in range(4)
    ]
    launch = event("cudaGraphLaunch", 1, 1, cat="cuda_runtime", args={"correlation": 0})
    result = chrome([*kernels, launch], deviceProperties=[{"id": 1, "name": "X1"}])
    assert arrows(result) == [("cudaGraphLaunch", f"k{n}") for n in range(3)]
    track = result.named("k0")[0].track
    assert (track, track.parent.name) == (Track(Device("GPU", 1), "Stream 7"), "X1")


def test_memory_events_also_feed_counters(chrome):
    args = {"Device Type": 1, "Device Id": 0, "Total Allocated": 512, "Total Reserved": 2048}
    result = chrome([event("[memory]", 1, args=args), event("op", 1, 1, cat="cpu_op")])
    counters = {(e.track.parent, e.track.name): e.value for e in result.events if e.kind == Kind.COUNTER}
    assert counters == {
        (Device("GPU", 0), "Memory allocated"): 512,
        (Device("GPU", 0), "Memory reserved"): 2048,
    }
    assert len(result.named("[memory]")) == 1


def test_what_the_producer_lost_is_drawn(chrome):
    result = chrome([event("a", 1, 1)], dropped_events=12)
    assert (result.findings.lost, result.named("events dropped")[0].args) == (12, {"events lost": 12})


@pytest.mark.parametrize("run_bytes", [40, 200, 2**20])
def test_text_that_looks_like_a_boundary_splits_no_event(chrome, monkeypatch, run_bytes):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", run_bytes)
    events = [
        event(f'}},{{"ph":{n}', n, args={"list": [{"name": 1}, {"name": 2}, {"ph": "X"}]}) for n in range(30)
    ]
    result = chrome(json.dumps({"traceEvents": events, "host_name": "node"}))
    assert [(e.name, e.args) for e in result.events] == [(e["name"], e["args"]) for e in events]
    assert (result.recording.host, result.findings.warnings) == ("node", [])


@pytest.mark.parametrize(
    ("broken", "name"),
    [
        (rb'"name":"say "hi" now"', 'say "hi" now'),
        (rb'"name":"C:\Users\x"', r"C:\Users\x"),
        (b'"name":"tab\there"', "tab\there"),
        (b'"name":"caf\xe9"', "caf\ufffd"),
        (b'"name":"n","args":{"loss":NaN,"top":-inf}', "n"),
        (b'"name":"n","args":{"a":1,},', "n"),
        (b'"name":"n","args":{"a":[1,', None),
        (b'"name":"n","args":' + b"[" * 100_000, None),
        (b'"name":"\0\0\0', None),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_event_costs_at_most_itself(chrome, broken, name):
    records = [b'{"ph":"i","ts":%d,%b}' % (n, broken if n == 2 else b'"name":"good"') for n in range(5)]
    result = chrome(b'{"traceEvents":[\n%b\n]}' % b",\n".join(records))
    assert [e.name for e in result.events] == ["good"] * 2 + [name] * bool(name) + ["good"] * 2
    assert result.findings.skipped.total() == (name is None)


@pytest.mark.parametrize("packed", [False, True])
def test_a_file_cut_at_any_byte_keeps_every_whole_event(tmp_path, packed):
    records = [json.dumps(event(f"e{n}", n, 1, args={"k": [n]})).encode() for n in range(6)]
    whole = b'{"traceEvents": [\n%b\n]}' % b",\n".join(records)
    data = gzip.compress(whole) if packed else whole
    for size in range(1, len(data), 1 if packed else 7):
        (tmp_path / "cut").write_bytes(data[:size])
        readable = zlib.decompressobj(31).decompress(data[:size]) if packed else data[:size]
        if b"[" not in readable:
            continue
        (report,) = tracemerge.inspect(tmp_path / "cut").sources
        kept = sum(record in readable for record in records)
        assert report.damaged
        assert report.events in ({kept + 1} if 0 < kept < 6 else {kept, kept + 1})  # the cut is marked


def test_an_event_beyond_the_limit_is_refused(chrome, monkeypatch):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 2**12)
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 2**16)
    with pytest.raises(InputError, match="an event is over"):
        chrome([event("x" * 2**20, 1)])


def test_a_gpu_keeps_what_identifies_its_card(chrome):
    card = {"id": 0, "uuid": "GPU-bbbb", "pciDomainID": 0, "pciBusID": 203, "pciDeviceID": 0}
    (kernel,) = chrome([event("k", 1, 1, cat="kernel", pid=0)], deviceProperties=[card]).events
    assert (kernel.track.parent.uuid, kernel.track.parent.bus_id) == ("GPU-bbbb", "0000:cb:00.0")


def halves(*steps):
    return [phase(ph, name, ts) for ph, name, ts in steps]


@pytest.mark.parametrize("run_bytes", [100, 2**20])
def test_a_named_end_closes_the_begin_of_its_name(chrome, monkeypatch, run_bytes):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", run_bytes)
    tangled = halves(("B", "short", 100), ("B", "long", 101), ("E", "short", 103), ("B", "inner", 200))
    tangled += halves(("E", "", 201), ("B", "job", 300), ("E", "job done", 302), ("E", "long", 630))
    assert [span[1:] for span in spans(chrome(tangled))] == [
        ("short", 100, 103),
        ("long", 101, 630),
        ("inner", 200, 201),
        ("job", 300, 302),
    ]


def test_an_end_need_not_repeat_a_kernels_category(chrome):
    assert spans(chrome([phase("B", "k", 1, cat="kernel"), phase("E", "", 4)])) == [(Kind.SLICE, "k", 1, 4)]


def test_times_of_zero_do_not_decide_the_clock(chrome):
    result = chrome([event("timed", 179 * 10**13, 1), event("untimed", 0, 0), event("untimed", 0, 0)])
    assert result.named("timed")[0].clock.name == "realtime"


@pytest.mark.parametrize("run_bytes", [50, 2**20])
def test_arrays_joined_end_to_end_are_one_trace(chrome, monkeypatch, run_bytes):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", run_bytes)
    parts = [[phase("B", "a", 1)], [], [event("b", 2, 1), event("c", 4, 1)], [phase("E", "", 9)]]
    result = chrome("\n".join(map(json.dumps, parts)))
    assert [span[1:] for span in spans(result)] == [("a", 1, 9), ("b", 2, 3), ("c", 4, 5)]
    assert not result.findings.warnings


@pytest.mark.parametrize("run_bytes", [50, 2**20])
def test_objects_joined_end_to_end_each_keep_their_origin(chrome, monkeypatch, run_bytes):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", run_bytes)
    parts = [{"traceEvents": [event(f"e{n}", 1, 1)], "baseTimeNanoseconds": n * 10**18} for n in (1, 2, 3)]
    result = chrome("".join(map(json.dumps, parts)))
    assert [(e.name, e.begin) for e in result.events] == [(f"e{n}", n * 10**18 + 1000) for n in (1, 2, 3)]
    assert not result.findings.warnings


def test_ranks_joined_end_to_end_are_refused(chrome):
    parts = [{"distributedInfo": {"rank": n}, "traceEvents": [event("a", 1, 1)]} for n in (0, 1)]
    with pytest.raises(InputError, match="several ranks or hosts"):
        chrome("\n".join(map(json.dumps, parts)))


@pytest.mark.parametrize("rest", ["Segmentation fault", '{"other": 1}'])
@pytest.mark.parametrize("form", ["[%s]", '{"traceEvents": [%s]}'])
def test_other_text_after_the_trace_is_damage(chrome, form, rest):
    text = form % json.dumps(event("a", 1, 1))
    result = chrome(text + rest)
    assert len(result.events) == 1
    assert result.findings.warnings == [
        f"text after the end of the trace was not read, from byte {len(text)}"
    ]


@pytest.mark.parametrize("size", [10**5, 5 * 2**20])
def test_any_long_key_may_come_before_the_events(tmp_path, size):
    write_trace(tmp_path / "t.json", [event("a", 1, 1)], environment="x" * size)
    (tmp_path / "other.json").write_text(json.dumps({"environment": "x" * size}))
    assert [(source.label, source.events) for source in tracemerge.inspect(tmp_path).sources] == [
        ("t.json", 1)
    ]


@pytest.mark.parametrize("devices", [1, 10**4])
def test_a_rank_that_stops_before_its_events_is_damaged(tmp_path, devices):
    write_trace(tmp_path / "rank0.json", [event("a", 1, 1)])
    (tmp_path / "rank1.json").write_text(
        '{"schemaVersion": 1, "deviceProperties": [' + '{"id": 0},' * devices
    )
    (tmp_path / "settings.json").write_text('{"schemaVersion": 2}')
    _, cut = tracemerge.inspect(tmp_path).sources
    assert cut.damaged
    assert "ends before its events" in cut.warnings[0]


def test_small_pids_with_unrelated_names_are_not_one_process(merged, tmp_path):
    def trace(name):
        events = [named(1, name), event(f"of {name}", 179 * 10**13, 1)]
        return write_trace(tmp_path / f"{name}.json", events)

    paths = {found.name: found.path[0] for found in merged(*map(trace, ("app", "disk", "app2"))).slices()}
    assert paths["of app"] == paths["of app2"] == "app 1"
    assert paths["of disk"].startswith("disk ")


def test_hz_makes_times_ticks(merged, tmp_path):
    trace = write_trace(tmp_path / "t.json", [event("stall", 400, 4000)])
    (tmp_path / "merge.toml").write_text(
        '[[source]]\npath="t.json"\nclock="tile"\n[clocks.tile]\nhz=1000000000'
    )
    assert [found.dur for found in merged(tmp_path).slices()] == [4000]
    assert [found.dur for found in merged(Source(trace, hz=2e9)).slices()] == [2000]


def test_hz_is_refused_where_the_file_proves_its_unit(tmp_path):
    trace = write_trace(tmp_path / "t.json", [event("a", 1, 1)], baseTimeNanoseconds=10**18)
    with pytest.raises(InputError, match="microseconds of realtime"):
        tracemerge.inspect(Source(trace, hz=2e9))
