"""`--with npu` against a simulated driver and tracefs. Nothing here touches this machine's own."""

import errno
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from support.npu_formats import UNKNOWN
from support.npu_kernel import BlockingKernel, SimulatedKernel, TracelessKernel, Workload
from support.npu_recording import check_placement, record_from, recorded
from support.recording import plain_environment
from tracemerge import TracemergeError
from tracemerge.record.npu import Npu
from tracemerge.record.npu.driver import Kernel, find_npu, why_no_trace
from tracemerge.record.npu.watcher import capturing
from tracemerge.record.tool import Run


@pytest.fixture(autouse=True)
def simulator_on_the_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))


@pytest.fixture
def work():
    work = Workload(1)
    work.context(4242, 5, 200)
    return work


def batches_in(path):
    return [record for record in map(json.loads, path.read_text().splitlines()) if record["type"] == "batch"]


def times_in(path):
    return [event["timestamp"] for batch in batches_in(path) for event in batch["events"]]


def files_below(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def around(kernel, folder):
    return Npu(kernel).prepare(Run(folder, {})).around()


def test_every_entry_is_written_once_with_its_fields(tmp_path, work):
    path, kernel = recorded(tmp_path, work, late=3)

    assert [event for batch in batches_in(path) for event in batch["events"]] == [
        entry.as_event() for entry in kernel.written
    ]
    assert {batch["flags"] for batch in batches_in(path)} == {0}
    assert len(kernel.written) == 404


def test_sequences_wrap(tmp_path):
    work = Workload(2)
    work.entries = [(work.start + 500 * n, "SUSPEND", {}) for n in range(1, 66_000)]
    path, kernel = recorded(tmp_path, work)

    assert times_in(path) == [entry.time for entry in kernel.written]


@pytest.mark.parametrize(
    ("mishap", "late", "flags"),
    [("stall", 0, [1]), ("stall", 4, [1, 5]), ("tear", 0, [5]), ("suspend", 0, [])],
)
def test_a_loss_has_its_true_flag_and_size(mishap, late, flags, tmp_path, work):
    path, kernel = recorded(tmp_path, work, capacity=64, late=late, mishaps={5: mishap})

    batches, position = batches_in(path), 0
    assert [batch["flags"] for batch in batches if batch["flags"]] == flags
    for batch in batches:
        position += batch["lost_bytes"]
        entries = kernel.written[position // 32 : batch["next_position"] // 32]
        assert batch["events"] == [entry.as_event() for entry in entries]
        position = batch["next_position"]
    assert position == 32 * len(kernel.written)


@pytest.mark.parametrize("has_estale", [False, True])
@pytest.mark.parametrize("mishaps", [{5: "restart"}, {5: "outgrow"}, {5: "turn_off", 9: "turn_on"}])
def test_a_restart_is_flagged_however_it_shows(mishaps, has_estale, tmp_path, work):
    kernel = SimulatedKernel(tmp_path / "root", work, mishaps=mishaps)
    kernel.has_estale = has_estale

    path = record_from(kernel, tmp_path / "npu.jsonl")

    assert [(batch["flags"], batch["lost_bytes"]) for batch in batches_in(path) if batch["flags"]] == [
        (3, UNKNOWN)
    ]
    assert times_in(path) == [entry.time for entry in kernel.written]


def test_a_recorder_that_somebody_turns_off_stays_off_and_the_loss_is_stated(tmp_path, work):
    path, kernel = recorded(tmp_path, work, on=0x3, mishaps={5: "turn_off"})

    assert (batches_in(path)[-1]["flags"], kernel.categories) == (3, 0)


@pytest.mark.parametrize("on", [0, 0x3, 0xFFFFFFFF])
def test_the_machine_is_left_as_it_was_found(on, tmp_path, work):
    kernel = SimulatedKernel(tmp_path / "root", work, on=on)
    before = files_below(kernel.root)

    with pytest.raises(KeyError), capturing(kernel, kernel.node, tmp_path / "npu.jsonl"):
        assert kernel.categories == on | 0x1FF
        raise KeyError

    assert (kernel.categories, files_below(kernel.root)) == (on, before)


def test_the_instance_of_a_killed_recording_is_replaced(tmp_path, work):
    kernel = SimulatedKernel(tmp_path / "root", work)
    kernel.mkdir(kernel.tracefs / "instances/tracemerge-npu")

    assert len(times_in(record_from(kernel, tmp_path / "npu.jsonl"))) == 404
    assert not list((kernel.tracefs / "instances").iterdir())


def own_driver(kernel):
    kernel.status_error = errno.EOPNOTSUPP
    (kernel.root / "sys/module/amdxdna/taint").write_text("\n")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda k: shutil.rmtree(k.pci), "no AMD XDNA NPU"),
        (lambda k: shutil.rmtree(k.pci / "accel"), "the kernel has no driver loaded"),
        (lambda k: k.node.unlink(), "--device /dev/accel/accel3"),
        (lambda k: setattr(k, "as_root", False), "use sudo"),
        (lambda k: setattr(k, "status_error", errno.EIO), "cannot reach the NPU"),
        (lambda k: shutil.rmtree(k.tracefs), "tracefs is not mounted"),
        (lambda k: (k.tracefs / "trace_clock").write_text("[local]"), "lacks the clock mono_raw"),
        (lambda k: shutil.rmtree(k.tracefs / "events/amdxdna"), "without its tracepoint"),
    ],
)
def test_what_is_missing_is_named_before_anything_starts(change, message, tmp_path, work):
    kernel = SimulatedKernel(tmp_path / "root", work)
    change(kernel)
    before = files_below(tmp_path)

    with pytest.raises(TracemergeError, match=message):
        Npu(kernel).prepare(Run(tmp_path / "run", {}))

    assert files_below(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda k: (k.pci / "device").write_text("0x1502\n"), "0000:c5:00.1 is a Phoenix or Hawk Point chip"),
        (lambda k: (k.pci / "device").write_text("0x17f1\n"), "NPU3 or later chip"),
        (own_driver, "the kernel's own amdxdna driver has no firmware trace"),
        (lambda k: setattr(k, "status_error", errno.EINVAL), "driver or the NPU's firmware is too old"),
    ],
)
def test_why_there_is_no_firmware_trace(change, reason, tmp_path, work):
    kernel = SimulatedKernel(tmp_path / "root", work)
    assert why_no_trace(kernel, find_npu(kernel)) is None
    change(kernel)
    assert reason in why_no_trace(kernel, find_npu(kernel))


