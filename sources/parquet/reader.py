"""Reads our Parquet back into events, arrows, roles and facts.

A user may have filtered or sorted the rows, and an earlier release wrote fewer columns. So nothing here
relies on the order of the rows, and only the `_REQUIRED` columns must be there.
"""

from collections.abc import Iterator, Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import BOOTTIME, REALTIME, Clock, Kind, Recorder, SliceRole, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.flat_table import KINDS, SCHEMA, START_KEY
from tracemerge.timeline.model.clocks import HOST_CLOCKS
from tracemerge.timeline.signature import CLOCK_KEY, MARK, is_our_output

from ..common import typed_tables
from ..common.input import Input
from ..common.rows import Rows
from .json_objects import arguments_of
from .tracks import Tracks

_REQUIRED = ("kind", "ts", "dur", "name", "root", "track", "track_id")
_AS_TABLE = "to read it as a table, map its columns, starting with `--set begin=ts`"
_ADVICE = "the file does not tie its times to a host clock; name its `clock` in a manifest"
_READING_ERROR_NS = 1000  # as for the clock snapshot of a .pftrace


class ParquetReader:
    """Parquet that tracemerge wrote, also after its rows were filtered."""

    name = "parquet"
    bytes_per_second = 15e6

    def detect(self, file: Input) -> bool:
        # With `begin`, the user maps the columns, and the reader of tables takes the file.
        if "begin" in file.options or not file.head.startswith(b"PAR1"):
            return False
        try:
            return is_our_output(file.head) or MARK in _footer(file.path)[0]
        except (pa.ArrowException, OSError, UnicodeError):
            return False

    def read(self, file: Input, out: Recorder) -> None:
        try:
            stated, names = _footer(file.unpacked_path())
            if MARK not in stated:
                raise file.error(f"lacks the metadata of a Parquet file that tracemerge wrote; {_AS_TABLE}")
            if missing := [name for name in _REQUIRED if name not in names]:
                raise file.error(f"lacks the column `{missing[0]}` that tracemerge wrote; {_AS_TABLE}")
            _record(typed_tables.rows_of(file), stated, out)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None):  # Arrow also raises OSError for bad data, with no number
                raise
            raise file.error(f"is cut or damaged, or has a column of another type: {error}") from None


def _footer(path: Path) -> tuple[dict[str, str], list[str]]:
    """The file's metadata, and the names of its columns."""
    from pyarrow.parquet import read_metadata  # slow to import, and few merges need it

    with pa.OSFile(bytes(path)) as stream:
        footer = read_metadata(stream)
    pairs = (footer.metadata or {}).items()
    stated = {key.decode(): value.decode() for key, value in pairs if key.startswith(b"tracemerge.")}
    return stated, footer.schema.to_arrow_schema().names


def _record(blocks: Iterator[Rows], stated: Mapping[str, str], out: Recorder) -> None:
    clock, tracks = _state_clocks(stated, out), Tracks(stated, out)
    arrow_ends = out.spill()  # columns: arrow, is its effect, event
    for block in out.map_on_threads(_decoded, blocks):
        columns, kind = block.columns, block.kind
        out.skip("row without a kind, a time or a value", np.count_nonzero(kind == Kind.VOID))
        out.skip("arguments that are no JSON object", block.broken_args)
        begin = _numbers(columns["ts"])
        ids = out.columns(
            clock,
            tracks.of_rows(columns, kind == Kind.COUNTER),
            block.name,
            begin,
            begin + _numbers(columns["dur"]),
            kind=kind,
            value=_numbers(columns["value"]),
            category=columns["category"],
            args=block.args,
            role=_positions(columns["role"], [role.name.lower() for role in SliceRole], SliceRole.UNSTATED),
        )
        out.facts(*_items(columns["facts"], ids, kind))
        for is_effect, name in enumerate(("arrows_out", "arrows_in")):
            events, arrows = _items(columns[name], ids, kind)
            arrow_ends.add(arrows, np.full(len(events), is_effect, np.uint8), events)
    for ends in arrow_ends.grouped(itemgetter(0)):
        _draw_arrows(out, *ends)
    out.earlier_output(stated, tracks.origins)


class _Block(NamedTuple):
    columns: Mapping[str, Any]
    """Those of `SCHEMA`, with its types. Texts other than `args` are dictionary-coded."""
    kind: Ints
    name: pa.DictionaryArray
    args: pa.ListArray
    broken_args: int


