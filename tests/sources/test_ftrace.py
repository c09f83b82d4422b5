"""The kernel's trace events as text. The lines are written here; nothing touches this machine's tracing."""

import pytest

import tracemerge
from support.data import FIXTURES
from support.reading import read
from support.summaries import rows
from tracemerge.inputs.claims import detect
from tracemerge.sources import Input
from tracemerge.sources.common.lines import decoding
from tracemerge.sources.ftrace import FtraceReader
from tracemerge.timeline import InputError, Kind, Process, SliceRole, Thread

SAMPLE = FIXTURES / "faults/drivers/ftrace-text"
START, US = 100 * 10**9, 1000
FORMS = {
    "tracefs": "{task:>16}-{tid:<7} [{cpu:03}] d..2. {time}: {event}: {text}",
    "record-tgid": "{task:>16}-{tid:<7} (-------) [{cpu:03}] d..2 {time}: {event}: {text}",
    "trace-cmd": "{task:>16}-{tid:<5} [{cpu:03}] {time}: {event}:         {text}",
    "trace-cmd -t, instance": "npu: {task:>16}-{tid:<5} [{cpu:03}] {time}000: {event}:         {text}",
    "trace-cmd -l": "{task:>8}-{tid:<5} {cpu:3}dN.2. {time}: {event}:         {text}",
    "perf": "{task:>16} {tid:>7} [{cpu:03}] {time}:       some:{event}: {text}",
    "perf -F +pid,period": "{task:>16} 42/{tid:<7} [{cpu:03}] {time}:          1 some:{event}: {text}",
}


def line(at, event, text, task="app", tid=42, cpu=1, form="tracefs"):
    return FORMS[form].format(time=f"100.{at:06}", event=event, text=text, task=task, tid=tid, cpu=cpu)


def switch(at, before, after, **more):
    text = f"prev_comm=t prev_pid={before} prev_prio=120 prev_state=S ==> next_comm=task {after}"
    return line(at, "sched_switch", f"{text} next_pid={after} next_prio=120", **more)


def mark(at, text, **more):
    return line(at, "tracing_mark_write", text, **more)


def job(at, seq, what, context="hwctx.42.1", op=", op=0", **more):
    return line(at, "xdna_job", f"fence=(context:7, seqno:1), {context} seq#:{seq} {what}{op}", **more)


@pytest.fixture
def written(tmp_path):
    def write(*lines):
        (path := tmp_path / "trace.txt").write_text("".join(f"{each}\n" for each in lines))
        return path

    return write


