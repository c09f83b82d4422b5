"""Real profiles of IREE, against its own `iree-profile statistics`, and the same with other clocks."""

import gzip
import json

import pytest

import tracemerge
from support.data import FIXTURES
from support.reading import read
from tracemerge.sources.iree import IreeReader
from tracemerge.timeline import SliceRole

LAVAPIPE, CPU = (FIXTURES / f"iree/{name}.jsonl.gz" for name in ("lavapipe", "cpu"))
STARTS = [2295264126879, 2295440230877, 2295464447927]
KERNEL = "main_dispatch_0_matmul_128x128x128_f32"
WORK = "SELECT ts, dur FROM slice WHERE role = 'compute' ORDER BY ts"


def rows_of(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def of_kind(rows, kind):
    return [row for row in rows if row["record_type"] == kind]


@pytest.fixture
def saved(tmp_path):
    def save(rows):
        (tmp_path / "run.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / "run.jsonl"

    return save


def test_dispatches_on_lavapipe():
    work = tracemerge.query(LAVAPIPE, WORK).to_pylist()
    assert [row["ts"] for row in work] == STARTS
    assert sum(row["dur"] for row in work) // 1000 == 264_117
    (source,) = tracemerge.inspect(LAVAPIPE).sources
    assert (source.format, source.placement, source.arrows, source.skipped) == ("iree", "sampled", 4, 0)


def test_each_dispatch_is_launched_by_its_submission():
    launches = """SELECT a.name AS submit, b.name AS work FROM edge JOIN slice a ON a.id = cause
        JOIN slice b ON b.id = effect WHERE edge.kind = 'launch' AND b.role = 'compute'"""
    assert tracemerge.query(LAVAPIPE, launches).to_pylist() == [{"submit": "execute", "work": KERNEL}] * 3


def test_dispatches_on_the_cpu():
    found = read(IreeReader(), CPU)
    truth = [row for row in of_kind(rows_of(CPU), "host_execution_event") if row["op"] == "dispatch"]
    work = [event for event in found.events if event.role == SliceRole.COMPUTE]
    assert [(e.name, e.begin, e.end - e.begin, e.args["workgroup_count"]) for e in work] == [
        (KERNEL, row["start_host_time_ns"], row["duration_ns"], [16, 1, 1]) for row in truth
    ]
    assert {(event.track.parent.kind, event.clock.name) for event in work} == {("CPU", "monotonic")}
    assert len(found.links) == 7
    assert all(cause.args["submission_id"] == effect.args["submission_id"] for cause, effect in found.links)


@pytest.mark.parametrize("hz", [19_200_000, 100_003_000])
def test_a_counter_with_its_own_rate_and_origin(saved, hz):
    rows = rows_of(LAVAPIPE)
    for row in rows:
        for key in {"device_tick", "start_tick", "end_tick"} & row.keys():
            row[key] = row[key] * hz // 10**9 + 2**50
        row.pop("host_cpu_timestamp_ns", None)
    (source,) = tracemerge.inspect(path := saved(rows)).sources
    work = tracemerge.query(path, WORK).to_pylist()
    assert (
        max(abs(row["ts"] - start) for row, start in zip(work, STARTS, strict=True))
        <= source.error_ns
        < 10**4
    )
    assert abs(sum(row["dur"] for row in work) - 264_117_902) < 3000


def test_ticks_of_unknown_rate_are_not_taken_for_nanoseconds(saved):
    rows = rows_of(LAVAPIPE)
    of_kind(rows, "clock_correlation")[1]["flags"] |= 16
    for row in rows:
        row.pop("duration_ns", None)
    (source,) = tracemerge.inspect(saved(rows)).sources
    assert source.placement == "order-only" and any("rate" in warning for warning in source.warnings)
    assert not tracemerge.query(saved(rows), WORK)


def test_a_submission_is_work_only_without_its_dispatches(saved):
    rows = [row for row in rows_of(LAVAPIPE) if row["record_type"] != "dispatch_event"]
    assert tracemerge.query(saved(rows), WORK).to_pylist() == [{"ts": 2295264056547, "dur": 264363021}]


def test_sessions_count_their_submissions_apart(saved):
    found = read(IreeReader(), saved([*rows_of(CPU), *rows_of(LAVAPIPE)]))
    assert len(found.links) == 7 + 4
    assert all(0 < effect.begin - cause.begin < 10**9 for cause, effect in found.links)


def test_losses_and_damage_are_reported(saved):
    rows = rows_of(LAVAPIPE)[:-1]
    of_kind(rows, "dispatch_event")[0]["valid"] = False
    del of_kind(rows, "dispatch_event")[1]["end_tick"]
    rows += [{"record_type": "diagnostic", "category": "truncated_chunk", "dropped_records": 5}]
    rows += [{"record_type": "counter_sample"}]
    found = read(IreeReader(), saved(rows))
    assert [event.begin for event in found.named(KERNEL)] == STARTS[2:]
    assert found.findings.skipped == {"event without a valid time": 2, "row of the kind 'counter_sample'": 1}
    assert found.findings.lost == 5 and found.findings.damaged


def test_a_pools_reserved_bytes_are_a_counter():
    counted = [event for event in read(IreeReader(), CPU).events if event.track.name.startswith("Reserved")]
    stated = [row for row in of_kind(rows_of(CPU), "memory_event") if row["pool_stats_available"]]
    assert [(e.begin, e.value) for e in counted] == [
        (r["host_time_ns"], r["pool_bytes_reserved"]) for r in stated
    ]
    assert counted


def test_metrics_are_counters(saved):
    sample = {"record_type": "device_metric_sample", "host_time_begin_ns": 10, "host_time_end_ns": 20}
    sample["values"] = [{"name": "power.socket", "unit": "microwatts", "value": 7}]
    (event,) = read(IreeReader(), saved([sample])).events
    assert (event.track.name, event.track.unit, event.begin, event.value) == (
        "power.socket",
        "microwatts",
        15,
        7,
    )


def test_the_binary_profile_says_how_to_export_it_unless_that_was_done(tmp_path, saved):
    (tmp_path / "run.ireeprof").write_bytes(b"IRPF\1\0\6\0" + bytes(range(200)))
    with pytest.raises(tracemerge.TracemergeError, match="iree-profile export"):
        tracemerge.inspect(tmp_path / "run.ireeprof")
    saved(rows_of(LAVAPIPE))
    assert not tracemerge.inspect(tmp_path).ignored