def _decoded(rows: Rows) -> _Block:
    columns = {field.name: _column(rows, field) for field in SCHEMA}
    kind = _positions(columns["kind"], list(KINDS), Kind.VOID)
    has = {name: arrays.to_mask(columns[name].is_valid()) for name in ("ts", "dur", "value")}
    kind[~has["ts"] | (kind == Kind.SLICE) & ~has["dur"] | (kind == Kind.COUNTER) & ~has["value"]] = Kind.VOID
    # A counter's row repeats the name of its track, which its event does not have.
    names = columns["name"].dictionary
    codes = np.where(kind == Kind.COUNTER, len(names), arrays.to_numpy(columns["name"].indices))
    name = arrays.coded(codes, pa.concat_arrays([names, arrays.strings([""])]))
    return _Block(columns, kind, name, *arguments_of(columns["args"]))


def _column(rows: Rows, field: pa.Field) -> pa.Array:
    column = rows.columns.get(field.name, pa.nulls(rows.count))
    if field.type != pa.string():
        return column.cast(field.type)
    if column.null_count or not pa.types.is_dictionary(column.type) or field.name == "args":
        column = column.cast(pa.string())
    if column.null_count:
        column = pc.coalesce(column, arrays.strings([""])[0])
    if field.name == "args":
        return column
    column = pc.dictionary_encode(column)
    return arrays.coded(arrays.to_numpy(column.indices), column.dictionary.cast(pa.string()))


def _numbers(column: pa.Array) -> Any:
    """With 0 for a null."""
    numbers = arrays.to_numpy(column)
    return np.where(arrays.to_mask(column.is_valid()), numbers, 0) if column.null_count else numbers


def _positions(words: pa.DictionaryArray, known: list[str], default: int) -> Ints:
    positions = [known.index(word) if word in known else default for word in words.dictionary.to_pylist()]
    return np.array(positions, np.uint8).take(arrays.to_numpy(words.indices))


def _items(lists: pa.ListArray, ids: Ints, kind: Ints) -> tuple[Ints, Ints]:
    """The event and the value of each number in a column of lists."""
    items, rows = lists.flatten(), arrays.to_numpy(pc.list_parent_indices(lists))
    is_usable = arrays.to_mask(items.is_valid()) & (kind[rows] != Kind.VOID)
    return ids[rows[is_usable]], arrays.to_numpy(items)[is_usable]


def _draw_arrows(out: Recorder, arrow: Ints, is_effect: Ints, event: Ints) -> None:
    order = np.lexsort((is_effect, arrow))
    firsts = np.flatnonzero(arrays.run_starts(arrow[order]))
    counts = np.diff(firsts, append=len(order))
    causes, effects = order[firsts[counts == 2]], order[firsts[counts == 2] + 1]
    is_whole = is_effect[causes] < is_effect[effects]
    out.link(event[causes[is_whole]], event[effects[is_whole]])
    out.tally("arrows whose other end is not in the file", np.count_nonzero(counts == 1))
    # Tables of several merges that were put together use the same ids.
    out.skip(
        "arrow with the same id as another arrow", np.count_nonzero(counts > 2) + np.count_nonzero(~is_whole)
    )


def _state_clocks(stated: Mapping[str, str], out: Recorder) -> Clock:
    """Returns the clock of the file's times, and ties it to each host clock whose reading is stated."""
    name, start = stated.get(CLOCK_KEY, ""), _reading(stated, START_KEY)
    readings = {
        clock: reading
        for clock in HOST_CLOCKS.values()
        if (reading := _reading(stated, f"{START_KEY}.{clock.name}")) is not None
    }
    main = HOST_CLOCKS.get(name) or Clock(name or "trace time", advice=_ADVICE)
    if readings.get(main, start) != start:  # the merge shifted the times, so that none is negative
        main = Clock("trace time", advice=_ADVICE)
    out.prefer(main)
    if start is None:
        return main
    for clock, reading in readings.items():
        if clock != main:
            out.samples(clock, [reading], main, [start - _READING_ERROR_NS], [start + _READING_ERROR_NS])
    readings.setdefault(main, start)
    if REALTIME in readings and BOOTTIME in readings:
        out.identify(boot=readings[REALTIME] - readings[BOOTTIME])
    return main


def _reading(stated: Mapping[str, str], key: str) -> int | None:
    text = stated.get(key, "")
    return int(text) if text.isdecimal() and len(text) < 20 else None
