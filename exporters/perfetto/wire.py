"""Protobuf's wire format, one value at a time. `columns` does the same for many."""

import struct

from tracemerge.timeline.arrays import utf8

VARINT, FIXED64, DELIMITED = 0, 1, 2


def varint(value: int) -> bytes:
    value %= 2**64
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def tag(field: int, wire_type: int) -> bytes:
    return varint(field << 3 | wire_type)


def number(field: int, value: int) -> bytes:
    return tag(field, VARINT) + varint(value)


def double(field: int, value: float) -> bytes:
    return tag(field, FIXED64) + struct.pack("<d", value)


def message(field: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return tag(field, DELIMITED) + varint(len(body)) + body


def text(field: int, value: str) -> bytes:
    return message(field, utf8(value))
