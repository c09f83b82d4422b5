import csv
import json
from collections import Counter

import pyarrow as pa
import pytest

import tracemerge
from support import nsys
from support.command import error_line, run
from support.data import CORPUS, FIXTURES, needs_corpus
from support.jobs import ALL_REDUCE, MS, SECOND, US, Job, wall
from support.summaries import rows, write_trace
from tracemerge import Selection
from tracemerge.timeline.store import spill

LATE = [2, 0, 3, 1, 1, 2, 0, 3]


def summarise(inputs, **settings):
    return tracemerge.summary(inputs, jobs=1, **settings)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """In step `i`, rank `LATE[i]` computes for `10 + i` ms longer before the first of three all-reduces."""
    job = Job(1, 4)
    for step, late in enumerate(LATE):
        job.compute([late], (10 + step) * MS)
        job.train(1, compute=2 * MS)
    clocks = {0: wall(), 1: wall(3 * MS), 2: wall(-2 * SECOND), 3: wall(40 * MS, ppm=30)}
    folder = job.write(tmp_path_factory.mktemp("job"), clocks, hosts="abcd")
    begins = [[k.begin for k in kernels if k.name == ALL_REDUCE] for kernels in job._kernels]
    return folder, [[max(starts) - start for start in starts] for starts in zip(*begins, strict=True)]


def test_waits_are_the_true_ones_whatever_the_clocks(job):
    folder, waits = job
    summary = summarise(folder)
    collectives = summary.collectives.to_pylist()
    assert [each["wait_ns"] for each in collectives] == pytest.approx(list(map(sum, waits)), abs=60 * US)
    assert [(each["step"], each["last_rank"]) for each in collectives[::3]] == list(enumerate(LATE))
    assert {(each["kind"], each["members"]) for each in collectives} == {("all_reduce", 4)}
    by_rank = pytest.approx([sum(own) for own in zip(*waits, strict=True)], abs=500 * US)
    for table in (summary.ranks, summary.devices):
        assert table["wait_ns"].to_pylist() == by_rank
    steps = summary.steps.to_pylist()
    assert [
        max(steps[4 * i : 4 * i + 4], key=lambda s: s["caused_wait_ns"])["rank"] for i in range(8)
    ] == LATE
    true_waits = [sum(own[rank] for own in waits[3 * i : 3 * i + 3]) for i in range(8) for rank in range(4)]
    assert [step["wait_ns"] for step in steps] == pytest.approx(true_waits, abs=60 * US)


def test_times_are_those_of_the_merged_trace(job):
    events = pa.Table.from_batches(tracemerge.batches(job[0], jobs=1)).to_pylist()
    starts = sorted(event["ts"] for event in events if event["name"] == ALL_REDUCE)
    assert summarise(job[0]).collectives["ts"].to_pylist() == starts[::4]


def test_a_selected_rank_still_learns_whom_it_waited_for(job):
    folder, waits = job
    summary = summarise(folder, select=Selection(only="rank 0"))
    # Its own waits, or everyone's where it came last itself.
    last = summary.collectives["last_rank"].to_pylist()
    counted = [sum(own) if rank == 0 else own[0] for rank, own in zip(last, waits, strict=True)]
    assert summary.collectives["wait_ns"].to_pylist() == pytest.approx(counted, abs=60 * US)
    assert summary.collectives["last_rank"].to_pylist()[::3] == LATE
    assert rows(summary, "ranks", "rank", "collectives") == [(0, 24), (1, 0), (2, 0), (3, 0)]
    assert summary.ranks["wait_ns"].to_pylist()[1:] == [None] * 3 and not summary.notes
    assert set(rows(summary, "devices", "rank")) == set(rows(summary, "steps", "rank")) == {(0,)}


