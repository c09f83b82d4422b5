"""`--with vulkan`: the layer vulkan-shader-profiler, looked for as Vulkan's loader does.

The loader passes over a layer whose library it cannot load, and the program then runs unrecorded.
"""

import json
import os
import signal
from collections.abc import Iterator
from ctypes.util import find_library
from functools import partial
from pathlib import Path

from tracemerge.timeline.errors import TracemergeError

from .tool import Run, Setup

_LAYER = "VK_LAYER_SHADER_PROFILER"
_TRACE = "vulkan.pftrace"
_CRASHES = (128 + signal.SIGABRT, 128 + signal.SIGSEGV)
_OWN_FAULTS = (
    "the layer itself aborts a program that submits a command buffer twice or never destroys its device"
)


class Vulkan:
    name = "vulkan"

    def prepare(self, run: Run) -> Setup:
        layers = [*filter(None, [run.environment.get("VK_INSTANCE_LAYERS")]), _LAYER]
        variables = {
            "VK_INSTANCE_LAYERS": os.pathsep.join(layers),
            "VKSP_TRACE_DEST": str(run.folder / _TRACE),
            "VKSP_TRACE_MAX_SIZE": run.environment.get("VKSP_TRACE_MAX_SIZE", "65536"),
            **_library_variables(run, *_find_layer(run)),
        }
        return Setup(variables=variables, complaint=partial(_complaint, run))


def _find_layer(run: Run) -> tuple[Path, str]:
    """Its manifest, and the library that this names."""
    for manifest in _manifests(run):
        try:
            described = json.loads(manifest.read_bytes())
            for layer in described.get("layers") or [described["layer"]]:
                if layer["name"] == _LAYER:
                    return manifest, str(layer["library_path"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            continue  # so does the loader
    raise TracemergeError(
        "vulkan-shader-profiler is not installed; name its manifest's folder in VK_ADD_LAYER_PATH"
    )


def _manifests(run: Run) -> Iterator[Path]:
    """Those of all explicit layers, in the loader's order."""
    home = run.environment.get("HOME", "")
    roots = [
        *run.paths("XDG_CONFIG_HOME", f"{home}/.config"),
        *run.paths("XDG_CONFIG_DIRS", "/etc/xdg"),
        Path("/etc"),
        *run.paths("XDG_DATA_HOME", f"{home}/.local/share"),
        *run.paths("XDG_DATA_DIRS", "/usr/local/share:/usr/share"),
    ]
    usual = [*run.paths("VK_ADD_LAYER_PATH"), *(root / "vulkan/explicit_layer.d" for root in roots)]
    for place in run.paths("VK_LAYER_PATH") or usual:
        yield from [place] if place.suffix == ".json" else sorted(place.glob("*.json"))


def _library_variables(run: Run, manifest: Path, library: str) -> dict[str, str]:
    """What the loader needs to find the library. It leaves a bare name to the dynamic linker."""
    beside, search_path = manifest.parent.absolute() / library, run.paths("LD_LIBRARY_PATH")
    if os.sep in library:
        if beside.is_file() or "$" in library:  # the linker expands `$LIB`
            return {}
        raise TracemergeError(f"{manifest} names the layer's library {beside}, which does not exist")
    if any((folder / library).is_file() for folder in search_path) or _is_in_the_system(library):
        return {}
    if beside.is_file():
        return {"LD_LIBRARY_PATH": os.pathsep.join(map(str, [*search_path, beside.parent]))}
    raise TracemergeError(
        f"the layer's library {library} is not installed; add the folder that holds it to LD_LIBRARY_PATH"
    )


def _is_in_the_system(library: str) -> bool:
    is_in_usual_folder = any(Path(folder, library).is_file() for folder in Path("/usr").glob("lib*"))
    return is_in_usual_folder or bool(find_library(library.removeprefix("lib").partition(".so")[0]))


def _complaint(run: Run, status: int) -> str | None:
    crash = f"if the program crashes only when it is recorded: {_OWN_FAULTS}" if status in _CRASHES else None
    if run.has_written(_TRACE):
        return crash
    return "the Vulkan layer left no trace: it writes one only when the program destroys its VkInstance; " + (
        crash or "VK_LOADER_DEBUG=layer shows whether it was loaded"
    )
