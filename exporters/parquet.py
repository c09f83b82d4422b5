"""The flat table as a Parquet file."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.arrays import valid_text
from tracemerge.timeline.flat_table import KINDS, SCHEMA, START_KEY, TRACKS_KEY, StoredTrack
from tracemerge.timeline.model import events
from tracemerge.timeline.signature import stated_by

from . import flat
from .process_ids import process_ids

# With the same dictionary in every file, and uncompressed, the first column is also our signature.
_STORED = SCHEMA.set(0, SCHEMA.field("kind").with_type(events.TEXT))
_SELDOM_REPEATED = ("ts", "dur", "value", "args", "arrows_out", "arrows_in", "facts")


class ParquetExporter:
    """One row for each event, for pandas, Polars and DuckDB."""

    name = "parquet"
    suffixes = (".parquet",)

    def write(self, timeline: Timeline, file: BinaryIO, suffix: str) -> Mapping[str, int]:
        from pyarrow.parquet import ParquetWriter

        left_out: Counter[str] = Counter()
        kinds = arrays.strings(KINDS)
        with ParquetWriter(
            file,
            _STORED,
            store_schema=False,
            compression={path: "none" if path == "kind" else "zstd" for path in _column_paths()},
            use_dictionary=[name for name in SCHEMA.names if name not in _SELDOM_REPEATED],
            column_encoding={"ts": "DELTA_BINARY_PACKED"},
        ) as writer:
            writer.add_key_value_metadata(_metadata(timeline))
            for batch in flat.flat_batches(
                evolve(timeline, batches=flat.counting_carried(timeline, left_out))
            ):
                codes = arrays.to_numpy(pc.index_in(batch["kind"], kinds))
                writer.write_batch(events.replace(batch, _STORED, kind=arrays.coded(codes, kinds)))
        return dict(+left_out)


def _column_paths() -> list[str]:
    return [field.name + (".list.element" if pa.types.is_list(field.type) else "") for field in SCHEMA]


def _metadata(timeline: Timeline) -> dict[str, str]:
    readings = {f"{START_KEY}.{name}": str(time) for name, time in timeline.readings.items()}
    tracks = msgspec.json.encode(list(_stored_tracks(timeline))).decode()
    return stated_by(timeline) | {START_KEY: str(timeline.start), TRACKS_KEY: tracks} | readings


def _stored_tracks(timeline: Timeline) -> Iterator[StoredTrack]:
    paths, numbers = flat.track_paths(timeline.tracks), process_ids(timeline)
    for index, (track, path) in enumerate(zip(timeline.tracks, paths, strict=True)):
        if not track.is_left_out:
            has_order = track.parent is not None or (index in numbers and timeline.has_process_order)
            yield StoredTrack(
                index,
                track.kind,
                track.parent,
                name=valid_text(track.name),
                root=valid_text(paths[path.root].name),
                path=valid_text(path.name),
                number=numbers.get(index, 0),
                order=track.order if has_order else 0,
                unit=valid_text(track.unit),
                description=valid_text(track.description),
                origin=track.origin.to_json() if track.origin else "",
            )
