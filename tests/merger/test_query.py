import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracemerge
from support.chrome import event
from support.command import error_line, run
from support.summaries import launch, write_events
from tracemerge import Selection, UsageError
from tracemerge.timeline.store import spill

US = 1000
BASE = 1_790_000_000 * 10**9


def ask(inputs, sql, *parameters, **settings):
    table = tracemerge.query(inputs, sql, *parameters, jobs=1, **settings)
    return [tuple(row.values()) for row in table.to_pylist()]


def host(category, name, start, length, **args):
    return event(name, start, length, cat=category, pid=50, tid=50, args=args)


def sync_record(name, start, stream, **args):
    return event(name, start, 1, cat="cuda_sync", pid=0, tid=stream, args={"stream": stream, **args})


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """A step whose kernels run after it. Stream 8 waits for stream 7, and then the host for the device."""
    events = [
        host("user_annotation", "ProfilerStep#3", 0, 100),
        host("cpu_op", "aten::mm", 5, 20, shape=[2, 3]),
        *launch("gemm", 1, at=10, runs=(110, 40)),
        host("cuda_runtime", "cudaEventRecord", 30, 2, correlation=2),
        host("cuda_runtime", "cudaStreamWaitEvent", 35, 2, correlation=3),
        sync_record(
            "Stream Wait Event", 36, 8, correlation=3, wait_on_stream=7, wait_on_cuda_event_record_corr_id=2
        ),
        *launch("relu", 4, at=40, runs=(150, 10), stream=8),
        host("cuda_runtime", "cudaDeviceSynchronize", 105, 60, correlation=5),
        event("power", 20, ph="C", pid=50, args={"watts": 1.5}),
    ]
    return write_events(tmp_path_factory.mktemp("query") / "a.json", events)


def test_slices_have_their_role_parent_and_step(trace):
    sql = """SELECT s.name, s.role, s.step, p.name AS parent
             FROM slice s LEFT JOIN slice p ON p.id = s.parent_id ORDER BY s.ts"""
    assert ask(trace, sql) == [
        ("ProfilerStep#3", "range", 3, None),
        ("aten::mm", "operator", 3, "ProfilerStep#3"),
        ("cudaLaunchKernel", "call", 3, "aten::mm"),
        ("cudaEventRecord", "call", 3, "ProfilerStep#3"),
        ("cudaStreamWaitEvent", "call", 3, "ProfilerStep#3"),
        ("Stream Wait Event", "wait", 3, None),
        ("cudaLaunchKernel", "call", 3, "ProfilerStep#3"),
        ("cudaDeviceSynchronize", "sync", None, None),
        ("gemm", "compute", 3, None),
        ("relu", "compute", 3, None),
    ]


def test_edges_have_their_kind(trace):
    sql = """SELECT kind, a.name AS cause, b.name AS effect FROM edge
             JOIN slice a ON a.id = edge.cause JOIN slice b ON b.id = edge.effect ORDER BY ALL"""
    assert ask(trace, sql) == [
        ("host_wait", "gemm", "cudaDeviceSynchronize"),
        ("host_wait", "relu", "cudaDeviceSynchronize"),
        ("launch", "cudaLaunchKernel", "gemm"),
        ("launch", "cudaLaunchKernel", "relu"),
        ("launch", "cudaStreamWaitEvent", "Stream Wait Event"),
        ("stream_wait", "gemm", "relu"),
    ]


def test_the_other_tables(trace):
    assert ask(trace, "SELECT label, format, host, end_ns - start_ns FROM source") == [
        ("a.json", "chrome", "node", 165 * US)
    ]
    assert ask(trace, "SELECT number, name, ts, dur FROM step") == [(3, "ProfilerStep", BASE, 100 * US)]
    assert ask(trace, "SELECT ts, value FROM counter") == [(BASE + 20 * US, 1.5)]
    assert ask(trace, "SELECT name FROM track WHERE device = 'GPU 0' ORDER BY name") == [
        ("GPU 0",),
        ("Stream 7",),
        ("Stream 8",),
    ]
    assert ask(trace, "SELECT doing, sum(dur) FROM activity GROUP BY doing") == [("compute", 50 * US)]
    assert ask(trace, "SELECT args->>'$.shape[1]' FROM slice WHERE name = ?", ["aten::mm"]) == [("3",)]