def test_a_selected_rank_is_still_blamed_for_the_waits_of_the_others(job):
    folder, waits = job
    summary = summarise(folder, select=Selection(rank=2))
    caused = {row["rank"]: row["caused_wait_ns"] for row in summary.ranks.to_pylist()}
    assert caused[2] == pytest.approx(sum(sum(own) for own in waits if own[2] == 0), abs=500 * US)
    assert "was for rank 2" in run("summary", folder, "--rank", "2", "-j1").stdout


def test_leaving_out_detail_changes_no_wait(job):
    whole, fitted = summarise(job[0]), summarise(job[0], select=Selection(fit=3))
    assert all(fitted[name] == whole[name] for name in ("collectives", "ranks", "steps", "devices"))
    assert not len(fitted.kernels)


def test_ranks_of_different_runs_have_no_waits_and_say_so(tmp_path):
    for seed in (0, 1):
        Job(seed, 2, start=(1 + 9 * seed) * SECOND).train().write(tmp_path, {seed: wall()}, hosts="ab")
    summary = summarise(tmp_path)
    assert not len(summary.collectives)
    assert "waiting is unknown" in summary.notes[0]
    assert {wait for name in ("ranks", "steps", "devices") for wait in rows(summary, name, "wait_ns")} == {
        (None,)
    }


WORK = [
    ("kernel", "gemm", 7, 0, 100),
    ("kernel", "relu", 8, 50, 70),  # beside the first
    ("kernel", ALL_REDUCE, 9, 100, 100),  # hidden until 120
    ("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 10, 190, 40),  # hidden until 200
    ("gpu_user_annotation", "forward", 7, 0, 500),
    ("kernel", "gemm", 7, 300, 50),
]
TIMES = ("span_ns", "busy_ns", "compute_ns", "communication_ns", "copy_ns", "idle_ns")


@pytest.mark.parametrize("block_rows", [2, spill.BLOCK_ROWS])
def test_each_moment_of_a_device_counts_once(tmp_path, monkeypatch, block_rows):
    monkeypatch.setattr(spill, "BLOCK_ROWS", block_rows)
    summary = summarise(write_trace(tmp_path / "a.json", WORK))
    assert rows(summary, "devices", *TIMES) == [tuple(time * US for time in (350, 280, 170, 80, 30, 70))]
    assert rows(summary, "kernels", "name", "kind", "count", "total_ns", "min_ns", "max_ns") == [
        ("gemm", "compute", 2, 150 * US, 50 * US, 100 * US),
        (ALL_REDUCE, "communication", 1, 100 * US, 100 * US, 100 * US),
        ("relu", "compute", 1, 70 * US, 70 * US, 70 * US),
        ("Memcpy HtoD (Pinned -> Device)", "copy", 1, 40 * US, 40 * US, 40 * US),
    ]


def test_a_window_cuts_devices_and_kernels(tmp_path):
    summary = summarise(write_trace(tmp_path / "a.json", WORK), select=Selection(start="110us", end="320us"))
    assert rows(summary, "devices", *TIMES) == [tuple(time * US for time in (210, 140, 30, 80, 30, 70))]
    assert rows(summary, "kernels", "name", "total_ns") == [
        (ALL_REDUCE, 90 * US),
        ("Memcpy HtoD (Pinned -> Device)", 40 * US),
        ("gemm", 20 * US),
        ("relu", 10 * US),
    ]


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        (["ProfilerStep#7", "ProfilerStep#8"], [7, 8]),
        (["iteration 41", "iteration 42"], [41, 42]),
        (["train_step", "train_step"], [0, 1]),
    ],
)
def test_steps_are_the_ranges_on_the_host_and_not_the_optimiser_s(tmp_path, names, numbers):
    events = [("user_annotation", name, 1, 1000 * at, 900 - at) for at, name in enumerate(names)]
    events += [("gpu_user_annotation", names[0], 7, 10, 20), ("user_annotation", "step", 1, 800, 50)]
    summary = summarise(write_trace(tmp_path / "a.json", events))
    assert rows(summary, "steps", "step", "dur_ns") == list(zip(numbers, [900 * US, 899 * US], strict=True))


