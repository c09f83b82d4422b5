"""Commands paired with the driver's jobs, from what the recorder writes of a simulated NPU."""

import json
from itertools import pairwise

import pytest

import tracemerge
from support.npu_formats import batch, json_lines
from support.npu_kernel import SimulatedKernel, Workload
from support.npu_recording import check_placement, record_from, recorded
from support.npu_results import LOSS, command, slices

REGULAR = {"length": (300_000, 300_000), "pause": (100_000, 100_000)}


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def true_arrows(trace, kernel):
    """The number of arrows, each of which leads from a command's own job."""
    truth = {shown.id: true for shown, true in check_placement(trace, kernel)}
    arrows = [(job, shown) for job, shown in trace.arrows() if shown.id in truth]
    for job, shown in arrows:
        true = truth[shown.id]
        assert (job.path[0], job.args["seq"]) == (str(true.pid), true.seq)
        assert shown.path[1].endswith(f" · pid {true.pid}")
    return len(arrows)


def check_unproved(trace, why):
    (source,) = trace.report.sources
    assert source.error_ns is None
    assert not trace.arrows()
    assert any(why in note for note in source.notes), source.notes
    assert any("is paired with its job" in warning for warning in source.warnings)


@pytest.mark.parametrize("seed", range(3))
def test_with_overwrites_late_entries_and_a_restart_commands_are_in_place_and_losses_add_up(
    seed, tmp_path, merged
):
    work = Workload(seed)
    work.context(4242, 5, 700)
    work.context(977, 1, 900, depth=4, pause=(20_000, 1_200_000))
    mishaps = {10: "stall", 25: "tear", 40: "restart", 55: "stall"}
    path, kernel = recorded(tmp_path, work, capacity=200, late=5, mishaps=mishaps, drift_ppm=80 * (seed - 1))

    trace = merged(path)

    assert true_arrows(trace, kernel) > 0.99 * len(trace.slices("name glob 'EXEC*' and dur > 0")) > 1000
    read = {event["timestamp"] for record in records_in(path) for event in record.get("events", ())}
    seen = [entry for entry in kernel.written if entry.time in read]
    holes = [b.index - a.index - 1 for a, b in pairwise(seen) if a.recording == b.recording]
    losses = [(each.name, each.args["events lost"]) for each in trace.slices(f"category = '{LOSS}'")]
    assert {name for name, _ in losses} == {"gap", "discarded", "restart"}
    assert sum(count for name, count in losses if name != "restart") == sum(holes) > 100
    shown = trace.slices(f"category not in ('{LOSS}', 'amdxdna')")
    assert sum(2 if each.dur else 1 for each in shown) == len(seen)
    assert len(trace.slices("name = 'NPU job'")) == 1600


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize(("count", "pace"), [(1, {}), (3, {}), (400, REGULAR)])
def test_whole_records_prove_a_run_however_short_or_regular(count, pace, legacy, tmp_path, merged):
    work = Workload(1, legacy=legacy)
    work.context(4242, 5, count, **pace)
    path, kernel = recorded(tmp_path, work, legacy=legacy)

    trace = merged(path)

    assert true_arrows(trace, kernel) == count
    assert (trace.report.sources[0].lost, trace.report.sources[0].warnings) == (0, [])


def test_a_slot_that_one_process_gets_again_has_new_jobs(tmp_path, merged, small_pieces):
    work, at = Workload(2), 1_000_000
    for count in (60, 2, 1, 30):
        at = work.context(4242, 5, count, at=at)
    path, kernel = recorded(tmp_path, work)

    assert true_arrows(merged(path), kernel) == 93


def test_regular_work_that_was_mostly_overwritten_is_not_guessed(tmp_path, merged):
    work = Workload(3)
    work.context(4242, 5, 300, **REGULAR)
    path, _ = recorded(tmp_path, work, capacity=100, mishaps={0: "stall"})

    check_unproved(merged(path), "49 commands not paired with the driver's jobs: several series fit")


@pytest.mark.parametrize(("pace", "is_proved"), [({}, True), (REGULAR, False)])
def test_where_tracepoints_were_lost_only_irregular_work_is_proved(pace, is_proved, tmp_path, merged):
    work = Workload(4)
    work.context(4242, 5, 300, **pace)
    path, kernel = recorded(tmp_path, work, mishaps={0: "deafen", 6: "deafen"})

    trace = merged(path)

    assert trace.report.sources[0].lost == kernel.lost_lines > 0
    if is_proved:
        assert 270 < true_arrows(trace, kernel) < 300
    else:
        check_unproved(trace, "300 commands not paired")


def test_a_recorder_that_was_on_gives_neither_its_old_commands_nor_a_loss(tmp_path, merged):
    work = Workload(5)
    work.context(977, 1, 20)
    work.context(4242, 5, 100, at=200_000_000)
    kernel = SimulatedKernel(tmp_path / "root", work, on=0x3)
    kernel.advance(100_000_000)

    trace = merged(record_from(kernel, tmp_path / "npu.jsonl"))

    assert true_arrows(trace, kernel) == len(trace.slices("name glob 'EXEC*'")) == 100
    assert trace.report.sources[0].lost == 0


