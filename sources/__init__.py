"""Readers: bytes to events, one module or folder per format. Plugins use the names in `__all__`."""

from .common.input import Input
from .reader import CarryingReader as CarryingReader
from .reader import GroupingReader as GroupingReader
from .reader import Option
from .reader import Reader as Reader

__all__ = ["Input", "Option"]
