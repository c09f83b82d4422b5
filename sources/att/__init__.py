"""AMD thread traces (ATT): the waves of one kernel, down to single instructions.

`reader` gathers the files of a dispatch. `ui_output` reads those that rocprofv3 has decoded, and `raw` reads
the others, with AMD's `decoder` and the text of the `program`. Both fill a `capture`. `timing` then ties each
shader engine's cycles to one clock, and `drawing` records the events.
"""

from .reader import AttReader

__all__ = ["AttReader"]
