from itertools import pairwise
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracemerge
from support.logs import LOGS, names, other_output, read_log, read_text
from tracemerge.sources import Input
from tracemerge.sources.common.lines import decoding
from tracemerge.sources.orc import drawing
from tracemerge.sources.text_log import OrcReader
from tracemerge.timeline import Kind

BOTH = LOGS / "orc/both_ts.log"
CONTROLLER, EXECUTOR = "SimpleRemoteEPC", "SimpleRemoteEPCServer"


def message(side, verb, opcode, seqno=0, tag=0):
    fields = f"opc = {opcode}, seqno = {seqno}, tag-addr = {tag:#x}, arg-buffer = 0x20 bytes"
    return f"{side}::{verb}Message: {fields}"


def call(seqno, tag=0x10):
    return message(CONTROLLER, "send", "CallWrapper", seqno, tag)


def result(seqno):
    return message(CONTROLLER, "handle", "Result", seqno)


def calls(found, side="Controller", row="Calls made"):
    return [
        e
        for e in found.events
        if e.category == "orc.call" and (e.track.parent.name, e.track.name) == (side, row)
    ]


def split(folder, keep=lambda line: line):
    """The fixture as two files. `keep` may change a line, or drop it."""
    folder.mkdir(exist_ok=True)
    lines = list(filter(None, map(keep, BOTH.read_text().splitlines(keepends=True))))
    for name, is_executor in (("c.log", False), ("e.log", True)):
        (folder / name).write_text("".join(line for line in lines if (EXECUTOR in line) == is_executor))
    return folder / "c.log", folder / "e.log"


def untimed(line):
    return line.partition(" ")[2]


def assert_every_message_has_its_arrow(found, count=1 + 2 * 25):
    assert len(found.links) == count
    for sent, handled in found.links:
        assert (sent.name, sent.args["seqno"]) == (handled.name, handled.args["seqno"])
        assert sent.track.parent != handled.track.parent and sent.begin <= handled.begin


def test_calls_in_both_directions_are_paired_and_named():
    found = read_log(BOTH)
    made, reverse = calls(found), calls(found, "Executor")
    assert (len(made), len(reverse), len(calls(found, "Executor", "Calls served"))) == (23, 2, 23)
    assert sum("symbol" in event.args for event in made) == 22
    assert all(e.args["symbol"] == f"__llvm_orc_{e.name}_wrapper" for e in made if "symbol" in e.args)
    assert (made[4].args["bytes"], made[4].args["result_bytes"]) == (0x86C, 0x271)
    assert all(any(m.begin < r.begin and r.end < m.end for m in made) for r in reverse)
    assert_every_message_has_its_arrow(found)


@pytest.mark.parametrize("keep", [str, untimed])
def test_two_files_give_what_one_does(tmp_path, keep):
    found = read_log(*split(tmp_path, keep))
    assert_every_message_has_its_arrow(found)
    for made, served in zip(calls(found), calls(found, "Executor", "Calls served"), strict=True):
        assert made.begin < served.begin < served.end < made.end


@pytest.mark.parametrize(
    "lost", [f"{EXECUTOR}::sendMessage: opc = Result", f"{CONTROLLER}::sendMessage: opc = CallWrapper"]
)
def test_a_lost_line_costs_only_its_own_arrows(tmp_path, lost):
    found = read_log(*split(tmp_path, lambda line: f"{lost}, seqno = 3," not in line and untimed(line)))
    assert_every_message_has_its_arrow(found, 50)


def test_files_on_clocks_of_their_own_bound_each_other(tmp_path):
    found = read_log(*split(tmp_path, lambda line: line[8:]))
    assert len({event.clock for event in found.events}) == 2
    assert sum(len(bounds.ticks) for bounds in found.recording.evidence) == 51


def test_only_files_of_one_connection_are_grouped(tmp_path):
    paths = [*split(tmp_path / "a"), *split(tmp_path / "b"), BOTH]
    paths.append(split(tmp_path / "c", lambda line: line.replace("0x55660c", "0x7f0000"))[1])
    groups = OrcReader().group([Input(path) for path in paths], [])
    assert [[file.path for file in group] for group in groups] == [paths[:2], paths[2:4], [BOTH], paths[5:]]


