"""XRT's trace of the host: its API calls, and the program's own marks and ranges."""

from .reader import XrtReader

__all__ = ["XrtReader"]
