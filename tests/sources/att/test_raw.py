"""Raw traces, through a stand-in for AMD's decoder that replays records."""

import shutil
import struct
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import att
from support.data import FIXTURES
from support.reading import read
from tracemerge.sources import Input
from tracemerge.sources.att import AttReader
from tracemerge.sources.att.program import disassemblers
from tracemerge.timeline import InputError

RUN = FIXTURES / "att"
TRACES = [RUN / "host" / att.raw_name(engine) for engine in att.ENGINES]
STATISTICS = RUN / f"stats_{att.FOLDER}.csv"
TEXTS = [row[0] for row in att.PROGRAM]
CATEGORIES = ["SMEM", "VALU", "IMMED", "FLAT", "FLAT", "IMMED", "VALU", "VALU", "FLAT", "MESSAGE"]
LOAD_BASE = 0x7F08_1DC6_A000


def of(result, category):
    return [event for event in result.events if event.category == category]


def names(result, category="instruction"):
    return [event.name for event in of(result, category)]


def write(folder, *recordings):
    paths = [folder / att.raw_name(engine) for engine in range(len(recordings))]
    for path, recording in zip(paths, recordings, strict=True):
        path.write_bytes(recording)
    return paths


def test_both_routes_give_the_same_events(stand_in):
    raw, decoded = (
        read(AttReader(), *TRACES, STATISTICS),
        read(AttReader(), RUN / att.FOLDER / "filenames.json"),
    )

    def comparable(result):
        # A raw trace does not name its counters, or what a wait waited for.
        for event in result.events:
            event.args.pop("waits_for", None)
        return [
            e._replace(track=e.track.parent) if not e.name else e for e in result.events if e.name or e.value
        ]

    assert comparable(raw) == comparable(decoded)
    assert names(raw) == TEXTS * 16
    assert not (raw.findings.warnings or raw.findings.skipped)


def test_without_code_all_timings_stay_and_names_are_categories(stand_in):
    bare, full = read(AttReader(), *TRACES), read(AttReader(), *TRACES, STATISTICS)
    assert names(bare) == CATEGORIES * 16
    assert [event[2:4] for event in bare.events] == [event[2:4] for event in full.events]
    assert not bare.findings.warnings and "stats CSV" in bare.findings.notes[0]


@pytest.mark.parametrize("others", [[att.recording(1)], []], ids=["from another engine", "from the symbols"])
def test_the_load_address_is_found_when_an_engine_gives_addresses_in_memory(stand_in, tmp_path, others):
    result = read(AttReader(), *write(tmp_path, att.recording(0, 0, LOAD_BASE), *others), STATISTICS)
    assert names(result) == TEXTS * 8 * (1 + len(others))
    assert set(names(result, "wave")) == {att.KERNEL}
    assert [e.args["address"] for e in of(result, "instruction")[:10]] == att.ADDRESSES
    assert not result.findings.warnings


def test_code_that_fits_only_at_the_entry_is_not_taken_for_the_kernel(stand_in, tmp_path):
    other = tmp_path / STATISTICS.name
    other.write_text("".join(STATISTICS.read_text().splitlines(keepends=True)[:5]))
    result = read(AttReader(), *write(tmp_path, att.recording(0, 0, LOAD_BASE)), other)
    assert names(result) == CATEGORIES * 8 and att.KERNEL not in names(result, "wave")
    assert "could not be matched" in read(AttReader(), *TRACES, other).findings.warnings[0]


@pytest.fixture
def code_object(tmp_path):
    assembler = shutil.which("llvm-mc")
    if not (assembler and shutil.which("llvm-objdump")):
        pytest.skip("needs LLVM's assembler and disassembler")
    source = tmp_path / "saxpy.s"
    head = [".text", f".skip {att.ENTRY}", ".type _Z5saxpyPf,@function", "_Z5saxpyPf:"]
    source.write_text("\n".join([*head, *TEXTS, ""]))
    command = [
        assembler,
        "-triple=amdgcn-amd-amdhsa",
        "-mcpu=gfx90a",
        "-filetype=obj",
        "-g",
        source,
        "-o",
        "-",
    ]
    return subprocess.run(command, capture_output=True, check=True).stdout


