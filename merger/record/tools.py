"""The built-in tools of `--with`, each with the variables, wrapper or poller that it takes."""

import os
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path

from tracemerge.sources import Input
from tracemerge.sources.nsys.report import exported
from tracemerge.timeline.errors import TracemergeError
from tracemerge.timeline.plugins import Registry

from .tool import RANK_VARIABLES, Poller, Run, Setup, Tool, rank_in, reserved

_VULKAN_LAYER = "VK_LAYER_SHADER_PROFILER"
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
    "tracemerge.record.tools:Vulkan",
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
        if "AMD_LOG_LEVEL_FILE" in run.environment:
            raise TracemergeError("AMD_LOG_LEVEL_FILE sends the log elsewhere; unset it")
        level = run.environment.get("AMD_LOG_LEVEL", "")
        return Setup(variables={"AMD_LOG_LEVEL": level if level.isdecimal() and int(level) > 3 else "3"})


class Zluda:
    name = "zluda"

    def prepare(self, run: Run) -> Setup:
        search_path = _paths(run.environment, "LD_LIBRARY_PATH")
        for home in (folder.parent if folder.name == "trace" else folder for folder in search_path):
            if any(home.glob("trace/libcuda.so*")):
                driver = run.environment.get("ZLUDA_CUDA_LIB", str(home / "libcuda.so"))
                libraries = os.pathsep.join([str(home / "trace"), run.environment["LD_LIBRARY_PATH"]])
                # With only the shims on the path, the user traces NVIDIA's driver.
                below = {"ZLUDA_CUDA_LIB": driver} if home in search_path else {}
                return Setup(variables={"LD_LIBRARY_PATH": libraries, **below})
        raise TracemergeError("no folder on LD_LIBRARY_PATH is ZLUDA's, with its `trace` folder in it")


class Vulkan:
    name = "vulkan"

    def prepare(self, run: Run) -> Setup:
        if not any(_VULKAN_LAYER.encode() in file.read_bytes() for file in _vulkan_layers(run.environment)):
            raise TracemergeError(
                "vulkan-shader-profiler is not installed; name its manifest's folder in VK_ADD_LAYER_PATH"
            )
        layers = [*filter(None, [run.environment.get("VK_INSTANCE_LAYERS")]), _VULKAN_LAYER]
        variables = {
            "VK_INSTANCE_LAYERS": os.pathsep.join(layers),
            "VKSP_TRACE_DEST": str(run.folder / "vulkan.pftrace"),
            "VKSP_TRACE_MAX_SIZE": run.environment.get("VKSP_TRACE_MAX_SIZE", "65536"),
        }
        return Setup(variables=variables)


class Strace:
    name = "strace"

    def prepare(self, run: Run) -> Setup:
        strace = run.find("strace")
        _try([strace, "-o", os.devnull, "/bin/sh", "-c", ""])
        # With -DD the program stays our own child, and signals for its group pass strace by.
        # `-s 0` hides buffers and command lines, which hold secrets, and threads' names, which -Y restores.
        options = ["-DD", "-f", "-q", "-ttt", "-T", "-s", "0"]
        options += ["-Y"] if "--decode-pids" in _try([strace, "-h"]) else []
        return Setup(wrapper=[strace, *options, "-o", str(run.folder / reserved("strace.log")), "--"])


class Rocprofv3:
    name = "rocprofv3"

    def prepare(self, run: Run) -> Setup:
        return Setup(wrapper=_rocprofv3(run, "--hip-trace", "--memory-copy-trace", "--marker-trace"))


class Att:
    name = "att"

    def prepare(self, run: Run) -> Setup:
        return Setup(wrapper=_rocprofv3(run, "--att"), conflicts=["rocprofv3"])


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


def _paths(environment: Mapping[str, str], name: str, default: str = "") -> list[Path]:
    return [Path(part) for part in (environment.get(name) or default).split(os.pathsep) if part]


def _vulkan_layers(environment: Mapping[str, str]) -> Iterator[Path]:
    """The manifests of explicit layers, wherever Vulkan's loader looks for them."""
    home = environment.get("HOME", "")
    roots = [
        *_paths(environment, "XDG_CONFIG_HOME", f"{home}/.config"),
        *_paths(environment, "XDG_CONFIG_DIRS", "/etc/xdg"),
        Path("/etc"),
        *_paths(environment, "XDG_DATA_HOME", f"{home}/.local/share"),
        *_paths(environment, "XDG_DATA_DIRS", "/usr/local/share:/usr/share"),
    ]
    usual = [*_paths(environment, "VK_ADD_LAYER_PATH"), *(root / "vulkan/explicit_layer.d" for root in roots)]
    for place in _paths(environment, "VK_LAYER_PATH") or usual:
        files = [place] if place.suffix == ".json" else place.glob("*.json")
        yield from (file for file in files if os.access(file, os.R_OK))


@contextmanager
def _exporting(report: Path) -> Iterator[None]:
    yield
    if not report.exists():
        raise TracemergeError("nsys wrote no report")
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
