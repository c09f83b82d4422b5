"""Finds a line's header by its shape, and judges how sure it is that the time in it is the line's own."""

import re
from datetime import datetime
from enum import IntEnum
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.dates import TIME_OF_DAY
from ..common.input import Input
from ..common.lines import text
from ..common.lines.batch import UNKNOWN
from ..common.lines.text import Shapes
from . import grammar

_LONGEST_LEAD, _LONGEST_LEVEL = 200, len("[CRITICAL] [")
_LEVELS = {
    **dict.fromkeys(("V", "D", "DBG"), "DEBUG"),
    **dict.fromkeys(("I", "INF"), "INFO"),
    **dict.fromkeys(("W", "WARN", "WRN"), "WARNING"),
    **dict.fromkeys(("E", "ERR"), "ERROR"),
    **dict.fromkeys(("F", "FTL"), "FATAL"),
    **dict.fromkeys(("C", "CRIT"), "CRITICAL"),
    "TRC": "TRACE",
}
_GLOG = r"^\[?(?P<letter>[VDIWEFC]) ?\d"
_ONLY_A_CLOCK = r"^(?:[A-Z][a-z]+,? +)?\d\d?:\d\d:\d\d"


class Grade(IntEnum):
    """Rows of data and sentences have times too, so a header is judged by what stands around its time."""

    NONE = 0
    HEADING = 1
    """It can only tell the log's year."""
    BARE = 2
    """No words follow the time."""
    LOOSE = 3
    """Plain words precede it, or it has no day."""
    PLAIN = 4
    """A date and a time lead the words."""
    MARKED = 5
    """A level or a place in the source stands beside it."""


class Tagged(NamedTuple):
    """What launchers put before a line. What they left out is empty."""

    container: str
    pod: str
    host: str
    task: str
    mpi: str
    role: str
    program: str
    pid: str
    address: str
    rank: str


class Fields(NamedTuple):
    """What a header says besides the time."""

    level: str = ""
    source: str = ""
    thread: int = UNKNOWN
    worker: str = ""
    logger: str = ""
    """Whatever else it has."""


class Headers(NamedTuple):
    """What leads each of some lines. The positions are in `rest`, and are 0 where a line has no header."""

    writers: Coded[Tagged]
    """Equal writers have equal codes, however their tags are spaced."""
    rest: pa.StringArray
    """The lines without their launchers' tags."""
    grade: Ints
    stamps: pa.StringArray
    start: Ints
    stop: Ints
    end: Ints
    """Where the message starts. A time within a sentence stays there, as the words around it may need it."""

    @classmethod
    def of(cls, lines: pa.StringArray | Shapes, form: "TimeFormat | None" = None) -> "Headers":
        tags = text.Captures(lines, f"^(?P<all>{grammar.TAGS})")
        written, rest = Coded.from_arrow(tags.text("all")), tags.after("all")
        parts = text.Captures(arrays.strings(written.values), f"^{grammar.TAGS}")
        columns = (parts.text(name).to_pylist() for name in Tagged._fields)
        writers = Coded.from_list([Tagged(*row) for row in zip(*columns, strict=True)])
        grade, stamps, spans = form.find(rest) if form else _find_by_shape(rest)
        return cls(writers.take(written.indices), rest, grade, stamps, *spans)

    def first(self, count: int) -> "Headers":
        return Headers(self.writers.take(slice(count)), *(column[:count] for column in self[1:]))

    def messages(self) -> pa.StringArray:
        return text.between(self.rest, self.end)

    def fields(self, rows: Mask, is_used: Mask) -> Coded[Fields]:
        """For some rows. They are empty where the header is not used, or is part of a sentence."""
        start, stop, end = np.where(is_used & (self.end > 0), (self.start, self.stop, self.end), 0)
        lead, trail = text.between(self.rest, 0, start), text.between(self.rest, stop, end)
        letter = text.Captures(text.between(self.rest, start, np.minimum(start + 4, stop)), _GLOG)
        parts = (Coded.from_arrow(text.pick(part, rows)) for part in (lead, letter.text("letter"), trail))
        return Coded.from_columns(*parts).map(lambda written: _fields(*written))


