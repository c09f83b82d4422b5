"""Communication by other libraries than NCCL, as the summary counts it."""

import pytest

import tracemerge
from support.data import FIXTURES

FIGURES = FIXTURES / "faults/figures"


def test_kernels_of_several_libraries():
    (device,) = tracemerge.summary(FIGURES / "comm-kernels").devices.to_pylist()
    assert (device["compute_ns"], device["communication_ns"]) == (150_000, 900_000)


@pytest.mark.parametrize("run", ["fused-allreduce", "deepep"])
def test_a_rank_that_waits_is_not_computing(run):
    summary = tracemerge.summary(FIGURES / run)
    (device,) = (row for row in summary.devices.to_pylist() if row["rank"] == 0)
    shares = [round(100 * device[key] / device["span_ns"]) for key in ("compute_ns", "communication_ns")]
    assert shares == [11, 87]
    assert summary.collectives["last_rank"].to_pylist() == [1] * 40
