"""strace is the real one. The others are stand-ins, which check their arguments and copy a fixture."""

import json
import os
import re
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

import tracemerge
from support import nsys
from support.data import FIXTURES, ROOT
from support.recording import events_in, record
from tracemerge import TracemergeError, UsageError
from tracemerge.record import Run
from tracemerge.record.plan import make_plan
from tracemerge.record.tools import tools
from tracemerge.sources.att import decoder


@pytest.fixture
def install(tmp_path):
    """Puts a script on PATH, and gives the environment that finds it first."""

    def install(name, script):
        path = tmp_path / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\nset -e\n{script}\n")
        path.chmod(0o755)
        return {"PATH": f"{path.parent}:{os.environ['PATH']}"}

    return install


def formats_in(folder):
    report = tracemerge.inspect(folder, jobs=1)
    return {source.format for source in report.sources} - {"clock-samples", "program"}


@pytest.mark.skipif(not (shutil.which("strace") or os.environ.get("CI")), reason="needs strace")
def test_strace_sees_the_write_before_its_line_arrives(tmp_path):
    done = record(tmp_path, "-q", "--no-merge", "--with", "strace", "sh", "-c", "echo $$; kill -TERM $$")
    assert (done.returncode, done.stderr) == (143, "")
    events = {event["name"]: event for event in events_in(tmp_path / "run")}
    pid = int(done.stdout)
    assert events["started"]["ts"] < events["write"]["ts"] < events[str(pid)]["ts"]
    assert events["write"]["pid"] == pid


@pytest.mark.skipif(not (shutil.which("strace") or os.environ.get("CI")), reason="needs strace")
def test_strace_captures_no_buffer_and_no_command_line_but_keeps_names(tmp_path):
    (tmp_path / "token").write_text("s3cr3t-in-a-file")
    (tmp_path / "app.py").write_text(
        "import ctypes, os, subprocess, threading\n"
        "subprocess.run(['/bin/true', open('token').read(), input()])\n"
        "def work(): ctypes.CDLL(None).prctl(15, b'loader'); os.getppid()\n"
        "threading.Thread(target=work).start()"
    )
    program = sys.executable, "-IS", "app.py", "s3cr3t-argument"
    assert record(tmp_path, "-q", "--with", "strace", *program, input=b"s3cr3t-typed\n").returncode == 0
    assert "s3cr3t" not in (tmp_path / "run/strace.log").read_text()
    events = events_in(tmp_path / "run")
    assert "s3cr3t" not in str(events)
    assert any(event["name"] == "openat" and "token" in event["args"] for event in events)
    assert {"true", "loader"} <= {event["track"] for event in events}
    assert not any(source.skipped for source in tracemerge.inspect(tmp_path / "run").sources)


def test_hip_and_zluda_are_switched_on_by_variables(tmp_path):
    (tmp_path / "zluda/trace").mkdir(parents=True)
    (tmp_path / "zluda/trace/libcuda.so.1").touch()
    home = tmp_path / "zluda"
    done = record(tmp_path, "--with", "hip", "--with", "zluda", "--dry-run", "./zluda/../bin", env={})
    assert "no folder on LD_LIBRARY_PATH is ZLUDA's" in done.stderr
    (home / "libcublas.so.12").touch()
    given = {"LD_LIBRARY_PATH": home, "ZLUDA_FFT_LIB": "/mine/libcufft.so"}
    done = record(tmp_path, "--with", "zluda,hip", "--dry-run", "echo", "a b", env=given)
    assert done.stdout.decode() == (
        f"TRACEMERGE_RUN={tmp_path}/run AMD_LOG_LEVEL=5 LD_LIBRARY_PATH={home}/trace:{home} "
        f"ZLUDA_CUDA_LIB={home}/libcuda.so ZLUDA_BLAS_LIB={home}/libcublas.so.12 "
        f"ZLUDA_BLASLT_LIB={home}/libcublasLt.so ZLUDA_DNN8_LIB={home}/libcudnn.so.8 "
        f"ZLUDA_DNN9_LIB={home}/libcudnn.so.9 ZLUDA_FFT_LIB=/mine/libcufft.so "
        f"ZLUDA_SPARSE_LIB={home}/libcusparse.so ZLUDA_NVML_LIB={home}/libnvidia-ml.so echo 'a b'\n"
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("given", "level"), [("3", "5"), ("4", "5"), ("6", "6"), ("all", "5")])
def test_hip_logs_at_a_level_with_thread_ids(tmp_path, given, level):
    setup = tools().named("hip").prepare(Run(tmp_path, {"AMD_LOG_LEVEL": given}))
    assert setup.variables == {"AMD_LOG_LEVEL": level}


