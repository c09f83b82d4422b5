"""Real logs of one program in three forms, and synthetic variations of them."""

import gzip
import json
import random
import re
from contextlib import suppress

import pytest

from support.data import FIXTURES
from support.reading import read
from tracemerge.sources import Input
from tracemerge.sources.api_dump import ApiDumpReader
from tracemerge.sources.common import json_stream
from tracemerge.sources.common.lines import decoding
from tracemerge.timeline import InputError, Pointer, SliceRole

RUNS = FIXTURES / "vulkan"
TEXT, JSON = RUNS / "api-dump-text" / "api_dump.txt.gz", RUNS / "api-dump-json" / "api_dump.json.gz"
GFXRECONSTRUCT = RUNS / "gfxreconstruct.jsonl.gz"


def unpacked(path):
    return gzip.decompress(path.read_bytes())


def calls_in(result):
    return [event for event in result.events if event.category == "vulkan"]


@pytest.fixture
def read_bytes(tmp_path):
    def read_them(data):
        (tmp_path / "log").write_bytes(data)
        return read(ApiDumpReader(), tmp_path / "log")

    return read_them


def test_all_three_forms_give_the_programs_calls_and_submits():
    (frame,) = json.loads(unpacked(JSON))
    for path in (TEXT, JSON, GFXRECONSTRUCT):
        assert ApiDumpReader().detect(Input(path))
        result = read(ApiDumpReader(), path)
        assert [call.name for call in calls_in(result)] == [call["name"] for call in frame["apiCalls"]]
        submits = sorted((e for e in result.events if e.category == "vulkan.submit"), key=lambda e: e.begin)
        assert [submit.track.parent.index for submit in submits] == [0, 1, 0, 1, 0]
        assert {call.role for call in calls_in(result)} == {SliceRole.CALL}
        assert {submit.role for submit in submits} == {SliceRole.ANNOTATION}
        assert len(submits[-1].args["pSubmits"][0]["pCommandBuffers"]) == 2
        dispatches = result.named("vkCmdDispatch")
        assert [dispatch.args["groupCountX"] for dispatch in dispatches] == list(range(8, 22))
        application = result.events[0].args["pCreateInfo"]["pApplicationInfo"]
        assert (application["pApplicationName"], result.events[0].args["return"]) == ("vkload", "VK_SUCCESS")
        assert result.events[0].clock.order_only == (path == GFXRECONSTRUCT)
        assert not result.findings.skipped


def test_text_and_json_type_their_values_alike():
    def shape(value):
        if isinstance(value, dict | list):
            return (
                {k: shape(v) for k, v in value.items()}
                if isinstance(value, dict)
                else list(map(shape, value))
            )
        return Pointer if isinstance(value, Pointer) else value

    text, as_json = (read(ApiDumpReader(), path) for path in (TEXT, JSON))
    for name in ("vkCreateBuffer", "vkQueueSubmit", "vkCreateComputePipelines", "vkCmdBindPipeline"):
        assert [shape(call.args) for call in text.named(name)] == [
            shape(call.args) for call in as_json.named(name)
        ]
    assert [call.begin for call in calls_in(text)] == list(
        map(int, re.findall(rb"Time (\d+) us", unpacked(TEXT)))
    )


@pytest.mark.parametrize("log", [TEXT, JSON])
def test_beside_the_layers_trace_it_aligns_and_shares_its_devices(merged, log):
    result = merged(log.parent)
    dump = next(source for source in result.report.sources if source.format == "vulkan-api-dump")
    assert dump.placement == "inferred"
    assert dump.error_ns < 200_000
    truth = [json.loads(line) for line in log.with_name("truth.jsonl").read_text().splitlines()]
    begun, returned = (
        [line for line in truth if line["ev"] == step] for step in ("submit_begin", "submit_end")
    )
    marks = result.slices("category = 'vulkan.submit'")
    for mark, before, after in zip(marks, begun, returned, strict=True):
        assert before["boottime_ns"] - dump.error_ns <= mark.ts <= after["boottime_ns"] + dump.error_ns
    assert {mark.path[0] for mark in marks} == {effect.path[0] for _, effect in result.arrows()}


def test_it_is_not_aligned_to_another_run(merged):
    report = merged(TEXT, JSON.with_name("vksp.pftrace.gz")).report
    assert report.sources[0].placement == "unaligned"


