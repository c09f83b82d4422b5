"""xrt-smi's raw and text dumps."""

import struct

import pytest

from support.npu import Npu
from support.npu_formats import BANNER, RAW_ERROR, TRAILER, VERSION_WORD, Entry, framed, raw, row, table
from support.npu_results import command, commands, losses, slices, spans
from support.reading import read
from tracemerge.sources import Input
from tracemerge.sources.xdna import XdnaReader
from tracemerge.timeline import InputError

RUN = commands(4)
WHOLE = [(1000, 1050), (1100, 1150), (1200, 1250), (1300, 1350)]
TEXT_ERROR = b"Error retrieving event trace data: Connection timed out\n"


def rows(entries):
    return "".join(entry.as_row() for entry in entries).encode()


def test_the_tools_own_text_is_no_damage(decoded):
    empty = b"No event trace data available\n"
    result = decoded(BANNER + VERSION_WORD + empty + raw(RUN[:3]) + RAW_ERROR + raw(RUN[3:]) + TRAILER)

    assert (spans(result), result.findings.skipped, result.findings.lost) == (WHOLE, {}, 0)


@pytest.mark.parametrize("byte", [0, 1, 2, 3, 28, 29, 30, 31])
def test_an_entry_whose_frame_disagrees_is_torn(byte, decoded):
    data = bytearray(raw(RUN))
    data[3 * 32 + byte] ^= 0x10
    result = decoded(data)

    assert (spans(result), losses(result)) == ([WHOLE[0], *WHOLE[2:]], [("sequence jump", 1)])
    assert (result.findings.skipped, result.findings.first_skipped) == (
        {"torn entry": 1},
        {"torn entry": "byte 96"},
    )


def test_entries_are_found_after_a_long_run_of_other_bytes(decoded, small_pieces):
    result = decoded(raw(RUN[:1]) + b"\xca\x02\xba" * 9001 + raw(RUN[1:]))

    assert (spans(result), result.findings.tallies["bytes that are no entry"]) == (WHOLE, 27_003)


def test_a_frame_that_begins_inside_an_entry_is_no_entry(decoded):
    first = framed(1, struct.pack("<Q", 0x0002_02CA) + bytes(6) + b"\x0e\0")
    second = framed(2, struct.pack("<Q", 0x0003_0000) + bytes(6) + b"\x0e\0")
    decoy = bytearray(first + second)
    decoy[36:40] = b"\x02\0\x02\xba"

    assert [event.begin for event in decoded(decoy).events] == [0x0002_02CA, 0x0003_0000]


@pytest.mark.parametrize(
    ("before", "after", "time", "expected"),
    [
        (65_530, 65_535 + 3, 5000, ("sequence jump", 6)),
        (65_530, 65_535, 5000, ("sequence jump", 3)),
        (200, 0, 5000, ("restart", "unknown")),
        (200, 90, 10, ("restart", "unknown")),
    ],
)
def test_a_jump_in_sequence_is_a_loss_or_a_restart(before, after, time, expected, decoded):
    assert losses(decoded(raw(commands(1, before) + commands(1, after, time)))) == [expected]


def test_a_later_dump_supplies_an_entry_that_was_torn(decoded):
    result = decoded(raw(RUN[:3]) + raw(RUN[3:4])[:20] + raw(RUN[4:6]) + raw(RUN))

    assert (spans(result), result.findings.lost) == (WHOLE, 0)


def test_dumps_may_be_joined_in_the_wrong_order(decoded):
    run = commands(100)
    result = decoded(raw(run[120:]) + raw(run[:160]))

    assert (len(slices(result)), result.findings.lost, result.findings.skipped) == (100, 0, {})


@pytest.mark.parametrize("form", [raw, table])
def test_files_are_one_source_only_where_they_overlap(form, write):
    run = commands(50)
    parts = {"c": run[60:], "a": run[:40], "other": commands(9, time=7), "b": run[25:70], "d": run[:10]}
    files = [Input(write(form(entries), name)) for name, entries in parts.items()]

    merged, alone = XdnaReader().group(files, [])

    assert [file.name for file in alone] == ["other"]
    result = read(XdnaReader(), *(file.path for file in merged))
    assert (len(slices(result)), losses(result), result.findings.skipped) == (50, [], {})


def test_a_cut_raw_dump_says_so(decoded):
    result = decoded(raw(RUN)[:-5])

    assert (spans(result), result.findings.damaged) == (WHOLE[:3], True)
    assert result.findings.skipped == {"entry cut short": 1}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (BANNER + b"\0\1\0\0" + struct.pack("<QQ", 1000, 0x185) * 4, "format 1.0 .* record it as text"),
        (b"".join(framed(n, bytes(16) + b"power state %4d" % n) for n in (1, 2, 3)), "firmware's log"),
        (raw(RUN) + BANNER + b"\0\3\0\0" + raw(RUN), "format 3.0 .* follows one in another"),
        (bytes(300), "holds no entry"),
        (b"Dear reader,\n", "holds no row"),
        (b'{"a": 1}\n', "holds no info"),
    ],
    ids=["unframed", "log", "two versions", "zeros", "prose", "other JSON"],
)
def test_what_cannot_be_read_is_refused_with_the_reason(data, message, decoded):
    with pytest.raises(InputError, match=message):
        decoded(data)


