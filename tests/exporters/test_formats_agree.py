"""One real recording through the whole merge, into each format."""

import gzip
import json
from collections import Counter
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

import tracemerge
from support.data import FIXTURES

RECORDING = FIXTURES / "demo" / "torch.pt.trace.json.gz"


def kernels_in(path):
    trace = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)
    return Counter(
        (e["name"], trace["baseTimeNanoseconds"] + e["ts"] * 1000, e["dur"] * 1000, e["args"]["correlation"])
        for e in trace["traceEvents"]
        if e.get("cat") == "kernel"
    )


@pytest.fixture(scope="module")
def kernels():
    found = kernels_in(RECORDING)
    assert len(found) > 10
    return found


def test_perfetto(kernels, merged):
    slices = merged(RECORDING).slices("category = 'kernel'")
    assert Counter((s.name, s.ts, s.dur, s.args["correlation"]) for s in slices) == kernels


def test_chrome_json(kernels, tmp_path):
    tracemerge.merge([RECORDING], tmp_path / "out.json.gz")
    assert kernels_in(tmp_path / "out.json.gz") == kernels


def test_parquet(kernels, tmp_path):
    tracemerge.merge([RECORDING], tmp_path / "out.parquet")
    rows = pq.read_table(tmp_path / "out.parquet", filters=[("category", "=", "kernel")]).to_pylist()
    assert (
        Counter((r["name"], r["ts"], r["dur"], json.loads(r["args"])["correlation"]) for r in rows) == kernels
    )
    assert all(len(row["arrows_in"]) == 1 and row["root"].startswith("GPU 0") for row in rows)