def test_without_a_firmware_trace_the_jobs_are_the_npus_work(tmp_path, merged, capsys):
    work = Workload(4, legacy=True)
    work.context(4242, 5, 50, depth=3, pause=(1_000, 2_000))
    kernel = TracelessKernel(tmp_path / "root", work, legacy=True)
    own_driver(kernel)

    with around(kernel, tmp_path):
        kernel.wait_until(is_played_out=True)

    assert "recording only the driver's jobs: the kernel's own" in capsys.readouterr().err
    assert not list((kernel.tracefs / "instances").iterdir())
    trace = merged(tmp_path / "npu.jsonl", jobs=1)
    (source,) = trace.report.sources
    assert (source.placement, source.warnings, trace.problems()) == ("shared", [], {})
    assert "there is no firmware trace" in source.notes[0]
    shown = trace.slices("name = 'job op=0'")
    assert len(shown) == len(trace.arrows()) == 50
    # The simulated driver hears of an end up to 60 µs late.
    for job, true in zip(shown, work.commands, strict=True):
        assert max(abs(job.ts - true.begin), abs(job.end - true.end)) < 61_000


@pytest.mark.parametrize("jobs", [0, 1])
def test_an_npu_that_ran_nothing_is_a_warning(jobs, tmp_path):
    work = Workload(1)
    if jobs:
        work.context(4242, 5, jobs)
    _, kernel = recorded(tmp_path, work)
    assert bool(Npu(kernel).prepare(Run(tmp_path, {})).complaint(0)) == (not jobs)


def test_another_format_is_refused_and_the_recorder_turned_off_again(tmp_path, work):
    kernel = SimulatedKernel(tmp_path / "root", work)
    kernel.version = 0x100

    with pytest.raises(TracemergeError, match="format 0x100, not 0x200"), around(kernel, tmp_path):
        pytest.fail("the program would have started")

    assert (kernel.state()["categories"], (tmp_path / "npu.jsonl").exists()) == (0, False)


