"""The mark near the start of every file that we write, so that a merge of its folder can ignore it."""

import re

from msgspec.structs import replace

from . import arrays
from .merged import Timeline
from .model import origins

MARK = "tracemerge.output"
CLOCK_KEY = "tracemerge.clock"

# Each format has its own place for the mark. A file that only mentions it elsewhere does not match.
_MARK = re.escape(MARK.encode())
_HEADS = (
    rb"\n.{1,2}\xf2\x07.{1,2}\n.\n." + _MARK,  # Perfetto: the key of the first trace attribute
    rb'\{"otherData":\{"' + _MARK,  # Chrome JSON
    rb'<!doctype html>\n<html lang="en" data-kind="' + _MARK,
    # Parquet has its metadata at the end, so that is near the start only if there are no rows.
    rb"PAR1.{0,32}slice.{4}instant.{4}counter.{4}unfinished",
    rb"PAR1.{0,4096}" + _MARK,
)
_ANY_HEAD = re.compile(b"|".join(_HEADS), re.DOTALL)


def stated_by(timeline: Timeline, zero: int = 0, *, has_roles: bool = True) -> dict[str, str]:
    """What every format says of itself, with the mark first. Its times count from `zero`."""
    stated = {MARK: "1", CLOCK_KEY: timeline.clock}
    if has_roles:
        stated[origins.ROLES_KEY] = "1"
    if timeline.hosts:
        stated[origins.HOST_KEY] = timeline.hosts[0]
    if part := timeline.part:
        start = None if part.start is None else part.start - zero
        stated[origins.PART_KEY] = replace(part, start=start).to_json()
    return {key: arrays.valid_text(value) for key, value in stated.items()}


def is_our_output(head: bytes) -> bool:
    """Did an exporter or the HTML report write the file that, unpacked, starts with these bytes?"""
    return bool(_ANY_HEAD.match(head))
