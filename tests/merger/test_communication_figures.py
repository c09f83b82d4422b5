"""Communication by other libraries than NCCL, as the summary counts it."""

import pytest

import tracemerge
from support.data import FIXTURES
from tracemerge import Manifest, Source

FIGURES = FIXTURES / "faults/figures"
KERNELS = FIGURES / "comm-kernels/trace.json"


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


def times(inputs, **options):
    devices = tracemerge.summary(inputs, **options).devices.to_pydict()
    return sum(devices["compute_ns"]), sum(devices["communication_ns"])


def naming(source, entries):
    return Manifest(sources=[source], communication=entries)


def test_a_manifest_adds_a_kernel(tmp_path):
    manifest = tmp_path / "merge.toml"
    manifest.write_text(f"[[source]]\npath = '{KERNELS}'\n[communication]\n'moe_combine*' = 'combine'\n")
    assert times(manifest) == (100_000, 950_000)
    assert tracemerge.inspect(manifest).warnings == []


def test_the_cache_follows_the_entries(tmp_path):
    named = naming(KERNELS, {"gemm": "transfer"})
    for inputs, expected in [(KERNELS, (150_000, 900_000)), (named, (50_000, 1_000_000))] * 2:
        assert times(inputs, cache=tmp_path) == expected
    assert tracemerge.inspect(named, cache=tmp_path).warnings == []


@pytest.mark.parametrize("glob", ["moe_combine", "cudaLaunchKernel", "ge*"])
def test_an_entry_that_names_no_work_gets_a_warning(glob):
    (warning,) = tracemerge.inspect(naming(KERNELS, {"gemm": "transfer", glob: "combine"})).warnings
    assert f"[communication] {glob!r} has no effect" in warning


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('[communication]\nall_reduce = "my_kernel*"', "'all_reduce' must have one word as its operation"),
        ('[communication]\n"a*" = ["all_reduce"]', "must have one word"),
        ('[communication]\n"a*" = ""', "must have one word"),
        ('[communication]\nmy.kernel = "all_reduce"', "with the glob in quotes"),
        ('[[communication]]\n"a*" = "all_reduce"', "must be one table"),
    ],
)
def test_a_wrong_entry_is_refused(text, error, tmp_path):
    (tmp_path / "merge.toml").write_text(text)
    with pytest.raises(tracemerge.InputError, match=error) as caught:
        tracemerge.inspect(tmp_path / "merge.toml")
    assert caught.value.place == "[communication]"


def test_wrong_entries_from_python_are_refused():
    with pytest.raises(tracemerge.UsageError, match="must have one word"):
        tracemerge.inspect(naming(KERNELS, {"gemm": None}))
    with pytest.raises(tracemerge.UsageError, match="two manifests give 'gemm' different operations"):
        tracemerge.inspect([naming(KERNELS, {"gemm": "send"}), Manifest(communication={"gemm": "recv"})])


def test_an_entry_applies_to_a_table_whose_other_rows_stay_compute():
    rows = [{"name": "gemm", "begin": 0, "end": 300}, {"name": "exchange", "begin": 400, "end": 600}]
    table = Source(rows, device="NPU 0")
    assert times(table) == (500, 0)
    assert times(naming(table, {"exch*": "all_reduce"})) == (300, 200)


@pytest.mark.parametrize("name", ["saved.pftrace", "saved.parquet"])
def test_an_entry_applies_to_a_saved_output(name, tmp_path):
    tracemerge.merge(KERNELS, tmp_path / name)
    assert times(naming(tmp_path / name, {"moe_combine*": "combine"})) == (100_000, 950_000)


def test_an_entry_applies_to_vulkan_dispatches():
    trace = FIXTURES / "demo/vulkan.pftrace"
    compute, _ = times(trace)
    assert compute > 0 and times(naming(trace, {"*": "transfer"})) == (0, compute)
