"""A command imports only the large libraries that it uses."""

import subprocess
import sys

import pytest

from support.data import FIXTURES

RANKS = FIXTURES / "planted/healthy"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--help"], set()),
        (["merge", "--help"], set()),
        (["merge", RANKS, "-o", "out.pftrace"], {"numpy", "pyarrow", "google.protobuf"}),
        (["summary", RANKS], {"numpy", "pyarrow", "duckdb"}),
    ],
)
def test_large_libraries(arguments, expected, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "tracemerge", *arguments]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in lines.splitlines()}
    large = {"numpy", "pyarrow", "duckdb", "google.protobuf", "pandas"}
    assert {name for name in large if any(each.startswith(f"{name}.") for each in imported)} == expected
