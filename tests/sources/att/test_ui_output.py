"""What the reader records from a decoded folder, before any alignment."""

import gzip
import json
import re
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import att
from support.reading import read
from tracemerge.sources import Input
from tracemerge.sources.att import AttReader
from tracemerge.timeline import InputError, Kind

WAVE_FILE = "se0_sm0_sl0_wv0.json"
FIRST = next(wave for wave in att.waves() if wave.traced)


def read_folder(folder, **options):
    return read(AttReader(), folder / "filenames.json", **options)


def of(result, category):
    return [event for event in result.events if event.category == category]


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    att.write_json(path, document)


def place(track):
    return (*place(track.parent), track.name) if hasattr(track, "parent") else ()


def test_every_wave_has_its_place_kernel_and_totals(folder):
    result = read_folder(folder)
    found = {
        (*(e.args[key] for key in ("se", "cu", "simd", "slot")), e.begin, e.end): e
        for e in of(result, "wave")
    }
    assert sorted(found) == sorted(wave[:6] for wave in att.waves())
    for wave in att.waves():
        event = found[wave[:6]]
        assert event.name == att.KERNEL
        stall, idle = (sum(row[column] for row in wave.instructions) for column in (2, 5))
        totals = [event.args.get(f"{key}_cycles") for key in ("busy", "stall", "idle")]
        assert totals == ([4 * len(att.PROGRAM), stall, idle] if wave.traced else [None] * 3)
    assert place(found[FIRST[:6]].track) == (
        "Thread trace",
        "SE 0 (traced)",
        "CU 1 (traced)",
        "SIMD 0 slot 0",
    )
    assert not (result.findings.warnings or result.findings.skipped)


def test_states_run_back_to_back_through_their_wave(folder):
    states = [
        e
        for e in of(read_folder(folder), "state")
        if place(e.track)[1::2] == ("SE 0 (traced)", "SIMD 0 slot 0 states")
    ]
    states = states[: len(FIRST.states)]
    names = {1: "IDLE", 2: "EXEC", 3: "WAIT", 4: "STALL"}
    assert [(e.name, e.end - e.begin) for e in states] == [(names[kind], size) for kind, size in FIRST.states]
    assert [e.begin for e in states] == [FIRST.begin, *(e.end for e in states[:-1])]


def test_resident_waves_are_counted_per_engine(folder):
    samples = [e for e in read_folder(folder).events if place(e.track)[1:] == ("SE 2", "Resident waves")]
    own = [wave for wave in att.waves() if wave.engine == 2]
    times = sorted({time for wave in own for time in (wave.begin, wave.end)})
    assert [(e.begin, e.value) for e in samples] == [
        (t, sum(w.begin <= t < w.end for w in own)) for t in times
    ]


def test_counters_are_named_by_bank_and_a_value_with_no_name_is_kept(folder):
    counters = [e for e in read_folder(folder).events if e.kind == Kind.COUNTER and len(place(e.track)) == 4]
    series = {
        name: [e.value for e in counters if e.track.name == name] for name in {e.track.name for e in counters}
    }
    assert series["SQ_BUSY_CU_CYCLES"] == [500, 502, 504, 0]
    assert series["SQ_INSTS_LDS"] == [0, 0, 0]
    assert series["SQ_WAVES"] == [501, 503, 505, 0]
    assert set(series) == {*att.COUNTERS, "Counter 5", "Counter 7"}


def test_no_counter_keeps_its_value_after_the_trace(folder):
    def lose_last_end(document):
        document["2"].remove(max(document["2"]))

    edit(folder / "occupancy.json", lose_last_end)
    counters = sorted(
        (e for e in read_folder(folder).events if e.kind == Kind.COUNTER), key=lambda e: e.begin
    )
    last = {e.track: e for e in counters}
    assert len(last) == 10 and not any(e.value for e in last.values())
    assert {e.category for e in last.values() if e.track.name == "SQ_WAVES"} == {"tracemerge.no_reading"}
    busy = [e.begin for e in counters if e.track.name == "SQ_BUSY_CU_CYCLES"]
    assert [time - busy[0] for time in busy] == [0, 1200, 2400, 3600]


