"""A small file is passed over at a glance only if a thorough look would pass over it too."""

import gzip

import pytest

from support.data import FIXTURES
from tracemerge.inputs.claims import detect
from tracemerge.sources import Input
from tracemerge.sources.common.lines import sniffing

LOGS = [
    *(
        path
        for path in sorted(FIXTURES.glob("logs/*/*"))
        if path.is_file() and path.suffix not in (".md", ".xz")
    ),
    FIXTURES / "telemetry/gpu.csv",
]
STAMPS = [
    "",
    "12.345 ",
    "[   12.345678] ",
    "web-1  | 12.345 ",
    "[pod/a/b] 12.345 ",
    "1767225600 ",
    "10:00:01 ",
]


def reader_of(path):
    reader = detect(Input(path), None, [])
    return reader and reader.name


@pytest.mark.parametrize("log", LOGS, ids=lambda path: path.name)
def test_a_few_lines_of_a_real_log(tmp_path, monkeypatch, log):
    data = gzip.decompress(log.read_bytes()) if log.suffix == ".gz" else log.read_bytes()
    lines, paths = data.splitlines(keepends=True), []
    for first, stamp in zip(range(0, len(lines), len(lines) // 7 + 1), STAMPS, strict=False):
        paths.append(tmp_path / f"{first}.log")
        paths[-1].write_bytes(b"".join(stamp.encode() + line for line in lines[first : first + 3]))
    at_a_glance = list(map(reader_of, paths))
    monkeypatch.setattr(sniffing, "may_hold", lambda file, clue: sniffing.may_be_log(file))
    assert at_a_glance == list(map(reader_of, paths))
