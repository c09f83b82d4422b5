"""nvidia-smi's and amd-smi's logs. All but the corpus are synthetic."""

from datetime import UTC, datetime

import pyarrow.parquet
import pytest

import tracemerge
from support.data import CORPUS, FIXTURES, needs_corpus
from support.reading import read
from tracemerge import Source
from tracemerge.sources import Input
from tracemerge.sources.common.lines import decoding
from tracemerge.sources.telemetry import TelemetryReader
from tracemerge.timeline import InputError, Kind
from tracemerge.timeline.model.tracks import root_of

FAULTS = FIXTURES / "faults"
SECOND, MS = 10**9, 10**6
START = int(datetime(2026, 3, 1, 10, tzinfo=UTC).timestamp()) * SECOND
HEADER = "timestamp, index, name, power.draw [W], temperature.gpu"
ROWS = [
    "2026/03/01 10:00:00.100, 0, X1, 70.50 W, 41",
    "2026/03/01 10:00:00.104, 1, X1, 650.00 W, 80",
    "2026/03/01 10:00:01.100, 0, X1, 71.25 W, 42",
    "2026/03/01 10:00:01.104, 1, X1, 640.00 W, 81",
]
POWER = {0: [(100, 70.5), (1100, 71.25), (1101, 0)], 1: [(104, 650), (1104, 640), (1105, 0)]}
DMON = [
    "#Date       Time        gpu    pwr  gtemp     sm",
    "#YYYYMMDD   HH:MM:SS    Idx      W      C      %",
]


@pytest.fixture
def log(tmp_path):
    def read_lines(*lines, end="\n", **options):
        path = tmp_path / "gpu.csv"
        path.write_bytes(("\n".join(lines) + end).encode())
        options = {"timezone": "UTC", **options}
        assert TelemetryReader().detect(Input(path, options=options))
        return read(TelemetryReader(), path, **options)

    return read_lines


