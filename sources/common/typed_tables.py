"""Parquet and Arrow files as rows.

A few bytes of either can stand for gigabytes: they are compressed within, and store a repeated value once. So
what a file says of its size is checked before it is read, and a batch is measured before it is written out.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import arrays
from tracemerge.timeline.errors import LimitError

from . import limits
from .input import Input
from .rows import Rows

_BLOCK_ROWS, _BLOCK_CELLS = 65_536, 2**21
_ROW_BYTES = 16  # the least that a row or an item of a list stands for, however little it takes in the file
_ITEM_BYTES = limits.MAX_RECORD_BYTES // limits.MAX_RECORD_VALUES
_SMALL_CHUNK_BYTES = 8 * 2**20


def rows_of(file: Input) -> Iterator[Rows]:
    file_bytes = file.size
    repetition, first = limits.Repetition(file_bytes), 1
    with pa.OSFile(bytes(path := file.unpacked_path())) as stream:
        read = partial(_parquet_batches, path) if file.head.startswith(b"PAR1") else _arrow_batches
        for batch in read(stream, file_bytes):
            repetition.add(size := _batch_size(batch))
            for part in _parts(batch, size):
                yield Rows(dict(zip(part.schema.names, part.columns, strict=True)), part.num_rows, first)
                first += part.num_rows


def _rows_at_once(values_per_row: float) -> int:
    return max(1, min(_BLOCK_ROWS, int(_BLOCK_CELLS / max(1, values_per_row))))


def _parquet_batches(path: Path, stream: pa.NativeFile, file_bytes: int) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet  # slow to import, and few merges need it

    metadata = pyarrow.parquet.read_metadata(stream)
    limits.check_columns(metadata.num_columns)
    _check_chunks(path, metadata)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    columns = [[group.column(number) for group in groups] for number in range(metadata.num_columns)]
    chunks = [chunk for column in columns for chunk in column]
    values = sum(chunk.num_values for chunk in chunks)
    items = values - metadata.num_rows * len(columns)
    stored = sum(chunk.total_uncompressed_size for chunk in chunks)
    limits.check_expansion(stored + values + _ROW_BYTES * (metadata.num_rows + max(0, items)), file_bytes)
    coded = [number for number, column in enumerate(columns) if column and _is_read_coded(column)]
    parquet = pyarrow.parquet.ParquetFile(
        stream, metadata=metadata, pre_buffer=False, read_dictionary=coded, buffer_size=2**20
    )
    rows = _rows_at_once(values / max(1, metadata.num_rows))
    longest = sum(_longest_value(metadata.schema.column(number), own) for number, own in enumerate(columns))
    safe_rows = max(1, min(rows, 4 * limits.MAX_RECORD_BYTES // max(1, longest)))
    return _gathered(parquet.iter_batches(safe_rows, use_threads=False), rows if safe_rows < rows else 0)


class _DataWantedError(Exception):
    pass


class _WithoutData(io.FileIO):
    def read(self, size: int | None = -1) -> bytes:
        raise _DataWantedError


def _check_chunks(path: Path, metadata: Any) -> None:
    """Raises Arrow's error if the footer's entry for a column chunk contradicts the schema.

    Asking pyarrow for such an entry aborts the process. Its reader looks at the same entries and fails
    properly, so it is started on each row group, and stopped as soon as it wants the data.
    """
    from pyarrow.parquet import ParquetFile

    with _WithoutData(path) as stream:
        parquet = ParquetFile(stream, metadata=metadata, pre_buffer=False, buffer_size=64)
        for number in range(metadata.num_row_groups):
            with suppress(_DataWantedError):
                next(parquet.iter_batches(1, [number], use_threads=False), None)


def _is_read_coded(chunks: list[Any]) -> bool:
    """Whether to keep a column's dictionary. That of many different texts would grow with each batch."""
    return any(chunk.has_dictionary_page for chunk in chunks) and all(
        chunk.physical_type == "BYTE_ARRAY"
        and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
        and (
            chunk.total_compressed_size < _SMALL_CHUNK_BYTES
            or chunk.total_uncompressed_size < 4 * chunk.num_values
        )
        for chunk in chunks
    )


def _longest_value(column: Any, chunks: list[Any]) -> int:
    """The most bytes that one value may have, in a column whose repeats Arrow can only read written out."""
    if column.physical_type == "FIXED_LEN_BYTE_ARRAY":
        return int(column.length)
    by_prefix = (chunk for chunk in chunks if "DELTA_BYTE_ARRAY" in chunk.encodings)
    return max(
        (min(chunk.total_uncompressed_size, limits.MAX_RECORD_BYTES) for chunk in by_prefix), default=0
    )


