"""Tables as people save them: the same result as a clean one, or a message with the cause."""

import csv
import io
import json
from datetime import UTC, date, datetime, time

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.reading import read
from tracemerge import InputError, Source
from tracemerge.sources.common import text_blocks
from tracemerge.sources.table import TableReader
from tracemerge.timeline import REALTIME, Kind, Process, Thread

SECOND, HOUR = 10**9, 3600 * 10**9
FEB_28 = int(datetime(2025, 2, 28, tzinfo=UTC).timestamp()) * SECOND


@pytest.fixture(params=[2**20, 1], ids=["one block", "a block for each line"])
def table(request, tmp_path, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", request.param)

    def read_table(content, **options):
        if isinstance(content, pa.Table):
            pyarrow.parquet.write_table(content, tmp_path / "t")
        else:
            (tmp_path / "t").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(TableReader(), tmp_path / "t", **{"begin": "t"} | options)

    return read_table


def begins(result, origin=0):
    return [event.begin - origin for event in result.events]


def names(result):
    return [event.name for event in result.events]


def is_clean(result):
    return not (result.findings.skipped or result.findings.warnings)


@pytest.mark.parametrize(
    "written",
    [
        "2025-02-28T13:04:05.5Z",
        "2025-02-28 14:04:05.5+01",
        "2025-02-28 18:34:05,500+0530",
        "2025-02-28 13:04:05.5000000000 UTC",
        "2025-02-28 14:04:05.5 +0100 CET",
        "2025/02/28 14:04:05.5",
        "2025-02-28 14:04:05.5 CET",
        "28.02.2025 14:04:05,5",
        "2/28/2025 2:04:05.5 PM",
        "28/02/25 14:04:05.5",
        "Fri, 28 Feb 2025 13:04:05.5 GMT",
        "February 28, 2025, 14:04:05.5",
        "28-Feb-25 14:04:05.5",
        "Feb 28 14:04:05.5",
        "14:04:05.5",
    ],
)
def test_spellings_of_one_moment(table, written):
    result = table(f't,n\n"{written}",a\n', timezone="Europe/Oslo", date="2025-02-28")
    assert begins(result, FEB_28) == [13 * HOUR + 245_500_000_000]
    assert result.events[0].clock == REALTIME and is_clean(result)


@pytest.mark.parametrize(
    "content",
    ["t,n\n2025-02-28 01:00:00,a\n", pa.table({"t": [datetime(2025, 2, 28, 1)]})],
    ids=["csv", "parquet"],
)
def test_a_missing_zone_is_given_or_pointed_out(table, content):
    assert begins(table(content, timezone="+01:00")) == [FEB_28]
    unzoned = table(content)
    assert unzoned.events[0].clock.name == "local time"
    assert "no zone; set `timezone`" in unzoned.findings.warnings[0]


def test_typed_days_and_times_of_day(table):
    assert begins(table(pa.table({"t": [date(2025, 2, 28)]}), timezone="UTC")) == [FEB_28]
    assert begins(table(pa.table({"t": [time(1)]}), timezone="UTC", date="2025-02-28")) == [FEB_28 + HOUR]


@pytest.mark.parametrize("bad", ["2025-02-30T00:00:00Z", "0001-01-01T00:00:00Z", "2025-02-28T25:00:00Z", "7"])
def test_one_bad_date_costs_one_row(table, bad):
    good = "2025-02-28T00:00:00Z"
    result = table(f"t,e\n{good},{good}\n{bad},{good}\n{good},{bad}\n", end="e")
    assert begins(result) == [FEB_28]
    assert result.findings.first_skipped == {"no usable time": "row 2", "no usable end": "row 3"}


def test_dates_may_begin_late_in_a_column(table):
    result = table(
        "t,e\n" + "2025-02-28T00:00:00Z,\n" * 20 + "2025-02-28T00:00:00Z,2025-02-28T01:00:00Z", end="e"
    )
    assert [e.kind for e in result.events] == [Kind.UNFINISHED] * 20 + [Kind.SLICE]
    assert result.events[-1].end == FEB_28 + HOUR and is_clean(result)


def test_a_date_with_no_zone_among_others_is_not_guessed(table):
    content = "t\n2025-02-28T00:00:00Z\n2025-02-28T02:00:00\n"
    assert "set `timezone`" in next(iter(table(content).findings.skipped))
    assert begins(table(content, timezone="+01:00"), FEB_28) == [0, HOUR]


def test_an_hour_that_comes_twice_is_not_guessed(table):
    result = table(
        "t\n2025-10-26 01:30:00\n2025-10-26 02:30:00\n2025-10-26 03:30:00\n", timezone="Europe/Oslo"
    )
    assert begins(result, result.events[0].begin) == [0, 3 * HOUR]
    assert list(result.findings.first_skipped.values()) == ["row 2"]


def test_day_and_month_are_told_apart_by_any_row_or_by_the_user(table):
    assert begins(table("t\n01/03/2025 00:00\n28/02/2025 00:00\n", timezone="UTC"), FEB_28) == [24 * HOUR, 0]
    with pytest.raises(InputError, match=r"'03/01/2025' has the day or the month first; set `date_order`"):
        table("t\n03/01/2025 00:00\n")
    assert begins(table("t\n03/01/2025\n", timezone="UTC", date_order="month-first"), FEB_28) == [24 * HOUR]


def test_times_of_day_pass_midnight(table):
    content = "t,e\n08:00:00,09:00:00\n23:00:00,01:00:00\n01:00:00,02:00:00\n23:00:00,23:00:00\n"
    result = table(content, end="e", timezone="-08:00", date="2025-02-28")
    hours = [((e.begin - FEB_28) / HOUR - 8, (e.end - e.begin) / HOUR) for e in result.events]
    assert hours == [(8, 1), (23, 2), (25, 1), (23, 0)]
    assert "no day; set `date`" in table(content, timezone="UTC").findings.warnings[0]


@pytest.mark.parametrize(
    "content",
    [
        "t\td\n999\t500\n12,500\t1,400\n1,270,000\t12,800\n",
        "t;d\n999;500\n12.500;1.400\n1.270.000;12.800\n",
        't,d\n999,500\n"12,500","1,400"\n"12,70,000","12,800"\n',
        "t;d\n999;500\n12 500;1'400\n1\u202f270\u202f000;12\xa0800\n",
        '{"t":"999","d":500}\n{"t":"12.500","d":1400}\n{"t":"1.270.000","d":12800}\n',
    ],
)
def test_a_column_has_one_way_of_grouping(table, content):
    result = table(content, duration="d", unit="us")
    assert [(e.begin / 1000, (e.end - e.begin) / 1000) for e in result.events] == [
        (999, 500),
        (12_500, 1400),
        (1_270_000, 12_800),
    ]


@pytest.mark.parametrize("content", ["t\tn\n9\ta\n12,500\tb\n", "t;n\n9;a\n12.500;b\n"])
def test_a_mark_that_nothing_explains_is_asked_about(table, content):
    with pytest.raises(InputError, match=r"row 2.*'12.500' in column 't' may have decimals.*`decimal`"):
        table(content)
    assert {begins(table(content, decimal=mark, unit="us"))[1] for mark in ".,"} == {12_500, 12_500_000}


@pytest.mark.parametrize("content", ["t,n\n12.500,10.100.200.250\n", "t;n\n12,500;10.100.200.250\n"])
def test_the_usual_mark_needs_no_proof_and_text_has_no_say(table, content):
    assert begins(table(content, unit="us", name="{n}")) == [12_500]


def test_both_marks_in_one_column(table):
    with pytest.raises(InputError, match=r"row 2.*'2,5' in column 't' does not go with the decimal point"):
        table("t;n\n1.5;a\n2,5;b\n")
    assert table("t;n\n1.5;a\n2,5;b\n", decimal=".").findings.first_skipped == {"no usable time": "row 2"}


def test_arguments_are_not_misread_as_numbers(table):
    result = table("t;bytes;shape\n1;12,500;128,256,512\n2;1,270,000;3,4\n")
    assert [e.args for e in result.events] == [
        {"bytes": "12,500", "shape": "128,256,512"},
        {"bytes": "1,270,000", "shape": "3,4"},
    ]


@pytest.mark.parametrize(
    "content",
    [
        't,n\n10,a,\n20,"f(x, y)",,\n',
        't,n,,\n10,a\n20,"f(x, y)"\n',
        't, n\n10, "a"\n20,   "f(x, y)" \n',
        't,n\r10,a\r20,"f(x, y)"\r',
        '# run 7\n# t,n\n10,a\n# 15,"gone\n#\n20,"f(x, y)"\n',
        'n,t\na,10\n# warm, from here, on\n"f(x, y)",20\n',
        't,n\n10,a\n\ufefft,n\n20,"f(x, y)"\n',
        '# run 7\n{"t":10,"n":"a"},\n{"t":20,"n":"f(x, y)","loss":NaN}\n',
    ],
)
def test_untidy_rows(table, content):
    result = table(content, name="{n}")
    assert (begins(result), names(result)) == ([10, 20], ["a", "f(x, y)"]) and is_clean(result)


def test_a_row_that_begins_with_a_hash_is_an_event_or_counted(table):
    result = table("n,t,d\n#1 gemm,10,1\n#2 copy,20\n#3 x,y,30,1\nrelu,30,1\n#note\n", name="{n}")
    assert names(result) == ["#1 gemm", "relu"]
    assert result.findings.skipped == {"wrong number of columns": 2}
    assert result.findings.first_skipped["wrong number of columns"] == "line 3"
    assert result.findings.tallies == {"comment lines": 1}


@pytest.mark.parametrize("later", ["d", '"d"', '"d'])
def test_an_open_quote_swallows_nothing(table, later):
    result = table(f't,n\n10,a\n20,"b\n30,c\n40,{later}\n50,e\n', name="{n}")
    assert begins(result) == [10, 20, 30, 40, 50] and names(result)[1] == '"b'
    assert result.findings.warnings[0].startswith("line 3 opens a quote")


def test_two_stray_quotes_that_pair_up_are_pointed_out(table):
    (warning,) = table('t,n\n20,"b\n30,c\n40,5"\n').findings.warnings
    assert warning.startswith("line 2 opens a quote that closes on line 4")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('a,;"\n# é', max_size=8), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_writes_is_read_back(table, cells, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("t", "n"), *enumerate(cells)])
    assert names(table(text.getvalue(), name="{n}")) == [cell.strip() for cell in cells]


