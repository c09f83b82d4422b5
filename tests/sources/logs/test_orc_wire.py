"""ORC's messages in real strace logs of the stock llvm-jitlink, against a plain decoding of each pipe."""

import gzip
import re
import struct
from collections import defaultdict
from unittest.mock import patch

import pytest

from support.logs import LOGS, read_log, read_text
from tracemerge.sources.common.lines import decoding
from tracemerge.sources.orc import wire
from tracemerge.timeline import Kind

WRITES, BOTH_ENDS = (
    gzip.decompress((LOGS / f"orc/strace_{name}.log.gz").read_bytes()).decode().splitlines()
    for name in ("writes", "llvm14")
)
CONTROLLERS_PIPE, EXECUTORS_PIPE = 4, 6


def headers_by_pipe():
    """The time, the thread and the four numbers of each header."""
    found, left = defaultdict(list), defaultdict(int)
    for line in WRITES:
        if call := re.match(r'(\d+) (\d+)\.(\d+) write\(([46]), "(.*)"(?:\.\.\.)?, (\d+)', line):
            pipe = int(call[4])
            if not left[pipe]:
                header = struct.unpack("<4Q", bytes.fromhex(call[5].replace("\\x", "")))
                found[pipe].append((int(call[2] + call[3]), int(call[1]), *header))
                left[pipe] = header[0]
            left[pipe] -= int(call[6])
    return found


def calls(found, side="Controller", row="Calls made"):
    own = (e for e in found.events if e.category == "orc.call")
    return sorted(
        (e for e in own if (e.track.parent.name, e.track.name) == (side, row)), key=lambda e: e.begin
    )


def later(lines, seconds, threads):
    """The same run at another time, with other thread ids."""
    return [
        re.sub(r"^(\d+) +(\d+)", lambda found: f"{int(found[1]) + threads} {int(found[2]) + seconds}", line)
        for line in lines
    ]


@pytest.mark.parametrize("block_bytes", [2**20, 20_000])
def test_every_call_has_the_time_of_its_header(block_bytes):
    with patch.multiple(decoding, BLOCK_BYTES=block_bytes, GATHERED_LINES=1):
        found = read_text(*WRITES)
    headers = headers_by_pipe()
    assert len(found.links) == sum(map(len, headers.values())) == 51
    for side, pipe, count in (("Controller", CONTROLLERS_PIPE, 23), ("Executor", EXECUTORS_PIPE, 2)):
        drawn = calls(found, side)
        assert len(drawn) == count and {event.kind for event in drawn} == {Kind.SLICE}
        assert [
            (e.begin // 1000, e.args["tid"], e.args["bytes"], e.args["seqno"], e.args["tag"]) for e in drawn
        ] == [
            (time, tid, size - 32, seqno, tag)
            for time, tid, size, opcode, seqno, tag in headers[pipe]
            if opcode == 3
        ]
    answered = {seqno: time for time, _, _, opcode, seqno, _ in headers[EXECUTORS_PIPE] if opcode == 2}
    served = calls(found, "Executor", "Calls served")
    assert {event.args["seqno"]: event.end // 1000 for event in served} == answered
    assert {event.args["timing"] for event in served} == {"bounded"}
    assert calls(found)[0].name == "SimpleExecutorDylibManager_open"
    assert sum("symbol" in event.args for event in calls(found)) == 22


def test_reads_give_the_time_at_which_a_message_arrived():
    found = read_text(*BOTH_ENDS)
    made, served = calls(found), calls(found, "Executor", "Calls served")
    assert len(made) == 11 and len(found.links) == 23 and not found.findings.notes
    assert all(m.begin < s.begin < s.end < m.end for m, s in zip(made, served, strict=True))
    assert not any("timing" in event.args for event in (*made, *served))
    (main,) = [event for event in served if event.name == "bootstrap_run_as_main"]
    assert 200 <= (main.end - main.begin) / 10**6 < 215  # it sleeps for 200 ms


def test_a_file_for_each_thread(tmp_path):
    for line in WRITES:
        tid, rest = line.split(" ", 1)
        with (tmp_path / f"trace.{tid}").open("a") as file:
            print(rest, file=file)
    found = read_log(*sorted(tmp_path.iterdir()))
    assert [event[:4] for event in calls(found)] == [event[:4] for event in calls(read_text(*WRITES))]


def test_strings_of_32_bytes_give_calls_without_names():
    found = read_text(*(re.sub(r'("(?:\\x..){32})[^"]+"(\.\.\.)?', r'\1"...', line) for line in WRITES))
    assert [event.name[:2] for event in calls(found)] == ["0x"] * 23
    assert any("-s 8192" in note for note in found.findings.notes)


def test_a_log_that_stops_in_a_call_leaves_it_unfinished():
    last_result = max(at for at, line in enumerate(WRITES) if "write(6" in line and ", 32" in line)
    assert [event.kind for event in calls(read_text(*WRITES[:last_result]))][-2:] == [
        Kind.SLICE,
        Kind.UNFINISHED,
    ]


def test_runs_that_follow_each_other_are_connections_of_their_own():
    found = read_text(*WRITES, *later(WRITES, 5, 1000))
    assert len(calls(found)) == len(calls(found, "Controller, connection 2")) == 23


def test_runs_that_cannot_be_told_apart_are_not_drawn():
    found = read_text(*sorted([*WRITES, *later(WRITES, 0, 1000)], key=lambda line: line.split()[1]))
    assert not calls(found) and "mixes connections" in found.findings.warnings[0]


def test_one_direction_alone_does_not_look_like_a_hang():
    found = read_text(*(line for line in WRITES if f"write({CONTROLLERS_PIPE}" not in line))
    assert not calls(found, "Executor") and "only the executor's messages" in found.findings.notes[0]


def test_without_a_setup_nothing_is_taken_for_orc():
    found = read_text(*WRITES[2:])
    assert {event.category.partition(".")[0] for event in found.events} == {"strace"}
    assert not found.findings.notes + found.findings.warnings


def test_too_many_messages_are_not_held(monkeypatch):
    monkeypatch.setattr(wire, "_MAX_FRAMES", 50)
    found = read_text(*WRITES)
    assert not calls(found) and "over 50" in found.findings.warnings[0]
