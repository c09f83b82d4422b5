"""The JSON Lines form."""

import json

import pytest

from support.npu_formats import DISCARDED, GAP, INFO, RESTARTED, batch, clock_sample, json_lines
from support.npu_results import command, commands, incomplete, losses, slices, spans
from tracemerge.sources import Input
from tracemerge.sources.xdna import XdnaReader
from tracemerge.timeline import InputError
from tracemerge.timeline.model.evidence import Bounds

RUN = commands(4)
WHOLE = [(1000, 1050), (1100, 1150), (1200, 1250), (1300, 1350)]


def empty(position, flags=0, lost=0):
    return {
        "type": "batch",
        "next_position": 32 * position,
        "lost_bytes": 32 * lost,
        "flags": flags,
        "events": [],
    }


def bracket(sequence, before, after):
    return {"type": "bracket", "sequence": sequence, "host": [before, after]}


def bounds(result):
    """Each bound as the names of its two clocks and its two ticks."""
    names = [use.clock.name for use in result.recording.clocks]
    return sorted(
        (names[bound.clock], int(tick), names[bound.other], int(later))
        for bound in result.recording.evidence
        if isinstance(bound, Bounds)
        for tick, later in zip(bound.ticks, bound.other_ticks, strict=True)
    )


@pytest.mark.parametrize(
    ("kind", "between"),
    [
        ("gap", [batch(RUN[5:], GAP, lost=2)]),
        ("discarded", [empty(5, GAP | DISCARDED, lost=2), batch(RUN[5:])]),
        ("missing batch", [batch(RUN[5:])]),
        ("sequence jump", [{"type": "batch", "events": batch(RUN[5:])["events"]}]),
    ],
)
def test_a_loss_is_a_span_that_no_pair_crosses(kind, between, decoded):
    result = decoded(json_lines([INFO, batch(RUN[:3]), *between]))

    (span,) = result.named(kind)
    assert (span.begin, span.end, span.args, result.findings.lost) == (1100, 1250, {"events lost": 2}, 2)
    assert spans(result) == [WHOLE[0], WHOLE[3]]
    assert incomplete(result) == [(1100, "begin without end"), (1250, "end without begin")]


def test_positions_show_a_loss_of_whole_periods(decoded):
    begin, end = command(0, 10, 20)
    result = decoded(json_lines([batch([begin]), batch([end._replace(index=1 + 2 * 65535)])]))

    assert (spans(result), losses(result)) == ([], [("missing batch", 131_070)])


def test_losses_before_the_first_and_after_the_last_event_have_no_length(decoded):
    result = decoded(json_lines([batch(RUN[2:], GAP, lost=2), empty(11, GAP | DISCARDED, lost=3)]))

    marks = [(event.begin, event.end) for name in ("gap", "discarded") for event in result.named(name)]
    assert (marks, result.findings.lost) == ([(1100, 1100), (1350, 1350)], 5)


def test_a_loss_is_counted_when_nothing_survived(decoded):
    result = decoded(json_lines([empty(3, GAP | DISCARDED, lost=3)]))

    assert (result.events, result.findings.lost) == ([], 3)


def test_an_empty_batch_is_not_the_end(decoded):
    result = decoded(json_lines([empty(0), batch(RUN[:1]), empty(1), empty(1), batch(RUN[1:])]))

    assert (spans(result), losses(result)) == (WHOLE, [])


def test_what_follows_a_restart_is_never_taken_for_a_repeat(decoded):
    result = decoded(json_lines([batch(RUN), RESTARTED, batch(RUN)]))

    assert [event.clock.name for event in slices(result)] == ["npu"] * 4 + ["npu 2"] * 4
    assert (losses(result), result.findings.lost) == ([("restart", "unknown")], None)


def test_a_restart_shows_in_the_positions_when_its_batch_is_missing(decoded):
    result = decoded(json_lines([batch(RUN[:3]), batch(commands(2, time=5000))]))

    assert [event.clock.name for event in slices(result)] == ["npu", "npu 2", "npu 2"]
    assert result.findings.lost is None


def test_a_batch_that_was_written_twice_counts_once(decoded):
    first, second, third = batch(RUN[1:3], GAP, lost=1), batch(RUN[3:5]), batch(RUN[5:])
    result = decoded(json_lines([first, second, first, third, third]))

    assert (spans(result), losses(result)) == (WHOLE[1:], [("gap", 1)])


def test_records_need_no_type(decoded):
    records = [INFO, clock_sample(9 * 10**9), batch(RUN), bracket(1, 5, 95)]
    result = decoded(json_lines({k: v for k, v in record.items() if k != "type"} for record in records))

    assert (spans(result), len(bounds(result)), result.findings.skipped) == (WHOLE, 2, {})


@pytest.mark.parametrize(
    "data",
    [
        json.dumps([INFO, batch(RUN)], indent=2).encode(),
        b"# run 7\n" + json_lines([INFO, batch(RUN)]).replace(b"\n", b"\r\n\r\n"),
        json_lines([{**batch(RUN), "type": "Batch", "note": "ours"}]).decode().encode("utf-16"),
        json_lines([batch(RUN)]).replace(b":1150", b':"1150"').replace(b"}]", b"},]"),
    ],
    ids=["array", "comment", "serde enum in UTF-16", "quotes and commas"],
)
def test_records_as_people_write_them(data, decoded, write):
    result = decoded(data)

    assert (spans(result), result.findings.skipped) == (WHOLE, {})
    assert XdnaReader().detect(Input(write(data)))


