"""Perfetto's protobuf traces.

`framing` cuts the file into packets and `chunk` makes columns of them. `sequences` and `clocks` supply what
each packet leaves to earlier ones. Track events then become our events, and all other packets go through
`passthrough` and, once the timeline is known, `relocation`. `trace` holds these stages together.
"""

from .reader import PerfettoReader

__all__ = ["PerfettoReader"]
