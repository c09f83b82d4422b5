"""A small file must not take gigabytes. Each is read by a process whose memory is capped."""

import zlib
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from support.command import error_line, run_capped
from support.data import FIXTURES
from support.oversized import (
    MB,
    arrow,
    chrome,
    event,
    long_entry,
    members,
    one_list,
    packed,
    parquet,
    perfetto,
    repeated,
    timed,
    views,
    wide_list,
)
from support.perfetto_traces import framed, pb
from support.reading import read
from tracemerge.sources.chrome import ChromeReader
from tracemerge.sources.common import json_stream, limits
from tracemerge.sources.perfetto import PerfettoReader
from tracemerge.sources.table import TableReader
from tracemerge.timeline.wire import wire

SAFETY = FIXTURES / "faults" / "safety"
VALUES, COLUMNS, COPIES = "over 2,000,000 values", "over 4,096 columns", "over 256 MiB of names and texts"
REPEATS, UNPACKS, DENSE = "over 10,000 times its size", "over 500 times", "over 50 values for each"
LONG = "x" * 2 * MB
LONG_VALUE = long_entry("debug_annotation_string_values", "str")


def annotated(**annotation):
    return {"debug_annotations": [annotation]}


TRACES = {
    "a long list": (VALUES, (SAFETY / "wide.json.gz").read_bytes),
    "one key over and over": (VALUES, lambda: chrome(event(b'"a":1,' * 9 * MB + b'"a":1'))),
    "a list as a name": (VALUES, lambda: chrome(event(name=wide_list()))),
    "a list in the header": (DENSE, lambda: chrome(event(), keys=b'"otherData":{"a":%b},' % wide_list())),
    "long lists": (DENSE, lambda: chrome(*[event(b'"a":[%b1]' % (b"1," * 10**5))] * 300)),
    "broken events": ("over 100,000 broken events", lambda: chrome(event(), *[b'{"ph":"i",}'] * 110_000)),
    "series of one counter": ("over 200,000 tracks", lambda: chrome(event(members(210_000), b"C"))),
    "series with a long name": (COPIES, lambda: chrome(event(members(3000), b"C", b'"%b"' % LONG.encode()))),
    "annotations": (VALUES, lambda: perfetto({}, b"\x22\x00" * 15 * MB)),
    "packed flow ids": (VALUES, lambda: perfetto({}, wire.message_field(36, b"\1" * 50 * MB))),
    "JSON in an annotation": (VALUES, lambda: perfetto({}, annotated(legacy_json_value=wide_list()))),
    "an interned value under many keys": (
        COPIES,
        lambda: perfetto(LONG_VALUE, *(annotated(name=str(key), string_value_iid=1) for key in range(3000))),
    ),
    "an interned value in a list": (
        COPIES,
        lambda: perfetto(LONG_VALUE, annotated(array_values=[{"string_value_iid": 1}] * 3000)),
    ),
    "an interned value in many events": (
        REPEATS,
        lambda: perfetto(LONG_VALUE, *[annotated(array_values=[{"string_value_iid": 1}])] * 3000),
    ),
    "an interned category": (
        COPIES,
        lambda: perfetto(long_entry("event_categories", "name"), {"category_iids": [1] * 3000}),
    ),
    "an interned location": (
        COPIES,
        lambda: perfetto(long_entry("source_locations", "file_name"), *[{"source_location_iid": 1}] * 3000),
    ),
    "compressed packets": (
        UNPACKS,
        lambda: framed([pb.TracePacket(compressed_packets=zlib.compress(b"\n\x01\xff" * 20 * MB))]),
    ),
}
TABLES = {
    "a Parquet dictionary": (REPEATS, (SAFETY / "dict.parquet").read_bytes),
    "a Parquet dictionary in a list": (REPEATS, lambda: parquet(timed(one_list(repeated(LONG, 3000))))),
    "Parquet's shared prefixes": (
        REPEATS,
        lambda: parquet(
            timed(views(LONG, 600)), use_dictionary=False, column_encoding={"s": "DELTA_BYTE_ARRAY"}
        ),
    ),
    "Parquet rows": (UNPACKS, lambda: parquet({"t": np.zeros(10 * MB, np.int8)})),
    "Parquet columns": (COLUMNS, lambda: parquet({name: [1] for name in ("t", *map(str, range(5000)))})),
    "a Parquet list": (VALUES, lambda: parquet(timed(one_list(pa.nulls(3 * MB, pa.int8()))))),
    "an Arrow dictionary": (REPEATS, lambda: arrow(timed(repeated(LONG, 3000)))),
    "Arrow views": (REPEATS, lambda: arrow(timed(views(LONG, 3000)))),
    "Arrow runs": (REPEATS, lambda: arrow(timed(pa.RunEndEncodedArray.from_arrays([3000], [LONG])))),
    "an Arrow buffer": (UNPACKS, lambda: arrow(timed(pa.array([LONG * 40])))),
    "Arrow rows": (UNPACKS, lambda: arrow({"t": pa.nulls(100 * MB)})),
    "a JSON line": (DENSE, lambda: packed(b'{"t":1,"a":', wide_list(), b"}\n")),
    "a plain JSON line": (VALUES, lambda: b'{"t":1,"a":%b}\n' % wide_list(2 * MB)),
    "CSV cells": (VALUES, lambda: b"t,a\n1" + b"," * 3 * MB + b"\n"),
    "CSV rows": (DENSE, lambda: packed(b"t\n", b"1\n" * 30 * MB)),
    "CSV columns": (COLUMNS, lambda: b"t," + b",".join(b"c%d" % n for n in range(5000)) + b"\n1\n"),
    "a CSV header": ("first 64 KiB", lambda: b"t," + b"c," * 10**5 + b"\n1\n"),
    "a long CSV name": (
        COPIES,
        lambda: b"t,%b\n" % (b"k" * 60_000) + b"".join(b"1,%d\n" % n for n in range(10**5)),
    ),
}