@pytest.mark.parametrize("chunk_entries", [1, 2, 1000])
def test_a_bracket_names_the_latest_earlier_begin(chunk_entries, decoded, monkeypatch):
    monkeypatch.setattr("tracemerge.sources.xdna.batches.CHUNK_ENTRIES", chunk_entries)
    later = commands(2, time=30)
    records = [batch(RUN[:3]), bracket(3, 300, 390), batch(RUN[3:]), RESTARTED, bracket(1, 100, 190)]
    records += [batch(later[:3]), bracket(1, 800, 890), bracket(3, 900, 990)]

    host = "monotonic_raw"
    assert bounds(decoded(json_lines(records))) == [
        (host, 100, "npu", 1000),
        (host, 300, "npu", 1100),
        (host, 800, "npu 2", 30),
        (host, 900, "npu 2", 130),
        ("npu", 1050, host, 190),
        ("npu", 1150, host, 390),
        ("npu 2", 80, host, 890),
        (
            "npu 2",
            130,
            host,
            990,
        ),  # its end is not in the file, but its begin was before the host's wait ended
    ]


def test_brackets_that_cannot_be_right_are_skipped(decoded):
    wrong = [bracket(2, 0, 99), bracket(77, 0, 99), bracket(3, 0, 20), bracket(5, 99, 0)]
    result = decoded(json_lines([bracket(1, 0, 99), batch(RUN), *wrong]))

    assert bounds(result) == []
    assert result.findings.skipped == {
        "bracket whose sequence is not a command's begin": 3,
        "bracket shorter than its command": 1,
        "bracket with a wrong field": 1,
    }


def test_info_gives_the_rates(decoded):
    info = {**INFO, "clock": {"frequency_hz": 10**8}, "host_clock": {"frequency_hz": 10**7}}
    result = decoded(json_lines([info, batch(RUN), bracket(1, 0, 6)]))

    assert {use.clock.name: use.clock.hz for use in result.recording.clocks} == {
        "npu": 10**8,
        "monotonic_raw": 10**7,
    }


@pytest.mark.parametrize(
    ("hz", "count", "expected"), [(99_810_000, 1, 99_810_000), (0, 2, 10**8), (0, 1, 10**8)]
)
def test_a_clock_sample_says_nothing_of_the_npu(hz, count, expected, decoded):
    samples = [clock_sample((9 + second) * 10**9, hz) for second in range(count)]
    result = decoded(json_lines([batch(RUN), *samples]))

    clocks = [use.clock for use in result.recording.clocks]
    tied = [(clocks[e.clock].name, clocks[e.other].name) for e in result.recording.evidence]
    assert tied == [("gpu", "monotonic_raw"), ("boottime", "monotonic_raw")]
    assert clocks[result.recording.evidence[0].clock].hz == expected
    assert bool(result.findings.notes) == (hz == 0)


def test_a_newer_version_of_the_form_is_refused(decoded):
    with pytest.raises(InputError, match="version 2 of the JSON Lines form"):
        decoded(json_lines([{**INFO, "version": 2}, batch(RUN)]))


def test_an_unknown_flag_breaks_pairs(decoded):
    result = decoded(json_lines([batch(RUN[:1]), batch(RUN[1:], flags=8)]))

    assert (spans(result), result.findings.lost) == (WHOLE[1:], None)
    assert "unknown flag" in result.findings.warnings[0]


@pytest.mark.parametrize("value", [-1, None, "soon", 2**64])
def test_a_broken_event_costs_only_itself(value, decoded):
    record = batch(RUN)
    record["events"][2]["timestamp"] = value
    result = decoded(json_lines([record]))

    assert spans(result) == [WHOLE[0], *WHOLE[2:]]
    assert (result.findings.skipped, losses(result)) == ({"broken event": 1}, [("sequence jump", 1)])


def test_a_broken_line_is_a_missing_batch(decoded):
    lines = json_lines([batch(RUN[:3]), batch(RUN[3:5]), batch(RUN[5:]), {"type": "other"}])
    result = decoded(lines.replace(b'"next_position":160', b'"next_pos'))

    assert losses(result) == [("missing batch", 2)]
    assert result.findings.first_skipped == {"broken JSON": "line 2", "record of an unknown type": "line 4"}


def test_a_cut_batch_keeps_its_whole_events(decoded):
    data = json_lines([INFO, batch(RUN)])
    result = decoded(data[: data.index(b"1300") + 2])

    assert (spans(result), losses(result), result.findings.damaged) == (WHOLE[:3], [], True)


def test_an_endless_line_is_refused(decoded, monkeypatch):
    monkeypatch.setattr("tracemerge.sources.common.limits.MAX_RECORD_BYTES", 200)

    with pytest.raises(InputError, match="line 2: a record is over"):
        decoded(json_lines([INFO, batch(RUN)]))
