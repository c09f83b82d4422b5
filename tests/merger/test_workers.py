"""The same inputs give the same bytes, whoever reads and writes them."""

import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import tracemerge
from support.chrome import event, write_trace
from support.command import run
from support.data import FIXTURES
from tracemerge import process_tuning
from tracemerge.read import scheduling
from tracemerge.sort import windows
from tracemerge.sources.common import json_stream
from tracemerge.workers import pool

DEMO = FIXTURES / "demo"
SELECTION = tracemerge.Selection(
    start="1ms", min_duration="1us", exclude=["python_function"], name=["*"], rank=[0, 1], fit=2000, clip=True
)


@pytest.fixture
def output_of(tmp_path):
    def merge(inputs, **settings):
        tracemerge.merge(inputs, tmp_path / "out.pftrace", **settings)
        return (tmp_path / "out.pftrace").read_bytes()

    return merge


@pytest.fixture
def many_windows(monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", 100_000)
    monkeypatch.setattr(windows, "_MOST_RELOADS", 1000)


@pytest.mark.parametrize(
    ("inputs", "settings"),
    [
        ([DEMO, FIXTURES / "npu", FIXTURES / "att"], {}),
        (FIXTURES / "ranks/offsets", {"memory": "200KB", "select": SELECTION}),
    ],
)
def test_worker_processes(output_of, monkeypatch, many_windows, inputs, settings):
    monkeypatch.setattr(scheduling, "SECONDS_PER_WORKER", 1e-9)
    assert output_of(inputs, jobs=3, **settings) == output_of(inputs, jobs=1, **settings)


@pytest.mark.parametrize("has_thread", [False, True])
def test_the_command_forks_its_workers_unless_it_has_a_thread(output_of, tmp_path, many_windows, has_thread):
    script = (
        "import _thread, os, time; from tracemerge import cli, process_tuning\n"
        "process_tuning.import_engine()\n"
        "from tracemerge.read import scheduling; from tracemerge.sort import windows\n"
        "scheduling.SECONDS_PER_WORKER, windows.WINDOW_BYTES, windows._MOST_RELOADS = 1e-9, 100_000, 1000\n"
        "os.register_at_fork(after_in_child=lambda: os.write(1, b'forked '))\n"
        f"if {has_thread}: _thread.start_new_thread(time.sleep, (600,))\n"
        "cli.main()"
    )
    command = [sys.executable, "-c", script, "merge", FIXTURES / "ranks/step", "-j3", "-qo", "forked.pftrace"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == (
        "forked " * 3 if sys.platform == "linux" and not has_thread else "",
        "",
    )
    assert (tmp_path / "forked.pftrace").read_bytes() == output_of(FIXTURES / "ranks/step", jobs=1)


@pytest.mark.parametrize("jobs", [2, 3])
def test_one_large_source_is_split_among_them(output_of, monkeypatch, many_windows, jobs):
    monkeypatch.setattr(scheduling, "SECONDS_PER_WORKER", 1e-9)
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 2**15)
    path = DEMO / "torch.pt.trace.json.gz"
    assert output_of(path, jobs=jobs) == output_of(path, jobs=1)


def test_only_a_few_parts_of_a_file_are_in_memory(tmp_path):
    taken = []
    with pool.Workers(2, None, tmp_path) as workers:
        workers.scale(2)
        for done, (number, pid) in enumerate(
            workers.map_parts(lambda n: (n, os.getpid()), (taken.append(n) or n for n in range(50)))
        ):
            assert (number, pid != os.getpid(), len(taken) <= done + 5) == (done, True, True)
    assert len(taken) == 50


def test_a_small_merge_starts_none(output_of, monkeypatch):
    monkeypatch.setattr(pool, "process_pool", lambda count: pytest.fail("workers were started"))
    assert output_of(DEMO, jobs=64) == output_of(DEMO, jobs=1)


def test_any_executor(output_of, many_windows):
    with ThreadPoolExecutor(3) as executor:
        assert output_of(DEMO, executor=executor) == output_of(DEMO, jobs=1)


def test_a_dask_cluster_that_loses_a_worker_while_reading_and_one_while_writing(
    output_of, tmp_path, many_windows
):
    distributed = pytest.importorskip("distributed")

    class Dies(distributed.WorkerPlugin):
        def setup(self, worker):
            from tracemerge.exporters.perfetto import trace

            def compress_or_die(chunk, compress=trace.compress):
                self.die_once("writing")
                return compress(chunk)

            trace.compress = compress_or_die

        def transition(self, key, start, finish, **_):
            if finish == "executing":
                self.die_once("reading")

        def die_once(self, stage):
            with suppress(FileExistsError):
                (tmp_path / stage).mkdir()
                os._exit(1)

    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": tmp_path,
        "silence_logs": 50,
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        with distributed.Client(cluster) as client:
            client.register_plugin(Dies())
        assert output_of(DEMO, scheduler=cluster.scheduler_address, temp_dir=tmp_path) == output_of(
            DEMO, jobs=1
        )
    assert (tmp_path / "reading").exists() and (tmp_path / "writing").exists()


def test_a_script_needs_no_main_guard_and_the_library_prints_nothing(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, tracemerge.read.scheduling\n"
        "tracemerge.read.scheduling.SECONDS_PER_WORKER = 1e-9\n"
        "stages = set()\n"
        "tracemerge.merge(sys.argv[1:], 'out.pftrace', jobs=2, progress=lambda s, *_: stages.add(s))\n"
        "print(*sorted(stages))\n"
    )
    command = [sys.executable, "script.py", DEMO, FIXTURES / "npu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("reading sorting writing\n", "")


def test_a_thousand_inputs_need_few_open_files(tmp_path):
    for rank in range(1000):
        write_trace(tmp_path / f"{rank}.json", [event("op", rank, 2000)], baseTimeNanoseconds=10**18)
    result = run(
        *("merge", tmp_path, "-o", tmp_path / "out.pftrace", "--memory", "100KB"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert "out.pftrace: 1,000 events" in result.stderr


def received_modules(folder):
    """Files that are named like modules which Python, its workers and we import."""
    for name in ("signal", "random", "pickle", "selectors", "tempfile", "numpy", "click", "attrs"):
        (folder / f"{name}.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")


# With -c, the caller has the current folder on its own path, so it imports all that it needs first.
WITH_WORKERS = (
    "import loky, os, sys, tracemerge.api, tracemerge.read.scheduling\n"
    "tracemerge.read.scheduling.SECONDS_PER_WORKER = 1e-9\n"
    "os.chdir(sys.argv[1])\n"
    "print(len(tracemerge.merge(sys.argv[2], 'out.pftrace', jobs=2).sources), 'PYTHONSAFEPATH' in os.environ)"
)


@pytest.mark.parametrize(
    "started", [["script.py"], ["-E", "script.py"], ["-c", WITH_WORKERS]], ids=["script", "-E", "-c"]
)
@pytest.mark.parametrize("variables", [{}, process_tuning.environment()], ids=["spawned", "forked"])
def test_no_worker_imports_from_the_current_folder(tmp_path, started, variables):
    (tmp_path / "script.py").write_text(WITH_WORKERS)
    (received := tmp_path / "received").mkdir()
    received_modules(received)
    command = [sys.executable, *started, received, FIXTURES / "ranks/step"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    assert (result.stdout, result.stderr, (received / "ran").exists()) == ("4 False\n", "", False)


def test_the_command_as_a_module_imports_nothing_from_the_current_folder(tmp_path):
    received_modules(tmp_path)
    assert run("merge", DEMO, "-qo", "out.pftrace", cwd=tmp_path).stderr == ""
    assert (tmp_path / "out.pftrace").exists() and not (tmp_path / "ran").exists()


def test_a_merge_in_a_member_of_a_pool(output_of, tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, sys, tracemerge.read.scheduling\n"
        "tracemerge.read.scheduling.SECONDS_PER_WORKER = 1e-9\n"
        "def merge(name): tracemerge.merge(sys.argv[1], name, jobs=2)\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.Pool(1) as pool: pool.map(merge, ['pooled.pftrace'])"
    )
    subprocess.run(
        [sys.executable, "script.py", FIXTURES / "ranks/step"], cwd=tmp_path, check=True, timeout=120
    )
    assert (tmp_path / "pooled.pftrace").read_bytes() == output_of(FIXTURES / "ranks/step", jobs=1)


def test_a_dask_scheduler_without_workers_is_reported(output_of, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("tracemerge.workers.executors.PATIENCE_SECONDS", 2)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=0, local_directory=tmp_path, **options) as cluster,
        pytest.raises(tracemerge.TracemergeError, match="has had no workers for 2 s"),
    ):
        output_of(DEMO, scheduler=cluster.scheduler_address)
    assert not (tmp_path / "out.pftrace").exists()
