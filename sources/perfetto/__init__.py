"""Reads Perfetto's protobuf traces. Start at `trace`, which takes a file through these steps.

1. `framing` cuts the file into packets, and `chunk` makes columns of them.
2. `sequences`, `interning` and `clocks` supply what each packet leaves to earlier ones. `session` reads the
   packets that describe the whole recording.
3. `events` turns track events into our events, with `annotations`, `legacy`, `flows` and `tracks`.
4. `render_stages` does the same for a GPU driver's events, and `gpu_work` gives them roles and arrows.
5. `passthrough` keeps all other packets as bytes. Once the timeline is known, `relocation` moves their times.
"""

from .reader import PerfettoReader

__all__ = ["PerfettoReader"]
