"""Amounts of memory as people write them."""

import re

from tracemerge.timeline.errors import UsageError


def parse_size(size: str | int) -> int:
    """Bytes from text such as `512MB`. An integer already is bytes."""
    match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([KMGT])i?)?B?\s*", str(size), re.IGNORECASE)
    if not match or not float(match[1]):
        raise UsageError(f"{size!r} is no size; write a number and KB, MB or GB, like 512MB")
    return int(float(match[1]) * 1024 ** (" KMGT".index((match[2] or " ").upper())))
