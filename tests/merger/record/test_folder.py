"""What a recording leaves, and what it refuses."""

import json
import shlex
import shutil
import socket
import stat
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracemerge
from support.chrome import event, load, write_trace
from support.data import FIXTURES
from support.recording import events_in, names_in, python, record, start
from support.trace_processor import Trace
from tracemerge import ClockSpec, Events, Manifest, Match, Source, Sync
from tracemerge.inputs.manifest_file import read_manifest
from tracemerge.record.relay import StampedLog
from tracemerge.record.session import manifest_text
from tracemerge.record.tool import rank_in
from tracemerge.sources import Input


def test_each_line_is_stamped_after_it_was_written_and_before_it_is_passed_on(tmp_path):
    code = "import sys, time\nfor _ in range(20): print(time.time_ns()); sys.stdin.readline()"
    with start(tmp_path, "-q", "--no-merge", *python(code)) as process:
        for _ in range(20):
            process.stdout.readline()
            process.stdin.write(b"\n")
            process.stdin.flush()
    lines = events_in(tmp_path / "run")[1:-1]
    times = [time for line in lines for time in (int(line["name"]), line["ts"])]
    assert len(times) == 40
    assert times == sorted(times)


def stamped(path, *pieces):
    log = StampedLog(path, "stdout")
    for second, piece in enumerate(pieces, 1):
        log.add(piece, second * 10**9)
    log.close()
    return [(float(line[:20]), line[21:]) for line in path.read_bytes().split(b"\n")[1:-1]]


def test_a_line_has_the_time_of_its_last_character(tmp_path):
    pieces = b"a\nb\nloading", b" done", b"\n", b"\r10%", b"\r20%", b"\r", b"\nend"
    lines = [line for line in stamped(tmp_path / "log", *pieces) if line[1]]
    assert lines == [(1, b"a"), (1, b"b"), (2, b"loading done"), (4, b"10%"), (5, b"20%"), (7, b"end")]


@given(st.lists(st.text("ab\r\n", min_size=1).map(str.encode)))
def test_lines_do_not_depend_on_how_they_arrive(tmp_path_factory, pieces):
    lines = stamped(tmp_path_factory.mktemp("pieces") / "log", *pieces)
    assert [text for _, text in lines] == b"".join(pieces).splitlines()


def test_the_manifest_says_where_and_what_and_the_programs_traces_are_picked_up(tmp_path):
    trace = json.dumps([{"ph": "X", "name": "own", "ts": 1, "dur": 2, "pid": 1, "tid": 1}])
    command = ["sh", "-c", 'echo "$0" > "$TRACEMERGE_RUN/own.json"\n# \x7f\\ é', trace]
    record(tmp_path, "-q", *command, env={"TZ": "XYZ-05:30"})
    (source,) = tomllib.loads((tmp_path / "run/merge.toml").read_text())["source"]
    host, typed = socket.gethostname(), shlex.join(command)
    assert source == {"path": ".", "host": host, "timezone": "+05:30", "command": typed}
    timeline = Trace(tmp_path / "run/timeline.pftrace")
    assert timeline.slices("name = 'own'")
    assert timeline.slices("name = 'started'")[0].args["command"] == "sh"


def test_every_part_of_a_manifest_is_read_back(tmp_path):
    manifest = Manifest(
        sources=[Source("a b.csv", offset="-1ms", label='"x"', begin="t")],
        clocks={"dsp 0": ClockSpec(hz=19.2e6, bits=32)},
        syncs=[Sync(clock="dsp 0", reference="realtime", samples=[[1, 2, 3]])],
        matches=[Match(outer=Events(source="a", key="id"), inner=Events(source="b", name="EXEC_*"))],
        communication={"my.kernel<*": "all_reduce"},
    )
    (tmp_path / "merge.toml").write_text(manifest_text(manifest))
    assert read_manifest(Input(tmp_path / "merge.toml")) == manifest


TICKING = "import time\nfor n in range(80): print(n); time.sleep(0.01)"


def test_delay_and_duration_cut_the_timeline_and_not_the_recording(tmp_path):
    record(tmp_path, "-q", "--delay", "300ms", "--duration", "0.2s", *python(TICKING))
    everything = events_in(tmp_path / "run")
    start = everything[0]["ts"]
    wanted = [event["name"] for event in everything if 0.3e9 <= event["ts"] - start <= 0.5e9]
    assert [found.name for found in Trace(tmp_path / "run/timeline.pftrace").slices()] == wanted
    assert len(everything) == 82