def _gathered(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Batches that were read a few rows at a time, joined up to this many rows while they are small."""
    held: list[pa.RecordBatch] = []
    count = size = 0
    for batch in batches:
        held.append(batch)
        count, size = count + len(batch), size + batch.get_total_buffer_size()
        if count >= rows or size >= limits.MAX_RECORD_BYTES // 4:
            yield pa.concat_batches(held) if len(held) > 1 else batch
            held, count, size = [], 0, 0
    if held:
        yield pa.concat_batches(held)


def _arrow_batches(stream: pa.NativeFile, file_bytes: int) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(stream)
    limits.check_columns(len(reader.schema))
    try:
        limits.check_expansion(sum(_stated_sizes(stream)), file_bytes)
    except struct.error:
        raise pa.ArrowInvalid("its list of batches is broken") from None
    rows = _rows_at_once(len(reader.schema))
    for batch in map(reader.get_batch, range(reader.num_record_batches)):
        yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _stated_sizes(stream: pa.NativeFile) -> Iterator[int]:
    """What the rows and the compressed buffers of an Arrow file stand for; pyarrow would unpack them first.

    The numbers of the fields are those of Arrow's File.fbs and Message.fbs.
    """
    (footer_bytes,) = struct.unpack("<i", stream.read_at(4, stream.size() - 10))
    footer = _Table.root(stream.read_at(footer_bytes, stream.size() - 10 - footer_bytes))
    for field, is_dictionary in ((2, True), (3, False)):
        for start, header_bytes, _ in footer.structs(field, "<qi4xq"):
            header = stream.read_at(header_bytes, start)
            batch = _Table.root(header[8 if header.startswith(b"\xff" * 4) else 4 :]).table(2)
            batch = batch.table(1) if is_dictionary else batch
            lengths = [length for length, _ in batch.structs(1, "<qq")]
            yield sum(lengths) + _ROW_BYTES * max(lengths, default=0)
            for offset, size in batch.structs(2, "<qq") if batch.place(3) else ():
                if size:
                    yield max(0, *struct.unpack("<q", stream.read_at(8, start + header_bytes + offset)))


class _Table:
    """A table of a FlatBuffer."""

    def __init__(self, data: bytes, reference: int) -> None:
        self._data = data
        self._start = reference + self._number("<I", reference)

    @classmethod
    def root(cls, data: bytes) -> "_Table":
        return cls(data, 0)

    def place(self, field: int) -> int:
        """Where the field is; 0 if the table lacks it."""
        layout, entry = self._start - self._number("<i", self._start), 4 + 2 * field
        offset = self._number("<H", layout + entry) if entry < self._number("<H", layout) else 0
        return offset and self._start + offset

    def table(self, field: int) -> "_Table":
        return _Table(self._data, self.place(field))

    def structs(self, field: int, layout: str) -> Iterator[tuple[Any, ...]]:
        if place := self.place(field):
            start = place + self._number("<I", place) + 4
            size = self._number("<I", start - 4) * struct.calcsize(layout)
            yield from struct.iter_unpack(layout, self._data[start : start + size])

    def _number(self, layout: str, place: int) -> int:
        return int(struct.unpack_from(layout, self._data, place)[0])


def _parts(batch: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    """The batch in parts that stay small when they are written out."""
    if size <= limits.MAX_RECORD_BYTES:
        yield batch
    elif len(batch) == 1:
        raise LimitError(
            f"one record is over {limits.MAX_RECORD_BYTES >> 20} MiB long,"
            f" or holds over {limits.MAX_RECORD_VALUES:,} values"
        )
    else:
        for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
            yield from _parts(half, _batch_size(half))


def _batch_size(batch: pa.RecordBatch) -> int:
    return sum(int(np.sum(_sizes(column))) for column in batch.columns)


def _sizes(column: pa.Array) -> arrays.Floats:
    """The bytes of each cell's texts and items, with all that it shares with other cells."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _sizes(column.storage)
    if pa.types.is_dictionary(kind):
        codes = column.indices.cast(pa.int64())
        sizes: arrays.Floats = np.append(_sizes(column.dictionary), 0)
        return sizes.take(arrays.to_numpy(codes.fill_null(-1) if codes.null_count else codes))
    if pa.types.is_run_end_encoded(kind):
        rows = column.offset + np.arange(len(column))
        runs: arrays.Ints = np.searchsorted(arrays.to_numpy(column.run_ends), rows, "right")
        return _sizes(column.values)[runs]
    if pa.types.is_struct(kind):
        return sum(map(_sizes, column.flatten()), np.zeros(len(column)))
    if pa.types.is_map(kind):
        return _sizes(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_nested(kind) and not pa.types.is_union(kind):
        counts = pc.list_value_length(column).cast(pa.int64()).fill_null(0)
        bounds = arrays.offsets_of(arrays.to_numpy(counts))
        if bounds[-1] > limits.MAX_RECORD_VALUES:  # too many in any case, so the items need not be looked at
            return np.diff(bounds) * (_ITEM_BYTES + 1.0)
        return np.diff(np.append(0, np.cumsum(_sizes(column.flatten()) + _ITEM_BYTES))[bounds])
    if kind in (pa.string_view(), pa.binary_view()):
        # Each view is four numbers, and the first is its length.
        views = np.frombuffer(column.buffers()[1] or b"", np.int32)[4 * column.offset :: 4]
        return views[: len(column)].clip(0).astype(float)
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        lengths = pc.binary_length(column)
        return arrays.to_numpy(lengths.fill_null(0) if lengths.null_count else lengths).astype(float)
    return np.full(len(column), float(kind.byte_width if pa.types.is_fixed_size_binary(kind) else 0))
