"""hrx-rs's `DeviceProfile`: intervals on a GPU queue, in ticks of the counter that clock samples read.

The application chooses the file, so profiles are found wherever they are: alone, in an array, one to a
line, or inside a report of its own.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from io import TextIOWrapper
from typing import Annotated, Any

import msgspec

from tracemerge.timeline import Clock, Device, Recorder, Track

from .. import limits
from ..input import Input
from .gpu_clock import gpu_clock
from .records import DECODE_ERRORS, Unsigned, closed_after_last_item

_PIECE_BYTES = 2**18
_FIRST_RENDER_NODE = 128
_START = re.compile(
    r'\{\s{0,256}(?:"type"\s?:\s?"\w{1,32}",\s{0,256})?'
    r'"(?:(?:process|queue|recorder|execution|frequency_hz)"\s?:\s?\d|(?:device|intervals)"\s?:\s?\[)'
)
_LONGEST_START = 1024


class _Interval(msgspec.Struct, gc=False):
    label: str
    start_tick: Unsigned
    end_tick: Unsigned


class _Profile(msgspec.Struct):
    frequency_hz: Annotated[int, msgspec.Meta(gt=0)]
    intervals: list[Any]
    process: int = 0
    device: tuple[int, int] = (226, _FIRST_RENDER_NODE)
    queue: int = 0
    recorder: int = 0
    execution: int = 0


def read(file: Input, out: Recorder) -> None:
    clocks: dict[tuple[tuple[int, int], int], Clock] = {}
    for each in (file, *file.companions):
        for place, fields in _objects(each, out):
            try:
                profile = msgspec.convert(fields, _Profile)
            except DECODE_ERRORS:
                out.skip("profile with a wrong field", place=place)
                continue
            key = profile.device, profile.frequency_hz
            _record(profile, clocks.setdefault(key, gpu_clock(key[1], key[0])), place, out)
    if not clocks:
        raise file.error("holds no hrx-rs DeviceProfile that can be read")
    if len({device for device, _ in clocks}) == 1:
        for (_, hz), clock in clocks.items():
            out.rebind(clock, gpu_clock(hz))
    else:
        out.note("each GPU has its own counter, so only clock samples that name their `device` place these")


def _record(profile: _Profile, clock: Clock, place: str, out: Recorder) -> None:
    major, minor = profile.device
    device = Device("GPU", minor % _FIRST_RENDER_NODE, description=f"Linux device {major}:{minor}")
    track = Track(device, f"Queue {profile.queue} (pid {profile.process})")
    args = {"recorder": profile.recorder, "execution": profile.execution}
    for fields in profile.intervals:
        try:
            interval = msgspec.convert(fields, _Interval)
        except DECODE_ERRORS:
            out.skip("broken interval", place=place)
        else:
            out.slice(clock, track, interval.label, interval.start_tick, interval.end_tick, args=args)


def _objects(file: Input, out: Recorder) -> Iterator[tuple[str, Any]]:
    """Each object that has `intervals`, after its place."""
    decode = json.JSONDecoder(strict=False).raw_decode
    text, position, count, more = "", 0, 0, True
    with TextIOWrapper(file.open_text(), "utf-8", "replace") as stream:
        while (start := _START.search(text, position)) or more:
            place = f"profile {count + 1:,} of {file.name}"
            keep = start.start() if start else max(position, len(text) - _LONGEST_START)
            try:
                if start:
                    fields, end = decode(text, keep)
                    position = end if "intervals" in fields else start.end()
                    if "intervals" in fields:
                        count += 1
                        yield place, fields
                    continue
            except (ValueError, RecursionError) as error:
                ran_out = _ran_out(error, text)
                if not (ran_out and more):
                    position, count = len(text) if ran_out else keep + 1, count + 1
                    yield from _broken(text[keep:] if ran_out else None, place, out)
                    continue
            if len(text) - keep > limits.MAX_RECORD_BYTES:
                raise file.error(f"a profile is over {limits.MAX_RECORD_BYTES >> 20} MiB long", place)
            piece = stream.read(max(_PIECE_BYTES, len(text) - keep))
            text, position, more = text[keep:] + piece, 0, bool(piece)


def _ran_out(error: Exception, text: str) -> bool:
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.pos >= len(text) - 16 or error.msg.startswith("Unterminated")


def _broken(cut_text: str | None, place: str, out: Recorder) -> Iterator[tuple[str, Any]]:
    if cut_text is None:
        out.skip("broken JSON", place=place)
        return
    out.skip("profile cut short", place=place)
    out.cut(f"the file ends inside {place}")
    with suppress(*DECODE_ERRORS):
        yield place, msgspec.json.decode(closed_after_last_item(cut_text.encode()))
