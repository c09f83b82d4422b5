"""Traces of real GPUs, against rocprofv3's own statistics and figures that came with the files."""

import csv
import json
import os

import pytest

from support import att
from support.data import CORPUS, needs_corpus
from support.reading import read
from tracemerge.sources.att import AttReader

pytestmark = needs_corpus
# The expected figures are those of version 0.1.6. Others divide the same cycles a little differently.
needs_decoder = pytest.mark.skipif(
    "ROCPROF_TRACE_DECODER_LIB" not in os.environ, reason="needs AMD's decoder"
)

DATA = CORPUS / "att"
RUN = DATA / "gfx950_wave_32se"
STATISTICS = RUN / "stats_ui_output_agent_32617_dispatch_3.csv"
KERNEL = (1248672525422060, 1248672525425860)
PER_ADDRESS = """
    select extract_arg(arg_set_id, 'debug.address') as address, name, count(*),
      sum(extract_arg(arg_set_id, 'debug.duration_cycles')),
      sum(extract_arg(arg_set_id, 'debug.stall_cycles')), sum(extract_arg(arg_set_id, 'debug.idle_cycles'))
    from slice where category = 'instruction' group by address order by address
"""


@pytest.mark.parametrize(
    ("folder", "waves", "states", "totals"),
    [
        ("gfx950_flydsl_pa/ui_output_agent_32435_dispatch_197", 36, 441, [1576, 19088, 11820, 1220]),
        (
            "gfx950_hipkittens/ui_output_agent_26423_dispatch_1",
            256,
            112552,
            [255488, 3350520, 2370164, 307700],
        ),
        ("gfx950_hipkittens/ui_output_agent_26423_dispatch_6", 32, 256, [2464, 27000, 14320, 10488]),
        ("gfx950_wave_32se/ui_output_agent_32617_dispatch_3", 256, 2122, [3552, 69288, 53320, 17412]),
    ],
)
def test_totals_equal_rocprofv3s_own(merged, folder, waves, states, totals):
    trace = merged(DATA / folder)
    found = trace.query(PER_ADDRESS)
    code = json.loads((DATA / folder / "code.json").read_text())["code"]
    assert found == [(row[5], row[0], *row[6:10]) for row in code if row[6]]
    assert [sum(column) for column in list(zip(*found, strict=True))[2:]] == totals
    counts = dict(trace.query("select category, count(*) from slice where dur >= 0 group by category"))
    assert counts == {"wave": waves, "state": states, "instruction": totals[0]}
    shown = trace.slices("category = 'wave'")
    sums = [sum(wave.args.get(f"{key}_cycles", 0) for wave in shown) for key in ("busy", "stall", "idle")]
    assert sums == [totals[1] - totals[2], *totals[2:]]
    assert not trace.problems()


@pytest.mark.parametrize("inputs", [[RUN], pytest.param([RUN / "node0", STATISTICS], marks=needs_decoder)])
def test_the_waves_of_32_engines_lie_inside_their_kernel(merged, inputs):
    trace = merged(*inputs, strict=True)
    (kernel,) = trace.slices(f"ts = {KERNEL[0]} and category = 'KERNEL_DISPATCH'")
    waves = trace.slices("category = 'wave'")
    assert len(waves) == 256 and len({wave.args["se"] for wave in waves}) == 32
    assert all(KERNEL[0] <= wave.ts < wave.end <= KERNEL[1] for wave in waves)
    assert {(wave.name, wave.path[0]) for wave in waves} == {(kernel.name, kernel.path[0])}
    (report,) = [source for source in trace.report.sources if source.format == "att"]
    assert report.placement == "inferred" and report.error_ns <= 1200
    with STATISTICS.open() as file:
        rows = [(int(row[1]), row[2], *map(int, row[3:7])) for row in list(csv.reader(file))[1:]]
    assert trace.query(PER_ADDRESS) == [row for row in rows if row[2]]


def replayed(sample, folder):
    """What AMD's decoder made of the sample, as recordings for the stand-in."""
    for engine, found in json.loads((sample / "decoded_0.1.6.json").read_text())["se"].items():
        waves = [
            [wave[key] for key in ("cu", "simd", "slot", "begin", "end", "timeline", "instructions")]
            for wave in found["waves"]
        ]
        data = att.record(att.GENERATION, found["gfxip"]) + b"".join(att.wave_record(*wave) for wave in waves)
        data += att.occupancy_record(found["occupancy"]) + att.records(
            att.REALTIME, "<qQ8x", found["realtime"]
        )
        (folder / att.raw_name(engine)).write_bytes(data)
    return folder


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=needs_decoder)])
@pytest.mark.parametrize("name", ["gfx1100_tinygrad_gemm", "gfx1200_tinygrad_gemm", "gfx1200_tinygrad_sync"])
def test_radeon_traces_fit_the_kernel_that_their_runtime_timed(merged, request, tmp_path, name, real):
    sample = DATA / name
    if not real:
        request.getfixturevalue("stand_in")
    traces = sorted((sample if real else replayed(sample, tmp_path)).glob("*.att"))
    engines = json.loads((sample / "decoded_0.1.6.json").read_text())["se"].values()
    expected = [
        (row[0], row[2], row[3]) for se in engines for wave in se["waves"] for row in wave["instructions"]
    ]
    events = read(AttReader(), *traces).events
    found = [
        (e.begin, e.args["stall_cycles"], e.args["duration_cycles"])
        for e in events
        if e.category == "instruction"
    ]
    assert sorted(found) == sorted(expected)

    meta = json.loads((sample / "meta.json").read_text())
    begin, end = (10 * int(meta[f"kernel_{edge}_gpu_us"].replace(".", "")) for edge in ("start", "end"))
    rows = [["KERNEL_DISPATCH", "Agent 1", "k", number, begin, end] for number in (1, att.DISPATCH)]
    att.write_csv(
        tmp_path / "kernel_trace.csv",
        "Kind Agent_Id Kernel_Name Dispatch_Id Start_Timestamp End_Timestamp",
        rows,
    )
    trace = merged(*traces, tmp_path / "kernel_trace.csv", jobs=1, strict=True)
    waves = trace.slices("category = 'wave'")
    assert len(waves) == sum(len(se["occupancy"]) for se in engines) // 2
    assert all(begin <= wave.ts < wave.end <= end for wave in waves)