def series(found, name):
    """By card, the milliseconds since `START` and the values."""
    cards = {}
    for event in sorted(found.events, key=lambda event: event.begin):
        if event.kind is Kind.COUNTER and event.track.name == name:
            cards.setdefault(root_of(event.track).index, []).append(
                ((event.begin - START) // MS, event.value)
            )
    return cards


def units(found):
    return {event.track.name: event.track.unit for event in found.events if event.kind is Kind.COUNTER}


def coverage(found):
    return [((e.begin - START) // MS, (e.end - START) // MS) for e in found.events if e.kind is Kind.SLICE]


def test_each_card_gets_counters_with_units_that_end_with_the_log(log):
    found = log(HEADER, *ROWS)
    assert series(found, "power.draw") == POWER
    assert units(found) == {"power.draw": "W", "temperature.gpu": "°C"}
    assert coverage(found) == [(100, 1101), (104, 1105)]
    (use,) = found.recording.clocks
    assert (use.clock.name, use.clock.resolution, use.error_ns) == ("realtime", MS, SECOND)
    assert not found.findings.warnings


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(" W,", ","),
        lambda text: text.replace(", ", ",").replace("\n", "\r\n"),
        lambda text: text.replace(", ", ";").replace("0.5", "0,5").replace("1.25", "1,25"),
        lambda text: text.replace(", ", "\t"),
        lambda text: text.replace(", X1", ".0, X1").upper(),
        lambda text: '"' + text.replace(", ", '","').replace("\n", '"\n"') + '"',
        lambda text: "\ufeff$ nvidia-smi -l 1\n\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace(ROWS[2], f"{HEADER}\n{ROWS[2]}"),
        lambda text: text.replace("2026/03/01 ", "2026-03-01T"),
    ],
)
def test_logs_as_people_have_them(log, saved):
    found = log(saved("\n".join([HEADER, *ROWS])))
    assert (series(found, "power.draw"), found.findings.skipped) == (POWER, {})


def test_an_appended_run_may_have_other_columns_and_leaves_a_gap(log):
    other = [
        "index, timestamp, temperature.gpu, power.draw [W], name",
        "0, 2026/03/01 10:10:00.000, 50, 99 W, X1",
    ]
    found = log(HEADER, *ROWS[::2], *other)
    assert series(found, "power.draw") == {0: [*POWER[0], (600_000, 99), (600_001, 0)]}
    assert coverage(found) == [(100, 1101), (600_000, 600_001)]


def test_missing_readings_states_and_garbage(log):
    found = log(
        "timestamp, index, pstate, power.draw [W], clocks_event_reasons.sw_power_cap, compute_mode,"
        " driver_version",
        "2026/03/01 10:00:00.000, 0, P8, [N/A], Not Active, Default, 550.54",
        "2026/03/01 10:00:01.000, 0, P2, 7?0 W, Active, Default, 550.54",
        "2026/03/01 10:00:02.000, 0, P2",
        "2026/13/01 10:00:03.000, 0, P2, 70 W, Active, Default, 550.54",
    )
    assert set(units(found)) == {"pstate", "clocks_event_reasons.sw_power_cap"}
    assert series(found, "pstate")[0][:2] == [(0, 8), (1000, 2)]
    assert series(found, "clocks_event_reasons.sw_power_cap")[0][:2] == [(0, 0), (1000, 1)]
    assert sorted(found.findings.first_skipped.values()) == ["line 3", "line 4", "line 5"]
    assert found.findings.tallies["readings that the tool did not have"] == 1
    assert found.findings.tallies["words in `compute_mode`, not drawn"] == 2


@pytest.mark.parametrize(("lacking", "is_cut"), [(0, False), (1, True), (8, True), (30, True)])
def test_a_last_row_without_an_end_is_kept_only_if_it_is_whole(log, lacking, is_cut):
    found = log(HEADER, *ROWS[:3], ROWS[3][: len(ROWS[3]) - lacking], end="")
    assert (found.findings.damaged, len(series(found, "temperature.gpu")[1])) == (is_cut, 2 if is_cut else 3)


def test_a_spreadsheets_thousands_and_a_row_of_no_card(log):
    rows = ['"1,238",1772359200,0', "1 239,1772359201,0", "1240,1772359202,#REF!"]
    found = log("Socket Power,Timestamp,GPU", *rows)
    assert series(found, "socket_power") == {0: [(0, 1238), (1000, 1239), (2000, 0)]}
    assert found.findings.first_skipped == {"no number of a GPU": "line 4"}
    ambiguous = log("timestamp;gpu;socket_power", "1772359200;0;1.238")
    assert ambiguous.findings.skipped == {"`socket_power` is no number": 1}


def test_a_log_without_a_header_needs_its_fields(log):
    assert "set `fields`" in log(*ROWS).findings.warnings[0]
    bare = [row.replace(" W", "") for row in ROWS]
    found = log(*bare, fields="timestamp,index,name,power.draw,temperature.gpu")
    assert (series(found, "power.draw"), units(found)["power.draw"]) == (POWER, "W")


def test_a_log_without_times_says_how_to_record_them(log):
    found = log("# gpu   pwr    sm", "# Idx     W     %", "    0    70    12")
    assert (found.events, "dmon -o DT" in found.findings.warnings[0]) == ([], True)


def turns(rounds, cards):
    return [f"2026/03/01 10:00:{r:02}.{4 * card:03}, {100 * card + r} W" for r in rounds for card in cards]


@pytest.mark.parametrize("block_bytes", [2**20, 500])
def test_cards_that_take_turns_are_kept_apart(log, monkeypatch, block_bytes):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(decoding, "GATHERED_BYTES", block_bytes // 2)
    rows = [*turns(range(20), range(3)), *turns([20], [0, 2]), *turns([21], range(3)), *turns([22], [0])]
    found = log("timestamp, power.draw [W]", *rows)
    values = {card: [value for _, value in own[:-1]] for card, own in series(found, "power.draw").items()}
    assert values == {0: [*range(20), 21, 22], 1: [*range(100, 120), 121], 2: [*range(200, 220), 221]}
    assert found.findings.skipped == {"row of an incomplete round": 2}
    assert "rounds of 3" in found.findings.warnings[0]


def test_steady_rows_that_name_no_card_are_one_with_a_warning(log):
    found = log("timestamp, power.draw [W]", *turns(range(9), [0]))
    assert (list(series(found, "power.draw")), "drawn as one" in found.findings.warnings[0]) == ([None], True)


def test_rows_that_cannot_be_told_apart_are_refused_with_the_query_to_use():
    with pytest.raises(
        InputError, match=r"may be of one GPU or of several.*--query-gpu=timestamp,index,uuid"
    ):
        tracemerge.inspect([FAULTS / "placing" / "telemetry-noindex" / "g.csv"])


@pytest.mark.parametrize(
    ("step", "cells"),
    [
        (4, ["X1, 70 W", "X1, 71 W", "X1, 72 W"]),
        (200, [f"X1, {watts + n % 3} W" for n in range(9) for watts in (70, 300, 310)]),
        (1000, ["X1, 70 W", "X2, 70 W"]),
    ],
    ids=["one round", "slow cards", "two models"],
)
def test_other_rows_of_several_cards_are_refused(log, step, cells):
    rows = [f"2026/03/01 10:00:{n * step / 1000:06.3f}, {own}" for n, own in enumerate(cells)]
    with pytest.raises(InputError, match="may be of one GPU or of several"):
        log("timestamp, name, power.draw [W]", *rows)


def test_one_card_that_is_polled_without_a_pause_is_read(log):
    watts = [100 + 7 * (n // 6 % 9) for n in range(300)]
    rows = [f"2026/03/01 10:00:{n * 0.016:06.3f}, {own} W" for n, own in enumerate(watts)]
    (values,) = series(log("timestamp, power.draw [W]", *rows), "power.draw").values()
    assert [value for _, value in values[:-1]] == watts


@pytest.mark.parametrize("through", [None, "saved.pftrace", "saved.json"])
def test_the_drop_to_zero_is_drawn_but_is_in_no_table_or_count(tmp_path, merged, through):
    source = Source(FAULTS / "placing" / "telemetry-zero" / "gpu.csv", timezone="UTC")
    if through:
        tracemerge.merge([source], tmp_path / through)
        source = tmp_path / through
    report = tracemerge.merge([source], tmp_path / "out.parquet")
    for table in (
        pyarrow.parquet.read_table(tmp_path / "out.parquet"),
        tracemerge.batches([source]).read_all(),
    ):
        assert sorted(table["value"].drop_null().to_pylist()) == [60] * 3 + [300] * 3
    assert report.sources[0].events == 7  # with the slice that covers the readings
    assert tracemerge.inspect([source]).sources[0].categories == {"telemetry": 1}
    drawn = sorted([value for _, value in own] for own in merged(source).counters().values())
    assert drawn == [[60, 60, 60, 0], [300, 300, 300, 0]]


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ((FAULTS / "loss" / "smi-table" / "run" / "gpu_usage.log").read_text(), "nvidia-smi --query-gpu="),
        ("\n==============NVSMI LOG==============\n\nDriver Version   : 550.54\n", "nvidia-smi --query-gpu="),
        (
            "\n\n===== ROCm System Management Interface =====\n===== Concise Info =====\n",
            "amd-smi metric --csv",
        ),
        ("+------+\n| AMD-SMI 26.0.0    amdgpu version: 6.14.14 |\n", "amd-smi metric --csv"),
        ("GPU: 0\n    USAGE:\n        GFX_ACTIVITY: 0 %\n", "amd-smi metric --csv"),
        ("GPU  POWER  GPU_TEMP  MEM_TEMP\n  0  140 W     41 °C     35 °C\n", "amd-smi monitor --csv"),
        ("TIMESTAMP  GPU  POWER\n" + "1772359200    0  140 W   N/A  N/A\n" * 9, "amd-smi monitor --csv"),
    ],
)
def test_a_display_for_people_gets_the_command_that_records_a_log(tmp_path, text, command):
    (tmp_path / "gpu_usage.log").write_text(text)
    report = tracemerge.inspect([FAULTS / "loss" / "smi-table" / "run" / "trace.json", tmp_path])
    (reason,) = report.ignored_reasons.values()
    assert command in reason and "format=log" not in reason


def test_the_logs_of_two_machines_in_one_file_do_not_blend(log):
    rows = [f"2026/03/01 10:00:00.000, 0, GPU-{uuid}, {watts} W" for uuid, watts in (("aa", 1), ("bb", 2))]
    found = log("timestamp, index, uuid, power.draw [W]", *rows)
    assert {root_of(e.track).uuid: e.value for e in found.events if e.value} == {"GPU-aa": 1, "GPU-bb": 2}


def test_dmon(log):
    found = log(*DMON, " 20260301 10:00:00  0  250  -  97 ", "", *DMON, " 20260301 10:00:01  0  251  61  98")
    assert series(found, "pwr") == {0: [(0, 250), (1000, 251), (2000, 0)]}
    assert units(found) == {"pwr": "W", "gtemp": "°C", "sm": "%"}
    assert "whole seconds" in found.findings.notes[0]


def test_dmon_with_only_the_time_of_day(log):
    found = log("#Time gpu pwr", "#HH:MM:SS Idx W", "10:00:00 0 250", date="2026-03-01")
    assert series(found, "pwr") == {0: [(0, 250), (1000, 0)]}


def test_the_hour_that_comes_twice(log):
    rows = [f"2026/10/25 {time}.000, 0, X1, 70 W, 41" for time in ("02:59:59", "02:00:00", "02:00:01")]
    (times,) = series(log(HEADER, *rows, timezone="Europe/Oslo"), "power.draw").values()
    assert [time - times[0][0] for time, _ in times] == [0, 1000, 2000, 2001]


@pytest.mark.parametrize(("other", "unit"), [("socket_power", "°C"), ("power_usage", "%")])
def test_amd_smi_has_two_meanings_for_mem(log, other, unit):
    header = f"timestamp,gpu,{other},vcn_activity,mem"
    rows = [f'{START // SECOND + second},0,238,"[0, 0]",2{second}' for second in range(2)]
    found = log("'CTRL' + 'C' to stop watching output:", header, rows[0], "", header, rows[1], timezone="")
    assert (units(found), found.events[0].clock.name) == ({other: "W", "mem": unit}, "realtime")
    assert series(found, "mem") == {0: [(0, 20), (1000, 21), (2000, 0)]}
    assert found.findings.tallies["lists of readings by engine, not drawn"] == 2


def test_visible_devices_are_checked(log):
    with pytest.raises(InputError, match="numbers or UUIDs"):
        log(HEADER, *ROWS, visible_devices="all")
    assert "lists 7" in log(HEADER, *ROWS, visible_devices="1,7").findings.warnings[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README.txt", "\n".join([HEADER, *ROWS])),
        ("usage.md", "\n".join([HEADER, *ROWS])),
        ("host.csv", "timestamp,memory.rss,power.cpu\n1772359200,5,7\n"),
        ("pmon.txt", "# gpu  pid  type  sm  mem\n# Idx  #  C/G  %  %\n 0 41 C 5 6\n"),
    ],
)
def test_other_text_is_left_alone(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert not TelemetryReader().detect(Input(tmp_path / name))


def test_a_table_with_its_columns_mapped_stays_a_table(tmp_path):
    (tmp_path / "amd.csv").write_text("timestamp,gpu,socket_power\n1772359200,0,238\n")
    report = tracemerge.inspect([Source(tmp_path / "amd.csv", begin="timestamp", value="socket_power")])
    assert report.sources[0].format == "table"


@needs_corpus
@pytest.mark.parametrize(
    ("name", "counter", "cards", "rows", "total", "first", "last"),
    [
        ("nvidia_smi_v100_1s.csv", "memory.used", 1, 107, 85291, "2025-06-13 00:27:52.195", 106_053),
        ("nvidia_smi_v100_1s.csv", "utilization.gpu", 1, 107, 393, "2025-06-13 00:27:52.195", 106_053),
        ("nvidia_smi_a100_fast.csv.xz", "power.draw", 1, 3314, 681695.56, "2023-08-24 22:19:24.420", 51_803),
        (
            "nvidia_smi_4gpu_no_index_excerpt.csv",
            "temperature.gpu",
            4,
            5,
            123,
            "2024-01-16 14:44:16.977",
            118,
        ),
        ("nvidia_smi_dmon_excerpt.txt", "fb", 1, 6, 872, "2024-01-04 13:54:35", 5000),
        ("amd_smi_metric_excerpt.csv", "socket_power", 8, 14, 3377, "2026-08-12 16:57:32", 1000),
    ],
)
def test_real_logs(merged, name, counter, cards, rows, total, first, last):
    trace = merged(Source(CORPUS / "telemetry" / name, timezone="UTC"))
    own = [values for path, values in trace.counters().items() if path[-1] == counter]
    readings = sorted(reading for values in own for reading in values[:-1])
    assert (len(own), len(readings), sum(value for _, value in readings)) == (
        cards,
        rows,
        pytest.approx(total),
    )
    start = round(datetime.fromisoformat(f"{first}Z").timestamp() * 1000) * MS
    assert (readings[0][0], readings[-1][0]) == (start, start + last * MS)
    assert (trace.report.sources[0].skipped, trace.problems()) == (0, {})


def test_a_selection_counts_no_drop_to_zero_as_left_out(tmp_path):
    source = Source(FAULTS / "placing" / "telemetry-zero" / "gpu.csv", timezone="UTC")
    report = tracemerge.merge(
        [source], tmp_path / "out.pftrace", select=tracemerge.Selection(only="Telemetry")
    )
    assert (report.sources[0].events, report.sources[0].filtered) == (7, 6)
