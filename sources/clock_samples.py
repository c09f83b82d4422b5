"""Readings of a host's clocks side by side. They hold no events, and tie other sources together."""

import re
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tracemerge.timeline import BOOTTIME, REALTIME, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.clocks import HOST_CLOCKS, STEERED_TOGETHER

from .common.delimited import find_header
from .common.input import Input
from .common.rows import Rows
from .common.tabular import read_rows

VERSION = 1
_LATEST_TIME = 2**62  # so that sums of times fit


class _Columns(NamedTuple):
    """The clock that was read before and after, and those that were read between."""

    reference: str
    between: list[str]

    @property
    def names(self) -> list[str]:
        return [
            f"{name}_ns" for name in (f"{self.reference}_before", f"{self.reference}_after", *self.between)
        ]


class ClockSamplesReader:
    """A host's clocks read side by side, as `tracemerge sample-clocks` writes them."""

    name = "clock-samples"

    def detect(self, file: Input) -> bool:
        return _columns(file) is not None

    def read(self, file: Input, out: Recorder) -> None:
        columns = _columns(file)
        if columns is None:
            raise file.error(
                "expected columns like monotonic_raw_before_ns, realtime_ns, monotonic_raw_after_ns"
            )
        host, count = None, 0
        for rows in read_rows(file, columns.names, out):
            _check_version(file, rows)
            times, usable = _times(rows, columns, out)
            if usable.any():
                hosts = rows.distinct("host")
                host = hosts.values[hosts.indices[usable.argmax()]] if host is None else host
                is_own = hosts.among({host})
                out.skip("sample of another host", *rows.count_and_place(usable & ~is_own))
                count += _record(columns, [column[usable & is_own] for column in times], out)
        if not count:
            raise file.error("holds no usable sample; each reading must be whole nanoseconds in plain digits")
        out.identify(host=host)
        out.tally("clock samples", count)


def _columns(file: Input) -> _Columns | None:
    if not re.search(rb"(?i)before[ _-]ns", file.text_head[:4096]):
        return None
    choices = [_Columns(name, [other for other in HOST_CLOCKS if other != name]) for name in HOST_CLOCKS]
    found = find_header(file, [name for choice in choices for name in choice.names]).has
    for choice in choices:
        present = choice._replace(between=[name for name in choice.between if found(f"{name}_ns")])
        if present.between and all(map(found, present.names)):
            return present
    return None


def _check_version(file: Input, rows: Rows) -> None:
    versions, is_stated = rows.integers("version")
    if is_stated.any() and (version := versions[is_stated].min()) > VERSION:
        raise file.error(f"is of version {version}, which needs a newer tracemerge")


def _times(rows: Rows, columns: _Columns, out: Recorder) -> tuple[list[Ints], Mask]:
    values, valid = zip(*map(rows.integers, columns.names), strict=True)
    usable = np.logical_and.reduce([*valid, *((times >= 0) & (times < _LATEST_TIME) for times in values)])
    # A spreadsheet keeps 15 digits, and shows that it rounded by writing an exponent.
    for name in columns.names:
        usable &= ~arrays.to_mask(pc.match_substring(rows.numerals(name), "e", ignore_case=True))
    out.skip("clock reading that is no exact time", *rows.count_and_place(~usable))
    times = [column.astype(np.int64) for column in values]
    in_order = times[0] <= times[1]
    out.skip("sample that ends before it begins", *rows.count_and_place(usable & ~in_order))
    return times, usable & in_order


def _record(columns: _Columns, times: list[Ints], out: Recorder) -> int:
    before, after, *between = times
    readings = dict(zip(columns.between, between, strict=True))
    for name, ticks in readings.items():
        out.samples(HOST_CLOCKS[name], ticks, HOST_CLOCKS[columns.reference], before, after)
    # These never drift apart, so far from any sample they know each other better than through the reference.
    width = after - before
    for one, other in combinations(sorted(STEERED_TOGETHER & readings.keys()), 2):
        ticks = readings[other]
        out.samples(HOST_CLOCKS[one], readings[one], HOST_CLOCKS[other], ticks - width, ticks + width)
    readings[columns.reference] = before
    if len(before) and {REALTIME.name, BOOTTIME.name} <= readings.keys():
        out.identify(boot=int(readings[REALTIME.name][0] - readings[BOOTTIME.name][0]))
    return len(before)
