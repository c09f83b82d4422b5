"""The column operations, against plain Python and protobuf's own decoder."""

import io

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from hypothesis import given
from hypothesis import strategies as st

from support.perfetto_traces import pb
from tracemerge.sources.perfetto import framing
from tracemerge.timeline import arrays
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.wire import decoding, encoding, wire

fields = st.tuples(st.integers(1, 3) | st.integers(1, 2**29 - 1), st.integers(0, 2**64 - 1) | st.binary())


def encoded(message):
    return b"".join(
        (wire.number_field if isinstance(value, int) else wire.message_field)(number, value)
        for number, value in message
    )


def decoded(message):
    return [(field.field_number, field.data) for field in UnknownFieldSet(Empty.FromString(message))]


def scanned(messages):
    return decoding.scan(decoding.Spans.of(arrays.binaries(messages)))


# With many copies, all messages take each step together; with one, they are read one by one.
messages = st.builds(
    lambda distinct, copies: list(map(encoded, distinct)) * copies,
    st.lists(st.lists(fields, max_size=5), min_size=1, max_size=4),
    st.sampled_from([1, 15, 60]),
)


@given(messages)
def test_columns_of_messages_are_read_as_protobuf_reads_them(messages):
    found = scanned(messages)
    order = found.in_file_order(np.ones(len(found.tag), bool))
    values = [
        found.contents(np.array([at])).bytes_at(0) if found.tag[at] & 7 else int(found.value[at]) % 2**64
        for at in order.tolist()
    ]
    assert list(zip(found.owner[order].tolist(), (found.tag[order] >> 3).tolist(), values, strict=True)) == [
        (owner, *field) for owner, message in enumerate(messages) for field in decoded(message)
    ]


@given(messages)
def test_fields_keep_their_order_when_some_are_chosen_or_replaced(messages):
    found = scanned(messages)
    assert list(map(decoded, found.joined(~found.among([2])).to_pylist())) == [
        [field for field in decoded(message) if field[0] != 2] for message in messages
    ]
    at = found.where(1, wire.VARINT)
    changed = found.replaced([(at, encoding.numbers(9, found.value[at]).array())])
    assert list(map(decoded, changed.to_pylist())) == [
        [
            (9 if number == 1 and isinstance(value, int) else number, value)
            for number, value in decoded(message)
        ]
        for message in messages
    ]


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1))
def test_packed_numbers_are_written_and_read_as_protobuf_does(numbers):
    packed = pb.FtraceEventBundle.CompactSched(switch_timestamp=numbers).SerializeToString()
    _, found = scanned([packed]).repeated(1)
    assert found.view(np.uint64).tolist() == numbers
    assert wire.message_field(1, b"".join(encoding.varints(b"", found).array().to_pylist())) == packed


@given(st.lists(st.lists(st.sampled_from([b"\n", b"\n\0", b"\n\x02", b"\n\x80", b"x" * 70])).map(b"".join)))
def test_bytes_that_look_like_packets_inside_a_packet_are_not_taken_for_one(contents):
    data = b"".join(wire.message_field(1, content) for content in contents)
    blocks = framing.Framing(io.BytesIO(data)).blocks()
    assert [packet for block in blocks for packet in block.packets.array().to_pylist()] == [
        content for _, content in decoded(data)
    ]


numbers = st.integers(-2, 2) | st.sampled_from([-(2**63), 2**63 - 1, 2**40])


@given(st.lists(st.tuples(numbers, numbers, numbers)))
def test_combinations_are_numbered_as_they_first_come(rows):
    firsts, codes = distinct(*np.array(rows, np.int64).reshape(-1, 3).T)
    expected = list(dict.fromkeys(rows))
    assert firsts.tolist() == list(map(rows.index, expected))
    assert codes.tolist() == list(map(expected.index, rows))