def test_counted_steps_agree_among_ranks_that_began_to_record_apart(tmp_path):
    for rank, first in enumerate((2, 0)):
        steps = [("user_annotation", "step", 1, 1000 * at, 900) for at in range(first, first + 3)]
        write_trace(tmp_path / f"{rank}.json", steps, rank)
    assert rows(summarise(tmp_path), "steps", "step", "rank") == [
        (0, 1),
        (1, 1),
        (2, 0),
        (2, 1),
        (3, 0),
        (4, 0),
    ]


def test_a_step_of_the_summary_can_be_selected(tmp_path):
    steps = [("user_annotation", "train_step", 1, start, 140) for start in (0, 280)]
    summary = summarise(write_trace(tmp_path / "a.json", WORK + steps), select=Selection(step=1))
    assert rows(summary, "steps", "step", "dur_ns") == [(1, 140 * US)]
    assert rows(summary, "kernels", "name", "total_ns") == [("gemm", 50 * US)]


def test_an_empty_selection_says_why(tmp_path):
    summary = summarise(write_trace(tmp_path / "a.json", WORK), select=Selection(name="gem"))
    assert summary.notes == ["the selection keeps no event"]
    assert "'gemm'" in summary.report.warnings[0]


def check_stalls(trace, statistics):
    with statistics.open() as file:
        expected = {
            (int(row["CodeObj"]), int(row["Vaddr"]), row["Instruction"], row["Source"] or None): tuple(
                int(row[name]) for name in ("Hitcount", "Stall", "Latency", "Idle")
            )
            for row in csv.DictReader(file)
            if int(row["Hitcount"])
        }
    summary = summarise(trace)
    places = rows(summary, "stalls", "code_object", "address", "instruction", "source")
    totals = rows(summary, "stalls", "count", "stall_cycles", "duration_cycles", "idle_cycles")
    assert dict(zip(places, totals, strict=True)) == expected
    longest_first = sorted((total[2] + total[3] for total in expected.values()), reverse=True)
    assert summary.stalls["total_cycles"].to_pylist() == longest_first
    return summary


@pytest.mark.parametrize("suffix", ["", ".pftrace", ".parquet", ".json"])
def test_stalls_are_the_profiler_s_own_also_from_a_merged_trace(tmp_path, suffix):
    trace = FIXTURES / "att"
    if suffix:
        tracemerge.merge(trace, trace := tmp_path / f"merged{suffix}", jobs=1)
    summary = check_stalls(trace, FIXTURES / "att/stats_ui_output_agent_40961_dispatch_2.csv")
    assert set(rows(summary, "stalls", "kernel")) == {("saxpy",)}


def test_stalls_that_were_not_read_are_said():
    summary = summarise(tracemerge.Source(FIXTURES / "att", detail="waves"))
    assert summary.notes == ["the stalls lack 160 instructions; --detail instructions reads them all"]


def test_records_without_times_give_no_device_times():
    summary = summarise(FIXTURES / "logs/zluda")
    assert not len(summary.kernels)
    assert "an order but no times" in summary.notes[0]


@pytest.mark.parametrize(
    ("path", "device", "kernel"),
    [("npu/run", "NPU 0", "EXEC_NPU_CMD"), ("demo/vulkan.pftrace", "Vulkan device 0", "vksp_s0-scale-8.1.1")],
)
def test_devices_of_other_readers(path, device, kernel):
    summary = summarise(FIXTURES / path)
    events = pa.Table.from_batches(tracemerge.batches(FIXTURES / path, jobs=1)).to_pylist()
    slices = [each for each in events if each["kind"] == "slice" and each["category"] != "tracemerge.loss"]
    lengths = [each["dur"] for each in slices if each["name"] == kernel]
    assert (kernel, len(lengths), sum(lengths)) in rows(summary, "kernels", "name", "count", "total_ns")
    assert any(
        name.startswith(device) and busy > 0 for name, busy in rows(summary, "devices", "device", "busy_ns")
    )