def _find_by_shape(lines: pa.StringArray) -> tuple[Ints, pa.StringArray, Ints]:
    """Each line's grade and stamp, and three rows of positions: `start`, `stop` and `end`."""
    stand_ins, codes = Shapes(lines).stand_ins(grammar.STAMP)
    texts = stand_ins.view(pa.string())
    grade, spans = np.zeros(len(texts), np.int64), np.zeros((3, len(texts)), np.int32)
    # A line's second time may be its own, if the first is in a file's name or is time elapsed.
    for stamp, is_second in (
        (grammar.CALENDAR_STAMP, False),
        (grammar.CALENDAR_STAMP, True),
        (grammar.UNIX_STAMP, False),
    ):
        rows = np.flatnonzero((grade < Grade.PLAIN) & ((spans[1] > 0) | (not is_second)))
        skip = spans[1, rows] * is_second
        has_one = text.matches(text.between(text.pick(texts, rows), skip), rf"(?:^|\D)(?:{stamp})\b")
        if len(rows := rows[has_one]):
            found, its_spans = _first_header(text.pick(texts, rows), stamp, skip[has_one])
            is_better = (found > grade[rows]) | (spans[1, rows] == 0)
            grade[rows[is_better]], spans[:, rows[is_better]] = found[is_better], its_spans[:, is_better]
    spans = np.where(grade > Grade.NONE, spans, 0)[:, codes]
    return grade[codes], text.between(lines, spans[0], spans[1]), spans


def _first_header(lines: pa.StringArray, stamp_pattern: str, skip: Ints) -> tuple[Ints, Ints]:
    """The grade and the spans of the first stamp in each line, after the bytes to `skip`."""
    # A stamp never begins within a number, so its match takes the character before it.
    size, spaced = text.lengths(lines), text.joined(arrays.strings([" "])[0], text.between(lines, skip))
    start = skip + text.lengths(text.without(spaced, rf"(?s)\D(?:{stamp_pattern})\b.*"))
    rest = text.without(text.between(lines, start), rf"^(?:{stamp_pattern})\b")
    stop, end = size - text.lengths(rest), size - text.lengths(text.without(rest, f"^{grammar.TRAIL}"))
    lead, stamp = Shapes(text.between(lines, 0, start)), Shapes(text.between(lines, start, stop))
    trail = text.between(lines, stop, end)

    is_number = text.matches(stamp, r"^\d+$")
    is_value = text.matches(lead, grammar.LEADS_TO_A_VALUE) & ~text.matches(lead, grammar.NAMES_THE_STAMP)
    may_lead = (start <= np.where(is_number, _LONGEST_LEVEL, _LONGEST_LEAD)) & ~is_value
    is_clean = may_lead & text.matches(lead, grammar.CLEAN_LEAD)
    is_loose = may_lead & text.matches(lead, grammar.LOOSE_LEAD)
    has_words = text.matches(rest, grammar.LETTERS)
    is_marked_after = text.matches(trail, grammar.MARK_IN_HEADER)
    is_marked_before = text.matches(lead, grammar.MARK_IN_HEADER) | text.matches(stamp, _GLOG)
    # A time of day may be a duration, and ten digits any number.
    is_dated = ~is_number & ~text.matches(stamp, _ONLY_A_CLOCK)
    is_marked_after &= is_dated | ~text.matches(trail, TIME_OF_DAY)
    is_stated = text.matches(lead, grammar.CANCELLED_BY_SLURM)
    if (is_json := text.matches(lead, grammar.JSON_TIME)).any():
        is_stated |= is_json & text.matches(lines, grammar.JSON_LEVEL)
    is_marked = ((is_clean | is_loose) & is_marked_after) | (
        is_clean & is_marked_before & (has_words | (end > stop))
    )
    grade = np.select(
        [
            is_marked,
            (is_clean & is_dated & has_words) | is_stated,
            (is_clean | (is_loose & is_dated)) & has_words,
            is_clean & is_dated,
            text.matches(lead, grammar.FILE_CREATED),
        ],
        [Grade.MARKED, Grade.PLAIN, Grade.LOOSE, Grade.BARE, Grade.HEADING],
        Grade.NONE,
    )
    return grade, np.array([start, stop, np.where(is_clean | is_marked, end, 0)])


