"""The flat table as a Parquet file."""

from collections import Counter
from collections.abc import Mapping
from typing import BinaryIO

import pyarrow.compute as pc
from attrs import evolve

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.model import events

from . import flat
from .carried import counting_carried
from .signature import stated_by

# With the same dictionary in every file, and uncompressed, the first column is also our signature.
_STORED = flat.SCHEMA.set(0, flat.SCHEMA.field("kind").with_type(events.TEXT))
_SELDOM_REPEATED = ("ts", "dur", "value", "args", "arrows_out", "arrows_in")


class ParquetExporter:
    """One row for each event, for pandas, Polars and DuckDB."""

    name = "parquet"
    suffixes = (".parquet",)

    def write(self, timeline: Timeline, file: BinaryIO, suffix: str) -> Mapping[str, int]:
        from pyarrow.parquet import ParquetWriter

        left_out: Counter[str] = Counter()
        kinds = arrays.strings(flat.KINDS)
        with ParquetWriter(
            file,
            _STORED,
            store_schema=False,
            compression={path: "none" if path == "kind" else "zstd" for path in _column_paths()},
            use_dictionary=[name for name in flat.SCHEMA.names if name not in _SELDOM_REPEATED],
            column_encoding={"ts": "DELTA_BINARY_PACKED"},
        ) as writer:
            readings = {f"tracemerge.start.{name}": str(time) for name, time in timeline.readings.items()}
            writer.add_key_value_metadata(
                stated_by(timeline) | {"tracemerge.start": str(timeline.start)} | readings
            )
            for batch in flat.flat_batches(evolve(timeline, batches=counting_carried(timeline, left_out))):
                codes = arrays.to_numpy(pc.index_in(batch["kind"], kinds))
                writer.write_batch(events.replace(batch, _STORED, kind=arrays.coded(codes, kinds)))
        return dict(+left_out)


def _column_paths() -> list[str]:
    return [f"{name}.list.element" if name.startswith("arrows") else name for name in flat.SCHEMA.names]