def test_a_graph_that_was_traced_whole_is_computing(tmp_path):
    tables = {
        "CUPTI_ACTIVITY_KIND_MEMSET": [nsys.work(300, 370, 3)],
        "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": [nsys.work(400, 480, 4)],
    }
    nsys.write(tmp_path / "a.sqlite", **tables)
    assert rows(summarise(tmp_path / "a.sqlite"), "devices", *TIMES) == [(180, 150, 80, 0, 70, 30)]


def test_watching_a_card_is_no_work():
    summary = summarise(FIXTURES / "telemetry")
    assert not len(summary.devices) and not len(summary.kernels)


def test_an_output_without_roles_gives_no_false_times(tmp_path):
    tracemerge.merge(write_trace(tmp_path / "a.json", WORK), tmp_path / "merged.json.gz", jobs=1)
    summary = summarise(tmp_path / "merged.json.gz")
    assert not len(summary.devices) and not len(summary.kernels)
    assert "give the recordings" in summary.notes[0]


def test_json_has_the_tables(job):
    printed, summary = json.loads(run("summary", job[0], "--json", "-j1").stdout), summarise(job[0])
    assert list(printed) == ["timeline", "judged_ns", *summary, "notes"]
    assert all(printed[name] == table.to_pylist() for name, table in summary.items())
    assert printed["stalls"] == [] and "stall_cycles" in summary.stalls.schema.names


def test_the_command_takes_selections_and_refuses_bad_input(tmp_path):
    path = write_trace(tmp_path / "a.json", WORK)
    result = run("summary", path, "--min-duration", "80us", "-j1")
    assert "gemm" in result.stdout and "relu" not in result.stdout
    assert "absent.json" in error_line(run("summary", tmp_path / "absent.json"))


@needs_corpus
def test_the_straggler_of_dlrm8_and_the_times_of_holistic_trace_analysis():
    summary = summarise(CORPUS / "chrome/multirank/dlrm8")
    waits = summary.collectives["wait_ns"].to_pylist()
    assert (len(waits), round(sum(waits) / MS, 1), round(waits[0] / sum(waits), 2)) == (8, 46.8, 0.56)
    assert summary.collectives["last_rank"].to_pylist()[:4] == [7] * 4
    # From `get_temporal_breakdown` of HolisticTraceAnalysis 0.5.0, in microseconds.
    idle, compute = (
        [6419, 6428, 7046, 8145, 8887, 9121, 7051, 8308],
        [1034, 1246, 1068, 1240, 1126, 1041, 1051, 1059],
    )
    busy = [6590, 12321, 4304, 10708, 7702, 7271, 4359, 2659]
    found = rows(summary, "devices", "idle_ns", "compute_ns", "busy_ns")
    assert [tuple(time / US for time in row) for row in found] == list(zip(idle, compute, busy, strict=True))


@needs_corpus
def test_the_late_rank_of_gloo4_changes():
    worst = {}
    for step in summarise(CORPUS / "h200/gloo4").steps.sort_by("caused_wait_ns").to_pylist():
        worst[step["step"]] = step["rank"]
    assert all(worst[step] != worst[step + 1] for step in range(1, 11))
    assert len(Counter(worst.values())) == 4


@needs_corpus
@pytest.mark.parametrize(
    ("folder", "dispatch"),
    [("gfx950_wave_32se", "32617_dispatch_3"), ("gfx950_hipkittens", "26423_dispatch_6")],
)
def test_stalls_of_real_thread_traces(folder, dispatch):
    name = f"ui_output_agent_{dispatch}"
    check_stalls(CORPUS / "att" / folder / name, CORPUS / "att" / folder / f"stats_{name}.csv")
