"""Whether a text is a log, and whether a collector gave its lines their times."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa

from tracemerge.timeline.arrays import Ints

from ..common.input import Input
from ..common.lines import sniffing, stamps, text
from ..common.lines.batch import Lines
from ..common.lines.decoding import is_json_log
from ..common.lines.sniffing import MOST
from ..common.lines.stamps import Prefix
from . import grammar, progress_bars
from .headers import Grade, Headers, TimeFormat

TIME_CLUE = rb"\d:\d\d|\d\d[-._]\d\d[-._]\d\d|\d{6}|(?:\A|[\r\n]|[\]|] )\[? *\d+\.\d{3}"

_MAY_HAVE_A_TIME = r"\d:\d|\d\d[-._]\d\d[-._]\d\d|\d{6}|\d\.\d{3}"
_FEW, _MOST_QUOTED = 0.1, 10
# As `ts '%.s'`, docker and kubectl write it. Programs seldom do.
_COLLECTORS_STAMP = r"^(?:\S+ +\| |\[pod/\S+ )?(?:\d{10}\.\d{6}|\S+:\d\d\.\d{7,9}(?:Z|[+-]\d\d:\d\d)) "
_ALIGNED_TITLES = re.compile(r"(?i) *time(?:stamp)?  +[a-z]")
_PLAIN_NAME = re.compile(r"[^.]*(?:\.txt|\.\d+)?")
_TABLE_NAME = re.compile(r"(?i).*\.(?:[ctp]sv|tab|jsonl?|ndjson)")


def is_log(file: Input) -> bool:
    """Prose quotes logs, so a file with few times in it must also be named like a log.

    With such a name, one dated line anywhere is enough. A `.txt` or a name with no suffix needs a time on
    half of its lines, or a time and a level on a tenth. Any other name needs a time on four lines in five.
    """
    if "time_format" in file.options:
        return not sniffing.is_prose(file) and sniffing.has_anywhere(file, TimeFormat(file).pattern)
    if _TABLE_NAME.fullmatch(file.name) and not is_json_log(file.text_head):
        return False
    # A quick look spares most other files the large patterns.
    lines = _sample(file)
    if not sniffing.is_named_like_a_log(file) and text.matches(lines, _MAY_HAVE_A_TIME).sum() < _FEW * len(
        lines
    ):
        return False
    if _is_stamped_throughout(file):
        return True
    if sniffing.is_prose(file) or file.options.get("prefix") == "none" or _is_table(file):
        return False
    grades = _sampled_grades(file)
    if not sniffing.is_named_like_a_log(file):
        is_plain = _PLAIN_NAME.fullmatch(file.name)
        if is_plain and np.count_nonzero(grades == Grade.MARKED) >= max(_MOST_QUOTED, _FEW * len(grades)):
            return True
        return bool(
            np.count_nonzero(grades >= Grade.PLAIN) >= max(2, (0.5 if is_plain else MOST) * len(grades))
        )
    if np.count_nonzero(grades >= Grade.LOOSE) >= max(2, len(grades) / 2) or (grades >= Grade.PLAIN).any():
        return True
    parts = (text.pick(part, text.matches(part, grammar.STAMP)) for part in sniffing.all_lines(file))
    return any((grades_of(part) >= Grade.PLAIN).any() for part in parts)


def has_more_messages_than(file: Input, mark: str) -> bool:
    """Whether its first lines have more messages with a time than calls, which have the mark."""
    calls = text.matches(sniffing.first_lines(file), mark).mean()
    others = sniffing.lines_like(file, mark, invert=True)
    return bool(calls < 0.5 and np.mean(grades_of(others) > 0) * (1 - calls) > calls)


def grades_of(lines: pa.StringArray) -> Ints:
    """For each line, the best grade that a part of it has."""
    grades = np.zeros(len(lines), np.int64)
    if len(lines):
        parts, _ = progress_bars.split_lines(Lines.numbered(lines, 0))
        np.maximum.at(grades, parts.number, Headers.of(parts.text).grade)
    return grades


def collectors_prefix(file: Input) -> Prefix:
    """What a collector put before every line, if the lines' first times are not their programs' own."""
    lines = _sample(file)
    prefix = stamps.prefix_candidates(lines)[-1]
    if not prefix.stamp or prefix.writer:
        return prefix if prefix.stamp else Prefix()
    found, grades = prefix.find(lines), _sampled_grades(file)
    rest = text.pick(found.after("end"), found.found)
    if (grades[~found.found] == Grade.MARKED).any() or text.matches(rest, grammar.REST_OF_A_STAMP).any():
        return Prefix()
    if not (grades >= Grade.BARE).any():  # small counts of seconds, which no header has
        return prefix
    # A stamp that a program could have written itself is a collector's only if another header follows it.
    is_collectors = text.matches(lines, _COLLECTORS_STAMP).any() or (grades_of(rest) >= Grade.PLAIN).any()
    return prefix if is_collectors and found.found.mean() >= MOST else Prefix()


@lru_cache(maxsize=1)
def _sample(file: Input) -> pa.StringArray:
    return sniffing.lines_like(file, "")


@lru_cache(maxsize=1)
def _sampled_grades(file: Input) -> Ints:
    return grades_of(_sample(file))


def _is_stamped_throughout(file: Input) -> bool:
    lines = _sample(file)
    prefix = stamps.prefix_candidates(lines)[-1]
    if not prefix.stamp or len(lines) < 2 or _is_aligned_table(lines):
        return False
    # Without words it is a table of numbers.
    stamped = prefix.find(lines)
    worded = stamped.found & text.matches(stamped.after("end"), grammar.WORDS)
    return bool(stamped.found.mean() >= MOST and worded.mean() >= 0.5)


def _is_table(file: Input) -> bool:
    """Whether its times are cells. With no row of titles, a log's name or levels still make it a log."""
    lines, grades = _sample(file), _sampled_grades(file)
    if _is_aligned_table(lines):
        return True
    for delimiter in ",;\t":
        is_row = text.matches(
            lines, rf'(?:^|{delimiter})"?(?:{grammar.STAMP})"?(?:{delimiter}\D|{delimiter}\d+[^\d \t]|$)'
        )
        if len(lines) > 1 and is_row[1:].mean() >= MOST and text.matches(lines, delimiter).mean() >= MOST:
            has_titles = not is_row[0] and delimiter in lines[0].as_py()
            return has_titles or not (sniffing.is_named_like_a_log(file) or (grades == Grade.MARKED).any())
    return False


def _is_aligned_table(lines: pa.StringArray) -> bool:
    """As a monitor prints it: a row of titles, then rows that begin with a time and a number."""
    if len(lines) < 2 or not _ALIGNED_TITLES.match(lines[0].as_py()):
        return False
    return bool(text.matches(lines[1:], rf"(?i)^ *(?:time|(?:{grammar.STAMP}) +\d+ )").all())
