"""Collectives are whole or are not claimed, and good clocks stay put. The jobs are synthetic."""

from collections import Counter

import numpy as np
import pytest

import tracemerge
from support import nsys
from support.data import CORPUS, FIXTURES, needs_corpus
from support.jobs import MS, SECOND, SEND_RECEIVE, US, Job, outcomes, wall

TRUE = wall()
SEEDS = range(3)
TREE = "ncclDevKernel_AllReduce_Sum_bf16_TREE_LL"
CUSTOM = "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)"
REAL = FIXTURES / "faults/collectives"


def claimed(job, folder):
    """How many collectives were claimed. Each must be one true operation, with all of its ranks."""
    found = tracemerge.query(
        folder,
        """SELECT list(DISTINCT (args ->> 'operation')::INT) AS operations,
            list(slice.rank ORDER BY slice.rank) AS ranks
        FROM member JOIN slice ON slice.id = slice_id GROUP BY collective""",
        jobs=1,
    ).to_pylist()
    for each in found:
        (operation,) = each["operations"]
        assert each["ranks"] == job.members[operation]
    return len(found)


def on_true_clocks(job, folder, hosts, **how):
    return job.write(folder, dict.fromkeys(job.ranks, TRUE), hosts=hosts, **how)


def assert_none_moved(folder):
    assert [each.misses.max() for each in outcomes(folder).values() if each.misses.max()] == []


def kinds(summary):
    return Counter((each["kind"], each["members"]) for each in summary.collectives.to_pylist())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_trees_lag_is_no_offset(tmp_path, seed):
    job = Job(seed, 4).train(transfer=2 * MS, name=TREE, lags=[0, 0.2, 0.2, 0.39])
    assert_none_moved(on_true_clocks(job, tmp_path, "abcd"))
    assert claimed(job, tmp_path) == 24


@pytest.mark.parametrize("hosts", ["aaaa", "aabb"])
def test_uneven_all_to_alls_neither_move_a_clock_nor_split_a_host(tmp_path, hosts):
    job = Job(1, 4).train(transfer=MS, name=SEND_RECEIVE, kinds=["all_to_allv"] * 4, lags=[0, 0.1, 0.9, 0.5])
    assert_none_moved(on_true_clocks(job, tmp_path, hosts))
    summary = tracemerge.summary(tmp_path, jobs=1)
    assert kinds(summary) == {("all_to_all", 4): 24}
    assert [source.placement for source in summary.report.sources].count("shared") == hosts.count("a")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("hosts", ["aaaa", "aabb"])
def test_two_servers_with_alike_steps_are_not_paired(tmp_path, seed, hosts):
    job = Job(seed, 4, labels=(), jitter=0.01, lag=US)
    job.compute([2, 3], 40 * MS)
    for _ in range(24):
        for server in (0, 1), (2, 3):
            size = job.rng.choice([1, 1, 1, 3])
            for _ in range(6):
                job.compute(server, size * MS)
                job.collective(server, size * 20 * US, CUSTOM)
    assert_none_moved(on_true_clocks(job, tmp_path, hosts))
    assert claimed(job, tmp_path) == len(job.members)


@pytest.mark.parametrize("labels", [(), ("groups",)])
def test_groups_that_share_ranks_are_told_apart(tmp_path, labels):
    job = Job(1, 4, labels).train(groups=[(0, 1), (2, 3), (0, 2), (1, 3), (0, 1, 2, 3)], steps=6)
    assert claimed(job, on_true_clocks(job, tmp_path, "aaaa")) == len(job.members)


def test_a_collective_that_lacks_one_record_is_not_claimed(tmp_path):
    job = Job(1, 4).train()
    on_true_clocks(
        job, tmp_path, "aaaa", keep=lambda rank, kernel: (rank, kernel.args.get("operation")) != (2, 9)
    )
    assert claimed(job, tmp_path) == len(job.members) - 1


