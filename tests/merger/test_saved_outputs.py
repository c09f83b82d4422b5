"""A saved output answers as its inputs did."""

import pytest

import tracemerge
from support.data import FIXTURES
from support.summaries import launch, rows, write_events, write_trace
from tracemerge import Selection

SUFFIXES = pytest.mark.parametrize("suffix", [".pftrace", ".parquet"])
US = 1000
# Ids differ, so an event is told by its track, time and name.
QUESTIONS = """
WITH event AS (SELECT slice.*, track.name AS track, device FROM slice JOIN track ON track.id = track_id)
SELECT 'slice' AS what, concat_ws(' ', device, track, rank, ts, dur, name, role, step, work_ns)
FROM event
UNION ALL
SELECT 'edge', concat_ws(' ', kind, a.ts, a.name, b.ts, b.name)
FROM edge JOIN event a ON a.id = cause JOIN event b ON b.id = effect
UNION ALL
SELECT 'member', concat_ws(' ', collective, ts, wait_ns, is_last) FROM member JOIN event ON id = slice_id
UNION ALL
SELECT 'counter', concat_ws(' ', name, ts, value) FROM counter JOIN track ON id = track_id
ORDER BY ALL
"""


def figures(inputs, **settings):
    """Without the labels, since an output of one source is labelled with its own name."""
    summary = tracemerge.summary(inputs, jobs=1, **settings)
    return {
        name: table.drop_columns(["input"] if name == "steps" else []).to_pylist()
        for name, table in summary.items()
    }


def save(inputs, path, **settings):
    tracemerge.merge(inputs, path, jobs=1, **settings)
    return path


@SUFFIXES
@pytest.mark.parametrize(
    "name",
    [
        *("demo", "ranks/offsets", "transformer", "nsys", "xplane", "npu/run"),
        *(f"faults/figures/{each}" for each in ("two-tools", "two-windows", "overrun", "fused-allreduce")),
    ],
)
def test_figures_and_tables_are_the_same(tmp_path, name, suffix):
    saved = save(FIXTURES / name, tmp_path / f"saved{suffix}")
    assert figures(saved) == figures(FIXTURES / name)
    answers = tracemerge.query(FIXTURES / name, QUESTIONS, jobs=1)
    assert len(answers) and tracemerge.query(saved, QUESTIONS, jobs=1) == answers


def test_they_survive_further_merges_and_the_loss_of_the_arguments(tmp_path):
    inputs = FIXTURES / "faults/figures/fused-allreduce"
    saved = save(inputs, tmp_path / "a.parquet", select=Selection(args=False))
    saved = save(save(saved, tmp_path / "b.pftrace"), tmp_path / "c.parquet")
    assert figures(saved) == figures(inputs) and figures(saved)["collectives"]


@SUFFIXES
def test_the_parts_of_a_split_together_answer_as_the_whole(tmp_path, suffix):
    inputs = FIXTURES / "faults/figures/fused-allreduce"
    parts = tracemerge.merge(inputs, tmp_path / f"part{suffix}", split=150, jobs=1).outputs
    whole, joined = figures(inputs), figures(parts)
    assert len(parts) > 1 and joined["kernels"] == whole["kernels"]
    for found, expected in zip(joined["devices"], whole["devices"], strict=True):
        # Work does not know a launch that lies in another part.
        reasons = {key for key in found if key.startswith("idle_")} - {"idle_ns"}
        assert all(found[key] == expected[key] for key in found.keys() - reasons)
        assert all(found[key] <= expected[key] for key in reasons - {"idle_unknown_ns"})
    assert [each["wait_ns"] for each in joined["collectives"]] == [
        each["wait_ns"] for each in whole["collectives"]
    ]


def test_the_collectives_of_two_outputs_stay_apart(tmp_path):
    names = ("fused-allreduce", "../../ranks/offsets")
    saved = [
        save(FIXTURES / "faults/figures" / name, tmp_path / f"{n}.pftrace") for n, name in enumerate(names)
    ]
    sql = "SELECT count(DISTINCT collective), count(DISTINCT source) FROM member JOIN slice ON id = slice_id"
    apart = [tracemerge.query(each, sql, jobs=1)[0][0].as_py() for each in saved]
    numbers = tracemerge.batches(saved, jobs=1).read_all()["collective"].drop_null().unique()
    assert len(numbers) == sum(apart)


@SUFFIXES
def test_one_saved_rank_still_says_who_waited_for_whom(tmp_path, suffix):
    inputs, chosen = FIXTURES / "ranks/offsets", Selection(rank=2)
    saved = save(inputs, tmp_path / f"saved{suffix}", select=chosen)
    found, expected = (
        [(row["rank"], row["caused_wait_ns"], row["wait_ns"]) for row in each["ranks"]]
        for each in (figures(saved), figures(inputs, select=chosen))
    )
    assert found == expected and {rank: caused for rank, caused, _ in found}[2] > 0


@SUFFIXES
def test_a_saved_step_keeps_its_number_and_its_idle_time(tmp_path, suffix):
    ranges = [{"ph": "X", "name": "frame", "pid": 50, "tid": 50, "ts": 100 * n, "dur": 100} for n in range(3)]
    work = [e for n in range(3) for e in launch("k", n + 1, at=100 * n + 60, runs=(100 * n + 70, 20))]
    inputs = write_events(tmp_path / "a.json", ranges + work)
    saved = save(inputs, tmp_path / f"saved{suffix}", step_name="frame", select=Selection(step=1))
    summary = tracemerge.summary(saved, jobs=1)
    assert rows(summary, "steps", "step", "name") == [(1, "frame")]
    assert rows(summary, "devices", "span_ns", "idle_ns") == [(100 * US, 80 * US)]


@SUFFIXES
@pytest.mark.parametrize(("most_intervals", "idle"), [(4096, 90 * US), (1, None)])
def test_work_that_an_output_lacks_is_not_idle(tmp_path, monkeypatch, suffix, most_intervals, idle):
    monkeypatch.setattr("tracemerge.analysis.activity._MOST_SAVED_INTERVALS", most_intervals)
    kernels = [
        ("kernel", "k", 7, start, length) for start, length in ((0, 100), (110, 5), (130, 5), (200, 100))
    ]
    saved = save(write_trace(tmp_path / "a.json", kernels), tmp_path / f"a{suffix}", select=Selection(fit=2))
    summary = tracemerge.summary(save(saved, tmp_path / f"again{suffix}"), jobs=1)
    assert rows(summary, "devices", "compute_ns", "idle_ns") == [(200 * US, idle)]
    assert ("idle time is unknown" in "".join(summary.notes)) == (idle is None)
    assert tracemerge.summary(saved, report=tmp_path / "a.html", jobs=1).devices == summary.devices


@SUFFIXES
def test_a_launch_without_an_arrow_still_gives_its_step(tmp_path, suffix):
    ranges = [
        {"ph": "X", "name": f"step {n}", "pid": 50, "tid": 50, "ts": 100 * n, "dur": 100} for n in range(2)
    ]
    inputs = write_events(tmp_path / "a.json", ranges + launch("early", 1, at=101, runs=(95, 20)))
    saved = save(inputs, tmp_path / f"saved{suffix}", infer=False)
    assert tracemerge.query(saved, "SELECT step FROM slice WHERE name = 'early'")["step"].to_pylist() == [1]