def merge_under_cap(folder, data, *options):
    (folder / "input").write_bytes(data)
    return run_capped("merge", folder / "input", "-o", folder / "out.pftrace", "--jobs", 1, *options)


@pytest.mark.parametrize("case", [*TRACES, *TABLES])
def test_the_refusal_names_the_file_and_the_limit(tmp_path, case):
    limit, make = (TRACES | TABLES)[case]
    line = error_line(merge_under_cap(tmp_path, make(), *(["--set", "begin=t"] if case in TABLES else [])))
    assert limit in line and str(tmp_path / "input") in line


@pytest.mark.parametrize("form", [parquet, arrow])
def test_a_long_text_that_rows_share_is_read_in_parts(tmp_path, form):
    result = merge_under_cap(tmp_path, form(timed(repeated(LONG, 500))), "--set", "begin=t", "--strict")
    assert (result.returncode, "500 events" in result.stdout + result.stderr) == (0, True)


@pytest.mark.parametrize("form", [parquet, arrow])
def test_columns_of_every_type_are_measured_and_read(tmp_path, form):
    columns = {
        "list": pa.array([[1, 2], None]),
        "pairs": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)),
        "struct": pa.array([{"a": ["x"]}, None]),
        "map": pa.array([[("k", "v")], None], pa.map_(pa.string(), pa.string())),
        "large": pa.array(["x", None], pa.large_string()),
        "fixed": pa.array([b"ab", None], pa.binary(2)),
        "coded": pa.array(["x", None]).dictionary_encode(),
        "other": pa.array([Decimal("1.5"), None]),
        "day": pa.array([date(2026, 3, 1), None]),
        "nothing": pa.nulls(2),
    }
    (tmp_path / "t").write_bytes(form({"t": [1, 2], **columns}))
    first, second = read(TableReader(), tmp_path / "t", begin="t").events
    assert first.args == {
        "list": [1, 2],
        "pairs": [1, 2],
        "struct": {"a": ["x"]},
        "map": [["k", "v"]],
        "large": "x",
        "fixed": "6162",
        "coded": "x",
        "other": "1.5",
        "day": "2026-03-01",
    }
    assert second.args == {"pairs": [3, 4]}


def test_texts_that_share_prefixes_are_read_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 2**12)
    names = [f"kernel {number}" for number in range(1000)]
    options = {"use_dictionary": False, "column_encoding": {"s": "DELTA_BYTE_ARRAY"}}
    (tmp_path / "t").write_bytes(parquet(timed(names), **options))
    assert [e.name for e in read(TableReader(), tmp_path / "t", begin="t", name="{s}").events] == names


def test_only_the_values_of_one_event_count(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_VALUES", 100)
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 256)
    unusual = [b'{"z":0,"ph":"i","ts":%d}' % time for time in range(200)]
    events = b",".join([event(b'"text":"%b"' % (b"," * 2000)), *unusual])
    (tmp_path / "t").write_bytes(b'{"traceEvents":[%b],"samples":%b}' % (events, wide_list(500)))
    found = read(ChromeReader(), tmp_path / "t")
    assert (len(found.events), found.named("a")[0].args) == (201, {"text": "," * 2000})
    assert not found.findings.damaged


def test_a_long_text_in_a_packet_is_one_value(tmp_path):
    (tmp_path / "t").write_bytes(perfetto({}, annotated(name="a", string_value=LONG * 3)))
    assert read(PerfettoReader(), tmp_path / "t").events[0].args == {"a": LONG * 3}