@pytest.mark.parametrize(
    ("removed", "order_only", "track"),
    [
        (rb", Time \d+ us", True, "Thread 0"),
        (rb"Thread 0, Frame 0, ", False, "Calls"),
        (rb"Thread.*\n", True, "Calls"),
    ],
)
def test_heads_may_be_switched_off(read_bytes, removed, order_only, track):
    calls = calls_in(read_bytes(re.sub(removed, b"", unpacked(TEXT))))
    assert (len(calls), calls[0].clock.order_only, calls[0].track.name) == (171, order_only, track)


def test_the_programs_own_output_is_passed_over(read_bytes):
    mixed = unpacked(TEXT).replace(b"\n\nThread", b"\n\n  step: done\nworking...Thread")
    result = read_bytes(mixed.replace(b"\n", b"\r\n"))
    assert result.events == read(ApiDumpReader(), TEXT).events
    assert result.findings.tallies["other programs' lines"] == 170


def test_threads_and_frames(read_bytes):
    def call(thread, time):
        return {"name": "vkDeviceWaitIdle", "thread": f"Thread {thread}", "time": f"{time} us", "args": []}

    frames = [{"frameNumber": str(n), "apiCalls": [call(0, 10 * n), call(1, 10 * n + 1)]} for n in range(2)]
    found = [(e.track.name, e.begin, e.args["frame"]) for e in read_bytes(json.dumps(frames).encode()).events]
    assert found == [("Thread 0", 0, 0), ("Thread 1", 1, 0), ("Thread 0", 10, 1), ("Thread 1", 11, 1)]


def test_newer_gfxreconstruct_writes_an_indented_array_with_threads(read_bytes, tmp_path):
    header, *records = map(json.loads, unpacked(GFXRECONSTRUCT).splitlines())
    calls = [
        {"index": r["index"], "function": {**r["vkFunc"], "thread": 3}} for r in records if "vkFunc" in r
    ]
    found = calls_in(read_bytes(json.dumps([header, *calls], indent=2).encode()))
    assert ApiDumpReader().detect(Input(tmp_path / "log"))
    assert [call.args for call in found] == [
        call.args for call in calls_in(read(ApiDumpReader(), GFXRECONSTRUCT))
    ]
    assert {call.track.name for call in found} == {"Thread 3"}


@pytest.mark.parametrize("log", [TEXT, JSON, GFXRECONSTRUCT])
def test_a_cut_keeps_every_whole_call(read_bytes, log):
    data = unpacked(log)
    result = read_bytes(data[: data.index(b"submitCount", data.index(b"vkQueueSubmit") + 50) + 3])
    whole = calls_in(read(ApiDumpReader(), log))
    assert calls_in(result) == whole[: [call.name for call in whole].index("vkQueueSubmit")]
    assert result.findings.skipped == {"call cut short": 1}


@pytest.mark.parametrize("log", [TEXT, JSON])
def test_block_boundaries_change_nothing(monkeypatch, log):
    def evidence(result):
        return [(k.series, k.keys.tolist(), k.begin.tolist()) for k in result.keyed]

    expected = read(ApiDumpReader(), log)
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 9000)
    found = read(ApiDumpReader(), log)
    assert (calls_in(found), evidence(found)) == (calls_in(expected), evidence(expected))


@pytest.mark.parametrize("seed", range(18))
def test_any_cut_or_mutation_gives_a_result_or_our_own_error(read_bytes, seed):
    dice, data = random.Random(seed), bytearray(unpacked((TEXT, JSON, GFXRECONSTRUCT)[seed % 3]))
    for _ in range(dice.choice([1, 30, 300])):
        data[dice.randrange(len(data))] = dice.choice(b'\0\xff\n :"{}[]9')
    with suppress(InputError):
        assert len(calls_in(read_bytes(bytes(data[: dice.choice([None, dice.randrange(len(data))])])))) <= 171


@pytest.mark.parametrize(
    ("log", "start", "damaged"),
    [
        (JSON, b'"name" : "vkCreateInstance"', b'"name" : null'),
        (JSON, b'"name" : "vkCreateBuffer"', b'"name" : ""'),
        (GFXRECONSTRUCT, b'{"index":2,', b'{"inde'),
        (GFXRECONSTRUCT, b'{"index":9,', b""),
    ],
)
def test_a_call_whose_start_is_damaged_is_counted(read_bytes, log, start, damaged):
    result = read_bytes(unpacked(log).replace(start, damaged, 1))
    assert (len(calls_in(result)), result.findings.skipped) == (170, {"broken JSON": 1})
