"""The report as one self-contained page."""

from .page import notebook_cell, render

__all__ = ["notebook_cell", "render"]