def test_a_group_that_reaches_an_unaligned_host_is_not_split(tmp_path):
    job = Job(1, 4, jitter=0, lag=0).train(steps=1)
    job.write(tmp_path, {0: TRUE, 1: TRUE, 2: wall(900 * SECOND), 3: wall(900 * SECOND)}, hosts="aabb")
    assert outcomes(tmp_path)["rank2"].report.placement == "assumed"
    assert claimed(job, tmp_path) == 0


@pytest.mark.parametrize("recorded", [(0, 1, 2, 3), (0, 1, 3)])
@pytest.mark.parametrize("saved", ["", "saved.pftrace", "saved.parquet"])
def test_a_collective_that_a_rank_never_entered_says_who_was_missing(tmp_path, recorded, saved):
    (folder := tmp_path / "run").mkdir()
    job = Job(1, 4).train(steps=4)
    job.collective(job.ranks, 10 * SECOND, absent=[2])
    source = job.write(folder, dict.fromkeys(recorded, TRUE), hosts="aaaa")
    if saved:
        tracemerge.merge(folder, source := tmp_path / saved, jobs=1)
    found = tracemerge.query(
        source, 'SELECT members, missing, last_rank, "group" FROM collective', jobs=1
    ).to_pylist()
    assert [each for each in found if each["missing"]] == [
        {"members": 3, "missing": [2], "last_rank": None, "group": "0-3"}
    ]
    # An event states its wait for those that came, and the summary also that for the one that did not.
    hung = [row for row in tracemerge.batches(source, jobs=1).read_all().to_pylist() if row["dur"] > SECOND]
    hung = [row for row in hung if row["role"] == "communication"]
    assert [row["ts"] + row["wait_ns"] for row in hung] == [hung[-1]["ts"]] * 3
    assert tracemerge.summary(source, jobs=1).collectives["wait_ns"][-1].as_py() == sum(
        row["dur"] for row in hung
    )


@pytest.mark.parametrize("recorded", [(0, 1, 2, 3), (0, 1, 3)])
def test_a_rank_that_came_late_after_its_recording_had_ended_is_not_missing(tmp_path, recorded):
    job = Job(1, 4).train(steps=4)
    job.compute([2], 10 * SECOND)
    job.train(steps=1)
    job.write(
        tmp_path, dict.fromkeys(recorded, TRUE), "aaaa", lambda rank, kernel: rank != 2 or kernel.step < 4
    )
    assert not any(tracemerge.summary(tmp_path, jobs=1).collectives["missing"].to_pylist())


@pytest.mark.parametrize("offset", [0, 30 * MS])
def test_a_pipeline_of_batched_sends_is_aligned_and_paired(tmp_path, offset):
    job = Job(1, 4, jitter=0.2)
    for _ in range(24):
        for pair in (0, 1), (1, 2), (2, 3), (2, 3), (1, 2), (0, 1):
            job.compute([job.rng.choice(pair)], 2 * MS)
            job.batch(pair)
        job.next_step()
    job.write(tmp_path, {rank: wall(rank * offset) for rank in job.ranks}, hosts="abcd")
    assert max(each.misses.max() for each in outcomes(tmp_path).values()) <= (50 * US if offset else 0)
    assert claimed(job, tmp_path) == len(job.members)


def test_a_ring_of_batched_sends_is_one_operation_with_no_last_rank(tmp_path):
    job = Job(1, 4)
    for _ in range(30):
        job.compute(job.ranks, 5 * MS)
        job.batch(job.ranks)
    assert claimed(job, on_true_clocks(job, tmp_path, "aaaa")) == 30
    assert tracemerge.summary(tmp_path, jobs=1).collectives["last_rank"].null_count == 30


def test_short_operations_of_another_group_tighten_the_bound(tmp_path):
    job = Job(1, 3)
    for _ in range(12):
        job.compute(job.ranks, 20 * MS)
        job.collective(job.ranks, 40 * MS)
        job.collective((0, 1), 50 * US)
    job.write(tmp_path, {0: TRUE, 1: wall(7 * MS)}, hosts="abc")
    assert outcomes(tmp_path)["rank1"].report.error_ns < 200 * US


