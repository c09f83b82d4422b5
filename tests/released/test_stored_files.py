"""Files of the release open whole. Expected values come from the inputs in fixtures/released."""

import csv
import json
from collections import Counter

import pyarrow.parquet as pq
import pytest

import tracemerge
from support.data import FIXTURES
from support.trace_processor import Trace

STORED = FIXTURES / "released"
NPU = FIXTURES / "npu/run"

# Kind, begin and duration in µs, name or counter value, category, arguments.
EVENTS = [
    ("slice", 1_001_000, 5000, "step", "app", {"shape": [2, 3], "loss": 0.5, "note": "größe"}),
    ("counter", 1_001_500, None, 3.25, "", {}),
    ("slice", 1_002_000, 1000, "submit", "api", {"job": 1}),
    ("slice", 1_002_100, 800, "job 1", "dsp", {"job": 1, "core": 0}),
    ("slice", 1_004_000, 1000, "submit", "api", {"job": 2}),
    ("slice", 1_004_100, 800, "job 2", "dsp", {"job": 2, "core": 1}),
    ("slice", 1_005_500, 1000, "send", "api", {}),
    ("counter", 1_006_500, None, 7, "", {}),
    ("instant", 1_007_000, 0, "saved", "app", {}),
    ("slice", 1_007_500, 250, "reply", "", {}),
    ("unfinished", 1_008_000, None, "shutdown", "app", {}),
]
ARROWS = [("submit", "job 1"), ("submit", "job 2"), ("send", "reply")]


def rows_of(source):
    return [row for batch in tracemerge.batches(source) for row in batch.to_pylist()]


def events_in(rows):
    return [
        (
            row["kind"],
            round(row["ts"] / 1000),
            row["dur"] and round(row["dur"] / 1000),
            row["value"] if row["kind"] == "counter" else row["name"],
            row["category"],
            json.loads(row["args"]),
        )
        for row in rows
    ]


def arrows_in(rows):
    causes = {arrow: row["name"] for row in rows for arrow in row["arrows_out"]}
    return [(causes[arrow], row["name"]) for row in rows for arrow in row["arrows_in"]]


def assert_whole(report):
    assert (report.ignored, report.unreadable) == ([], [])
    assert {(source.skipped, source.damaged) for source in report.sources} == {(0, False)}


@pytest.mark.parametrize("name", ["merge.toml", "merged.pftrace", "merged.json"])
def test_every_event_and_arrow_comes_back(name):
    rows = rows_of(STORED / name)
    assert events_in(rows) == EVENTS
    assert arrows_in(rows) == ARROWS


@pytest.mark.parametrize("name", ["merged.pftrace", "merged.json"])
def test_a_merged_trace_merges_again(name, merged):
    again = merged(STORED / name)
    assert_whole(again.report)
    assert again.problems() == {}

    def slices(trace):
        return sorted((found.name, found.ts, found.dur) for found in trace.slices())

    assert slices(again) == slices(Trace(STORED / "merged.pftrace"))


def test_a_parquet_output_opens_as_a_table():
    path = STORED / "merged.parquet"
    stored = pq.read_table(path).to_pylist()
    assert (events_in(stored), arrows_in(stored)) == (EVENTS, ARROWS)
    rows = rows_of(tracemerge.Source(path, begin="ts", duration="dur", name="{name}"))
    assert [(r["ts"], r["dur"], r["name"]) for r in rows] == [(r["ts"], r["dur"], r["name"]) for r in stored]


def test_outputs_are_known_as_ours(tmp_path):
    outputs = ["merged.json", "merged.parquet", "merged.pftrace"]
    for name in [*outputs, "app.json"]:
        (tmp_path / name).write_bytes((STORED / name).read_bytes())
    report = tracemerge.inspect(tmp_path)
    assert [source.label for source in report.sources] == ["app.json"]
    assert len(report.ignored) == len(outputs)


# A later version may word these differently, or know the error better. They keep their types.
MAY_DIFFER = {"warnings", "notes", "tallies", "skipped_by_reason", "plot", "error_ns", "bounds"}
# Estimates, and how far each may move within the evidence.
TOLERANCES = {"start_ns": 1000, "end_ns": 1000, "rate_ppm": 20}


