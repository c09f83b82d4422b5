"""JSON Lines as rows. Each object has keys of its own, so only a column that is asked for is ever made."""

import re
from collections.abc import Container, Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from tracemerge.timeline import arrays

from . import limits, raw_json
from .holes import Listener
from .input import Input
from .lines.text import expanded, pick
from .rows import Rows
from .text_blocks import whole_lines

# Python writes these numbers and a template leaves that comma, though JSON has neither.
_STRING_OR_INVALID = re.compile(rb'"(?:[^"\\]|\\.)*+"?|(NaN|-?Infinity)|(,)(?=\s*[}\]])')
# Nor has it an escape like `\xfc`, which stands for a byte that was not UTF-8.
_ESCAPE = re.compile(rb"\\(x)|\\.")
_COMMENT = (b"#", b"//", b"```")
_START = re.compile(rb"(?:\s*+(?:#|//|```).*+)*+\s*+(?:\[\s*+)?\{")


@frozen(eq=False)
class JsonRows(Rows):
    """Cells that are raw JSON, and empty where an object lacks the key.

    `columns` holds only the code that each key has in `members`.
    """

    members: raw_json.Members

    def _column(self, name: str) -> pa.Array:
        if (spelling := self.spelling(name)) is None:
            return arrays.empty_binaries(self.count)
        offsets, _, key_codes, raws = self.members
        positions = np.flatnonzero(key_codes == self.columns[spelling])
        rows = np.searchsorted(offsets, positions, side="right") - 1
        return arrays.substituted(arrays.empty_binaries(self.count), rows, pick(raws, positions))

    def type_of(self, name: str) -> pa.DataType:
        return pa.binary()

    def texts(self, name: str) -> pa.StringArray:
        return expanded(raw_json.texts(self._column(name)))

    def written(self, name: str) -> pa.StringArray:
        unquoted = pc.replace_substring_regex(self._column(name).view(pa.string()), r'^" *| *"$|^null$', "")
        return pc.replace_substring(unquoted, "\\/", "/")  # as pandas and PHP write a date's slashes

    def arguments(self, without: Container[str | None]) -> pa.ListArray:
        offsets, keys, key_codes, raws = self.members
        is_null = arrays.to_mask(pc.is_in(raws, arrays.binaries([b"null"])))
        kept = np.array([key not in without for key in keys], bool)[key_codes] & ~is_null
        entries = raw_json.entries(keys, key_codes[kept], pick(raws, kept))
        return arrays.lists(arrays.offsets_of(kept)[offsets], entries)


def detect(file: Input) -> bool:
    # A hole of zeros may have taken the start of the first line.
    starts = (0, file.text_head.find(b"\n")) if file.head.startswith(b"\0") else (0,)
    return any(_START.match(file.text_head, start) for start in starts)


def rows_of(file: Input, out: Listener) -> Iterator[Rows]:
    if file.text_head.lstrip().startswith(b"["):
        raise file.error(
            "is one JSON array, and a table needs an object on each line; `jq -c '.[]'` converts it"
        )
    first, lines = 1, 0
    for block in whole_lines(file, out):
        # Only its last line can be longer than a block is meant to be.
        limits.check_json_values(block[block.rfind(b"\n", 0, -1) + 1 :])
        objects = raw_json.attempt(raw_json.MEMBERS.decode_lines, block)
        if objects is None:
            objects = list(_line_by_line(block, lines + 1, out))
        (gathered := raw_json.MemberColumns()).add(objects)
        members = gathered.finish()
        yield JsonRows({key: code for code, key in enumerate(members.keys)}, len(objects), first, members)
        first, lines = first + len(objects), lines + block.count(b"\n")


def _line_by_line(block: bytes, first_line: int, out: Listener) -> Iterator[dict[str, msgspec.Raw]]:
    for number, line in enumerate(map(bytes.strip, block.split(b"\n")), first_line):
        members = raw_json.attempt(raw_json.MEMBERS.decode, line)
        if members is None:
            mended = _STRING_OR_INVALID.sub(_valid, line.rstrip(b",\x1a"))
            mended = _ESCAPE.sub(lambda escape: rb"\\x" if escape[1] else escape[0], mended)
            members = raw_json.attempt(raw_json.MEMBERS.decode, mended)
        if members is not None:
            yield members
        elif line.startswith(_COMMENT):
            out.tally("comment lines")
        elif line.strip(b"\x1a"):
            out.skip("broken JSON", 1, f"line {number}")


def _valid(found: re.Match[bytes]) -> bytes:
    return b'"%b"' % found[1] if found[1] else b"" if found[2] else found[0]
