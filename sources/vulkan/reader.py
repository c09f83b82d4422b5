"""Recognises the layer's events in a Perfetto trace, and reads it with the layer's conventions."""

import io

from tracemerge.timeline import InputError, Recorder
from tracemerge.timeline.errors import LimitError
from tracemerge.timeline.signature import is_our_output

from ..common.input import Input
from ..perfetto import PerfettoReader

# The layer's category as an interned text. Every thread that it traces writes this once.
_CATEGORY_ENTRY = b"\x12\x04vksp"
_SEARCHED_BYTES = 32 * 2**20


class VulkanReader(PerfettoReader):
    """The Vulkan layer vulkan-shader-profiler: submits and dispatches, on a track for each queue."""

    name = "vulkan"

    def detect(self, file: Input) -> bool:
        # A merged trace has the layer's events, but no longer their order in the file.
        if not super().detect(file) or is_our_output(file.head):
            return False
        return _CATEGORY_ENTRY in file.head or _holds_category(file)

    def read(self, file: Input, out: Recorder) -> None:
        from ..perfetto.trace import Trace
        from .layer import Layer

        trace = Trace(file, out)
        layer = Layer(trace, out)
        for events in trace.events():
            layer.record(events)
        layer.finish()


def _holds_category(file: Input) -> bool:
    """In a system trace, the layer's packets may come after much else, and compressed."""
    from ..perfetto.framing import Framing, has_compressed_packets

    try:
        with file.open() as stream:
            data = stream.read(_SEARCHED_BYTES)
        if _CATEGORY_ENTRY in data or not has_compressed_packets(file.head):
            return _CATEGORY_ENTRY in data
        searched = 0
        for block in Framing(io.BytesIO(data)).blocks():
            if _CATEGORY_ENTRY in block.packets.data.tobytes():
                return True
            if (searched := searched + len(block.packets.data)) > _SEARCHED_BYTES:
                break
    except (LimitError, InputError):
        pass
    return False
