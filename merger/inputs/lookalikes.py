"""Words for a file that no reader claims: what it looks like, and what to do with it."""

import re
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from tracemerge.sources import Input
from tracemerge.sources.chrome.container import EVENTS_KEY
from tracemerge.sources.common.holes import HOLE
from tracemerge.sources.common.input import HEAD_BYTES
from tracemerge.sources.common.sqlite_salvage import Header
from tracemerge.sources.common.tabular import TYPED_MAGIC
from tracemerge.sources.common.unpacking import SECTOR_BYTES
from tracemerge.sources.parquet import ParquetReader
from tracemerge.sources.telemetry.headers import Tool
from tracemerge.timeline import InputError
from tracemerge.timeline.signature import is_our_output

from .archives import is_archive


class Content(Enum):
    TEXT = auto()
    """Whole text, JSON or markup, with nothing in it that we know."""
    DATA = auto()
    """Whole, and of some other format."""
    BROKEN = auto()
    """Empty, cut or unrecognisable. Only its name can tell whether it was meant to be a trace."""


class Description(NamedTuple):
    words: str
    """They follow the file's name."""
    content: Content


NOT_READ = "is of a format that tracemerge does not read"
_TRACY = "a Tracy capture; `tracy-csvexport --unwrap FILE > zones.csv` gives a table that can be read"
_PROFILES = {
    b"GFXR": "a GFXReconstruct capture; `gfxrecon-convert FILE` gives JSON that can be read",
    b"IRPF": "a profile of IREE; `iree-profile export --format=ireeperf-jsonl --output=X FILE` converts it",
    b"NVR\0": "an Nsight Compute report, which has no timeline; record the run with Nsight Systems",
    b"tr\xfdP": _TRACY,
    b"tlZ\x04": _TRACY,
    b"tZst": _TRACY,
    b"PERFILE2": "a Linux perf recording; `perf script --header --ns -i FILE` gives text that can be read",
    b"\x17\x08Dtracing": "a recording of trace-cmd; `trace-cmd report -t FILE` gives text that can be read",
    b"NVIDIA Tegra Profiler": "an Nsight Systems report; `nsys export -t sqlite FILE` makes it readable",
}
_ROCPROF_V1 = "a database of rocprof v1; give the .json that `rocprof --sys-trace` writes beside it"
_SQLITE = b"SQLite format 3"
_OTHER_DATA = {
    b"\x7fELF": "a program or a code object",
    b"MZ": "a Windows program",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"GIF8": "a picture",
    b"%PDF": "a PDF document",
    _SQLITE: "an SQLite database of an unknown kind",
    b"\x80\x02": "a Python pickle",
    b"\x80\x04": "a Python pickle",
    b"\x80\x05": "a Python pickle",
    b"7z\xbc\xaf": "a 7-Zip archive; unpack it first",
    b"Rar!": "a RAR archive; unpack it first",
    b"\x1f\x8b": "a file that was compressed twice; unpack it once",
}
_DISPLAYS = {
    rb"\| +NVIDIA-SMI \d|=NVSMI LOG=": Tool.QUERY,
    rb"\| +AMD-SMI \d|= ROCm System Management Interface =": Tool.AMD_METRIC,
    rb"(?m)^(?:TIMESTAMP +)?GPU +(?:XCP +)?(?:POWER|GPU_T|GFX|MEM|VRAM|ENC)": Tool.AMD_MONITOR,
    rb"(?m)^GPU: \d+\s+(?:TIMESTAMP|USAGE|POWER|CLOCK|TEMPERATURE|MEM_USAGE):": Tool.AMD_METRIC,
}
_TABLE = "a table; map its columns, starting with `--set begin=COLUMN` or `begin` in a manifest"
_PROSE = (".md", ".rst", ".py", ".sh")
_LOG_ADVICE = "if its lines start with times, set `format=log` for it"
_OUR_REPORT = re.compile(rb'\{\s*"version":\s*\d+,\s*"timeline":\s*"(?:[^"\\]|\\.)*",\s*"shift_ns":')
_MOST_JSON_CHECKED = 16 * 2**20


def is_earlier_output(file: Input) -> bool:
    """Also true of our Parquet after another program has filtered it, which leaves our mark at its end."""
    return is_our_output(file.head) or ParquetReader().detect(file)