def test_selections_apply_and_leave_no_id_dangling(trace):
    chosen = Selection(exclude="cpu_op", name=["cudaLaunch*", "gemm", "Prof*"], args=False)
    sql = """SELECT s.name, p.name AS parent, s.args
             FROM slice s LEFT JOIN slice p ON p.id = s.parent_id ORDER BY s.ts"""
    assert ask(trace, sql, select=chosen)[1] == ("cudaLaunchKernel", "ProfilerStep#3", "{}")
    assert ask(trace, "SELECT kind FROM edge", select=chosen) == [("launch",)]
    clipped = Selection(start="120us", end="130us", clip=True, name="gemm")
    assert ask(trace, "SELECT ts, dur, work_ns FROM slice", select=clipped) == [
        (BASE + 120 * US, 10 * US, 10 * US)
    ]


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 20), st.integers(0, 12)), min_size=1, max_size=40)
)
def test_the_parent_is_the_latest_slice_that_covers(tmp_path_factory, slices):
    events = [event(str(n), start, length, tid=tid) for n, (tid, start, length) in enumerate(slices)]
    path = write_events(tmp_path_factory.mktemp("parents") / "a.json", events)
    spans = [
        (tid, start, -max(start + length, start + 0.001), n) for n, (tid, start, length) in enumerate(slices)
    ]
    expected = {}
    for own in spans:
        covers = [other for other in spans if other < own and other[0] == own[0] and other[2] <= own[2]]
        expected[str(own[3])] = str(max(covers)[3]) if covers else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spill, "BLOCK_ROWS", 8)
        found = ask(
            path, "SELECT s.name, p.name AS parent FROM slice s LEFT JOIN slice p ON p.id = s.parent_id"
        )
    assert dict(found) == expected


def test_the_command_prints_objects_or_a_table(trace):
    sql = (
        "SELECT name, sum(dur) AS total, 0.5 AS half FROM slice WHERE role = 'compute' GROUP BY 1 ORDER BY 1"
    )
    printed = run("query", trace, "--sql", sql, "--json").stdout
    assert json.loads(printed) == [
        {"name": "gemm", "total": 40 * US, "half": 0.5},
        {"name": "relu", "total": 10 * US, "half": 0.5},
    ]
    lines = run("query", trace, "--sql", sql, "--name", "gemm").stdout.splitlines()
    assert lines == ["name  total  half", "gemm  40000   0.5"]
    assert json.loads(run("query", trace, "--sql", "FROM member", "--json").stdout) == []


def test_a_date_keeps_its_nanoseconds(trace):
    printed = run("query", trace, "--json", "--sql", "SELECT make_timestamp_ns(1 + min(ts)) AS at FROM slice")
    assert json.loads(printed.stdout) == [{"at": "2026-09-21 14:13:20.000000001"}]


def test_a_long_result_is_one_list_and_one_table(trace):
    sql = "SELECT range AS n, 'x' AS n FROM range(20000)"
    printed = json.loads(run("query", trace, "--sql", sql, "--json").stdout)
    assert [list(row.values()) for row in printed] == [[n, "x"] for n in range(20000)]
    assert len(run("query", trace, "--sql", sql).stdout.splitlines()) == 20001


def test_names_stay_text(tmp_path):
    name = "\x1b[2J'); DROP VIEW slice; --"
    folder = tmp_path / "it's [a] temp=dir"
    folder.mkdir()
    path = write_events(tmp_path / "a.json", [event(name, 0, 1)])
    printed = run("query", path, "--sql", "SELECT name FROM slice", "--temp-dir", folder).stdout
    assert printed.splitlines()[1] == name.replace("\x1b", "\\x1b")


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT nam FROM slice", '"nam" not found'),
        ("SELECT name::INT FROM slice", "Could not convert"),
        ("", "empty"),
        ("FROM read_text('{folder}/a.json')", "disabled"),
        ("COPY slice TO '{folder}/b.csv'", "disabled"),
        ("SET enable_external_access = true", "locked"),
    ],
)
def test_a_query_that_fails_says_why_and_reaches_no_file(trace, sql, cause):
    with pytest.raises(UsageError, match=cause):
        ask(trace, sql.format(folder=trace.parent))
    assert [path.name for path in trace.parent.iterdir()] == ["a.json"]


def test_no_extension_is_fetched(trace):
    sql = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%known_extensions'"
    assert ask(trace, sql) == [("false",), ("false",)]


def test_a_typing_error_is_found_before_the_inputs_are_read():
    assert "syntax error" in error_line(run("query", "absent.json", "--sql", "SELEC 1"), 2)
