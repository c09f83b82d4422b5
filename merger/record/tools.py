"""The built-in tools of `--with`, each with the variables, wrapper or poller that it takes."""

import os
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path

from tracemerge.sources import Input
from tracemerge.sources.common.lines import sniffing
from tracemerge.sources.nsys.report import exported
from tracemerge.timeline.errors import TracemergeError
from tracemerge.timeline.plugins import Registry

from .tool import RANK_VARIABLES, Poller, Run, Setup, Tool, rank_in, reserved

# HIP 6.3 prints thread ids only from this level on. Without them, threads get each other's returns.
_HIP_LEVEL = 5
# Each of ZLUDA's trace shims loads the library that its variable names, and else NVIDIA's.
_ZLUDA_LIBRARIES = {
    "ZLUDA_CUDA_LIB": "libcuda.so",
    "ZLUDA_BLAS_LIB": "libcublas.so",
    "ZLUDA_BLASLT_LIB": "libcublasLt.so",
    "ZLUDA_DNN8_LIB": "libcudnn.so.8",
    "ZLUDA_DNN9_LIB": "libcudnn.so.9",
    "ZLUDA_FFT_LIB": "libcufft.so",
    "ZLUDA_SPARSE_LIB": "libcusparse.so",
    "ZLUDA_NVML_LIB": "libnvidia-ml.so",
}
_NVIDIA_FIELDS = (
    "timestamp,index,uuid,pci.bus_id,name,power.draw,utilization.gpu,memory.used,clocks.sm,temperature.gpu"
)
_IS_RANK = " or ".join(f"value glob '{name}=*'" for name in RANK_VARIABLES)
_ENVIRONMENT_ROWS = {
    "StringIds": "instr(cast(value as blob), x'00')",  # variables, with a NUL after each
    "TARGET_INFO_SYSTEM_ENV": "name = 'DeviceEnvironment'",
    "META_DATA_CAPTURE": f"name like '%ENVIRONMENT_VARIABLE' and not ({_IS_RANK})",
}
# An earlier tool's wrapper goes around a later one's.
_BUILT_IN = (
    "tracemerge.record.sync:SyncTool",
    "tracemerge.record.tools:Hip",
    "tracemerge.record.tools:Zluda",
    "tracemerge.record.vulkan:Vulkan",
    "tracemerge.record.tools:Nsys",
    "tracemerge.record.tools:Rocprofv3",
    "tracemerge.record.tools:Att",
    "tracemerge.record.tools:Strace",
    "tracemerge.record.tools:Telemetry",
    "tracemerge.record.npu:Npu",
)


@cache
def tools() -> Registry[Tool]:
    """Plugins from the entry-point group `tracemerge.tools`, then our own."""
    return Registry.load("tracemerge.tools", _BUILT_IN, Tool)


class Hip:
    name = "hip"

    def prepare(self, run: Run) -> Setup:
        from tracemerge.sources.hip import MARK

        if "AMD_LOG_LEVEL_FILE" in run.environment:
            raise TracemergeError("AMD_LOG_LEVEL_FILE sends the log elsewhere; unset it")
        given = run.environment.get("AMD_LOG_LEVEL", "")
        level = max(int(given) if given.isdecimal() else 0, _HIP_LEVEL)
        cause = "the program did not use HIP, or sent its error output elsewhere"
        if "AMD_LOG_MASK" in run.environment:
            cause = f"AMD_LOG_MASK hides its lines, or {cause}"
        complaint = _unless_printed(run, MARK, f"HIP logged nothing: {cause}")
        return Setup(variables={"AMD_LOG_LEVEL": str(level)}, complaint=complaint)


class Zluda:
    name = "zluda"

    def prepare(self, run: Run) -> Setup:
        from tracemerge.sources.zluda.log import MARK

        search_path = run.paths("LD_LIBRARY_PATH")
        for home in (folder.parent if folder.name == "trace" else folder for folder in search_path):
            if any(home.glob("trace/libcuda.so*")):
                libraries = os.pathsep.join([str(home / "trace"), run.environment["LD_LIBRARY_PATH"]])
                # With only the shims on the path, the user traces NVIDIA's driver.
                below = _zluda_libraries(run, home) if home in search_path else {}
                warning = (
                    "ZLUDA logged nothing: the program did not use CUDA, loaded it by a path of its own, "
                    "or sent its error output elsewhere"
                )
                complaint = _unless_printed(run, MARK, warning)
                return Setup(variables={"LD_LIBRARY_PATH": libraries, **below}, complaint=complaint)
        raise TracemergeError("no folder on LD_LIBRARY_PATH is ZLUDA's, with its `trace` folder in it")


class Strace:
    name = "strace"

    def prepare(self, run: Run) -> Setup:
        strace = run.find("strace")
        _try([strace, "-o", os.devnull, "/bin/sh", "-c", ""])
        # With -DD the program stays our own child, and signals for its group pass strace by.
        # `-s 0` hides buffers and command lines, which hold secrets, and threads' names, which -Y restores.
        options = ["-DD", "-f", "-q", "-ttt", "-T", "-s", "0"]
        options += ["-Y"] if "--decode-pids" in _try([strace, "-h"]) else []
        warning = "strace left no log: it could not attach, as when another tracer already has the program"
        return Setup(
            wrapper=[strace, *options, "-o", str(run.folder / reserved("strace.log")), "--"],
            complaint=_unless_written(run, "strace*.log", warning=warning),
        )