def assert_same_meaning(stored, current, key="", only_types=False):
    assert type(current) is type(stored), key
    only_types = only_types or key in MAY_DIFFER
    if isinstance(stored, dict) and key not in ("tallies", "skipped_by_reason"):
        assert stored.keys() <= current.keys(), key
        for name, value in stored.items():
            assert_same_meaning(value, current[name], name, only_types)
    elif isinstance(stored, list):
        for old, new in zip(stored, current, strict=not only_types):
            assert_same_meaning(old, new, key, only_types)
    elif not only_types:
        assert current == pytest.approx(stored, abs=TOLERANCES.get(key, 0)), key


def test_the_report_keeps_its_keys_and_their_meaning(tmp_path):
    tracemerge.merge(STORED / "merge.toml", tmp_path / "merged.pftrace", report=tmp_path / "report.json")
    stored, current = (json.loads((folder / "report.json").read_text()) for folder in (STORED, tmp_path))
    assert_same_meaning(stored | {"outputs": [str(tmp_path / "merged.pftrace")]}, current)
    for source in current["sources"]:
        assert sum(source["skipped_by_reason"].values()) == source["skipped"]
    # The samples' brackets are 100 ns to each side, and the DSP's tick is 1 µs.
    errors = {source["label"]: source["error_ns"] for source in current["sources"]}
    assert errors["app"] == 0 and 100 <= errors["replies.csv"] < 1000 <= errors["jobs.csv"] < 10_000


def test_clock_samples_tie_all_four_clocks():
    with (STORED / "clocks.csv").open() as file:
        sample = list(csv.DictReader(file))[1]
    columns = {clock: f"{clock}_ns" for clock in ("realtime", "monotonic", "boottime")}
    columns["monotonic_raw"] = "monotonic_raw_before_ns"
    marks = [
        tracemerge.Source([{"name": clock, "begin": int(sample[column])}], clock=clock, host="a", label=clock)
        for clock, column in columns.items()
    ]
    inputs = [*marks, STORED / "clocks.csv"]
    assert_whole(tracemerge.inspect(inputs))
    times = [row["ts"] for row in rows_of(inputs)]
    bracket = int(sample["monotonic_raw_after_ns"]) - int(sample["monotonic_raw_before_ns"])
    assert len(times) == 4 and max(times) - min(times) <= 2 * bracket


def test_every_npu_entry_and_gpu_interval_comes_back():
    def records(name):
        return map(json.loads, (NPU / name).read_text().splitlines())

    entries = sum(len(record["events"]) for record in records("npu.jsonl") if record["type"] == "batch")
    intervals = sum(len(record["intervals"]) for record in records("gpu_profile.jsonl"))
    report = tracemerge.inspect(NPU)
    assert_whole(report)
    assert {s.format: s.placement for s in report.sources} == {"hrx-profile": "sampled", "xdna": "inferred"}

    rows = rows_of(NPU)
    shown = Counter((row["source"], row["kind"]) for row in rows if row["category"] != "tracemerge.loss")
    # A slice of the NPU is two entries: its begin and its end.
    assert 2 * shown["npu.jsonl", "slice"] + shown["npu.jsonl", "instant"] == entries
    assert shown["gpu_profile.jsonl", "slice"] == intervals
    losses = [row for row in rows if row["category"] == "tracemerge.loss"]
    lost = [(row["name"], json.loads(row["args"])["events lost"]) for row in losses]
    assert lost == [("gap", 8), ("discarded", 4), ("restart", "unknown")]


def test_a_recorded_folder_comes_back_whole_and_without_its_secrets():
    log = (STORED / "record/strace.log").read_text()
    rows, report = rows_of(STORED / "record"), tracemerge.inspect(STORED / "record")
    assert {(source.host, source.placement, source.skipped) for source in report.sources} == {
        ("node7", "shared", 0)
    }
    own = [row for row in rows if row["source"] == "program.log"]
    assert [row["name"] for row in own] == ["started", "done", "careful", "ended with status 0"]
    assert json.loads(own[0]["args"])["command"] == "sh"
    assert len(rows) - len(own) == len(log.splitlines()) - log.count(" resumed>")
    for secret in ("KEY-ON-THE-COMMAND-LINE", "KEY-OF-THE-CHILD", "TOKEN-IN-A-FILE"):
        assert secret in log and secret not in str(rows)
    arguments = [json.loads(row["args"]).get("arguments") for row in rows]
    assert {'"/bin/true", ...', 'AT_FDCWD, "token", O_RDONLY'} <= set(arguments)