def test_calls_may_overlap_and_stay_unanswered():
    found = read_text(call(0), call(1), call(2), result(0), result(1), result(7))
    assert [(e.name, e.kind, e.begin) for e in calls(found)] == [
        ("0x10", Kind.SLICE, 1),
        ("0x10", Kind.SLICE, 2),
        ("0x10", Kind.UNFINISHED, 3),
    ]
    assert [event.end for event in calls(found)[:2]] == [5, 6]
    assert found.events[-1].args["remark"] == "its call is not in the log"


@given(st.permutations([0, 1, 2, 3] * 4), st.integers(1, 16), st.sampled_from([300, 10_000]))
def test_calls_are_paired_however_they_interleave(turns, count, block_bytes):
    """Two calls in each direction. Each turn writes a call's next line, until the log stops."""
    lines, numbers = [message(EXECUTOR, "send", "Setup"), message(CONTROLLER, "handle", "Setup")], {}
    for turn in turns[:count]:
        caller, server = (CONTROLLER, EXECUTOR) if turn < 2 else (EXECUTOR, CONTROLLER)
        own = numbers.setdefault(turn, [])
        side, verb = [(caller, "send"), (server, "handle"), (server, "send"), (caller, "handle")][len(own)]
        lines.append(message(side, verb, "CallWrapper" if len(own) < 2 else "Result", turn % 2))
        own.append(len(lines))
    with patch.multiple(decoding, BLOCK_BYTES=block_bytes, GATHERED_LINES=1):
        found = read_text(*lines)
    halves = [half for own in numbers.values() for half in (own[::3], own[1:3]) if half]
    drawn = [e for e in found.events if e.category == "orc.call"]
    assert [[e.begin, e.end - 1] if e.kind == Kind.SLICE else [e.begin] for e in drawn] == sorted(halves)
    arrows = [pair for own in numbers.values() for pair in (own[:2], own[2:]) if len(pair) == 2]
    assert sorted([sent.begin, handled.begin] for sent, handled in found.links) == sorted([[1, 2], *arrows])


def test_a_seqno_that_comes_again_ends_the_wait_for_its_first_call():
    found = read_text(call(0), call(0), result(0), result(0))
    assert [(e.kind, e.begin) for e in calls(found)] == [(Kind.UNFINISHED, 1), (Kind.SLICE, 2)]
    assert [e.args.get("remark") for e in found.named("Result")] == [None, "its call is not in the log"]


def test_only_the_newest_open_calls_are_waited_for(monkeypatch):
    monkeypatch.setattr(drawing, "_MAX_OPEN_CALLS", 2)
    with patch.multiple(decoding, BLOCK_BYTES=50, GATHERED_LINES=1):
        found = read_text(call(0), call(1), call(2), result(0), result(1), result(2))
    assert [event.kind for event in calls(found)] == [Kind.UNFINISHED, Kind.SLICE, Kind.SLICE]


def test_a_later_list_of_symbols_renames_no_earlier_call():
    old, new = ([f"{CONTROLLER} received setup message:", f"    {name}: 0x10"] for name in ("old", "new"))
    found = read_text(*old, call(0), result(0), *new, call(1), result(1))
    assert names(calls(found)) == ["old", "new"]


def test_a_seqno_with_a_zero_before_it_is_torn():
    assert read_text(call(0), call("01")).findings.skipped == {"torn line": 1}


def test_a_second_setup_is_a_new_connection():
    def setup(symbol):
        block = [
            f"{CONTROLLER} received setup message:",
            "  Bootstrap symbols:",
            f"    {symbol}: 0x0000000000000010",
        ]
        return [message(CONTROLLER, "handle", "Setup"), *block]

    found = read_text(*setup("old"), call(0), "    other: 0x10", *setup("new"), call(0), result(0))
    assert [(e.name, e.kind) for e in calls(found)] == [("old", Kind.UNFINISHED)]
    assert [(e.name, e.kind) for e in calls(found, "Controller, connection 2")] == [("new", Kind.SLICE)]
    assert names(other_output(found)) == ["other: 0x10"]


