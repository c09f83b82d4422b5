"""Protobuf's wire format, one field at a time, for bytes that no message class can hold or find."""

VARINT, FIXED64, DELIMITED = 0, 1, 2
FIXED_SIZES = (0, 8, 0, -1, -1, 4, -1, -1)
"""The bytes of a value, by wire type: 0 where that varies, and -1 for the types that are not in use."""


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


def number_field(field: int, value: int) -> bytes:
    return tag(field, VARINT) + varint(value)


def message_field(field: int, body: bytes) -> bytes:
    return tag(field, DELIMITED) + varint(len(body)) + body


def read_varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The value, and the position after it. Raises `IndexError` at the end of the data."""
    value = data[position]
    if value < 0x80:
        return value, position + 1
    value &= 0x7F
    for shift in range(7, 70, 7):
        position += 1
        value |= (data[position] & 0x7F) << shift
        if data[position] < 0x80:
            break
    return signed(value), position + 1


def signed(value: int) -> int:
    """The same 64 bits, as columns hold them."""
    return (value + 2**63) % 2**64 - 2**63


def fields_of(
    data: bytes | memoryview, start: int, stop: int, most: int = 2**62
) -> list[tuple[int, int, int, int]] | None:
    """The tag, value, start and end of each field of one message, or of the first `most`; None if broken."""
    fields: list[tuple[int, int, int, int]] = []
    try:
        while start < stop and len(fields) < most:
            tag, end = read_varint(data, start)
            if tag & 7 in (VARINT, DELIMITED):
                value, end = read_varint(data, end)
                end += value % 2**64 if tag & DELIMITED else 0
            elif (size := FIXED_SIZES[tag & 7]) > 0:
                value, end = int.from_bytes(data[end : end + size], "little", signed=True), end + size
            else:
                return None
            if end > stop or not 8 <= tag < 2**32:
                return None
            fields.append((tag, value, start, end))
            start = end
    except IndexError:
        return None
    return fields