def test_numbers_that_json_does_not_have(table):
    rows = [{"t": 1, "e": float("nan"), "loss": float("-inf"), "n": 'NaN " NaN'}, {"t": 2**60 + 1, "e": None}]
    result = table("\n".join(map(json.dumps, rows)), end="e")
    assert [(e.kind, e.begin) for e in result.events] == [(Kind.UNFINISHED, 1), (Kind.UNFINISHED, 2**60 + 1)]
    assert result.events[0].args == {"loss": "-Infinity", "n": 'NaN " NaN'}


def test_each_object_has_only_its_own_keys_and_any_may_come_late(table):
    result = table('{"t":1,"a":1,"b":null}\n{}\n{"c":[2],"t":2,"e":5}\n', end="e")
    assert [(e.end, e.args) for e in result.events] == [(1, {"a": 1}), (5, {"c": [2]})]
    with pytest.raises(InputError, match="unknown column 'e'"):
        table('{"t":1}\n', end="e")


@pytest.mark.parametrize("content", ["t,n\n1,Tür\n2,Tör\n", '\n{"t":1,"n":"Tür"}\n{"t":2,"n":"Tör"}\n'])
def test_text_that_is_not_utf8(table, content):
    result = table(content.encode("cp1252"), track="{n}")
    assert [e.track.name for e in result.events] == ["T\\xfcr", "T\\xf6r"]
    assert (
        "not UTF-8: from line 2 on" in result.findings.warnings[0]
        and "2 in all" in result.findings.warnings[0]
    )
    result = table(content.encode("cp1252"), name="{n}", encoding="cp1252")
    assert names(result) == ["Tür", "Tör"] and is_clean(result)


