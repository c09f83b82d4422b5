"""The mark near the start of every file that we write, so that a merge of its folder can ignore it."""

import re

MARK = "tracemerge.output"

# Each format has its own place for the mark. A file that only mentions it elsewhere does not match.
_PLACES = (
    rb"\n.{1,2}\xf2\x07.{1,2}\n.\n.",  # Perfetto: the key of the first trace attribute
    rb'\{"otherData":\{"',  # Chrome JSON: the first key of the metadata
    rb"PAR1.{0,96}",  # Parquet: after the magic number
    rb'<!doctype html>\n<html lang="en" data-kind="',
)


def is_our_output(head: bytes) -> bool:
    """Did an exporter or the HTML report write the file that, unpacked, starts with these bytes?"""
    return any(re.match(place + re.escape(MARK.encode()), head, re.DOTALL) for place in _PLACES)