def install_layer(folder, library="liblayer.so", exists=True):
    described = {"layer": {"name": "VK_LAYER_SHADER_PROFILER", "library_path": library}}
    (folder / "broken.json").write_text("{")
    (folder / "layer.json").write_text(json.dumps(described))
    if exists:
        (folder / library).touch()
    return {"VK_ADD_LAYER_PATH": str(folder)}


@pytest.fixture
def every_tool(tmp_path, install):
    """Stand-ins that only run the program."""
    (tmp_path / "trace").mkdir()
    for name in ("trace/libcuda.so", "librocprof-trace-decoder.so"):
        (tmp_path / name).touch()
    script = 'case "$*" in *" -- "*) while [ "$1" != -- ]; do shift; done; shift; exec "$@";; esac'
    environment = install("rocprofv3", script) | install("strace", script) | install_layer(tmp_path)
    return environment | {"LD_LIBRARY_PATH": str(tmp_path)}


def test_each_tool_that_leaves_nothing_is_a_warning(tmp_path, install, every_tool):
    install("nvidia-smi", 'case "$*" in *-lms*) exec sleep 60;; esac')
    names = "hip,zluda,vulkan,rocprofv3,strace,telemetry"
    done = record(tmp_path, "--no-merge", "--with", names, "echo", "hi", env=every_tool)
    assert (done.returncode, done.stdout) == (0, b"hi\n")
    assert re.findall("^warning: ([^:]+): .", done.stderr, re.M) == [
        "nvidia-smi left no readings",
        "HIP logged nothing",
        "ZLUDA logged nothing",
        "the Vulkan layer left no trace",
        "rocprofv3 left no trace",
        "strace left no log",
    ]


@pytest.mark.parametrize(
    ("tool", "name", "fixture"),
    [
        ("hip", "stderr.log", "logs/hip/6.3.3.log"),
        ("zluda", "output.tracemerge.log", "logs/zluda/with_hip.log"),
        ("att", "rocprofv3/host/1.att", "att/host/4100_40961_shader_engine_0_2.att"),
    ],
)
def test_a_tool_that_left_its_output_has_no_complaint(tmp_path, every_tool, tool, name, fixture):
    setup = tools().named(tool).prepare(Run(tmp_path / "run", every_tool))
    (path := tmp_path / "run" / name).parent.mkdir(parents=True)
    path.touch()
    assert setup.complaint(0)
    shutil.copy(FIXTURES / fixture, path)
    assert setup.complaint(0) is None


def test_a_crash_under_the_vulkan_layer_names_the_layers_own_faults(tmp_path):
    complaint = tools().named("vulkan").prepare(Run(tmp_path, install_layer(tmp_path))).complaint
    assert "left no trace" in complaint(134) and "submits a command buffer twice" in complaint(134)
    (tmp_path / "vulkan.pftrace").write_text("a trace")
    assert "never destroys its device" in complaint(134) and complaint(1) is None


def test_the_vulkan_layers_library_is_looked_for(tmp_path):
    def search_path(environment):
        return tools().named("vulkan").prepare(Run(tmp_path, environment)).variables.get("LD_LIBRARY_PATH")

    with pytest.raises(TracemergeError, match=r"liblayer\.so is not installed; add .* to LD_LIBRARY_PATH"):
        search_path(install_layer(tmp_path, exists=False))
    with pytest.raises(TracemergeError, match=r"build/liblayer\.so, which does not exist"):
        search_path(install_layer(tmp_path, "../build/liblayer.so", exists=False))
    assert search_path(install_layer(tmp_path) | {"LD_LIBRARY_PATH": "/mine"}) == f"/mine:{tmp_path}"
    assert search_path(install_layer(tmp_path) | {"LD_LIBRARY_PATH": str(tmp_path)}) is None
    assert search_path(install_layer(tmp_path, "./liblayer.so")) is None