def test_the_watcher_ends_though_the_npu_is_idle_and_shares_it_with_nobody(tmp_path, work, merged):
    kernel = BlockingKernel(tmp_path / "root", work)

    with around(kernel, tmp_path):
        kernel.wait_until(is_played_out=True, categories=0x1FF)
        with pytest.raises(TracemergeError, match="another recording has the NPU"):
            record_from(kernel, tmp_path / "second.jsonl")

    assert kernel.state()["categories"] == 0
    # The watcher played its own copy of the simulation.
    _, twin = recorded(tmp_path / "twin", work)
    assert len(check_placement(merged(tmp_path / "npu.jsonl"), twin)) == 200


def test_a_device_that_fails_ends_only_its_own_recording(tmp_path, work, capsys):
    kernel = BlockingKernel(tmp_path / "root", work, mishaps={3: "unplug"})

    with around(kernel, tmp_path):
        kernel.wait_until(categories=0)

    assert "the NPU's recording ended badly: [Errno 19] No such device" in capsys.readouterr().err
    assert times_in(tmp_path / "npu.jsonl")


KILLED = """
import os, pathlib, sys
from support.npu_kernel import BlockingKernel, Workload
from tracemerge.record.npu import Npu
from tracemerge.record.tool import Run

folder = pathlib.Path(sys.argv[1])
kernel = BlockingKernel(folder / "root", Workload(1))
with Npu(kernel).prepare(Run(folder, {})).around():
    kernel.wait_until(categories=0x1FF)
    os.kill(os.getpid(), 9)
"""


def test_the_recorder_is_put_back_even_if_we_are_killed(tmp_path):
    # The watcher inherits standard error, so this returns when that has ended too.
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], stderr=subprocess.PIPE)

    assert (killed.returncode, killed.stderr) == (-signal.SIGKILL, b"")
    assert json.loads((tmp_path / "root/state.json").read_text())["categories"] == 0
    assert not list((tmp_path / "root/sys/kernel/tracing/instances").iterdir())


def test_the_real_ioctl_passes_its_argument_and_raises_the_kernels_error():
    reader, writer = os.pipe()
    Kernel().ioctl(reader, termios.FIONBIO, struct.pack("i", 1))
    assert not os.get_blocking(reader)
    with pytest.raises(OSError, match=os.strerror(errno.ENOTTY)):
        Kernel().ioctl(reader, 0xC018644A, bytes(24))
    os.close(reader)
    os.close(writer)


RECORDING = """
import pathlib, sys, time
from support.npu_kernel import BlockingKernel, Workload
from tracemerge.cli import main
from tracemerge.record.npu import tool

work = Workload(3, start=int(sys.argv.pop(1)))
work.context(4242, 5, 60)
tool.Kernel = lambda: BlockingKernel(pathlib.Path("root").absolute(), work)
main()
"""


def test_the_walk_through_from_onnx_runtime_to_a_timeline(tmp_path, merged):
    start = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    wait = "until grep -q 'played_out\": true' root/state.json; do sleep 0.05; done"
    arguments = [str(start), "record", "--with", "npu", "--no-merge", "-q", "sh", "-c", wait]
    environment = plain_environment(PYTHONPATH=os.environ["PYTHONPATH"])
    subprocess.run([sys.executable, "-c", RECORDING, *arguments], cwd=tmp_path, env=environment, check=True)
    work = Workload(3, start=start)
    work.context(4242, 5, 60)
    inferences = [
        {
            "cat": "Session",
            "name": "model_run",
            "ph": "X",
            "pid": 4242,
            "tid": 4242,
            "ts": (first.begin - start) // 1000 - 12,
            "dur": (last.end - first.begin) // 1000 + 24,
        }
        for first, last in zip(work.commands[::3], work.commands[2::3], strict=True)
    ]
    (tmp_path / "run/ort_2026-03-01_10-00-00.json").write_text(json.dumps(inferences))
    with (tmp_path / "run/merge.toml").open("a") as manifest:
        manifest.write(
            '[[match]]\nouter = { source = "ort*.json", name = "model_run" }\n'
            'inner = { source = "npu.jsonl", name = "EXEC_*", track = "* pid 4242" }\n'
        )

    trace = merged(tmp_path / "run")

    placements = {source.format: source.placement for source in trace.report.sources}
    assert (placements["xdna"], placements["chrome"]) == ("inferred", "inferred")
    commands, runs = trace.slices("name glob 'EXEC*'"), trace.slices("name = 'model_run'")
    assert [sum(run.ts <= c.ts and c.end <= run.end for c in commands) for run in runs] == [3] * 20
