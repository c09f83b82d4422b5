"""Ranks and long runs, made by repeating one real PyTorch trace with other times and ids."""

import json
import lzma
import re
from functools import cache
from pathlib import Path

_RECORDING = Path(__file__).parents[2] / "fixtures/transformer/trace.json.xz"
_PIDS = re.compile(r'("[pt]id": )(10\d\d)\b')
_TIMES = re.compile(r'("ts": )(\d+)\.(\d{3})')
_IDS = re.compile(r'("(?:id|correlation|External id|Ev Idx)": )(\d+)')
_LENGTH_NS = 600_000_007


@cache
def _recording() -> tuple[str, str, str]:
    """The text before, of and after the events."""
    text = lzma.decompress(_RECORDING.read_bytes()).decode()
    start, stop = text.index("[", text.index('"traceEvents"')) + 1, text.rindex("]")
    return text[:start], text[start:stop], text[stop:]


@cache
def _argument_counts() -> list[int]:
    """For each slice and instant."""
    events = json.loads("".join(_recording()))["traceEvents"]
    return [len(event.get("args", ())) for event in events if event["ph"] in "Xi"]


def arguments_per_copy() -> int:
    return sum(_argument_counts())


def _later(events: str, nanoseconds: int) -> str:
    def moved(match: re.Match[str]) -> str:
        whole, fraction = divmod(int(match[2] + match[3]) + nanoseconds, 1000)
        return f"{match[1]}{whole}.{fraction:03}"

    return _TIMES.sub(moved, events)


def make_ranks(folder: Path, count: int) -> tuple[Path, int]:
    before, events, after = _recording()
    for rank in range(count):
        # Each starts a little later, or their interleaved events would compress better than real ones do.
        own = _PIDS.sub(rf"\g<1>{rank + 1}\2", _later(events, rank * 1_234_567))
        info = f'"distributedInfo": {{"rank": {rank}, "world_size": {count}}}, "schemaVersion"'
        (folder / f"rank{rank}.json").write_text(before.replace('"schemaVersion"', info) + own + after)
    return folder, count * len(_argument_counts())


def make_long_run(folder: Path, count: int) -> tuple[Path, int]:
    before, events, after = _recording()
    with (folder / "long.json").open("w") as file:
        file.write(before)
        for copy in range(count):
            own = _IDS.sub(lambda m, add=copy * 10**6: f"{m[1]}{int(m[2]) + add}", events)
            file.write("," * bool(copy) + _later(own, copy * _LENGTH_NS))
        file.write(after)
    return folder / "long.json", count * len(_argument_counts())
