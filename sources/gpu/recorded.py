"""Some events that a reader has just recorded, in the columns that `GpuActivity` looks at."""

from typing import Any

import pyarrow as pa
from attrs import frozen

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.tracks import AnyTrack


@frozen(eq=False)
class Recorded:
    ids: Ints
    """As `Recorder.columns` returned them."""
    track: Coded[AnyTrack]
    name: Coded[str]
    begin: Ints
    end: Ints
    args: pa.ListArray | None = None
    """Needed only where they describe collectives, as PyTorch's do."""

    def take(self, rows: Ints) -> "Recorded":
        args = None if self.args is None else self.args.take(arrays.to_arrow(rows))
        return Recorded(
            self.ids[rows],
            self.track.take(rows),
            self.name.take(rows),
            self.begin[rows],
            self.end[rows],
            args,
        )

    def arguments(self) -> list[dict[str, Any]]:
        return [{}] * len(self.ids) if self.args is None else arguments.to_rows(self.args)
