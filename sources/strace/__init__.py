"""The logs of strace and ltrace."""

from .reader import StraceReader

__all__ = ["StraceReader"]