def test_an_overlapping_instruction_is_clipped_and_keeps_its_true_duration(folder):
    t = FIRST.begin
    rows = [[t + 10, 6, 2, 30, 1], [t + 14, 6, 0, 1, 2], [t + 14, 2, 0, 1, 0], [t + 50, 11, 0, 10**6, 10]]
    edit(folder / WAVE_FILE, lambda document: document["wave"].update(instructions=rows))
    found = of(read_folder(folder), "instruction")[:4]
    assert [(e.begin - t, e.end - t) for e in found] == [(10, 14), (14, 14), (14, 15), (50, FIRST.end - t)]
    assert [(e.args["duration_cycles"], e.args["idle_cycles"]) for e in found] == [
        (30, 10),
        (1, 0),
        (1, 0),
        (10**6, 10),
    ]
    assert [e.name for e in found] == [att.PROGRAM[0][0], att.PROGRAM[1][0], "SALU", "s_endpgm"]
    assert found[0].args["source"] == "saxpy.hip:3" and "source" not in found[2].args


@pytest.mark.parametrize(
    ("detail", "shown"), [("waves", set()), ("states", {"state"}), ("instructions", {"state", "instruction"})]
)
def test_detail_leaves_out_and_counts(folder, detail, shown):
    result = read_folder(folder, detail=detail)
    assert {e.category for e in result.events if e.kind != Kind.COUNTER} == {"wave", *shown}
    assert (
        len(of(result, "instruction")) + result.findings.tallies["instructions left out by `detail`"] == 160
    )
    assert sum(e.args.get("instructions", 0) for e in of(result, "wave")) == 160
    assert not result.findings.warnings


@pytest.mark.parametrize(("room", "detail"), [(500, "states"), (100, "waves")])
def test_by_default_detail_gives_way_to_the_ui_and_says_so(folder, monkeypatch, room, detail):
    monkeypatch.setattr("tracemerge.sources.att.capture.MAX_SLICES", room)
    result = read_folder(folder)
    assert not of(result, "instruction") and bool(of(result, "state")) == (detail == "states")
    assert f"detail is `{detail}`" in result.findings.warnings[0]
    assert len(of(read_folder(folder, detail="instructions"), "instruction")) == 160


def test_waves_cut_off_by_the_trace_are_marked_and_get_no_made_up_end(folder):
    rows = [[100, 0, 0, 0, 0, 0], [200, 0, 0, 0, 1, 1], [300, 0, 0, 0, 1, 1], [400, 0, 0, 0, 0, 1]]
    edit(folder / "occupancy.json", lambda document: document.update({"2": rows}))
    result = read_folder(folder)
    found = [(e.kind, e.begin, e.end) for e in of(result, "wave") if e.args["se"] == 2]
    assert found == [(Kind.INSTANT, 100, 100), (Kind.UNFINISHED, 200, 200), (Kind.SLICE, 300, 400)]
    assert [e.value for e in result.events if place(e.track)[1:] == ("SE 2", "Resident waves")] == [1, 1, 0]
    assert [e.begin for e in result.named("waves incomplete")] == [400]
    assert result.findings.lost is None and "incomplete on SE 2" in result.findings.warnings[0]


def test_the_later_layout(folder):
    def occupancy(document):
        document["2"] = [[*row, 0, 0, 1, 7, 0] for row in document["2"]]
        time = document["2"][0][0]
        launch = {"kind": "dispatch", "time": time - 8, "vgprs": 24, "entry_point": {"address": 5632}}
        document["events"] = {"2": [launch, {"kind": "event", "time": time + 8, "type": 6}, {}], "1": None}

    edit(folder / "occupancy.json", occupancy)
    edit(folder / "filenames.json", lambda document: document.update(gfxip=12))
    att.write_json(folder / "other_simd_se0_0.json", {"wgp": 129, "instructions": [[FIRST.begin, 6, 3]]})
    att.write_json(folder / "shaderdata_0_0.json", {"records": [[FIRST.begin, 2**64 - 1, 1, 0, 0, 1]]})
    for path in folder.iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()), indent=2))
    result = read_folder(folder)
    assert Counter(e.args.get("workgroup") for e in of(result, "wave")) == {None: 32, 7: 16}
    assert result.named("dispatch")[0].args == {"vgprs": 24, "entry_point": {"address": 5632}}
    assert result.named("packet loss")[0].category == "tracemerge.loss"
    (other,), (data,) = of(result, "other SIMD"), of(result, "shader data")
    assert (other.name, other.end - other.begin, place(other.track)[2]) == ("VMEM", 6, "SA 1 WGP 1")
    assert data.args == {"value": 2**64 - 1, "flags": 1}
    assert result.findings.skipped == {"malformed row": 1}