def test_times_that_a_spreadsheet_rounded(table):
    assert "rounded" in table("t\n1.77236E+18\n").findings.warnings[0]


@pytest.mark.parametrize(
    ("time", "options", "unit"),
    [
        ("1772359200.25", {}, "s"),
        ("1772359200250", {"unit": "us"}, "ms"),
        ("1772359200", {"unit": "s"}, None),
    ],
)
def test_epoch_times_in_another_unit(merged, tmp_path, time, options, unit):
    (tmp_path / "t.csv").write_text(f"t\n{time}\n")
    report = merged(Source(tmp_path / "t.csv", begin="t", clock="realtime", **options)).report
    expected = [f'the times are no recent dates, but would be with `unit = "{unit}"`'] if unit else []
    assert report.sources[0].warnings == expected


def test_decimals_that_nanoseconds_cannot_hold(table):
    assert "set `unit`" in table("t\n45691.41667\n").findings.warnings[0]
    assert is_clean(table("t\n12.0\n1.5e3\n"))


def test_ids_that_were_saved_as_floats(table):
    assert table("t,p\n1,7.0\n", pid="{p}", tid="{p}").events[0].track == Thread(Process(7), 7)


def test_a_json_array_is_named(table):
    with pytest.raises(InputError, match="is one JSON array"):
        table('[\n  {"t": 1}\n]')


def test_a_stray_byte_after_a_byte_order_mark_keeps_its_row(table):
    result = table(b'\xef\xbb\xbf{"t":1,"n":"T\xfcr"}\n{"t":2,"n":"C:\\\\x \xf6"}\n', name="{n}")
    assert names(result) == ["T\\xfcr", "C:\\x \\xf6"]
