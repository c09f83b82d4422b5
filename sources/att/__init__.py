"""AMD thread traces (ATT).

`ui_output` and `raw` each fill a `capture`. `showing` then pairs its `waves`, ties its clocks in `timing`,
and has each engine put on tracks by `drawing`.
"""

from .reader import AttReader

__all__ = ["AttReader"]
