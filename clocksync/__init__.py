"""Evidence in, one mapping per clock out, with its error. No file format is known here.

- `counters` corrects a source's own times: wraps, resets, impossible times and a device's times.
- `pairing` finds what several sources know in common, by key or by its timing.
- `fit` turns the evidence between two clocks into an offset and its error.
- `route` follows the best fits from each clock to the timeline.

`alignment.align` is the entry point.
"""
