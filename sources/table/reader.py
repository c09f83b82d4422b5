"""Turns the rows of a table into events, by the columns and templates that the user named."""

import re
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tracemerge.timeline import Coded, Counter, Device, Group, Kind, Process, Recorder, Thread, Track
from tracemerge.timeline.arrays import Floats
from tracemerge.timeline.model.tracks import AnyTrack

from ..common.input import DATE, ENCODING, TIMEZONE, Input
from ..common.rows import COMMA, POINT, UNIT_PLACES, Rows
from ..common.tabular import read_rows
from ..reader import Option
from .moments import DAY_FIRST, MONTH_FIRST
from .times import RowTimes, Times

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_NUMBERS = ("begin", "end", "duration", "value")
_TEMPLATES = ("name", "category", "track", "device", "pid", "tid")
_AS_FLOAT = re.compile(r"^([0-9]+)\.0$")  # how pandas writes the integers of a column that has gaps
_LAST = 2  # a table adds detail, so its tracks go below those that a profiler made


class TableReader:
    """CSV, TSV, JSON Lines, Parquet or Arrow, with its columns mapped in the manifest."""

    name = "table"
    options: Mapping[str, Option] = {
        "begin": Option("the column of start times, as ticks of the source's clock or as dates"),
        "end": Option("the column of end times"),
        "duration": Option("the column of durations, in place of `end`"),
        "value": Option("the column of counter values, in place of `end`"),
        "unit": Option("what the times count, if not ticks", choices=tuple(UNIT_PLACES)),
        "name": Option('a template for each event\'s name, like "block {block}"'),
        "category": Option("a template for each event's category"),
        "track": Option("a template for the track's name"),
        "device": Option('a template for the device, like "GPU {gpu}"'),
        "pid": Option("a template for the process id, to draw rows in a host process"),
        "tid": Option("a template for the thread id, to draw rows on a host thread"),
        "timezone": TIMEZONE,
        "date": DATE,
        "date_order": Option("how to read dates like 01/02/2025", choices=(DAY_FIRST, MONTH_FIRST)),
        "decimal": Option("the decimal mark, where the numbers do not tell", choices=(POINT, COMMA)),
        "encoding": ENCODING,
    }

    def detect(self, file: Input) -> bool:
        return "begin" in file.options

    def read(self, file: Input, out: Recorder) -> None:
        options = file.options
        if "begin" not in options:
            raise file.error('a table needs `begin = "COLUMN"` in its [[source]]')
        if sum(key in options for key in ("end", "duration", "value")) > 1:
            raise file.error("give only one of `end`, `duration` and `value`")
        templates = [options[key] for key in _TEMPLATES if key in options]
        numbers = [options[key] for key in _NUMBERS if key in options]
        placeholders = [name for template in templates for name in _PLACEHOLDER.findall(template) if name]
        # A column that is a whole template is shown as it is, and need not be an argument too.
        consumed = numbers + [name for name in placeholders if f"{{{name}}}" in templates]
        texts = [name for name in placeholders if name not in numbers]
        times = Times(file, out)
        blocks = (
            (rows, times.of(rows)) for rows in read_rows(file, numbers + placeholders, out, texts=texts)
        )
        jobs = ((rows, spans, _values(options, rows, spans, out)) for rows, spans in blocks)
        for columns in out.map_on_threads(partial(_columns, file, consumed), jobs):
            out.columns(**columns)
        times.finish()


def _values(options: Mapping[str, Any], rows: Rows, spans: RowTimes, out: Recorder) -> Floats | None:
    """A counter's values. It marks their rows in `spans`."""
    if "value" not in options:
        return None
    values, has_value = rows.floats(options["value"])
    usable = spans.kind != Kind.VOID
    out.skip("counter value that is no number", *rows.count_and_place(usable & ~has_value))
    spans.kind[:] = np.where(usable & has_value, Kind.COUNTER, Kind.VOID)
    return values


def _columns(file: Input, consumed: list[str], job: tuple[Rows, RowTimes, Floats | None]) -> dict[str, Any]:
    """What to pass to `Recorder.columns`."""
    (rows, spans, values), options = job, file.options
    names = _fill(options.get("name") or options.get("value") or file.name, rows)
    return spans._asdict() | {
        "track": _tracks(options, rows, names),
        "name": names,
        "value": values,
        "category": _fill(options.get("category", ""), rows),
        "args": rows.arguments(without=set(map(rows.spelling, consumed))),
    }


def _fill(template: str, rows: Rows) -> Coded[str]:
    """Plain substitution of `{column}`; nothing in a template is evaluated."""
    names = [name for name in _PLACEHOLDER.findall(template) if name]
    literal = _PLACEHOLDER.sub(lambda match: "%s" if match[1] else match[0][0], template.replace("%", "%%"))
    if not names:
        return Coded([literal % ()], np.zeros(rows.count, np.int32))
    if literal == "%s":
        return rows.distinct(names[0])
    return Coded.from_columns(*map(rows.distinct, names)).map(literal.__mod__)


def _tracks(options: Mapping[str, Any], rows: Rows, names: Coded[str]) -> Coded[AnyTrack]:
    columns = [_fill(options.get(key, ""), rows) for key in ("device", "pid", "tid", "track")]
    if "value" in options:
        columns.append(names)
    return Coded.from_columns(*columns).map(lambda place: _track(*place))


@lru_cache(maxsize=2**16)  # every block of rows names them again
def _track(device: str, pid: str, tid: str, name: str, series: str | None = None) -> AnyTrack:
    pid, tid = (_AS_FLOAT.sub(r"\1", cell) for cell in (pid, tid))
    process = Process(int(pid)) if re.fullmatch(r"[0-9]{1,18}", pid) else None
    parent: AnyTrack = process or Group(pid)
    if numbered := re.fullmatch(r"(.*?\S) *([0-9]{1,9})", device[:256].strip()):
        parent = Device(numbered[1], int(numbered[2]), join=True)
    elif device:
        parent = Device(device, join=True)
    elif re.fullmatch(r"[0-9]{1,18}", tid):
        parent = Thread(process, int(tid))
    else:
        name = name or tid
    if series is not None:
        return Counter(Track(parent, name) if name and name != series else parent, series)
    return parent if isinstance(parent, Thread) and not name else Track(parent, name or "Events", order=_LAST)