def test_profiling_cycles_that_prove_little_are_pooled(tmp_path):
    """Each cycle has three collectives, and nothing else says which those are."""
    job = Job(2, 2, ("groups",), jitter=0.1)
    for _ in range(12):
        for _ in range(3):
            job.compute(job.ranks, 20 * MS)
            job.collective(job.ranks, 500 * US)
        job.next_step(5 * SECOND)
    for cycle in range(12):
        clocks = {0: TRUE, 1: wall(60 * MS)}
        job.write(tmp_path, clocks, "ab", lambda _, kernel, own=cycle: kernel.step == own, tag=f".{cycle}")
    assert max(each.misses.max() for each in outcomes(tmp_path).values()) < 50 * US


def test_the_processes_of_one_nsight_report_are_matched(tmp_path):
    rng, kernels, waiting = np.random.default_rng(1), [], 0
    for number in range(20):
        starts = (10 * MS * (number + 1) + rng.integers(0, 300 * US, 4) + [0, 0, 2 * MS, 0]).tolist()
        waiting += sum(max(starts) - start for start in starts)
        for gpu, start in enumerate(starts):
            end = max(starts) + 200 * US + int(rng.integers(0, 2 * US))
            kernels.append(nsys.work(start, end, number + 1, pid=10 + gpu, device=gpu, demangledName=TREE))
    found = tracemerge.summary(nsys.write(tmp_path / "node.sqlite", **{nsys.KERNEL: kernels}), jobs=1)
    assert kinds(found) == {("all_reduce", 4): 20}
    assert sum(found.collectives["wait_ns"].to_pylist()) == waiting
    assert set(found.collectives["last_track"].to_pylist()) == {"GPU 2"}


def test_real_gloo_ranks_on_one_host_stay():
    sources = tracemerge.inspect(REAL / "gloo-one-host", jobs=1).sources
    assert [(source.placement, source.moved_ns) for source in sources] == [("shared", 0)] * 4


def test_real_gloo_subgroups_on_skewed_clocks():
    summary = tracemerge.summary(REAL / "gloo-subgroups-skewed", jobs=1)
    moves = [source.moved_ns for source in summary.report.sources]
    assert moves == pytest.approx([0, 0, -2.5 * SECOND, -2.5 * SECOND], abs=MS)
    assert kinds(summary) == {("all_reduce", 2): 60, ("all_reduce", 4): 30}


def test_mpi_collectives():
    found = tracemerge.summary(REAL / "mpi-collectives", jobs=1).collectives
    assert found["last_rank"].to_pylist() == [1] * 30


def test_real_gloo_groups():
    found = tracemerge.summary(FIXTURES / "planted/groups", jobs=1).collectives
    groups = Counter(name.rpartition(": ")[2] for name in found["group"].to_pylist())
    assert groups == dict.fromkeys(["0, 1", "2, 3", "0, 2", "1, 3", "0-3"], 8)


def test_a_real_gloo_pipeline():
    summary = tracemerge.summary(FIXTURES / "planted/pipe", jobs=1)
    assert kinds(summary) == {("send_recv", 2): 96, ("all_reduce", 4): 8}
    waits = [each["wait_ns"] for each in summary.collectives.to_pylist() if each["kind"] == "all_reduce"]
    assert sum(waits) == pytest.approx(606.3 * MS, abs=0.05 * MS)


@needs_corpus
def test_two_real_processes_in_one_nsight_report():
    found = tracemerge.summary(CORPUS / "nsys/h100_2proc_nccl.sqlite.xz", jobs=1).collectives
    assert (len(found), sum(found["wait_ns"].to_pylist())) == (33, pytest.approx(13.38 * MS, abs=5 * US))


@needs_corpus
def test_real_all_to_alls_are_called_that():
    found = kinds(tracemerge.summary(CORPUS / "chrome/multirank/dlrm8", jobs=1))
    assert set(found) == {("all_to_all", 8), ("all_reduce", 8)}