def test_null_stands_for_empty(folder):
    for path in folder.glob("se*_wv*.json"):
        path.unlink()
    edit(folder / "filenames.json", lambda document: document.update(wave_filenames=None, counter_names=None))
    edit(folder / "code.json", lambda document: document.update(code=None))
    result = read_folder(folder)
    assert {e.name for e in of(result, "wave")} == {"kernel at 3:0x1600"}
    assert any("--att-target-cu" in note for note in result.findings.notes)
    assert not (result.findings.skipped or result.findings.damaged)


@pytest.mark.parametrize("entry", ["3 / 0x1700", "_Z5saxpyPKfPff"])
def test_a_kernel_is_named_by_its_nearest_label_demangled(folder, entry):
    edit(folder / "occupancy.json", lambda document: document["dispatches"].update({"1": entry}))
    assert {e.name for e in of(read_folder(folder), "wave")} == {"saxpy"}


def test_compressed_and_utf16_files_read_the_same(folder):
    expected = read_folder(folder).events
    for path in folder.glob("[oc]*.json"):
        path.with_suffix(".json.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    (folder / WAVE_FILE).write_text((folder / WAVE_FILE).read_text(), encoding="utf-16")
    assert read_folder(folder).events == expected


def test_missing_and_stray_files_are_reported(folder):
    (folder / WAVE_FILE).rename(folder / "se0_sm0_sl0_wv9.json")
    (folder / "occupancy.json").unlink()
    result = read_folder(folder)
    assert len(of(result, "wave")) == 15
    assert result.findings.skipped == {
        "wave file that is missing": 1,
        "wave file that filenames.json does not list": 1,
    }
    assert result.findings.warnings == ["occupancy.json is missing"]


@pytest.mark.parametrize("long_from", [0, 10**6])
def test_a_bad_row_costs_only_itself_in_long_and_short_lists(folder, monkeypatch, long_from):
    expected = of(read_folder(folder), "instruction")[10:]
    monkeypatch.setattr("tracemerge.sources.att.ui_output._CSV_FROM_BYTES", long_from)

    def spoil(document):
        rows = document["wave"]["instructions"]
        rows[1][0], rows[2][3], rows[3] = "soon", -4, [1]

    edit(folder / WAVE_FILE, spoil)
    result = read_folder(folder)
    assert len(of(result, "instruction")) == 157
    assert of(result, "instruction")[7:] == expected
    assert result.findings.skipped == {"malformed row": 2, "record with an impossible number": 1}


def test_a_cut_wave_file_keeps_every_whole_row(folder):
    text = (folder / WAVE_FILE).read_text()
    start = text.index('"instructions"')
    for size in range(start, text.index('"simd"'), 23):
        (folder / WAVE_FILE).write_text(text[:size])
        result = read_folder(folder)
        assert len(of(result, "instruction")) == 150 + len(re.findall(r"\d\]", text[start:size]))
        assert len(of(result, "wave")) == 48 and WAVE_FILE in result.findings.warnings[0]


def test_a_listing_cut_within_a_text_keeps_the_lines_before(folder):
    text = (folder / "code.json").read_text()
    (folder / "code.json").write_text(text[: text.index("a[0:3] cbsz") + 8])
    names = [e.name for e in of(read_folder(folder), "instruction")[:7]]
    assert names == [*(row[0] for row in att.PROGRAM[:6]), "VALU"]


def test_an_empty_index_loses_no_wave(folder):
    (folder / "filenames.json").write_bytes(b"")
    assert AttReader().detect(Input(folder / "filenames.json"))
    assert len(of(read_folder(folder), "instruction")) == 160


def test_a_folder_of_pc_samples_is_no_thread_trace(folder):
    edit(folder / "filenames.json", lambda document: document.update(thread_trace=False))
    assert not AttReader().detect(Input(folder / "filenames.json"))


def test_a_rate_in_megahertz_is_refused(folder):
    with pytest.raises(InputError, match="cycles per second"):
        read_folder(folder, hz=2200)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_cut_or_mutation_gives_a_result(folder, data):
    names = [
        "filenames.json",
        "code.json",
        "occupancy.json",
        "realtime.json",
        "se0_perfcounter.json",
        WAVE_FILE,
    ]
    path = folder / data.draw(st.sampled_from(names))
    original = path.read_bytes()
    at = data.draw(st.integers(0, len(original)))
    patch = data.draw(
        st.binary(max_size=3) | st.sampled_from([b"-", b"9" * 17, b"9" * 30, b"],[", b".5", b"null"])
    )
    path.write_bytes(original[:at] + (patch + original[at + 1 :]) * data.draw(st.booleans()))
    try:
        assert len(of(read_folder(folder), "wave")) >= 16
    finally:
        path.write_bytes(original)