@lru_cache(maxsize=2**12)
def _fields(lead: str, letter: str, trail: str) -> Fields:
    worker = re.match(grammar.WORKER_IN_HEADER, trail)
    rest = f"{lead} {trail[worker.end() if worker else 0 :]}".rstrip(" ")
    level, source, thread = letter, "", UNKNOWN
    if not level and (found := re.search(grammar.LEVEL_IN_HEADER, rest)):
        level, rest = found[found.lastgroup or 0].upper(), f"{rest[: found.start()]} {rest[found.end() :]}"
    sources = list(re.finditer(grammar.SOURCE_IN_HEADER, rest[: 2 * _LONGEST_LEAD]))
    # A host's name and a process id look like a module's name and a line.
    if found := max(sources, key=lambda source: "." in source["source"], default=None):
        # Only in glog's form is the number before the source a thread's.
        start = found.start() if letter else found.start("source")
        source, thread = found["source"], int((letter and found["thread"]) or UNKNOWN)
        rest = f"{rest[:start]} {rest[found.end() :]}"
    logger = " ".join(re.findall(r"\w(?:[\w.@/:=#-]*\w)?", re.sub(grammar.KEYS_IN_HEADER, " ", rest)))
    return Fields(_LEVELS.get(level, level), source, thread, worker["worker"] if worker else "", logger)


# A form that the user has given


_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%e": "%d"}
_PATTERNS = {
    **dict.fromkeys("mdHIMS", r"\d\d?"),
    **dict.fromkeys("aAbB", r"[A-Za-z]{3,9}"),
    "Y": r"\d{4}",
    "y": r"\d\d",
    "j": r"\d{1,3}",
    "p": r"[AaPp][Mm]",
    "z": r"(?:Z|[+-]\d\d:?\d\d)",
    "s": r"\d{10}",
    "f": r"(?P<fraction>\d{1,9})",
    "%": "%",
}
_PART = re.compile(r"%(.?)|( +)|(.)", re.DOTALL)


class TimeFormat:
    """Finds times by the option `time_format`, which is written as for `strptime`."""

    def __init__(self, file: Input) -> None:
        given = file.options["time_format"]
        parts = _PART.findall(re.sub(r"%.", lambda match: _SHORTHANDS.get(match[0], match[0]), given))
        codes = [code for code, spaces, other in parts if not (spaces or other) and code != "%"]
        self._codes = set(codes)
        if self._codes - _PATTERNS.keys() or len(codes) > len(self._codes):
            known = " ".join(f"%{code}" for code in sorted(_PATTERNS, key=str.lower) if code != "%")
            raise file.error(f"`time_format` may have each of {known} once, unlike {given!r}")
        if not ("s" in codes or {"H", "M"} <= self._codes or {"I", "M", "p"} <= self._codes):
            raise file.error(f"`time_format` needs %H and %M, or %I, %M and %p, or %s, unlike {given!r}")
        # Nanoseconds are too fine for `strptime`, and without them a time repeats from line to line.
        self._without_fraction = "".join(
            spaces or other or f"%{code}" for code, spaces, other in parts if code != "f"
        )
        stamp = "".join(
            _PATTERNS[code] if code else " +" if spaces else _literal(other) for code, spaces, other in parts
        )
        self.pattern = rf"(?:^|\D)(?P<stamp>{stamp})(?:\D|$)"

    def find(self, lines: pa.StringArray) -> tuple[Ints, pa.StringArray, Ints]:
        """Like `_find_by_shape`. The stamps are rewritten in a form that the grammar knows."""
        found = text.Captures(lines, self.pattern)
        written, fraction = found.text("stamp"), found.text("fraction")
        start, stop = found.span("stamp")
        cut, resume = found.span("fraction", stop)
        seconds = text.joined(text.between(written, 0, cut - start), text.between(written, resume - start))
        parsed = Coded.from_arrow(seconds).map(self._parse)
        whole, zone = text.expanded(parsed.map(itemgetter(0))), text.expanded(parsed.map(itemgetter(1)))
        point = text.expanded(Coded(["", "."], found.has("fraction").astype(np.int32)))
        spans = np.array([start, stop, np.where(start == 0, stop, 0)])
        return (
            np.where(found.found, Grade.MARKED, Grade.NONE),
            text.joined(whole, point, fraction, zone),
            spans,
        )

    def _parse(self, written: str) -> tuple[str, str]:
        if "s" in self._codes:
            digits = re.search(r"\d{10}", written)
            return (digits[0] if digits else ""), ""
        has_year, has_day = self._codes & {"Y", "y"}, self._codes & {"d", "j"}
        try:
            if has_year:
                moment = datetime.strptime(written, self._without_fraction)
            else:  # a year with a 29th of February stands in
                moment = datetime.strptime(f"2000 {written}", f"%Y {self._without_fraction}")
        except ValueError:
            return "", ""
        day = ("%Y-%m-%d " if has_year else "%m-%d ") if has_day else ""
        return moment.strftime(f"{day}%H:%M:%S"), moment.strftime("%z")


def _literal(character: str) -> str:
    is_special = character.isascii() and character.isprintable() and not character.isalnum()
    return "\\" + character if is_special else character