def is_ours(file: Input) -> bool:
    """Is it a merged trace or a report that we wrote?"""
    return is_our_output(file.head) or bool(_OUR_REPORT.match(file.head))


def describe(file: Input) -> Description:
    head = file.head
    if not head.strip():
        return Description(file.damage or "is empty", Content.BROKEN)
    if not head[:SECTOR_BYTES].strip(b"\0"):
        return Description("starts with nothing but zero bytes, as after a crash", Content.BROKEN)
    if is_ours(file):
        return Description("is a report that tracemerge wrote", Content.DATA)
    if is_archive(file):
        return Description("is an archive inside a folder or archive; name it to read it", Content.DATA)
    if profile := _profile(file):
        return Description(f"{NOT_READ}: {profile}", Content.DATA)
    if _is_cut_database(file):
        return Description("is a cut SQLite database, with too little left to tell its kind", Content.BROKEN)
    if tool := _tool_for_people(file):
        return Description(
            f"{NOT_READ}: a GPU monitor's display for people; record with `{tool.value}`", Content.TEXT
        )
    if _is_cut_json(file):
        return Description("is JSON that ends too early, and has no trace events", Content.BROKEN)
    what, content = _guess(file)
    return Description(f"is no trace that tracemerge can read; it looks like {what}", content)


def _profile(file: Input) -> str | None:
    """What another profiler's recording is, and how to get something readable from it."""
    if file.head.startswith(_SQLITE) and b'"BeginNs"' in file.head:
        return _ROCPROF_V1
    if file.name.endswith(".ncu-rep"):
        return _PROFILES[b"NVR\0"]
    return next((what for magic, what in _PROFILES.items() if file.head.startswith(magic)), None)


def _is_cut_database(file: Input) -> bool:
    """Only a short one can have lost the names of all its tables."""
    is_short_database = file.head.startswith(_SQLITE) and len(file.head) < HEAD_BYTES
    return is_short_database and len(file.head) < Header.parse(file.head).stated_size


def _tool_for_people(file: Input) -> Tool | None:
    """What to use in place of a monitor's tables, if they are what the text begins with."""
    start = b"\n".join(list(filter(bytes.strip, file.text_head[:4096].splitlines()))[:6])
    return next((tool for sign, tool in _DISPLAYS.items() if re.search(sign, start)), None)


def _is_cut_json(file: Input) -> bool:
    if not file.text_head.lstrip().startswith((b"{", b"[")):
        return False
    try:
        with file.open_text() as stream:
            text = stream.read(_MOST_JSON_CHECKED)
    except InputError:  # it unpacks too far, which is no reason to fail for a file that is not read
        return False
    try:
        msgspec.json.decode(text.rstrip(b"\0"), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        return "truncated" in str(error) and len(text) < _MOST_JSON_CHECKED
    return False


def _guess(file: Input) -> tuple[str, Content]:
    for magic, what in _OTHER_DATA.items():
        if file.head.startswith(magic):
            return what, Content.DATA
    text = file.text_head.lstrip()
    lines = text[: 2**14].splitlines()[:4] or [b""]
    if text.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer; run `git lfs pull` to get the file", Content.BROKEN
    if file.head.startswith(TYPED_MAGIC):
        return _TABLE, Content.DATA
    if HOLE.search(file.head) and file.head.strip(b"\0").isascii() and b"\0" not in text:
        return "text that has lost a part to zero bytes, as after a crash", Content.BROKEN
    if b"\0" in text or text.decode(errors="replace").count("\ufffd") > len(text) // 10:
        return "binary data", Content.BROKEN
    if text.startswith(b"<"):
        return "an HTML or XML page", Content.TEXT
    if len(lines) > 1 and all(line.startswith(b"{") for line in lines):
        return _TABLE, Content.DATA
    if re.match(rb'\{\s*["}]|\[\s*[\[\]{"]', text):
        return "JSON without trace events", Content.TEXT
    if EVENTS_KEY.search(text[: 2**12]) and not file.name.lower().endswith(_PROSE):
        return "Chrome JSON with other text before it; remove that text", Content.TEXT
    delimiter = max(b",\t;|", key=lines[0].count)
    if len(lines) > 1 and lines[0].count(delimiter) == lines[1].count(delimiter) > 0:
        return _TABLE, Content.DATA
    advice = "" if file.name.lower().endswith(_PROSE) else f"; {_LOG_ADVICE}"
    return f"text with no line of a known log{advice}", Content.TEXT
