"""Finds AMD's decoder library and gets a file's records from it, through `decoder_process`."""

import contextlib
import marshal
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from ctypes.util import find_library
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ..common.input import Input
from ..common.programs import ELSEWHERE, program_folders
from . import decoder_process as wire

VARIABLE = "ROCPROF_TRACE_DECODER_LIB"
_NAME = "rocprof-trace-decoder"
_PACKAGES = ("_rocm_sdk_core", "_rocm_sdk_devel", "_rocm_profiler")
_USUAL_FOLDER = Path("/opt/rocm")
_WHERE_TO_GET = (
    f"ROCm 7.13 and later include it; or get it from https://github.com/ROCm/{_NAME} and set {VARIABLE} to "
    "its path. A ui_output folder needs no library"
)
_STATUSES = {2: "ran out of resources", 3: "refused its arguments", 4: "found invalid data"}

# How long the decoder may go without a callback. It gets as long again for every 64 MiB of trace.
PATIENCE_SECONDS = 60

Disassemble = Callable[[int, int], tuple[str, int] | None]


class DecoderFailure(Exception):
    """The decoder stopped early. The records before that are good."""


def rocm_folders() -> list[Path]:
    """Where ROCm may be installed."""
    named = [Path(os.environ[name]).absolute() for name in ("ROCM_HOME", "ROCM_PATH") if os.environ.get(name)]
    installed = [folder for folder in sys.path if Path(folder).resolve() != Path.cwd()]
    specs = filter(None, (PathFinder.find_spec(package, installed) for package in _PACKAGES))
    packaged = [Path(folder) for spec in specs for folder in spec.submodule_search_locations or ()]
    return [*named, *packaged, _USUAL_FOLDER]


def find_decoder(file: Input) -> str:
    """The library. Only the environment can name it, as a manifest must not be able to run code."""
    if named := os.environ.get(VARIABLE):
        path = Path(named).expanduser()
        if found := (str(path.absolute()) if path.is_file() else _library_in(path)):
            return found
        raise file.error(f"{VARIABLE} is {named}, but AMD's decoder library is not there. {_WHERE_TO_GET}")
    listed = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    folders = [*filter(Path.is_absolute, listed), *(folder / "lib" for folder in rocm_folders())]
    if found := next(filter(None, map(_library_in, folders)), None):
        return found
    # `find_library` runs the compiler and the linker that it finds on PATH.
    if program_folders() == os.get_exec_path() and (found := find_library(_NAME)):
        return found
    raise file.error(f"a raw thread trace needs AMD's decoder library, lib{_NAME}. {_WHERE_TO_GET}")


def _library_in(folder: Path) -> str | None:
    found = (path for suffix in (".so*", "*.dylib") for path in sorted(folder.glob(f"lib{_NAME}{suffix}")))
    return next((str(path.absolute()) for path in found if path.is_file()), None)


def decode(library: str, file: Input, disassemble: Disassemble) -> Iterator[tuple[int, int, Any]]:
    """The type, count and payload of each callback. `disassemble` takes a code object and an address."""
    trace = file.unpacked_path().absolute()
    patience = PATIENCE_SECONDS * (1 + (trace.stat().st_size >> 26))
    command = [sys.executable, "-I", "-S", wire.__file__, library, str(trace), str(patience)]
    child = subprocess.Popen(
        command, cwd=ELSEWHERE, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    assert child.stdin and child.stdout
    try:
        while True:
            kind, count, payload = marshal.load(child.stdout)
            if kind == wire.ASK:
                text, length = disassemble(*payload) or ("", 0)
                marshal.dump((text.encode(errors="replace"), length), child.stdin)
                child.stdin.flush()
            elif kind == wire.UNLOADABLE:
                raise file.error(f"AMD's decoder cannot be loaded: {payload}. {_WHERE_TO_GET}")
            elif kind == wire.FINISHED and count:
                raise DecoderFailure(_STATUSES.get(count, f"failed with status {count}"))
            elif kind == wire.FINISHED:
                return
            else:
                yield kind, count, payload
    except (EOFError, BrokenPipeError):
        child.communicate()
        status = child.returncode
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        hung = status == -signal.SIGALRM
        raise DecoderFailure(f"made no progress for {patience} s" if hung else f"crashed ({cause})") from None
    finally:
        child.kill()
        with contextlib.suppress(BrokenPipeError):
            child.stdin.close()
        child.stdout.close()
        child.wait()
