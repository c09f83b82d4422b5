"""Events that repeat are decoded through templates. The standard library says what they hold."""

import json
from decimal import Decimal
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracemerge.sources.chrome import chunk
from tracemerge.sources.common import json_templates, raw_json
from tracemerge.timeline.model import arguments


@pytest.fixture(autouse=True, scope="module")
def templates_for_any_size():
    with patch.multiple(chunk, _FEW_BYTES=0, _LEAST_FOR_TEMPLATES=0):
        yield


NUMBER = "<number>"
NUMBERS = st.sampled_from(
    ["0", "7", "12.5", "0.001", "-3", "1e3", "2.5E-1", "18446744073709551615", "9" * 30]
)
TRICKY_TEXTS = ['x": 5', '": 007', "a: 1.2.3", "100%d", "0e-0001", '},{"ph"', "é"]
VALUES = st.recursive(
    st.sampled_from([NUMBER, None, True, "", *TRICKY_TEXTS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["ph", "n"]), inner),
    max_leaves=4,
)
SHAPES = st.fixed_dictionaries(
    {
        "ph": st.just("X"),
        "name": st.sampled_from(["a", NUMBER, *TRICKY_TEXTS]),
        "tid": st.just(4),
        "args": st.dictionaries(st.sampled_from(["k", "ts", 'y":1']), VALUES | st.just(NUMBER)),
    },
    optional={"tts": st.just(NUMBER)},
)
STYLES = st.sampled_from([(",", ":"), (", ", ": "), (",\n  ", " :")])


def as_kept(value):
    if isinstance(value, list):
        return list(map(as_kept, value))
    if isinstance(value, dict):
        return {key: as_kept(item) for key, item in value.items()}
    return str(value) if isinstance(value, int) and value >= 2**64 else value


@given(st.lists(SHAPES, min_size=1, max_size=3), st.lists(NUMBERS, min_size=1, max_size=3), STYLES)
def test_repeated_events_hold_what_they_would_alone(shapes, numbers, style):
    records = [
        json.dumps({**shape, "ts": turn * 1.25}, separators=style, ensure_ascii=False).replace(
            f'"{NUMBER}"', numbers[turn % len(numbers)]
        )
        for turn in range(20)
        for shape in [*shapes, *[{"ph": "X", "name": "plain", "tid": turn}] * 8]
    ]
    expected = [json.loads(record) for record in records]
    found = chunk.decode(style[0].join(records).encode())
    assert found.begin.tolist() == [Decimal(each["ts"]) * 1000 for each in expected]
    assert found.name.to_list() == [str(each["name"]) for each in expected]
    assert found.thread.to_list() == [(0, each["tid"]) for each in expected]
    assert repr(arguments.to_rows(found.args)) == repr([as_kept(each.get("args", {})) for each in expected])


ODD_EVENTS = st.dictionaries(
    st.sampled_from(["ph", "name", "cat", "pid", "tid", "ts", "dur", "tdur", "s", "id", "id2", "bind_id"]),
    st.sampled_from([None, True, 7, "7", 7.0, -1, "1.5", 2.0005, 1e30, 2**63, "", "é", [1], {"local": 1}]),
)


@given(st.lists(st.tuples(ODD_EVENTS, SHAPES), min_size=1, max_size=6))
def test_a_few_events_are_decoded_like_many(events):
    text = ",".join(json.dumps(shape | odd) for odd, shape in events).encode()

    def contents(found):
        coded = [column.to_list() for column in (found.phase, found.name, found.category, found.thread)]
        times = found.begin, found.timed, found.duration, found.has_duration, found.bad_duration
        raw = {name: column.to_pylist() for name, column in found.raw.items()}
        return repr([coded, [column.tolist() for column in times], arguments.to_rows(found.args), raw])

    as_columns = contents(chunk.decode(text))
    with patch.object(chunk, "_FEW_BYTES", 2**20):
        assert contents(chunk.decode(text)) == as_columns


def repeated(odd):
    records = [
        b'{"ts": %d, "args": {"n": %d}, "name": "twenty-four bytes or more"}' % (n, n) for n in range(20)
    ]
    return memoryview(b",".join([*records[:10], odd, *records[10:]]))


def test_only_a_record_with_deeper_numbers_stands_alone():
    deep = b'{"ts": 5, "args": {"data": {"n": 6}}}'
    found = json_templates.find(repeated(deep), b",", "args")
    assert found.texts[found.of_record[10]] == deep
    assert len(set(found.of_record[:10]) | set(found.of_record[11:-1])) == 1


@pytest.mark.parametrize(
    "number", [b"01", b"00.5", b"0.", b"1..2", b"1.", b"1.2.3", b"1/2", b"\1", b"", b"1 2"]
)
def test_a_broken_number_is_not_hidden_by_its_template(number):
    odd = b'{"ts": 1, "args": {"n": %b}, "name": "twenty-four bytes or more"}'
    assert raw_json.attempt(chunk.decode, bytes(repeated(odd % b"1")))
    assert raw_json.attempt(chunk.decode, bytes(repeated(odd % number))) is None