def test_thread_traces_need_the_decoder(tmp_path, install, monkeypatch):
    monkeypatch.setattr(decoder, "rocm_folders", list)
    run = Run(tmp_path, install("rocprofv3", ""))
    with pytest.raises(TracemergeError, match="decoder library is not installed"):
        tools().named("att").prepare(run)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/librocprof-trace-decoder.so").touch()
    assert f"--att-library-path {tmp_path}/lib " in " ".join(tools().named("att").prepare(run).wrapper)


def test_vulkan(tmp_path):
    trace = FIXTURES / "vulkan/untracked/vksp.pftrace.gz"
    program = f'echo $VK_INSTANCE_LAYERS; zcat {trace} > "$VKSP_TRACE_DEST"'
    given = install_layer(tmp_path) | {"VK_INSTANCE_LAYERS": "mine"}
    done = record(tmp_path, "--no-merge", "--with", "vulkan", "sh", "-c", program, env=given)
    assert done.stdout == b"mine:VK_LAYER_SHADER_PROFILER\n"
    assert formats_in(tmp_path / "run") == {"vulkan"}


@pytest.mark.parametrize(("tool", "flag"), [("rocprofv3", "--hip-trace"), ("att", "--att")])
def test_rocprofv3(tmp_path, install, tool, flag):
    script = f"""
    case "$*" in *--kernel-trace*{flag}*) ;; *) exit 9;; esac
    while [ "$1" != -- ]; do [ "$1" != -d ] || cp -r {FIXTURES / "att"} "$2"; shift; done
    shift; exec "$@"
    """
    (library := tmp_path / "librocprof-trace-decoder.so").touch()
    given = install("rocprofv3", script) | {"ROCPROF_TRACE_DECODER_LIB": library}
    done = record(tmp_path, "--no-merge", "--with", tool, "echo", "hi", env=given)
    assert (done.returncode, done.stdout, "warning" in done.stderr) == (0, b"hi\n", False)
    assert formats_in(tmp_path / "run") == {"rocprofv3", "att"}


def test_nsys_leaves_an_export_without_the_environment(tmp_path, install):
    nsys.write(
        tmp_path / "export.sqlite",
        NVTX_EVENTS=[nsys.nvtx("a=b", 1000, 2000)],
        META_DATA_CAPTURE=nsys.environment('TOKEN="s3cr3t"', 'RANK="4"'),
    )
    with closing(sqlite3.connect(tmp_path / "export.sqlite", isolation_level=None)) as database:
        database.execute("insert into StringIds values (999, ?)", ["A=b\0TOKEN=s3cr3t\0"])
        database.execute(
            "insert into TARGET_INFO_SYSTEM_ENV(name, value) values ('DeviceEnvironment', 's3cr3t')"
        )
    script = f"""
    [ "$1" != export ] || exec cp {tmp_path}/export.sqlite .
    while [ "$1" != -- ]; do [ "$1" != --output ] || echo s3cr3t > "$2"; shift; done
    shift; exec "$@"
    """
    done = record(tmp_path, "-q", "--no-merge", "--with", "nsys", "true", env=install("nsys", script))
    assert (done.returncode, done.stderr) == (0, "")
    assert not any(b"s3cr3t" in file.read_bytes() for file in (tmp_path / "run").iterdir())
    assert [event["rank"] for event in events_in(tmp_path / "run") if event["name"] == "a=b"] == [4]


def test_telemetry_is_polled_until_the_program_ends(tmp_path, install):
    script = f"""
    case "$*" in *-lms*) ;; *) exit 0;; esac
    trap 'cat {FIXTURES / "telemetry/gpu.csv"}; exit' INT
    touch polling
    while :; do sleep 0.01; done
    """
    program = "until [ -e polling ]; do sleep 0.01; done"
    done = record(
        tmp_path, "--no-merge", "--with", "telemetry", "sh", "-c", program, env=install("nvidia-smi", script)
    )
    assert "warning" not in done.stderr
    assert (tmp_path / "run/telemetry.csv").read_bytes() == (FIXTURES / "telemetry/gpu.csv").read_bytes()
    placements = {source.format: source.placement for source in tracemerge.inspect(tmp_path / "run").sources}
    assert placements["telemetry"] == "inferred"


