"""Tells the files of a thread trace apart, gathers those of each dispatch, and has them read."""

import math
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tracemerge.timeline import InputError, Recorder

from ..common.input import Input
from ..reader import Option
from ..rocprofv3.run import run_of

_ENGINE = re.compile(r"(shader_engine_|(?<![a-z])se_?)(\d{1,4})(?!\d)", re.IGNORECASE)
_IN_FOLDER = r"(code|occupancy|realtime|snapshots)\.json|wstates|se\d+_|other_simd_|shaderdata_|source_"
_EM_AMDGPU = b"\xe0\x00"


class AttReader:
    """AMD thread traces: rocprofv3's ui_output folders, or raw .att files through AMD's decoder."""

    name = "att"
    options: Mapping[str, Option] = {
        "detail": Option(
            "how much of a thread trace to show; by default all that the UI can hold",
            choices=("waves", "states", "instructions"),
        ),
        "hz": Option(
            "the shader clock's rate, where neither the trace nor the agent info has it", (int, float)
        ),
        "dispatch": Option("the kernel's dispatch id, where the file or folder was renamed", int),
    }

    def detect(self, file: Input) -> bool:
        return _is_raw(file) or _is_index(file) or _is_code_object(file) or _is_statistics(file)

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterable[Sequence[Input]]:
        return _gather(detected, unclaimed)

    def consults(self, file: Input) -> Iterable[Path]:
        """The further files and programs that `read` may use, for the cache to watch."""
        if _is_index(file):
            return [*file.path.parent.iterdir(), *_raw_beside(file)]
        from .decoder import find_decoder
        from .program import disassemblers

        try:
            programs = [find_decoder(file), *disassemblers()]
        except InputError:
            programs = []
        return [*(code.path for code in _code_beside(file)), *map(Path, programs)]

    def read(self, file: Input, out: Recorder) -> None:
        # Every merge imports this module, and few need the rest.
        from .capture import Capture, Detail
        from .drawing import draw
        from .program import Program
        from .raw import RawTraces
        from .ui_output import Folder

        hz, detail = file.options.get("hz"), file.options.get("detail")
        if hz is not None and not (math.isfinite(hz) and hz >= 1e6):
            raise file.error(f"`hz` counts cycles per second, like 2.2e9; {hz} cannot be right")
        traces = list(filter(_is_raw, (file, *file.companions)))
        with tempfile.TemporaryDirectory(dir=file.scratch) as scratch:
            capture = Capture(Path(scratch), Detail[detail.upper()] if detail else None)
            if _is_index(file):
                Folder(file, capture, out).read()
                out.tally("raw .att files, read in their decoded form", len(traces))
                if traces and not _dispatch_of(file).agent:
                    out.note(f"taken to be the decoded form of {traces[0].name} and the rest of its dispatch")
                run = _run_beside(file, traces)
            else:
                if not _ENGINE.search(file.name):
                    out.note("the file's name holds no shader engine, so it is shown as SE 0")
                statistics = filter(_is_statistics, file.companions)
                code = list(filter(_is_code_object, file.companions)) or _code_beside(file)
                by_engine = {_engine_of(trace): trace for trace in (file, *traces)}
                RawTraces(by_engine, Program(statistics, code, out), capture, out).read()
                run = run_of(file.name)
            numbers = (_dispatch_of(each).number for each in (file, *traces))
            dispatch = file.options.get("dispatch", next((n for n in numbers if n is not None), None))
            draw(capture, dispatch, run, hz, out)


class _Dispatch(NamedTuple):
    """What a name says of where a trace came from."""

    agent: str | None
    """A handle that differs from process to process; no index of a GPU."""
    number: int | None


def _is_index(file: Input) -> bool:
    """True for `filenames.json`, which stands for its ui_output folder."""
    head = b"" if _is_raw(file) else file.text_head
    if re.search(rb'"thread_trace"\s*:\s*false', head):
        return False
    if head.lstrip().startswith(b"{") and b'"gfxip"' in head and b'"wave_filenames"' in head:
        return True
    return file.name == "filenames.json" and file.path.with_name("occupancy.json").is_file()


def _is_raw(file: Input) -> bool:
    # A raw trace has no signature, so only the name can tell.
    return file.name.endswith(".att")


def _is_code_object(file: Input) -> bool:
    return not _is_raw(file) and file.head.startswith(b"\x7fELF") and file.head[18:20] == _EM_AMDGPU


def _is_statistics(file: Input) -> bool:
    header = rb'(?i)"?CodeObj"?[,;\t]"?Vaddr"?[,;\t]"?Instruction\b'
    return not _is_raw(file) and bool(re.match(header, file.text_head))


