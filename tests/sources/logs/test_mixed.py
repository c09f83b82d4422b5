"""One file may mix call logs, a job's messages, plain lines and progress bars. The lines are synthetic."""

import gzip
from itertools import chain, permutations, zip_longest

import pytest

import tracemerge
from support.data import FIXTURES
from support.logs import (
    LOGS,
    MOMENT,
    PLACED,
    SECOND,
    glog,
    names,
    on,
    other_output,
    read_log,
    read_text,
    reader_of,
)
from support.reading import read
from tracemerge import Source
from tracemerge.sources.common.lines import decoding, sniffing
from tracemerge.sources.registry import readers
from tracemerge.sources.stamped_log import messages
from tracemerge.sources.text_log import HipReader
from tracemerge.timeline import Kind

FAULTS = FIXTURES / "faults/logs"
TEN_O_CLOCK = MOMENT - 10 * SECOND
MILLISECOND = 10**6


def hip(microseconds, message):
    return f":3:hip_memory.cpp :600 : {microseconds:010} us: [pid:41 tid:0x7f10] {message}"


def bar(percent):
    return f"\r{percent:3}%|#   | {percent}/100 [00:01<00:09,  1.00it/s]"


def since_ten(name, **options):
    """The names and times of a sample's events, in the order of their lines."""
    return [(e.name, e.begin - TEN_O_CLOCK) for e in read_log(FAULTS / name, **PLACED | options).events]


def test_one_hip_line_leaves_a_log_its_messages_and_lies_among_them(merged):
    trace = merged(Source(FAULTS / "one-hip-line/vllm.log", **PLACED), strict=True)
    (source,), slices = trace.report.sources, trace.slices()
    assert (source.format, source.events, source.placement) == ("log", 201, "inferred")
    (error,) = [each for each in slices if each.category.startswith("hip")]
    assert [(s.name, s.ts - TEN_O_CLOCK) for s in slices if s is not error] == [
        (f"step {n}", n * SECOND) for n in range(200)
    ]
    assert slices.index(error) == 100 and SECOND <= source.error_ns < 5 * SECOND


def test_lines_after_a_progress_bar():
    steps = [(f"step {n}", n * SECOND + 123 * MILLISECOND) for n in range(1, 60)]
    assert since_ten("progress-bar/train.log") == [("start", 123 * MILLISECOND), *steps]


def test_one_header_does_not_hide_another():
    steps = [(f"step {n}", n * SECOND + 123 * MILLISECOND) for n in range(60)]
    assert since_ten("mixed-headers/hf.log") == [("x", -750 * MILLISECOND), *steps]


