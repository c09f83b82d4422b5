"""Cut and holed databases. What is left must be rows of the whole file, as plain sqlite3 reads them."""

import gzip
import lzma
import sqlite3
from contextlib import closing

import pytest

import tracemerge
from support.data import CORPUS, FIXTURES, needs_corpus
from support.reading import read
from tracemerge.sources import Input
from tracemerge.sources.common import sqlite
from tracemerge.sources.nsys import NsysReader
from tracemerge.sources.rocprofv3 import Rocprofv3Reader
from tracemerge.timeline import REALTIME, InputError, Recorder
from tracemerge.timeline.store.recorder import LOSS_CATEGORY

PAGE = 4096
# Each tenth row goes on over further pages.
ROWS = [(n, 2**40 + n * 257, f"name {n} " * (300 if n % 10 == 0 else 1)) for n in range(1, 1501)]


def with_hole(data, start, size):
    return (data[:start] + bytes(size) + data[start + size :])[: len(data)]


def database_of(script, rows=(), page_size=512):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(f"pragma page_size = {page_size}; create table t (n, time, name)")
        connection.executemany("insert into t values (?, ?, ?)", rows)
        connection.executescript(script)
        return connection.serialize()


@pytest.fixture(scope="module")
def deep():
    """Small pages give a tree of three levels."""
    return database_of("", ROWS)


@pytest.fixture
def left(tmp_path):
    def rows_and_findings(data, table="t"):
        (tmp_path / "x.db").write_bytes(data)
        out = Recorder(tmp_path / "out")
        file = Input(tmp_path / "x.db", scratch=tmp_path)
        with sqlite.opened(file, out, "a test") as database:
            rows = list(database.query(table, f"select * from {table}"))
        assert file.path.read_bytes() == data
        return rows, out.finish().findings

    return rows_and_findings


def test_a_cut_leaves_whole_rows_in_proportion(deep, left):
    """The pages of the tree's middle level were added past the first third, so the cuts come after them."""
    for size in [*range(len(deep) * 2 // 3, len(deep), 4973), len(deep) - 512, len(deep) - 1]:
        rows, findings = left(deep[:size])
        assert findings.damaged and f"it has {size:,} of the {len(deep):,} bytes" in findings.warnings[0]
        assert set(rows) <= set(ROWS)
        assert len(rows) >= len(ROWS) * size / len(deep) - 300


@pytest.mark.parametrize("size", [512, 700, PAGE])
def test_a_hole_costs_only_the_rows_in_it_or_below_it(deep, left, size):
    kept = []
    for start in range(1024, len(deep) - size, 512 * 31 + size % 512):
        rows, findings = left(with_hole(deep, start, size))
        assert findings.damaged and set(rows) <= {*ROWS, *((n, time, "(unknown)") for n, time, _ in ROWS)}
        kept.append(len(rows))
    assert sorted(kept)[len(kept) // 4] > len(ROWS) - 100


def test_a_hole_within_one_long_text_is_damage(left):
    data = database_of("", [(1, 2, "x" * 3000)], PAGE)
    rows, findings = left(with_hole(data, data.index(b"xxx") + 1000, 512))
    assert findings.damaged and rows == [(1, 2, "(unknown)")]


def test_pages_that_were_freed_are_no_hole(left):
    rows, findings = left(database_of("pragma secure_delete = on; delete from t where n > 9", ROWS))
    assert (rows, findings.warnings) == (ROWS[:9], [])


def test_a_view_that_takes_too_long_is_refused(left):
    data = database_of(
        "create view v as select max(a.n + b.n + c.n + d.n) from t a, t b, t c, t d", ROWS[:300]
    )
    with pytest.raises(InputError, match="over 500 of SQLite's steps for each byte"):
        left(data, "v")


def test_a_view_learns_nothing_of_this_machine(left):
    rows, findings = left(database_of("create view v as select file from pragma_database_list"), "v")
    assert rows == [] and findings.damaged


@pytest.fixture(scope="module")
def ticks():
    return lzma.decompress((FIXTURES / "nsys/ticks_2026.sqlite.xz").read_bytes())


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "compressed"])
def test_an_export_that_is_cut_within_a_page_is_damaged(ticks, tmp_path, pack):
    (tmp_path / "cut.sqlite").write_bytes(pack(ticks[:168_873]))
    (source,) = tracemerge.inspect(tmp_path / "cut.sqlite").sources
    assert source.damaged and source.events - source.categories[LOSS_CATEGORY] == 155


def test_a_cut_compressed_export_is_damaged(ticks, tmp_path):
    (tmp_path / "cut.sqlite.gz").write_bytes(gzip.compress(ticks)[:-3000])
    (source,) = tracemerge.inspect(tmp_path / "cut.sqlite.gz").sources
    assert source.damaged and source.categories["osrt"] == 54


@pytest.mark.parametrize("name", ["ticks_2026", "ticks_2026_normalized"])
def test_no_cut_or_hole_of_an_export_invents_an_event(tmp_path, name):
    def facts(data):
        (tmp_path / "x.sqlite").write_bytes(data)
        result = read(NsysReader(), tmp_path / "x.sqlite")
        events = [event for event in result.events if event.category != LOSS_CATEGORY]
        on_wall = {(e.kind, e.begin, e.end, e.track) for e in events if e.clock == REALTIME}
        return result.findings.damaged, on_wall, {(e.kind, e.end - e.begin, e.track) for e in events}

    data = lzma.decompress((FIXTURES / f"nsys/{name}.sqlite.xz").read_bytes())
    _, times, lengths = facts(data)
    cuts = [data[:size] for size in range(200, len(data), 4567)]
    for broken in [*cuts, *(with_hole(data, start, PAGE) for start in range(PAGE, len(data), PAGE))]:
        is_damaged, own_times, own_lengths = facts(broken)
        assert is_damaged and own_times <= times and own_lengths <= lengths


def test_an_export_with_too_little_left_to_know_is_missed(ticks, tmp_path):
    (tmp_path / "rank0.sqlite").write_bytes(ticks)
    (tmp_path / "rank1.sqlite").write_bytes(ticks[:5000])
    with pytest.raises(tracemerge.StrictError, match=r"rank1\.sqlite: is a cut SQLite database"):
        tracemerge.merge([tmp_path], tmp_path / "out.pftrace", strict=True)


@needs_corpus
def test_a_real_rocpd_file_keeps_its_kernels_without_its_views(tmp_path):
    whole = CORPUS / "att/rocpd_flydsl/146104_results.db"
    (tmp_path / whole.name).write_bytes(whole.read_bytes()[: -7 * PAGE])
    result = read(Rocprofv3Reader(), tmp_path / whole.name)
    with closing(sqlite3.connect(f"{whole.as_uri()}?immutable=1", uri=True)) as connection:
        expected = connection.execute('select name, start, "end" from kernels').fetchall()
    assert result.findings.damaged
    assert sorted(e[1:4] for e in result.events if e.category == "KERNEL_DISPATCH") == sorted(expected)