@pytest.mark.parametrize("name", ["4100_gfx90a_code_object_id_3.out", "kernels_3.co", "saxpy.hsaco"])
def test_a_code_object_gives_text_source_lines_and_the_kernel_name(stand_in, tmp_path, code_object, name):
    (tmp_path / name).write_bytes(code_object)
    assert AttReader().detect(Input(tmp_path / name))
    result = read(AttReader(), TRACES[0], tmp_path / name)
    assert names(result) == TEXTS * 8
    assert set(names(result, "wave")) == {"saxpy(float*)"}
    assert of(result, "instruction")[1].args["source"].endswith("saxpy.s:6")


def test_only_the_runs_own_code_objects_are_taken_from_beside_the_trace(stand_in, tmp_path, code_object):
    traces = write(tmp_path, att.recording(0))
    (tmp_path / "4200_gfx90a_code_object_id_3.out").write_bytes(code_object)
    assert names(read(AttReader(), *traces)) == CATEGORIES * 8
    (tmp_path / "4100_gfx90a_code_object_id_3.out").write_bytes(code_object)
    assert names(read(AttReader(), *traces)) == TEXTS * 8


def test_a_code_object_that_no_disassembler_reads_costs_only_the_names(stand_in, tmp_path):
    broken = tmp_path / "code_object_id_3.out"
    broken.write_bytes(b"\x7fELF" + bytes(14) + b"\xe0\0")
    result = read(AttReader(), TRACES[0], broken)
    assert names(result) == CATEGORIES * 8 and "llvm-objdump" in result.findings.warnings[0]


def test_notices_become_marks_and_warnings(stand_in, tmp_path):
    lost, incomplete = (att.records(att.INFO, "<i", [[code], [99]]) for code in (1, 3))
    result = read(AttReader(), *write(tmp_path, att.recording(0) + lost, att.recording(1) + incomplete))
    first, second = ([row[0] for row in att.occupancy(engine)] for engine in (0, 1))
    marks = [(e.name, e.begin, e.end) for e in of(result, "tracemerge.loss")]
    assert marks == [
        ("data lost somewhere in here", first[0], first[-1]),
        ("waves incomplete", second[-1], second[-1]),
    ]
    assert [
        "lost on SE 0" in result.findings.warnings[0],
        "incomplete on SE 1" in result.findings.warnings[1],
    ] == [True, True]
    assert result.findings.lost is None


@pytest.mark.parametrize(
    ("fault", "words"), [(att.CRASH, "crashed"), (att.FAIL, "invalid data"), (att.HANG, "no progress")]
)
def test_a_fault_in_the_library_costs_only_the_rest_of_one_file(
    stand_in, tmp_path, monkeypatch, fault, words
):
    if fault == att.HANG:
        monkeypatch.setattr("tracemerge.sources.att.decoder.PATIENCE_SECONDS", 2)
    wave = att.wave_record(1, 0, 0, 10, 30, [], [[10, 6, 0, 4, 0, 0]])
    result = read(
        AttReader(), *write(tmp_path, wave + att.record(fault) + att.recording(0), att.recording(1))
    )
    assert len(of(result, "wave")) == 1 + 16 and len(of(result, "instruction")) == 1 + 80
    assert result.findings.damaged
    assert words in result.findings.warnings[0] and att.raw_name(0) in result.findings.warnings[0]