def _dispatch_of(file: Input) -> _Dispatch:
    if _is_raw(file):
        found = re.search(r"(?:(\d+)_)?shader_engine_\d+_(\d{1,18})\.att$", file.name)
    else:
        name = file.name if _is_statistics(file) else file.path.absolute().parent.name
        found = re.search(r"(?:agent_(\d+)_)?dispatch_(\d{1,18})", name)
    return _Dispatch(found[1], int(found[2])) if found else _Dispatch(None, None)


def _engine_of(raw: Input) -> int:
    return int(found[2]) if (found := _ENGINE.search(raw.name)) else 0


def _run_beside(index: Input, traces: Sequence[Input]) -> str:
    """The run of a ui_output folder. Only the raw files' names tie its agent to a process."""
    names = [file.name for file in traces] or [path.name for path in _raw_beside(index)]
    runs = set(map(run_of, names))
    return runs.pop() if len(runs) == 1 else ""


def _raw_beside(index: Input) -> list[Path]:
    """The raw files that a ui_output folder was decoded from."""
    agent, number = _dispatch_of(index)
    pattern, above = f"*_{agent}_shader_engine_*_{number}.att", index.path.absolute().parent.parent
    return [path for depth in ("", "*/") for path in above.glob(depth + pattern)] if agent else []


def _code_beside(raw: Input) -> list[Input]:
    """The code objects that rocprofv3 left next to a raw file."""
    paths = sorted(raw.path.parent.glob("*code_object_id_*"))
    found = (Input(path, scratch=raw.scratch) for path in paths if path.is_file())
    return [file for file in found if run_of(file.name) == run_of(raw.name) and _is_code_object(file)]


def _gather(detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterator[list[Input]]:
    """The files of each dispatch. Where it is there both decoded and raw, the decoded form is read."""
    in_folder: dict[Path, list[Input]] = defaultdict(list)
    raw: dict[tuple[Path, str], list[Input]] = defaultdict(list)
    statistics: dict[_Dispatch, list[Input]] = defaultdict(list)
    indexes, code = [], []
    for file in unclaimed:
        in_folder[file.path.parent].append(file)
    for file in detected:
        if _is_index(file):
            indexes.append(file)
        elif _is_statistics(file):
            statistics[_dispatch_of(file)].append(file)
        elif _is_code_object(file):
            code.append(file)
        else:
            raw[file.path.parent, _ENGINE.sub(r"\1", file.name, count=1)].append(file)
    raw_sets: dict[_Dispatch, list[list[Input]]] = defaultdict(list)
    for traces in raw.values():
        raw_sets[_dispatch_of(traces[0])].append(traces)
    for index in indexes:
        # Messages name the folder, not its index.
        index.shown = index.shown.removesuffix(f"{os.sep}{index.path.name}")
        dispatch = _dispatch_of(index)
        own = [file for file in in_folder[index.path.parent] if re.match(_IN_FOLDER, file.name)]
        sources = raw_sets.pop(dispatch, []) if dispatch.agent else _raw_of_renamed(index, indexes, raw_sets)
        repeats = [file for traces in sources for file in traces]
        yield [index, *own, *repeats, *(statistics[dispatch] if dispatch.agent else ())]
    for dispatch, sets in raw_sets.items():
        for traces in sets:
            listings = statistics.get(dispatch) or statistics[_Dispatch(None, None)]
            yield [*traces, *listings, *_code_for(traces[0], code)]


def _raw_of_renamed(
    index: Input, indexes: Sequence[Input], raw_sets: dict[_Dispatch, list[list[Input]]]
) -> list[list[Input]]:
    """A renamed folder alone beside one raw trace was decoded from it. That trace leaves `raw_sets`."""
    dispatch, above = _dispatch_of(index), index.path.absolute().parent.parent
    if sum(other.path.absolute().parent.parent == above for other in indexes) > 1:
        return []
    near = [
        (sets, traces)
        for other, sets in raw_sets.items()
        for traces in sets
        if dispatch.number in (None, other.number) and above in traces[0].path.absolute().parents[:2]
    ]
    if len(near) != 1:
        return []
    near[0][0].remove(near[0][1])
    return [near[0][1]]


def _code_for(raw: Input, code: Sequence[Input]) -> list[Input]:
    """Each run numbers its code objects from 1, so those of another run must stay out."""
    run = run_of(raw.name)
    own = [file for file in code if run_of(file.name) in ("", run) or not run]
    return [file for file in own if file.path.parent == raw.path.parent] or own
