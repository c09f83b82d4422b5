"""Opens any text log. Its first lines show its grammars, its prefix, and what times its calls."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Recorder

from .. import hip
from ..common.input import Input
from ..common.lines import sniffing, stamps, text
from ..common.lines.batch import UNKNOWN, Lines
from ..common.lines.log import NOTHING, Dialect, Log
from ..common.lines.stamps import Prefix
from ..orc import messages as orc
from ..orc.drawing import Drawing
from ..stamped_log import detection
from ..zluda import log as zluda
from .stream import Stream, StreamOptions


def open_log(file: Input, out: Recorder, track_name: str = "Log") -> Stream:
    shares = shares_of(file)
    found = [each.DIALECT for each, share in zip((hip, zluda, orc), shares, strict=True) if share]
    dialect = _any_of(found, is_mostly_calls=is_call_log(file))
    options = StreamOptions(
        # Below level 3 HIP prints only errors, which are too rare to tell the time of ZLUDA's calls by.
        hip_times_zluda=bool(shares.hip) and sniffing.holds(file, hip.TIMED_CALL),
        zluda_tags_notes=not shares.zluda or sniffing.holds(file, r"\[ZLUDA_TRACE\] |\[ZLUDA_DUMP\]     "),
    )
    return Stream(Log(file, out, dialect, _prefix(file, dialect)), track_name, options)


def read_call_log(file: Input, out: Recorder) -> None:
    stream = open_log(file, out)
    if any(shares_of(file)) or sniffing.has_anywhere(file, ANY_MARK):
        stream.read()
        return
    out.warn('it has no line of HIP, ZLUDA or ORC; for other text, set format = "log"')
    for lines in stream.log:
        stream.log.foreign(lines)


def read_orc_pair(files: Sequence[Input], out: Recorder) -> None:
    """A controller's log and an executor's, in an order in which messages are sent before they arrive."""
    streams = [
        open_log(file, out, f"Log of {side}")
        for file, side in zip(files, ("controller", "executor"), strict=False)
    ]
    clocks = [stream.log.clock for stream in streams]
    drawing = Drawing(out, [stream.log.recorder for stream in streams])

    def lines_of(index: int) -> Iterator[Lines]:
        for lines in streams[index].log:
            messages, others = streams[index].orc_messages.among(lines)
            lines = (others + messages).in_order()
            yield lines.having(
                file=np.full(len(lines), index), clock=np.full(len(lines), clocks.index(clocks[index]))
            )

    renumber = all(clock.order_only for clock in clocks)
    for lines in orc.in_causal_order([lines_of(0), lines_of(1)], renumber=renumber):
        is_message = lines.column("what") != UNKNOWN
        drawing.take(lines[is_message])
        for index, stream in enumerate(streams):
            stream.take_all_but_orc(lines[~is_message & (lines.column("file") == index)])
    drawing.finish()
    for stream in streams:
        stream.finish()


def _any_of(dialects: list[Dialect], *, is_mostly_calls: bool) -> Dialect:
    """A last line with no line end is cut if it begins like a call, or in a call log if it is one word."""
    mark, start, whole, remnant = (
        "|".join(getattr(each, key) for each in dialects) or NOTHING
        for key in ("mark", "start", "whole", "remnant")
    )
    return Dialect(mark, start, whole, remnant, other=r"\S\s+\S" if is_mostly_calls else "")


def _prefix(file: Input, dialect: Dialect) -> Prefix:
    if file.options.get("prefix") == "none" or "time_format" in file.options:
        return Prefix()
    if dialect.mark != NOTHING:
        # A date before a call is a collector's, unless a logger relays a few calls among its messages.
        prefix, lines = (
            stamps.choose_prefix(sniffing.lines_like(file, dialect.mark), dialect.start),
            sniffing.lines_like(file, ""),
        )
        if any(prefix) and (is_call_log(file) or prefix.count(lines) >= sniffing.MOST * len(lines)):
            return prefix
    return detection.collectors_prefix(file)


# Which call logs the start of a file holds


ANY_MARK = f"{hip.MARK}|{zluda.MARK}|{orc.MARK}"


class Shares(NamedTuple):
    """The share of the file's first lines that each grammar has."""

    hip: float
    zluda: float
    orc: float


@lru_cache(maxsize=1)
def shares_of(file: Input) -> Shares:
    lines = sniffing.first_lines(file)
    counts = (np.count_nonzero(text.matches(lines, each.MARK)) for each in (hip, zluda, orc))
    return Shares(*(count / max(len(lines.texts), 1) for count in counts))


def has_calls_of(file: Input, format: str) -> bool:
    """Whether its first lines have such a call. A README may quote some, so it must have little else."""
    mark = {"hip": hip.MARK, "zluda": zluda.MARK, "orc": orc.MESSAGE}[format]
    is_call = text.matches(sniffing.first_lines(file), mark)
    return bool(is_call.any() and (not sniffing.is_prose(file) or is_call.mean() >= sniffing.MOST))


def is_call_log(file: Input) -> bool:
    """Whether calls outnumber the other lines with times. ORC's need not, as its files are paired."""
    if sniffing.is_prose(file) or not any(shares := shares_of(file)):
        return False
    if shares.orc and sniffing.holds(file, orc.MESSAGE):
        return True
    return not detection.has_more_messages_than(file, ANY_MARK)


def has_late_calls(file: Input) -> bool:
    """Whether a file has calls only after its first lines."""
    return not any(shares_of(file)) and sniffing.has_anywhere(file, ANY_MARK)
