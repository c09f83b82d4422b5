"""Other format versions, with and without the user's trace_events.json. The schemas here are made up."""

import json
import struct

import pytest

from support.npu_formats import BANNER, INFO, batch, framed, json_lines, raw
from support.npu_results import commands, losses
from support.reading import read
from tracemerge.sources import Input
from tracemerge.sources.xdna import XdnaReader
from tracemerge.timeline import InputError

RUN = commands(1)
_BIT_FIELDS = [
    {"name": "context_id", "start": 0, "width": 4, "lookup": "", "format": ""},
    {"name": "job", "start": 4, "width": 16, "lookup": "job"},
    {"name": "bias", "start": 20, "width": 2, "signed": True},
]
STRIX_3 = {
    "version": {"product": 0, "schema": 0, "major": 3, "minor": 0},
    "data_format": {"event_bits": 16, "payload_bits": 48},
    "lookups": {"jobs": {"23": "MATMUL"}},
    "arg_sets": {"job": _BIT_FIELDS},
    "events": {
        "0": {"name": "JOB_START", "categories": ["JOBS"], "args": _BIT_FIELDS, "type": "start", "pair": 1},
        "1": {"name": "FINISHED", "categories": ["JOBS"], "args_name": "job", "type": "done"},
    },
}
_PACKED = [
    {"name": "context_id", "type": "uint32", "count": 1},
    {"name": "handle", "type": "uint64", "count": 1, "format": "016x"},
    {"name": "levels", "type": "int8", "count": 2},
    {"name": "reserved", "type": "uint8", "count": 6},
]
NPU3 = {
    "version": {"product": 1, "schema_version": 0, "major": 3, "minor": 2},
    "data_format": None,
    "events": {
        "0": {"name": "echo_start", "args": [{"name": "param", "type": "uint32"}], "type": "start"},
        "1": {"name": "echo_done", "args": [], "type": "done"},
        "21": {"name": "config_done", "args": [], "type": "done"},
        "24": {"name": "running", "categories": ["EVENT_TRACE_CATEGORY_HWS"], "args": _PACKED, "type": None},
    },
}
TIME = 2**63 + 100
NPU3_ENTRIES = (
    framed(65535, struct.pack("<QII", TIME, 0, 7))
    + framed(0, struct.pack("<QIIQbb6x", TIME + 1, 24, 3, 0xCA02 << 48, -1, 2))
    + framed(1, struct.pack("<QII", TIME + 2, 1, 0))
    + framed(5, struct.pack("<QII", TIME + 3, 21, 0))
    + framed(6, struct.pack("<QII", TIME + 4, 24, 3))
)


@pytest.fixture
def schema(write):
    return lambda content: str(write(json.dumps(content).encode(), "trace_events.json"))


@pytest.mark.parametrize(
    "data",
    [BANNER + b"\0\3\0\0" + raw(RUN), json_lines([{**INFO, "format": 768}, batch(RUN)])],
    ids=["raw", "batches"],
)
def test_an_unknown_version_is_named_only_by_its_own_schema(data, decoded, schema):
    unnamed = decoded(data)
    assert [(event.name, event.args["arguments"]) for event in unnamed.events] == [
        ("event 0", 0x200175),
        ("event 1", 0x200175),
    ]
    assert "no schema for format 3.0" in unnamed.findings.warnings[0]

    (named,) = decoded(data, schema=schema(STRIX_3)).events
    assert (named.name, named.begin, named.end, named.category) == ("JOB", 1000, 1050, "JOBS")
    assert named.args == {"context_id": 5, "job": "MATMUL", "bias": -2, "sequence": 1}


def test_version_1_0_has_no_virtual_context(decoded):
    (event,) = decoded(json_lines([{**INFO, "format": 256}, batch(RUN)])).events

    assert (event.name, event.track.name, "virt_ctx" in event.args) == ("EXEC_NPU_CMD", "Context 5", False)


def test_a_schema_for_another_version_is_refused(decoded, schema):
    with pytest.raises(InputError, match=r"the trace is format 2\.0 .* the schema is for format 3\.0"):
        decoded(json_lines([INFO, batch(RUN)]), schema=schema(STRIX_3))


@pytest.mark.parametrize(
    ("word", "name", "warnings"), [(b"\0\3\0\0", "JOB", 0), (b"\0\2\0\0", "EXEC_NPU_CMD", 1)]
)
def test_a_schema_beside_the_trace_is_used_if_it_fits(word, name, warnings, write, schema):
    dump, beside = (
        Input(write(word + raw(RUN))),
        Input(write(json.dumps(STRIX_3).encode(), "trace_events.json")),
    )

    (files,) = XdnaReader().group([dump], [beside])
    result = read(XdnaReader(), *(file.path for file in files))

    assert ([event.name for event in result.events], len(result.findings.warnings)) == ([name], warnings)


@pytest.mark.parametrize("word", [b"", b"\2\3\0\1"])
def test_npu3_entries_vary_in_length(word, decoded, schema):
    result = decoded(word + NPU3_ENTRIES, schema=schema(NPU3))

    assert [
        (event.name, event.begin - TIME, event.end - TIME, event.args) for event in result.events[1:]
    ] == [
        ("echo", 0, 2, {"param": 7, "sequence": 65535}),
        ("running", 1, 1, {"context_id": 3, "handle": 0xCA02 << 48, "levels": [-1, 2], "sequence": 0}),
        ("config_done", 3, 3, {"sequence": 5}),
        ("event 24", 4, 4, {"event_id": 24, "arguments": 3, "sequence": 6}),  # too short for its arguments
    ]
    assert (losses(result), result.findings.skipped) == ([("sequence jump", 3)], {})


def test_npu3_is_never_read_as_strix(decoded):
    result = decoded(NPU3_ENTRIES)

    assert [event.name for event in result.events[1:]] == [f"event {n}" for n in (0, 24, 1, 21, 24)]
    assert "no schema for NPU3" in result.findings.warnings[0]


@pytest.mark.parametrize("content", [[], {"events": {"0": {"name": "x", "args": [{"name": "y"}]}}}])
def test_a_broken_schema_is_an_error(content, decoded, schema):
    with pytest.raises(InputError, match=r"not a trace_events\.json"):
        decoded(raw(RUN), schema=schema(content))


def test_a_missing_schema_is_an_error(decoded):
    with pytest.raises(InputError, match=r"absent\.json: the schema cannot be opened"):
        decoded(raw(RUN), schema="absent.json")