@pytest.mark.parametrize("version", ["before", "after"])
def test_later_records(stand_ins, monkeypatch, tmp_path, version):
    monkeypatch.setenv("ROCPROF_TRACE_DECODER_LIB", str(stand_ins / version / "lib"))
    t = att.occupancy(0)[0][0]
    more = [
        att.record(att.GENERATION, 11),
        att.record(att.FREQUENCY, 1, struct.pack("<Q", 50_000_000)),
        att.records(att.OTHER_SIMD, "<QqHBB12x", [[32, t, 6, 130, 3], [32, t + 9, 2, 130, 5]]),
        att.records(att.SHADER_DATA, "<qQ4B4x", [[t, 77, 1, 0, 0, 1]]),
        att.records(att.EVENT, "<QqiBBHQQ", [[40, t + 5, 5, 1, 2, 0, 9, 64]]),
        att.records(
            att.LAUNCH, "<QqBBHi6I4Q", [[80, t - 8, 1, 2, 4, 0, 24, 16, 512, 64, 1, 1, 0, 0, att.ENTRY, 3]]
        ),
        att.record(55, 1, b"a type of the future"),
    ]
    result = read(AttReader(), *write(tmp_path, att.recording(0) + b"".join(more)))
    others = [(e.name, e.begin - t, e.end - t, e.track.parent.name) for e in of(result, "other SIMD")]
    assert others == [("VMEM", 0, 6, "SA 1 WGP 2"), ("LDS", 9, 11, "SA 1 WGP 2")]
    assert of(result, "shader data")[0].args == {"value": 77, "flags": 1}
    assert of(result, "wave")[0].clock.hz == att.GHZ * 10**9 // 2
    events = [
        (e.name, e.begin - t, e.args.get("payload"), e.args.get("lds_size")) for e in of(result, "event")
    ]
    assert events == [("cache flush", 5, 9, None), ("dispatch", -8, None, 512)] * (version == "after")


def test_without_the_library_the_error_says_where_to_get_it(no_decoder):
    with pytest.raises(
        InputError, match=r"github\.com/ROCm/rocprof-trace-decoder.*ui_output folder needs no"
    ):
        read(AttReader(), *TRACES)


@pytest.mark.parametrize(
    ("variable", "part"), [("ROCM_PATH", ""), ("ROCM_HOME", ""), ("LD_LIBRARY_PATH", "lib")]
)
def test_the_library_is_found_where_rocm_puts_it(no_decoder, stand_ins, monkeypatch, variable, part):
    monkeypatch.setenv(variable, str(stand_ins / "before" / part))
    assert len(of(read(AttReader(), TRACES[2]), "wave")) == 16


@pytest.mark.parametrize(
    ("path", "words"), [(STATISTICS, "cannot be loaded"), (RUN / "none", "is not there")]
)
def test_a_wrong_library_is_named(monkeypatch, path, words):
    monkeypatch.setenv("ROCPROF_TRACE_DECODER_LIB", str(path))
    with pytest.raises(InputError, match=words):
        read(AttReader(), *TRACES)


def test_an_empty_trace_says_that_no_wave_ran(stand_in, tmp_path):
    result = read(AttReader(), *write(tmp_path, b""))
    assert not result.events and "no wave ran" in result.findings.warnings[0]


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_cut_or_mutation_spares_the_other_engine(stand_in, tmp_path, data):
    original = TRACES[0].read_bytes()
    at = data.draw(st.integers(0, len(original)))
    rest = (data.draw(st.binary(min_size=2, max_size=2)) + original[at + 2 :]) * data.draw(st.booleans())
    result = read(AttReader(), *write(tmp_path, original[:at] + rest, TRACES[1].read_bytes()), STATISTICS)
    assert sum(event.args["se"] == 1 for event in of(result, "wave")) == 16


def test_nothing_is_taken_from_the_current_folder(no_decoder, stand_ins, monkeypatch, tmp_path):
    shutil.copytree(stand_ins / "before", tmp_path / "_rocm_sdk_core")
    for name in ("llvm-objdump", "llvm-objdump-99"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setattr("tracemerge.sources.att.decoder._PACKAGES", ("_rocm_sdk_core",))
    monkeypatch.setenv("LD_LIBRARY_PATH", "_rocm_sdk_core/lib")
    monkeypatch.setenv("PATH", ".")
    monkeypatch.syspath_prepend(tmp_path)
    assert read(AttReader(), TRACES[0]).events
    monkeypatch.chdir(tmp_path)
    assert disassemblers() == []
    with pytest.raises(InputError, match="needs AMD's decoder"):
        read(AttReader(), TRACES[0])