def test_failed_sends_hangups_and_disconnects_are_marked():
    found = read_text(
        message(EXECUTOR, "send", "CallWrapper", 0, 0x99),
        r"  \--> SimpleRemoteEPC::sendMessage failed",
        message(CONTROLLER, "handle", ""),
        message(CONTROLLER, "send", "Hangup"),
        message(EXECUTOR, "handle", "Hangup"),
        "SimpleRemoteEPC::handleDisconnect: failure",
    )
    assert [(event.track.parent.name, event.name) for event in found.events] == [
        ("Executor", "0x99"),
        ("Executor", "Send failed: CallWrapper"),
        ("Controller", "Invalid opcode"),
        ("Controller", "Hangup"),
        ("Executor", "Hangup"),
        ("Controller", "Disconnect: failure"),
    ]
    assert found.events[0].args["remark"] == "it could not be sent"
    assert [names(link) for link in found.links] == [["Hangup", "Hangup"]]


def test_torn_lines_are_counted_and_not_repaired():
    head, _, tail = call(1).partition("seqno = ")
    found = read_text("Emitting " + call(0), head + result(0), "seqno = " + tail, call(2), call(32), call(3))
    assert (found.findings.skipped, found.findings.first_skipped) == (
        {"torn line": 2},
        {"torn line": "line 2"},
    )
    assert [(e.args["seqno"], "remark" in e.args) for e in calls(found)] == [
        (0, False),
        (2, False),
        (32, True),
        (3, False),
    ]


# Real logs of LLVM 22. Their truth is what strace saw on the pipe.


def test_lines_that_share_a_stamp_keep_their_order_and_their_arrows(tmp_path):
    path = LOGS / "orc/recorded.log.gz"
    (source,) = tracemerge.merge(path, tmp_path / "out.pftrace", jobs=1).sources
    assert (source.arrows, source.warnings) == (15, [])
    with patch.multiple(decoding, BLOCK_BYTES=500, GATHERED_LINES=1):
        found = read_log(path)
    assert all(first.begin < second.begin for first, second in pairwise(found.events))
    made, served = calls(found), calls(found, "Executor", "Calls served")
    assert len(made) == 7
    assert all(m.begin < s.begin < s.end < m.end for m, s in zip(made, served, strict=True))
    assert round((made[5].end - made[5].begin) / 10**6) == 205 and made[5].name == "bootstrap_run_as_main"


def test_the_other_side_shows_that_a_call_with_a_torn_result_returned():
    found = read_log(LOGS / "orc/controller.log.gz", LOGS / "orc/executor.log.gz")
    drawn = [event for event in found.events if event.category == "orc.call"]
    assert {event.kind for event in drawn} == {Kind.SLICE}
    is_reverse = [(e.track.parent.name == "Executor") == (e.track.name == "Calls made") for e in drawn]
    assert len({(reverse, e.args["seqno"]) for reverse, e in zip(is_reverse, drawn, strict=True)}) == 25
    assert {e.args["seqno"] for e in drawn if "other side" in e.args.get("remark", "")} == {5, 6}


def test_a_call_whose_result_may_be_torn_has_an_unknown_end():
    found = read_log(LOGS / "orc/torn.log.gz")
    assert Kind.UNFINISHED not in {event.kind for event in found.events}
    assert [e.args["seqno"] for e in calls(found) if "unknown" in e.args.get("remark", "")] == [6, 9]
    assert not any("unfinished" in note for note in found.findings.notes)


def test_a_crash_still_leaves_its_call_unfinished():
    found = read_log(LOGS / "orc/crash.log.gz")
    assert [event.kind for event in calls(found)] == [Kind.SLICE] * 4 + [Kind.UNFINISHED]


TORN = "Message: opc = Linking main.o"


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ([], [f"{CONTROLLER}::handle{TORN}"], Kind.INSTANT),
        ([], [result(100)], Kind.INSTANT),
        ([f"{CONTROLLER}::handle{TORN}"], [], Kind.UNFINISHED),
        ([], [f"{CONTROLLER}::send{TORN}"], Kind.UNFINISHED),
        # The executor got the call, and sent nothing since.
        (
            [],
            [message(EXECUTOR, "handle", "CallWrapper", 0, 0x10), f"{CONTROLLER}::handle{TORN}"],
            Kind.UNFINISHED,
        ),
        # The executor answered, and the controller handled nothing since.
        ([], [message(EXECUTOR, "send", "Result")], Kind.UNFINISHED),
    ],
)
def test_only_a_torn_line_that_may_be_its_result_hides_a_hang(before, after, kind):
    found = read_text(*(f"1790000000.000001 {line}" for line in (*before, call(0), *after)))
    assert [event.kind for event in calls(found)] == [kind]
