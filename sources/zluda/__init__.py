"""ZLUDA's call logs, from `zluda_dump` and `zluda_trace`."""

from .reader import ZludaReader

__all__ = ["ZludaReader"]