@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.parametrize("seed", range(4))
def test_the_jobs_of_other_work_give_no_bound(seed, lost, tmp_path, merged):
    work, other = Workload(seed), Workload(seed + 100)
    work.context(4242, 5, 12)
    other.context(4242, 5, 500)
    work.tracepoints = other.tracepoints
    path, _ = recorded(tmp_path, work, mishaps={30: "deafen"} if lost else {})

    check_unproved(merged(path), "12 commands not paired")


def test_one_chance_fit_among_misfits_is_not_believed(tmp_path, merged):
    work, other = Workload(6), Workload(7)
    work.context(4242, 5, 40)
    other.context(4242, 5, 40)
    for each in (work, other):
        each.context(977, 1, 1, at=100_000_000, length=(5_000_000, 5_000_000), pause=(1, 1))
    work.tracepoints = other.tracepoints
    path, _ = recorded(tmp_path, work)

    check_unproved(
        merged(path), "1 command not paired with the driver's jobs: the series that fit contradict"
    )


def test_a_job_that_was_never_sent_does_not_shift_the_others(tmp_path, merged):
    work = Workload(8)
    work.context(4242, 5, 50)
    failed = work.commands[20]
    work.entries = [entry for entry in work.entries if entry[0] not in (failed.begin, failed.end)]
    work.tracepoints = [line for line in work.tracepoints if "#:20 outstanding:0" not in line[1]]
    path, kernel = recorded(tmp_path, work)

    assert true_arrows(merged(path), kernel) == 49


@pytest.mark.parametrize("share", [0.3, 0.55, 0.9])
def test_a_recording_that_was_killed_is_placed_as_far_as_it_goes(share, tmp_path, merged):
    work = Workload(9)
    work.context(4242, 5, 200, depth=2)
    path, kernel = recorded(tmp_path, work, late=3)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])

    assert true_arrows(merged(path), kernel) > 150 * share


def test_the_summary_has_each_contexts_commands_their_delay_and_what_gaps_hide(tmp_path):
    work = Workload(5)
    work.context(4242, 5, 150, depth=2)
    path, kernel = recorded(tmp_path, work, capacity=64, mishaps={4: "stall"})
    times = [event["timestamp"] for record in records_in(path) for event in record.get("events", ())]
    seen = {entry.host_ns for entry in kernel.written if entry.time in times}
    whole = [each for each in work.commands if {each.begin, each.end} <= seen]
    runs = [time for time, text in work.tracepoints if "job run" in text]
    delays = [each.begin - runs[each.seq] for each in whole]

    summary = tracemerge.summary(path, jobs=1)

    (found,) = (row for row in summary.commands.to_pylist() if row["name"] == "EXEC_NPU_CMD_CHAIN")
    error = summary.report.sources[0].error_ns
    assert found["context"] == "Context 5 (virtual 6) · pid 4242"
    assert found["count"] == found["submitted"] == len(whole) < 150
    assert found["total_ns"] == pytest.approx(sum(each.end - each.begin for each in whole), rel=1e-3)
    assert found["mean_delay_ns"] == pytest.approx(sum(delays) / len(delays), abs=error)
    assert found["max_delay_ns"] == pytest.approx(max(delays), abs=error)
    gap = max(after - before for before, after in pairwise(times))
    assert found["hidden_share"] == pytest.approx(gap / (times[-1] - times[0]), rel=1e-3)


def test_jobs_with_wrong_fields_are_counted(decoded):
    jobs = [{"context": "x", "seq": 1, "run": 9, "done": 3}, {"context": "x", "seq": 2}]
    sound = {"context": "x", "seq": 2**61, "run": 2**61, "done": 2**61 + 5}
    records = [batch(command(0, 10, 20)), {"jobs": jobs}, {"jobs": [{"seq": -1}]}, {"jobs": [sound]}]

    result = decoded(json_lines(records))

    assert sorted(each.name for each in slices(result)) == ["EXEC_NPU_CMD", "NPU job"]
    assert dict(result.findings.skipped) == {
        "job with no time, or done before it ran": 2,
        "record with a wrong field": 1,
    }


@pytest.mark.parametrize("seed", range(3))
def test_an_applications_own_jobs_are_not_misled_by_entries_that_come_a_read_late(seed, tmp_path, merged):
    """The lines of the Rust recipe in the docs, beside another process's commands."""
    work = Workload(seed)
    work.context(4242, 5, 300)
    work.context(977, 1, 100)
    path, kernel = recorded(tmp_path, work, late=2)
    own = [each for each in kernel.commands if each.pid == 4242]
    jobs = [{"context": "app", "seq": c.seq, "run": c.begin - 9_000, "done": c.end + 15_000} for c in own]
    batches = [record | {"read_at": None} for record in records_in(path) if record["type"] == "batch"]
    path.write_bytes(json_lines([{"type": "info", "position": 0}, {"type": "jobs", "jobs": jobs}, *batches]))

    trace = merged(path)

    assert len(check_placement(trace, kernel)) == 400
    assert len(trace.arrows()) == 300