def test_each_librarys_line_has_its_own_time():
    found = since_ten("headers/job.log", date="2026-06-01")[3:]
    assert [(name, (time - 92 * 86_400 * SECOND) // MILLISECOND) for name, time in found] == [
        ("cluster joined", 60_100),
        ("step: 1", 120_200),
        ("saving weights", 180_300),
        ("iteration       10/     100 | loss 2.5", 240_000),
        ("epoch over", 300_500),
        ("run resumed", 360_000),
        ("cache ready", 420_000),
    ]


def test_a_log_with_a_comma_in_each_line_is_no_table():
    (source,) = tracemerge.inspect([Source(FAULTS / "refused/train.log", **PLACED)]).sources
    assert (source.format, source.events) == ("log", 3)


def test_printed_rows_leave_the_log_on_its_date():
    assert since_ten("printed-date/job.log") == [(f"step {n}", n * SECOND) for n in range(5)]


def test_the_words_after_a_time():
    assert since_ten("words-after-time/b.log") == [("a", 7199 * SECOND), ("b", 10_801 * SECOND)]
    assert since_ten("words-after-time/zone.log", timezone="Asia/Tokyo") == [("a", 0), ("b", SECOND)]


def test_whole_seconds_are_drawn_in_the_order_written(merged):
    slices = merged(Source(FAULTS / "whole-seconds/job.log", **PLACED)).slices()
    assert names(slices) == ["first", "second", "third"]
    assert slices[0].ts < slices[1].ts < slices[2].ts


KINDS = {
    "hip": [hip(100, "hipMalloc ( 0x1, 4 )"), hip(180, "hipMalloc: Returned hipSuccess : ")],
    "zluda": ["[ZLUDA_TRACE] cuInit(Flags: 0) -> CUDA_SUCCESS"],
    "orc": [
        f"SimpleRemoteEPC::{verb}Message: opc = {opcode}, seqno = 0, tag-addr = 0x10, arg-buffer = 0x8 bytes"
        for verb, opcode in (("send", "CallWrapper"), ("handle", "Result"))
    ],
    "job": [glog(10, "first"), "a plain line", bar(5) + glog(12, "second")],
}


def assert_all_kinds(found):
    (malloc,), (call,) = found.named("hipMalloc"), found.named("0x10")
    assert (malloc.clock.name, malloc.begin, malloc.end) == ("monotonic", 100_000, 180_000)
    assert (call.kind, names(on(found, "CUDA calls"))) == (Kind.SLICE, ["cuInit"])
    (first,), (second,) = found.named("first"), found.named("second")
    assert (first.begin, second.begin) == (MOMENT, MOMENT + 2 * SECOND)
    assert first.args["continued"] == f"a plain line\n{bar(5)[1:]}"
    assert not found.findings.skipped


@pytest.mark.parametrize("order", list(permutations(KINDS)), ids="-".join)
def test_every_kind_of_line_in_any_order(order):
    assert_all_kinds(read_text(*chain.from_iterable(map(KINDS.get, order)), **PLACED))


@pytest.mark.parametrize("format", ["log", "hip", "zluda", "orc"])
def test_every_format_reads_every_kind(tmp_path, format):
    (tmp_path / "a.log").write_text("\n".join([*filter(None, chain(*zip_longest(*KINDS.values()))), ""]))
    assert_all_kinds(read(readers().named(format), tmp_path / "a.log", **PLACED))


@pytest.fixture
def small_blocks(monkeypatch):
    """A few kilobytes stand for the megabytes that are looked at first."""
    monkeypatch.setattr(sniffing, "_SNIFFED_BYTES", 4000)
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(decoding, "GATHERED_BYTES", 4000)
    monkeypatch.setattr(messages, "_GATHERED_BYTES", 4000)


@pytest.mark.parametrize(
    "filler",
    [
        "plain output",
        glog("09"),
        hip(50, "hipGetLastError (  )"),
        ":2:rocdevice.cpp :12: a line with no time",
        "[ZLUDA_TRACE] Loaded the module",
        "SimpleRemoteEPC::sendMessage: opc = Hangup, seqno = 0, tag-addr = 0x0, arg-buffer = 0x0 bytes",
    ],
)
def test_each_kind_joins_in_however_late(small_blocks, filler):
    found = read_text(*[filler] * 1000, *chain(*KINDS.values()), **PLACED)
    kept = [part for e in found.events for part in (e.name, *e.args.get("continued", "").splitlines())]
    banner = found.named("first")[0].args.get("banner", "").splitlines()
    assert len(kept) + len(banner) >= 1000 + 7
    assert_all_kinds(found._replace(events=[e for e in found.events if e.name != "Loaded the module"]))


def test_printed_rows_and_new_year_in_later_blocks(small_blocks):
    row = "2019-05-01 12:00:00 AAPL 3.5"
    days = [day for day in ("1231", "0101") for _ in range(300)]
    found = read_text(*chain(*((glog(10, day=day), row) for day in days)), timezone="UTC", date="2025-12-31")
    assert [(e.begin - MOMENT) // (86_400 * SECOND) for e in found.events] == [-60] * 300 + [-59] * 300
    assert {event.args["continued"] for event in found.events} == {row}


def test_calls_that_begin_late_make_a_log(small_blocks):
    assert read_text(*["plain output"] * 1000, *KINDS["hip"]).named("hipMalloc")


def test_the_format_is_that_of_most_lines(tmp_path):
    for format, lines in (
        ("log", [*KINDS["hip"], *[glog(10)] * 3]),
        ("hip", [*KINDS["hip"], glog(10), "a", "b"]),
    ):
        (tmp_path / f"{format}.log").write_text("\n".join([*lines, ""]))
        assert reader_of(tmp_path / f"{format}.log").name == format


def test_plain_lines_of_a_hip_log_are_at_the_line_before():
    (found,) = other_output(read_text(KINDS["hip"][0], "allocating", KINDS["hip"][1]))
    assert (found.name, found.clock.name, found.begin) == ("allocating", "monotonic", 100_000)
    assert (found.args["timing"], found.args["not_after_ns"]) == ("bounded", 180_000)


@pytest.mark.parametrize("kind", ["hip", "zluda", "orc"])
def test_output_with_no_line_end_before_a_call_is_kept_and_a_tag_is_none(kind):
    assert names(other_output(read_text(f"loading the model... {KINDS[kind][0]}"))) == [
        "loading the model..."
    ]
    assert not other_output(read_text(f"[rank0]: {KINDS[kind][0]}"))


def test_a_task_that_names_a_source_file_is_not_hip():
    found = read_text(f"0: {glog(10)}", "0: kernel.cpp:12: warning: unused", **PLACED)
    assert [event.args["continued"] for event in found.events] == ["kernel.cpp:12: warning: unused"]


def test_files_that_were_joined_say_nothing_of_their_clocks():
    calls = [hip(second * 10**6, "hipGetLastError (  )") for second in (1, 40)]
    assert not read_text(glog(10), *calls, glog(11), **PLACED).recording.evidence


@pytest.mark.parametrize("place", [0, 2])
def test_an_error_of_hip_at_either_end_adjoins_the_messages(merged, tmp_path, place):
    lines = [glog(10), glog(12)]
    lines.insert(place, hip(100, "Memory access fault"))
    (tmp_path / "a.log").write_text("\n".join([*lines, ""]))
    trace = merged(Source(tmp_path / "a.log", **PLACED), strict=True)
    slices, (source,) = trace.slices(), trace.report.sources
    assert [each.args["line"] for each in slices] == [1, 2, 3]
    assert [each.ts - MOMENT for each in slices if each.name == "step"] == [0, 2 * SECOND]
    assert (source.placement, source.error_ns) == ("inferred", None)


def test_one_message_before_all_calls_does_not_tie_the_hosts_clocks():
    found = read_text(glog(10), *KINDS["hip"], **PLACED)
    assert not found.recording.evidence
    assert [event.clock.name for event in found.events] == ["realtime", "monotonic"]


def test_a_clock_sample_places_hip_lines_better_than_their_order(merged, tmp_path):
    (tmp_path / "a.log").write_text("\n".join([glog(10), *KINDS["hip"], glog(12), ""]))
    sync = (
        f'[[sync]]\nclock = "realtime"\nreference = "monotonic"\nsamples = [[{MOMENT + SECOND // 4}, 0, 0]]'
    )
    source = '[[source]]\npath = "a.log"\ntimezone = "UTC"\ndate = "2026-03-01"'
    (tmp_path / "merge.toml").write_text(f"{source}\n{sync}\n")
    first, call, _ = merged(tmp_path, strict=True).slices()
    assert call.ts - first.ts == pytest.approx(SECOND // 4 + 100_000, abs=2000)


def test_unix_times_place_the_local_times_around_them(merged, tmp_path):
    early = [f"W0000 00:00:{MOMENT // SECOND + second}.000000 41 a.cc:1] unix" for second in (-1, 1)]
    (tmp_path / "a.log").write_text("\n".join([early[0], "2026-03-01 19:00:10,000 INFO local", early[1], ""]))
    trace = merged(tmp_path / "a.log")
    assert names(trace.slices()) == ["unix", "local", "unix"]
    assert abs(trace.slices()[1].ts - MOMENT) <= trace.report.sources[0].error_ns < 5 * SECOND


def test_a_format_that_is_not_the_files_is_named(tmp_path):
    (tmp_path / "a.log").write_text(f"{glog(10)}\n")
    assert 'format = "log"' in read(HipReader(), tmp_path / "a.log").findings.warnings[0]


def test_two_orc_files_keep_their_other_lines_in_order(tmp_path):
    send, result = KINDS["orc"]
    served = [
        line.replace("EPC::send", "EPCServer::handle").replace("EPC::handle", "EPCServer::send")
        for line in (send, result)
    ]
    (tmp_path / "c.log").write_text("\n".join(["linking", send, result, "done", ""]))
    (tmp_path / "e.log").write_text("\n".join([served[0], "hello", served[1], ""]))
    found = read_log(tmp_path / "c.log", tmp_path / "e.log")
    in_time = sorted(found.events, key=lambda event: event.begin)
    assert names(in_time) == ["linking", "0x10", "0x10", "hello", "Result", "Result", "done"]


@pytest.mark.parametrize(
    "before",
    [
        bar(5),
        bar(5) + "\r",
        bar(5) + "\x1b[A",
        bar(5).replace("]", ", loss=0.3]") + "  ",
        "\rLoading shards:   0% 0/2 [00:00<?, ?it/s]",
        "\r12it [00:24,  2.00s/it]",
        "\x1b[2K\r 3/10 [====>.....] - ETA: 7s\x08\x08\x08\r",
        "loading the model...",
    ],
)
@pytest.mark.parametrize(
    "header",
    [
        "[rank1]:" + glog(12, ""),
        "INFO 03-01 10:00:12 [a.py:1] ",
        "[2026-03-01 10:00:12,000] [INFO] ",
        "2026-03-01 10:00:12 - INFO - ",
    ],
)
def test_a_line_that_other_output_runs_into(before, header):
    first, *_, last = read_text(glog(10), f"{before}{header}second", **PLACED).events
    assert (last.name, last.begin, last.args["line"]) == ("second", MOMENT + 2 * SECOND, 2)
    assert first.args["continued"][-5:] in before


def test_a_bar_keeps_its_last_state_and_every_message_within_it():
    bars = "".join(map(bar, range(1, 100)))
    found = read_text(glog(10), f"{bars}\r{glog(11, '5% done')}\r{glog(12, '6% done')}{bar(100)}", **PLACED)
    assert [event.begin - MOMENT for event in found.events] == [0, SECOND, 2 * SECOND]
    assert found.events[0].args["continued"] == bar(99)[1:]
    assert found.findings.tallies["earlier states of a progress bar"] == 98


def test_a_bar_with_very_many_states():
    found = read_text(glog(10), "\r 5%" * 100_000 + "\r" + glog(11), **PLACED)
    assert [event.begin - MOMENT for event in found.events] == [0, SECOND]


def test_a_long_preamble_takes_the_first_time():
    found = read_text(*["plain"] * 40_000, glog(10), **PLACED)
    assert {(event.clock.name, event.begin) for event in found.events} == {("realtime", MOMENT)}


def test_a_line_that_a_collector_missed_has_its_own_time():
    stamped = [f"{MOMENT // SECOND}.{n} box app[41]: step" for n in range(4)]
    found = read_text(*stamped, f"{MOMENT // SECOND + 1}.5 box sudo: no id", glog(12), **PLACED)
    assert [event.begin - MOMENT for event in found.events[4:]] == [1500 * MILLISECOND, 2 * SECOND]


def test_a_collector_says_what_its_zone_means():
    lines = [f"Sun 2026-03-01 11:00:1{n} CET box app[41]: step" for n in range(2)]
    assert [event.begin for event in read_text(*lines, timezone="UTC").events] == [MOMENT, MOMENT + SECOND]


WHOLE = [
    *("zluda/saxpy/log.txt", "zluda/with_hip.log", "hip/6.0.2_ts.log", "hip/6.3.3.log"),
    *("strace/stderr.log", "strace/ltrace.log", "orc/both_ts.log", "job/train.log"),
]


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize(("where", "zeros"), [("end", 1), ("end", 4096), ("middle", 4096), ("start", 2**17)])
def test_zeros_after_a_crash_are_damage_and_cost_no_line(name, where, zeros):
    data, expected = (LOGS / name).read_bytes(), read_log(LOGS / name)
    at = {"start": 0, "middle": len(b"".join(data.splitlines(keepends=True)[:2])), "end": len(data)}[where]
    found = read_text(data[:at] + bytes(zeros) + data[at:])
    assert found.findings.damaged and "zero bytes" in "".join(found.findings.warnings)
    lines = [sorted((e.args.get("line", 0), e.name) for e in each.events) for each in (found, expected)]
    assert lines[0] == lines[1]


def test_no_call_reaches_across_a_hole(small_blocks):
    entry, leave = (line.encode() for line in KINDS["hip"])
    found = read_text(entry + b"\n" + leave[:-12] + bytes(10_000) + entry[-5:] + b"\n" + leave + b"\n")
    assert [(e.kind != Kind.SLICE, e.args["line"]) for e in found.named("hipMalloc")] == [
        (True, 1),
        (True, 3),
    ]
    assert found.findings.first_skipped == {"line cut short": "line 2"}


@pytest.mark.parametrize("name", ["npu/xrt-smi/trace.txt", "vulkan/api-dump-text/api_dump.txt.gz"])
def test_other_logs_of_lines_report_zeros_too(tmp_path, name):
    data = (FIXTURES / name).read_bytes()
    (tmp_path / "a.txt").write_bytes(gzip.decompress(data) if name.endswith(".gz") else data)
    (whole,) = tracemerge.inspect([tmp_path]).sources
    with (tmp_path / "a.txt").open("ab") as file:
        file.write(bytes(4096))
    (found,) = tracemerge.inspect([tmp_path]).sources
    assert (found.format, found.events, found.damaged) == (whole.format, whole.events, True)


def test_a_recording_that_ends_in_zeros(tmp_path):
    lines = b"1800000000.000000000 tracemerge record 1: stderr\n1800000001.000000000 step\n"
    (tmp_path / "stderr.log").write_bytes(lines + bytes(4096))
    (found,) = tracemerge.inspect([tmp_path]).sources
    assert (found.format, found.events, found.damaged) == ("program", 1, True)


def test_a_zero_after_a_string_is_no_damage():
    assert not read_text(glog(10, "name\0"), glog(11)).findings.damaged


def test_the_parts_of_a_line_keep_its_launchers_tags():
    found = read_text(f"3: {glog(10)}", f"3: {bar(5)}{glog(11)}", **PLACED)
    assert [event.track.parent.name for event in found.events] == ["task 3"] * 2