@pytest.fixture(params=[False, True], ids=["at once", "line by line"])
def drawn(written, monkeypatch, request):
    """Each event's name and microseconds. An instant has no end, and an unfinished slice has None."""
    if request.param:
        monkeypatch.setattr(decoding, "BLOCK_BYTES", 16)
        monkeypatch.setattr(decoding, "GATHERED_LINES", 1)

    def draw(*lines):
        draw.result = read(FtraceReader(), written(*lines))
        events = sorted(draw.result.events, key=lambda event: (event.begin, event.name))
        times = [((event.begin - START) // US, (event.end - START) // US) for event in events]
        ends = [{Kind.SLICE: (end,), Kind.UNFINISHED: (None,)} for _, end in times]
        return [(e.name, t[0], *end.get(e.kind, ())) for e, t, end in zip(events, times, ends, strict=True)]

    return draw


def test_a_job_on_the_npu_and_a_range_on_its_thread(merged):
    trace = merged(SAMPLE, jobs=1)

    ((submit, work),) = trace.arrows()
    (decode,) = trace.slices("name = 'decode'")
    assert (work.path, work.ts, work.dur) == (("NPU 0", "Context 1 · pid 4242"), 5123_400_100_000, 1_250_000)
    assert (decode.dur, decode.path[0]) == (500_000, submit.path[0])
    assert (trace.problems(), trace.report.sources[0].skipped) == ({}, 0)


@pytest.mark.parametrize("form", FORMS)
def test_each_tools_lines(written, form):
    odd = {"task": "Web Content-2 1", "form": form}
    path = written(
        switch(1, 0, 42, form=form),
        mark(2, "B|42|a: b|c", **odd),
        job(3, 0, "job run", form=form),
        line(4, "irq_handler_entry", "irq=9 name=x", **odd),
        job(5, 0, "signaling fence", form=form),
        mark(6, "E", **odd),
        line(7, "sched_switch", "a:b:42 [120] R+ ==> swapper/1:0 [120]", form=form),
    )

    events = {event.name: event for event in read(FtraceReader(), path).events}

    assert detect(Input(path), None, []).name == "ftrace"
    assert {name: ((e.begin - START) // US, (e.end - START) // US) for name, e in events.items()} == {
        "task 42": (1, 7),
        "a: b|c": (2, 6),
        "NPU job": (3, 5),
        "job op=0": (3, 5),
        "irq_handler_entry": (4, 4),
    }
    assert (events["a: b|c"].track, events["a: b|c"].track.name) == (Thread(Process(42), 42), odd["task"])
    assert (events["task 42"].track.name, events["task 42"].args["end_state"]) == ("CPU 1", "R+")
    assert events["irq_handler_entry"].args["text"] == "irq=9 name=x"


def test_a_task_runs_only_until_a_switch_from_it(drawn):
    lines = [switch(1, 0, 5), switch(2, 0, 9, cpu=2), switch(3, 5, 6), switch(4, 7, 8), switch(5, 8, 0)]
    assert drawn(*lines) == [("task 5", 1, 3), ("task 9", 2, None), ("sched_switch", 3), ("task 8", 4, 5)]


@pytest.mark.parametrize(
    ("said", "lost"),
    [("CPU:1 [LOST 12 EVENTS]", 12), ("CPU:1 [12 EVENTS DROPPED]", 12), ("CPU:1 [EVENTS DROPPED]", None)],
)
def test_no_slice_reaches_across_a_loss(drawn, said, lost):
    found = drawn(
        *(switch(1, 0, 5), switch(2, 0, 9, cpu=2), mark(3, "B|42|a"), said),
        *(mark(7, "E|42"), switch(8, 5, 0), switch(9, 9, 0, cpu=2)),
    )
    assert found == [
        *(("sched_switch", 1), ("task 9", 2, 9), ("a", 3), ("events lost", 3, 7)),
        *(("(end without begin)", 7), ("sched_switch", 8)),
    ]
    assert drawn.result.findings.lost == lost


def test_what_the_ring_overwrote_is_counted_once(drawn):
    header = ["# tracer: nop", "# entries-in-buffer/entries-written: 2/50   #P:2"]
    found = drawn(*header, mark(1, "a"), "##### CPU 0 buffer started ####", mark(5, "b", cpu=0))
    assert (found, drawn.result.findings.lost) == ([("a", 1), ("events overwritten", 1, 5), ("b", 5)], 48)


def test_markers_of_every_kind(drawn):
    found = drawn(
        *(mark(1, "B|42|outer"), mark(2, "B|42|other", tid=43), mark(3, "B|42|inner"), mark(4, "E|42|inner")),
        *(mark(5, "S|42|load|1"), mark(6, "S|42|load|2"), mark(7, "F|42|load|1", tid=43), mark(8, "E|42")),
        *(mark(9, "C|42|depth|-2.5"), mark(10, "I|42|now"), line(11, "print", "tracing_mark_write: Begun")),
    )
    assert found == [
        *(("outer", 1, 8), ("other", 2, None), ("inner", 3, 4), ("load", 5, 7), ("load", 6, None)),
        *(("", 9), ("now", 10), ("Begun", 11)),
    ]
    assert [(event.track.name, event.value) for event in drawn.result.named("")] == [("depth", -2.5)]


def test_perfs_probes_samples_and_losses(drawn):
    found = drawn(
        "# clockid: monotonic_raw (4)",
        "app 42 [001] 100.000001: sdt_xrt:ioctl_enter: (7f00) arg1=3",
        "app 42 100.000002:     250000 cycles:ppp: ",
        "\t    7f4a2c00 malloc+0x10 (/lib/libc.so)",
        "app 42 [001] 100.000003:  sdt_xrt:ioctl_exit: (7f08)",
        ":-1 -1 [001] 100.000005: PERF_RECORD_LOST lost 3",
    )
    assert found == [("ioctl", 1, 3), ("cycles", 2), ("events lost", 3, 5)]
    (call,) = drawn.result.named("ioctl")
    assert (call.role, call.clock.name, drawn.result.findings.lost) == (SliceRole.CALL, "monotonic_raw", 3)


def test_the_clock_is_the_hosts_only_if_the_user_says_so_and_it_can_be(written):
    def placement(path, **options):
        inputs = [FIXTURES / "npu/run", tracemerge.Source(path, **options)]
        return tracemerge.inspect(inputs, jobs=1).sources[-1].placement

    assert (placement(SAMPLE), placement(SAMPLE, clock="monotonic_raw")) == ("unaligned", "shared")
    with pytest.raises(InputError, match="--reltime"):
        placement(written("app 42 [001] 0.000000000: a:b: c"), clock="monotonic_raw")


@pytest.mark.parametrize("suffix", ["", ".pftrace", ".parquet"])
def test_queued_jobs_start_when_the_one_before_is_done(written, suffix):
    """As the kernel's own driver first wrote them. Job 3 is missing, and job 4 times out."""
    steps = [(0, 0, "sent to device"), (10, 1, "sent to device"), (40, 0, "signaled fence")]
    steps += [
        (41, 0, "job free"),
        (60, 1, "signaled fence"),
        (70, 2, "signaled fence"),
        (71, 2, "sent to device"),
    ]
    steps += [(95, 4, "sent to device"), (99, 4, "job timedout"), (100, 4, "signaled fence")]

    path = written(*(job(*step, op="") for step in steps))
    if suffix:
        tracemerge.merge(path, path := path.with_suffix(suffix), jobs=1)

    summary = tracemerge.summary(path, jobs=1)

    columns = (
        "name",
        "count",
        "total_ns",
        "max_delay_ns",
        "failures",
        "first_failure_result",
        "hidden_share",
    )
    assert rows(summary, "commands", *columns) == [("job", 4, 65 * US, 30 * US, 1, "timed out", 0.25)]
    assert summary.report.sources[0].lost == 1


def test_a_context_that_is_made_again_and_a_job_that_hangs(drawn):
    found = drawn(
        *(
            job(1, 0, "job run"),
            job(2, 0, "signaling fence"),
            job(3, 0, "job run"),
            job(4, 0, "signaling fence"),
        ),
        *(job(5, 1, "job run"), job(6, 2, "job run")),
    )
    assert [each[1:] for each in found if each[0] == "job op=0"] == [(1, 2), (3, 4), (5, None)]


def test_a_job_whose_start_was_lost_is_missing_and_not_idle_time(drawn):
    found = drawn(
        *(job(1, 0, "job run"), job(2, 0, "signaling fence"), "CPU:1 [LOST 1 EVENTS]"),
        *(job(7, 1, "signaling fence"), job(8, 2, "job run"), job(9, 2, "signaling fence")),
    )
    assert (("missing jobs", 2, 8) in found, drawn.result.findings.lost) == (True, 1)


def test_other_forms_are_refused_and_a_broken_line_is_counted(written):
    graph = written("# tracer: function_graph", " 1)   0.123 us    |  rcu_all_qs();")
    with pytest.raises(InputError, match="tracer `nop`"):
        tracemerge.inspect(graph, jobs=1)
    findings = read(
        FtraceReader(), written(mark(1, "a"), switch(2, 0, 5)[40:], job(3, "x", "job run"))
    ).findings
    assert dict(findings.skipped) == {"broken line": 1, "NPU job in an unknown form": 1}


@pytest.mark.parametrize("text", ["epoch 3 12.345678: loss: 0.3", "worker-1 [3] ready", "I 7 1.500: step 1"])
def test_a_programs_own_log_is_not_taken(written, text):
    assert not FtraceReader().detect(Input(written(*[text] * 5)))