class Rocprofv3:
    name = "rocprofv3"

    def prepare(self, run: Run) -> Setup:
        warning = "rocprofv3 left no trace: the program did not use ROCm, or it ended by a signal or `_exit`"
        return Setup(
            wrapper=_rocprofv3(run, "--hip-trace", "--memory-copy-trace", "--marker-trace"),
            complaint=_unless_written(run, "rocprofv3/**/*_trace.csv", warning=warning),
        )


class Att:
    name = "att"

    def prepare(self, run: Run) -> Setup:
        warning = (
            "rocprofv3 left no thread trace: the program ran no kernel on a GPU that can trace threads, "
            "or it ended by a signal or `_exit`"
        )
        return Setup(
            wrapper=_rocprofv3(run, "--att", "--att-library-path", str(_decoder_folder(run))),
            complaint=_unless_written(
                run, "rocprofv3/**/*.att", "rocprofv3/**/ui_output*/*", warning=warning
            ),
            conflicts=["rocprofv3"],
        )


class Telemetry:
    name = "telemetry"

    def prepare(self, run: Run) -> Setup:
        program, rank = run.find("nvidia-smi", "amd-smi"), rank_in(run.environment)
        if rank and not rank.is_first_on_host:
            return Setup()
        if Path(program).name == "nvidia-smi":
            query, repeat = [program, f"--query-gpu={_NVIDIA_FIELDS}", "--format=csv"], ["-lms", "100"]
        else:
            query, repeat = [program, "metric", "--csv"], ["-w", "1"]
        _try(query)
        return Setup(pollers=[Poller([*query, *repeat], reserved("telemetry.csv"))])


class Nsys:
    """Its report holds the environments of the machine's processes, so only a cleaned export stays."""

    name = "nsys"

    def prepare(self, run: Run) -> Setup:
        report = run.folder / "nsys.nsys-rep"
        options = ["--trace=cuda,nvtx,osrt", "--sample=none", "--cpuctxsw=none"]
        return Setup(
            wrapper=[run.find("nsys"), "profile", *options, "--output", str(report).replace("%", "%%"), "--"],
            around=partial(_exporting, report),
            conflicts=["rocprofv3", "att"],
        )


def _zluda_libraries(run: Run, home: Path) -> dict[str, str]:
    """ZLUDA's own library for each shim, unless the user has named another. Some have only numbered names."""
    return {
        variable: run.environment.get(variable)
        or str(min(home.glob(f"{name}*"), default=home / name).absolute())
        for variable, name in _ZLUDA_LIBRARIES.items()
    }


def _decoder_folder(run: Run) -> Path:
    """rocprofv3 does not start without AMD's decoder, and looks for it in fewer places than a merge does."""
    from tracemerge.sources.att.decoder import VARIABLE, rocm_folders

    installed = [Path(run.find("rocprofv3")).resolve().parents[1], *rocm_folders()]
    places = [*run.paths(VARIABLE), *run.paths("ROCPROF_ATT_LIBRARY_PATH"), *run.paths("LD_LIBRARY_PATH")]
    places = [place.parent if place.is_file() else place for place in places]
    for place in (*places, *(folder / "lib" for folder in installed)):
        if any(place.glob("librocprof-trace-decoder.so*")):
            return place.absolute()
    raise TracemergeError(
        "AMD's decoder library is not installed. ROCm 7.13 and later include it; or get it from "
        f"https://github.com/ROCm/rocprof-trace-decoder and set {VARIABLE} to its path"
    )


def _rocprofv3(run: Run, *options: str) -> list[str]:
    # Its database would hold the environment.
    output = ["--output-format", "csv", "-d", str(run.folder / "rocprofv3")]
    return [run.find("rocprofv3"), "--kernel-trace", *options, *output, "--"]


def _try(command: list[str]) -> str:
    """Returns its output. A tool may be installed and still lack a driver or a permission."""
    name = Path(command[0]).name
    try:
        result = subprocess.run(
            command, input="", capture_output=True, errors="replace", timeout=60, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TracemergeError(f"{name} does not work here: {error}") from None
    if result.returncode:
        said = " ".join((result.stderr + result.stdout).split())[:300] or f"exit status {result.returncode}"
        raise TracemergeError(f"{name} does not work here: {said}")
    return result.stdout


def _unless_written(run: Run, *patterns: str, warning: str) -> Callable[[int], str | None]:
    return lambda status: None if any(map(run.has_written, patterns)) else warning


def _unless_printed(run: Run, mark: str, warning: str) -> Callable[[int], str | None]:
    """For a tool that logs to the program's error output. `mark` is a pattern that its lines have."""

    def complaint(status: int) -> str | None:
        logs = (path for name in ("stderr", "output") for path in run.folder.glob(f"{name}*.log"))
        is_printed = any(path.is_file() and sniffing.has_anywhere(Input(path), mark) for path in logs)
        return None if is_printed else warning

    return complaint


@contextmanager
def _exporting(report: Path) -> Iterator[None]:
    yield
    if not report.exists():
        raise TracemergeError("nsys left no report: it was killed, or could not start the program")
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=report.parent) as scratch:
            export = exported(Input(report, scratch=Path(scratch))).path
            _remove_environment(export)
            export.rename(report.with_suffix(".sqlite"))
        report.unlink()
    except (TracemergeError, OSError, sqlite3.Error) as error:
        raise TracemergeError(f"{error}; the report was kept, and it holds the environment") from None


def _remove_environment(export: Path) -> None:
    with closing(sqlite3.connect(export, isolation_level=None)) as database:
        tables = {name for (name,) in database.execute("select name from sqlite_master")}
        for table in sorted(tables & _ENVIRONMENT_ROWS.keys()):
            database.execute(f"delete from {table} where {_ENVIRONMENT_ROWS[table]}")
        database.execute("vacuum")  # deleted rows stay in the file until then