def test_text_says_that_it_cannot_show_loss(decoded):
    assert "cannot show loss" in decoded(table(RUN)).findings.notes[0]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: "\n".join(line.rstrip() for line in text.splitlines()).encode(),
        lambda text: text.replace("\n", "\n    ").encode(),
        lambda text: text.replace("PROCESS", "\x1b[1;32mPROCESS\x1b[0m").encode(),
        lambda text: text.replace("  ", "\t").encode(),
    ],
    ids=["PowerShell", "byte-order mark", "trimmed", "indented", "coloured", "tabs"],
)
def test_text_as_people_save_it(saved, decoded):
    result = decoded(saved(table(RUN).decode()))

    assert (spans(result), result.findings.skipped, result.findings.damaged) == (WHOLE, {}, False)


def test_rows_printed_again_after_an_error_are_dropped(decoded):
    result = decoded(table(RUN[:5]) + TEXT_ERROR + rows(RUN) + TEXT_ERROR + TRAILER)

    assert (spans(result), losses(result)) == (WHOLE, [])
    assert result.findings.tallies["entries repeated by a later reading"] == 5


def test_an_error_that_no_replay_follows_is_a_loss(decoded):
    result = decoded(table(RUN[:3]) + TEXT_ERROR + rows(RUN[5:]))

    assert (spans(result), losses(result)) == ([WHOLE[0], WHOLE[3]], [("interrupted dump", "unknown")])


def test_equal_rows_are_not_a_replay(decoded):
    resume, point = Entry(0, 5, "RESUME", {}), Entry(0, 900, "PREEMPT_POINT", {})
    result = decoded(table([resume, point, point, *RUN, resume, *commands(2, time=77)]))

    assert (len(result.named("RESUME")), len(result.named("PREEMPT_POINT")), len(slices(result))) == (2, 2, 6)


@pytest.mark.parametrize(
    "broken", [b"1150\n", b"x150 PROCESS_APP_MSG_DONE\n", b"9" * 20 + rows(RUN[3:4])[4:]]
)
def test_no_pair_crosses_a_broken_row(broken, decoded):
    result = decoded(rows(RUN[:3]) + broken + rows(RUN[5:]))

    assert (spans(result), result.findings.first_skipped) == ([WHOLE[0], WHOLE[3]], {"broken row": "line 4"})


def test_a_row_cut_anywhere_is_never_misread(decoded):
    start, done = (entry.as_row().encode() for entry in command(0, 1000, 2000, virtual=25, opcode=24))

    for size in range(1, len(done.rstrip())):
        result = decoded(start + done[:size])
        assert result.findings.skipped == {"row cut short": 1}, done[:size]
    assert spans(decoded(start + done.rstrip())) == [(1000, 2000)]


def test_text_of_npu3(decoded):
    time, prefix = 12_297_615_613_378_452_910, "EVENT_TRACE_CATEGORY_"
    lines = [
        row((time, "create_vfs_message_start", f"{prefix}MAILBOX", "vf_cnt=2"), older=True),
        row((time + 5, "create_vfs_message_done", "MAILBOX", "reserved=[0,0,0], response_value=0")),
        "  --- sequence gap: 10 -> 14 (delta 4, events may be missing) ---\n",
        row((time + 9, "context_ready", f"{prefix}HWS|{prefix}UC", "context_handle=0xff00, context_id=3")),
        row((time + 10, "set_runtime_config_done", "MAILBOX", "")),
        row((time + 11, "ym_pause", "HWS", "band=1 [lookup:TODO], levels=[1,-2], x=ERROR: too short")),
        row((time + 12, "UNKNOWN", "UNKNOWN", "")),
    ]
    result = decoded("".join(lines).encode())

    assert [(e.name, e.begin - time, e.end - time, e.track.name, e.args) for e in result.events] == [
        ("sequence jump", 5, 9, "Discontinuities", {"events lost": 3}),
        ("create_vfs_message", 0, 5, "Management messages", {"vf_cnt": 2, "response_value": 0}),
        ("context_ready", 9, 9, "Context 3", {"context_handle": 0xFF00, "context_id": 3}),
        ("set_runtime_config_done", 10, 10, "Management messages", {}),
        ("ym_pause", 11, 11, "Other events", {"band": 1, "levels": [1, -2], "x": "ERROR: too short"}),
        ("UNKNOWN", 12, 12, "Other events", {}),
    ]


def test_the_oldest_fingerprints_are_forgotten_and_the_ring_is_not(decoded, small_pieces, monkeypatch):
    monkeypatch.setattr("tracemerge.sources.xdna.repeats.REMEMBERED_ENTRIES", 200)
    npu = Npu(1, capacity=200)
    npu.run(1000)

    assert len(slices(decoded(raw(npu.entries) + raw(npu.ring)))) == len(npu.work)