def test_ranks_share_a_folder_and_one_merge_takes_them_all(tmp_path, merged):
    ranks = [start(tmp_path, "--delay", "1ns", "echo", f"I am {n}", env={"RANK": n}) for n in range(2)]
    hints = [rank.communicate(timeout=60)[1].decode() for rank in ranks]
    assert hints[0].endswith("tracemerge merge run -o run/timeline.pftrace --from 0.000000001s --clip\n")
    assert hints[1] == ""
    host = socket.gethostname()
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == [f"{host}-rank0", f"{host}-rank1"]
    trace = merged(tmp_path / "run", strict=True)
    lines = {line.name: line.path[0].split(" · ")[0] for line in trace.slices("name glob 'I am*'")}
    assert lines == {"I am 0": "rank 0", "I am 1": "rank 1"}
    assert not trace.report.warnings


def test_a_rank_that_starts_again_takes_a_new_folder_even_beside_its_twin(tmp_path):
    job = {"RANK": 1, "TORCHELASTIC_RESTART_COUNT": 0}
    assert record(tmp_path, "echo", "attempt 0", env=job).returncode == 0
    for attempt in [start(tmp_path, "echo", f"attempt {n}", env=job) for n in (1, 2, 3)]:
        assert (attempt.communicate(timeout=60)[1], attempt.returncode) == (b"", 0)
    names = sorted(path.name.removeprefix(socket.gethostname()) for path in (tmp_path / "run").iterdir())
    assert names == ["-rank1", "-rank1-2", "-rank1-3", "-rank1-4"]
    assert {f"attempt {n}" for n in range(4)} <= set(names_in(tmp_path / "run"))


def test_the_timeline_has_the_programs_name_and_no_argument(tmp_path):
    record(tmp_path, "-q", "/bin/sh", "-c", "true", "app", "--api-key", "s3cr3t")
    (started,) = Trace(tmp_path / "run/timeline.pftrace").slices("name = 'started'")
    assert started.args["command"] == "sh"
    assert "s3cr3t" not in str(events_in(tmp_path / "run"))


@pytest.mark.parametrize(
    ("made", "environment", "mode"),
    [(None, {}, 0o700), (None, {"RANK": 0}, 0o700), (0o775, {}, 0o700), (0o777, {}, 0o777)],
)
def test_the_folder_is_private_unless_it_was_made_for_everyone(tmp_path, made, environment, mode):
    if made:
        (tmp_path / "run").mkdir()
        (tmp_path / "run").chmod(made)
    record(tmp_path, "-q", "--no-merge", "true", env=environment, umask=0o022)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*") if path.is_dir()} == {mode}


@pytest.mark.parametrize("redirection", [">", ">>"])
@pytest.mark.parametrize("name", ["stdout.log", "program.log", "clocks.csv", "timeline.pftrace"])
def test_a_program_may_use_our_names_for_its_own_files(tmp_path, name, redirection):
    script = f'echo before; sleep 0.1; echo its own {redirection} "$TRACEMERGE_RUN/{name}"; echo after'
    assert record(tmp_path, "-q", "sh", "-c", script).returncode == 0
    run, (stem, suffix) = tmp_path / "run", name.split(".")
    assert (run / name).read_text() == "its own\n"
    usual = {"merge.toml", "stdout.log", "stderr.log", "program.log", "clocks.csv", "timeline.pftrace"}
    assert {path.name for path in run.iterdir()} == {*usual, f"{stem}.tracemerge.{suffix}"}
    assert names_in(run) == ["started", "before", "after", "ended with status 0"]
    assert {source.format for source in tracemerge.inspect(run).sources} == {"clock-samples", "program"}


def test_traces_of_other_hosts_are_placed_as_by_a_merge_alone(tmp_path):
    ranks = FIXTURES / "faults/placing/record-hosts"
    record(tmp_path, "-q", "--no-merge", "sh", "-c", 'cp "$0"/* "$TRACEMERGE_RUN"', ranks)
    recorded = [
        source for source in tracemerge.inspect(tmp_path / "run").sources if source.format == "chrome"
    ]
    assert [source.host for source in recorded] == [
        load(path)["host_name"] for path in sorted(ranks.iterdir())
    ]
    # They ran together, and rank 3's clock was 40 s ahead.
    assert max(source.start_ns for source in recorded) < min(source.end_ns for source in recorded)
    assert [source.placement for source in recorded] == ["shared", "inferred", "inferred", "inferred"]
    assert recorded[3].moved_ns / 1e9 == pytest.approx(-40, abs=0.1)
    stated = tracemerge.inspect(tmp_path / "run", overrides={"*": {"host": "mine"}})
    assert {source.host for source in stated.sources} == {"mine"}


