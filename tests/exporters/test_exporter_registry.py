import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.data import FIXTURES
from support.timelines import Row, export, timeline_of
from tracemerge.exporters.registry import Exporter, exporter_for, exporters
from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.signature import is_our_output


@pytest.mark.parametrize(
    ("path", "name", "suffix"),
    [
        ("out.pftrace", "perfetto", ".pftrace"),
        ("runs.json/out", "perfetto", ".pftrace"),
        ("v1.2.JSON", "chrome", ".json"),
        ("out.json.gz", "chrome", ".json.gz"),
        ("out.json.parquet", "parquet", ".parquet"),
    ],
)
def test_the_suffix_chooses(path, name, suffix):
    exporter, found = exporter_for(path)
    assert isinstance(exporter, Exporter)
    assert (exporter.name, found) == (name, suffix)


def test_an_unknown_suffix_lists_the_known():
    with pytest.raises(UsageError, match=r"'\.txt'; known: \.pftrace, .*\.parquet"):
        exporter_for("out.txt")


@pytest.mark.parametrize("rows", [[], [Row("k", 1, 2)]])
@pytest.mark.parametrize("suffix", [".pftrace", ".json", ".json.gz", ".parquet"])
def test_our_output_is_recognised(tmp_path, suffix, rows):
    export(timeline_of(rows, clock="a clock with a long name " * 8), path := tmp_path / f"out{suffix}")
    data = gzip.decompress(path.read_bytes()) if suffix.endswith(".gz") else path.read_bytes()
    assert is_our_output(data[:4096])


def test_other_files_are_not(tmp_path):
    pq.write_table(pa.table({"kind": ["slice"], "ts": [1]}), table := tmp_path / "table.parquet")
    heads = [path.read_bytes()[:4096] for path in (table, FIXTURES / "demo/vulkan.pftrace")]
    heads += [b"", b'{"traceEvents":[{"name":"tracemerge.output"}]}']
    assert not any(map(is_our_output, heads))


def test_a_plugin_adds_suffixes_but_takes_over_none(tmp_path, monkeypatch, request):
    (tmp_path / "lines_plugin.py").write_text(
        "class Lines:\n name, suffixes = 'lines', ('.lines.json', '.json')\n def write(self, *_): ..."
    )
    (metadata := tmp_path / "lines_plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: lines-plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[tracemerge.exporters]\nlines = lines_plugin:Lines\n")
    monkeypatch.syspath_prepend(tmp_path)
    exporters.cache_clear()
    request.addfinalizer(exporters.cache_clear)
    assert [exporter_for(path)[0].name for path in ("a.lines.json", "a.json")] == ["lines", "chrome"]