def test_one_rank_on_each_host_polls(tmp_path, install):
    path = install("amd-smi", "")["PATH"].split(":")[0]
    runs = [Run(tmp_path, {"PATH": path, "RANK": "8", "LOCAL_RANK": local}) for local in "01"]
    assert [len(tools().named("telemetry").prepare(run).pollers) for run in runs] == [1, 0]


def test_a_poller_that_fails_is_pointed_out(tmp_path, install):
    script = 'case "$*" in *-lms*) echo $$ > pid; echo "GPU is lost" >&2; exit 15;; esac'
    program = "until grep -qs zombie /proc/$(cat pid)/status; do sleep 0.01; done 2>/dev/null"
    done = record(tmp_path, "--with", "telemetry", "sh", "-c", program, env=install("nvidia-smi", script))
    assert "warning: nvidia-smi ended before the program, with status 15: GPU is lost" in done.stderr
    assert done.returncode == 0


@pytest.mark.parametrize("tool", ["strace", "rocprofv3", "att", "nsys", "telemetry", "vulkan", "zluda"])
def test_a_missing_tool(tmp_path, tool):
    with pytest.raises(TracemergeError, match=f"^--with {tool}: .*(not installed|no folder)"):
        make_plan(tmp_path, [tool], ["/bin/true"], {"PATH": str(tmp_path), "VK_LAYER_PATH": str(tmp_path)})


def test_a_tool_that_does_not_work(tmp_path, install):
    environment = install("strace", "echo 'ptrace: Operation not permitted' >&2; exit 1")
    with pytest.raises(TracemergeError, match="strace does not work here: ptrace: Operation not permitted"):
        make_plan(tmp_path / "run", ["strace"], ["true"], environment)


@pytest.mark.parametrize("names", [["att", "rocprofv3"], ["rocprofv3", "nsys"]])
def test_tools_that_cannot_run_together(tmp_path, install, every_tool, names):
    environment = every_tool | install("nsys", "")
    with pytest.raises(UsageError, match="cannot run together"):
        make_plan(tmp_path / "run", names, ["true"], environment)


def plugin(folder, code):
    (folder / "my_tool.py").write_text(code)
    (folder / "my_tool-1.dist-info").mkdir()
    (folder / "my_tool-1.dist-info/METADATA").write_text("Name: my-tool\nVersion: 1\n")
    (folder / "my_tool-1.dist-info/entry_points.txt").write_text("[tracemerge.tools]\nload = my_tool:Load\n")
    return {"PYTHONPATH": folder}


def test_the_plugin_in_the_docs(tmp_path):
    (code,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/record.md").read_text(), re.M | re.S)
    program = 'until grep -qs "\\." "$TRACEMERGE_RUN/load.csv"; do sleep 0.01; done'
    done = record(
        tmp_path, "-q", "--no-merge", "--with", "load", "sh", "-c", program, env=plugin(tmp_path, code)
    )
    assert (done.returncode, done.stderr) == (0, "")
    first = (tmp_path / "run/load.csv").read_text().splitlines()[1].split(",")
    reading = next(event for event in events_in(tmp_path / "run") if event["source"] == "load.csv")
    assert (reading["ts"], reading["value"]) == (int(first[0]), float(first[1]))


FAILING = """
from contextlib import contextmanager
from tracemerge import TracemergeError
from tracemerge.record import Setup

class Load:
    name = "load"

    def prepare(self, run):
        @contextmanager
        def around():
            if run.environment["WHEN"] == "before":
                raise TracemergeError("the device is busy")
            yield
            raise TracemergeError("the device is gone")
        return Setup(around=around)
"""


def test_a_tool_that_fails_to_start_leaves_no_folder_and_one_that_fails_later_keeps_the_status(tmp_path):
    arguments, installed = (
        ("--no-merge", "--with", "load", "sh", "-c", "echo ran; exit 5"),
        plugin(tmp_path, FAILING),
    )
    done = record(tmp_path, *arguments, env=installed | {"WHEN": "before"})
    assert (done.returncode, done.stdout, done.stderr) == (1, b"", "tracemerge: error: the device is busy\n")
    done = record(tmp_path, *arguments, env=installed | {"WHEN": "after"})
    assert (done.returncode, done.stdout) == (5, b"ran\n")
    assert done.stderr.startswith("warning: the device is gone\n")