@pytest.mark.parametrize(
    ("host", "is_during_run", "ours"),
    [("login", False, []), ("node1.lab.org", True, ["4101"]), ("login", True, ["4100", "4101"])],
)
def test_profiles_that_a_launcher_made_elsewhere_are_not_of_the_recording_host(
    tmp_path, host, is_during_run, ours
):
    shutil.copytree(FIXTURES / "faults/placing/rocprof-two-nodes", tmp_path, dirs_exist_ok=True)
    shutil.copy(FIXTURES / "released/record/program.log", tmp_path)
    (tmp_path / "merge.toml").write_text(f'[[source]]\npath = "."\nhost = "{host}"\ncommand = "app"\n')
    rows = [
        f"1,{host},{up},{1_780_000_000 * 10**9 + up},{up},{up},{up + 500}\n"
        for up in (10**9, 10**15 if is_during_run else 2 * 10**9)
    ]
    header = (
        "version,host,monotonic_raw_before_ns,realtime_ns,monotonic_ns,boottime_ns,monotonic_raw_after_ns"
    )
    (tmp_path / "clocks.csv").write_text(header + "\n" + "".join(rows))
    profiles = [source for source in tracemerge.inspect(tmp_path).sources if source.format == "rocprofv3"]
    assert [each.label[:4] for each in profiles if each.host == host] == ours
    assert len({each.host for each in profiles}) == (1 if len(ours) == 2 else 2)


@pytest.mark.parametrize(
    ("stated", "host"), [(None, "node7"), ("Node7.lab.org", "node7"), ("node70", "node70")]
)
def test_the_recording_host_is_the_default(tmp_path, stated, host):
    write_trace(tmp_path / "own.json", [event("op", 1, 1)], host_name=stated)
    (tmp_path / "merge.toml").write_text('[[source]]\npath = "."\nhost = "node7"\ncommand = "app"\n')
    shutil.copy(FIXTURES / "released/record/program.log", tmp_path)
    assert [source.host for source in tracemerge.inspect(tmp_path).sources] == [host, "node7"]


@pytest.mark.parametrize(
    ("environment", "name"),
    [
        ({"RANK": "3", "SLURM_PROCID": "0", "SLURM_STEP_ID": "0"}, "rank3"),
        ({"RANK": "3", "TORCHELASTIC_RESTART_COUNT": "2"}, "rank3-restart2"),
        ({"OMPI_COMM_WORLD_RANK": "0"}, "rank0"),
        ({"SLURM_PROCID": "5", "SLURM_STEP_ID": "0"}, "rank5"),
        ({"SLURM_PROCID": "0"}, None),
        ({"SLURM_PROCID": "0", "SLURM_STEP_ID": "4294967290"}, None),
        (
            {
                "SLURM_PROCID": "0",
                "SLURM_STEP_ID": "0",
                "SLURM_PTY_PORT": "4000",
                "SLURM_STEP_NUM_TASKS": "1",
            },
            None,
        ),
        (
            {
                "SLURM_PROCID": "0",
                "SLURM_STEP_ID": "1",
                "SLURM_PTY_PORT": "4000",
                "SLURM_STEP_NUM_TASKS": "8",
            },
            "rank0",
        ),
        ({"RANK": "2", "SLURM_PROCID": "0", "SLURM_STEP_ID": "4294967290"}, "rank2"),
        ({"RANK": "-1"}, None),
    ],
)
def test_the_rank_is_the_innermost_launchers(environment, name):
    assert getattr(rank_in(environment), "name", None) == name


def test_a_trace_that_the_program_left_broken_costs_only_itself(tmp_path):
    program = 'echo hello; printf "SQLite format 3\\0 StringIds" > "$TRACEMERGE_RUN/half.sqlite"; exit 3'
    done = record(tmp_path, "sh", "-c", program)
    assert (done.returncode, "half.sqlite" in done.stderr) == (3, True)
    assert Trace(tmp_path / "run/timeline.pftrace").slices("name = 'hello'")


def test_a_failed_merge_fails_only_a_program_that_succeeded(tmp_path):
    for own, status in ((0, 1), (4, 4)):
        done = record(tmp_path, "-o", own, "sh", "-c", f'echo [ > "$TRACEMERGE_RUN/merge.toml"; exit {own}')
        assert (done.returncode, done.stderr.endswith(f"the recording is in {own}\n")) == (status, True)


def test_an_earlier_recording_is_never_overwritten(tmp_path):
    record(tmp_path, "-q", "--no-merge", "echo", "first")
    done = record(tmp_path, "echo", "second")
    assert (done.returncode, done.stdout) == (1, b"")
    assert "nothing is overwritten" in done.stderr
    assert names_in(tmp_path / "run") == ["started", "first", "ended with status 0"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["./missing"], 127, "./missing: No such file"),
        (["/etc/passwd"], 126, "Permission denied"),
        (["--with", "hip,strce", "true"], 2, "did you mean 'strace'?"),
        (["--delay", "5", "true"], 2, "is no duration"),
        (["--duration", "0s", "true"], 2, "must be above zero"),
        (["--open", "--no-merge", "true"], 2, "--open needs the timeline"),
        (["-o", "/dev/null/run", "true"], 1, "Not a directory"),
    ],
)
def test_a_wrong_request_leaves_nothing(tmp_path, arguments, status, words):
    done = record(tmp_path, *arguments)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, words in line, list(tmp_path.iterdir())) == (status, True, [])
