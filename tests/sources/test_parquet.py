"""Our own Parquet as an input: whole, filtered by a user, of an earlier release, or damaged."""

import json
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracemerge
from support.data import FIXTURES
from support.trace_processor import Trace
from tracemerge.sources.parquet.json_objects import arguments_of
from tracemerge.timeline import InputError
from tracemerge.timeline.model import arguments

RELEASED = FIXTURES / "released/merged.parquet"
COLUMNS = (
    "kind",
    "ts",
    "dur",
    "name",
    "category",
    "value",
    "source",
    "host",
    "rank",
    "root",
    "track",
    "args",
)


def table_of(*inputs):
    return tracemerge.batches(inputs).read_all()


def rows(table, columns=COLUMNS):
    return Counter(str(row) for row in table.select(columns).to_pylist())


def arrows(table):
    listed = table.select(["name", "ts", "arrows_out", "arrows_in"]).to_pylist()
    causes = {arrow: (row["name"], row["ts"]) for row in listed for arrow in row["arrows_out"]}
    ends = ((causes.get(arrow), row["name"], row["ts"]) for row in listed for arrow in row["arrows_in"])
    return Counter(end for end in ends if end[0])


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    tracemerge.merge(FIXTURES / "demo", path := tmp_path_factory.mktemp("demo") / "demo.parquet")
    return path


@pytest.mark.parametrize("name", ["demo", "faults/placing/record-hosts", "released/merge.toml"])
def test_a_merge_by_way_of_parquet_draws_the_same_as_a_direct_one(tmp_path, name):
    def drawn(inputs, output):
        tracemerge.merge(inputs, tmp_path / output)
        trace = Trace(tmp_path / output)
        slices = Counter((s.name, s.ts, s.dur, s.path, s.category, tuple(s.args)) for s in trace.slices())
        ends = Counter((a.name, a.ts, b.name, b.ts) for a, b in trace.arrows())
        return slices, ends, trace.counters(), trace.problems()

    tracemerge.merge(FIXTURES / name, table := tmp_path / "first.parquet")
    assert drawn(table, "again.pftrace") == drawn(FIXTURES / name, "direct.pftrace")
    assert rows(table_of(table), [*COLUMNS, "role"]) == rows(pq.read_table(table), [*COLUMNS, "role"])


def test_a_file_of_the_release_opens_whole():
    stored, found = pq.read_table(RELEASED), table_of(RELEASED)
    # The release named a nameless process of host b only `b`.
    assert found["root"].to_pylist() == [
        f"{r} · process" if r == "b" else r for r in stored["root"].to_pylist()
    ]
    columns = [name for name in (*COLUMNS, "pid", "tid") if name != "root"]
    assert rows(found, columns) == rows(stored, columns)
    assert arrows(found) == arrows(stored) != Counter()
    assert {(s.placement, s.error_ns) for s in tracemerge.inspect(RELEASED).sources} == {("assumed", None)}


def test_a_filtered_and_sorted_copy_opens_when_named_and_is_ignored_in_a_folder(demo, tmp_path):
    whole = pq.read_table(demo)
    kept = whole.filter(pc.field("ts") > whole["ts"][len(whole) // 2]).sort_by("name")
    pq.write_table(kept.drop_columns(["facts", "wait_ns"]), path := tmp_path / "kept.parquet")
    found = table_of(path)
    # With fewer sources the labels change, so they are not compared.
    assert rows(found, COLUMNS[:6]) == rows(kept, COLUMNS[:6])
    assert arrows(found) == arrows(kept) != Counter()
    (tmp_path / "app.json").write_bytes((FIXTURES / "released/app.json").read_bytes())
    assert [source.label for source in tracemerge.inspect(tmp_path).sources] == ["app.json"]


def test_rows_of_another_merge_keep_their_own_tracks_and_get_no_false_arrows(demo, tmp_path):
    other = pq.read_table(RELEASED)
    both = pa.concat_tables([pq.read_table(demo), other], promote_options="default")
    pq.write_table(both, path := tmp_path / "both.parquet")
    found = table_of(path)
    assert rows(found, ["name", "ts", "track"]) == rows(both, ["name", "ts", "track"])
    assert arrows(found) <= arrows(pq.read_table(demo)) + arrows(other)


def test_the_parts_of_a_split_open_together(demo, tmp_path):
    parts = tracemerge.merge(FIXTURES / "demo", tmp_path / "part.parquet", split=500).outputs
    assert rows(table_of(*parts), COLUMNS[:3]) == rows(pq.read_table(demo), COLUMNS[:3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop_columns("track_id"), "lacks the column `track_id`.*--set begin=ts"),
        (lambda table: table.replace_schema_metadata(), "map its columns"),
        (lambda table: table.set_column(1, "ts", table["name"]), "column of another type"),
    ],
)
def test_a_copy_that_cannot_be_read_says_why(demo, tmp_path, change, message):
    pq.write_table(change(pq.read_table(demo)), path := tmp_path / "changed.parquet")
    with pytest.raises(InputError, match=message):
        tracemerge.inspect(path)


def test_a_cut_file_says_so(demo, tmp_path):
    (path := tmp_path / "cut.parquet").write_bytes(demo.read_bytes()[:-100])
    with pytest.raises(InputError, match="is cut or damaged"):
        tracemerge.inspect(path)


@pytest.mark.parametrize("options", [{}, {"begin": "ts"}], ids=["as our own", "as a table"])
def test_a_footer_that_contradicts_itself_says_so(demo, tmp_path, options):
    # In Thrift: the schema calls `pid` optional (1, written as 2). Its chunks' statistics count on that.
    optional, required = b"\x25\x02\x18\x03pid", b"\x25\x00\x18\x03pid"
    assert demo.read_bytes().count(optional) == 1
    (path := tmp_path / "footer.parquet").write_bytes(demo.read_bytes().replace(optional, required))
    with pytest.raises(
        InputError, match=r"(is cut or damaged|cannot be read as a table).*histogram size mismatch"
    ):
        tracemerge.inspect(tracemerge.Source(path, **options))


def test_unusable_cells_are_counted(tmp_path):
    table = pq.read_table(RELEASED)
    listed = table.to_pylist()
    listed[0]["ts"], listed[1]["value"], listed[2]["args"], listed[3]["args"] = None, None, "[1]", None
    pq.write_table(pa.Table.from_pylist(listed, table.schema), path := tmp_path / "odd.parquet")
    report = tracemerge.inspect(path)
    assert sum(source.events for source in report.sources) == len(listed) - 2
    assert sum(source.skipped for source in report.sources) == 3


TEXTS = st.text('a",:{}\\é', max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(-1e9, 1e9) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(st.dictionaries(TEXTS, VALUES, max_size=4), min_size=1), st.sampled_from([",", ", "]))
def test_any_objects_come_back_as_arguments(objects, comma):
    texts = [json.dumps(each, separators=(comma, ":")) for each in objects]
    column, broken = arguments_of(pa.array(texts))
    assert (json.dumps(arguments.to_rows(column)), broken) == (json.dumps(objects), 0)
