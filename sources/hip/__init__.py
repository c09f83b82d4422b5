"""The HIP runtime's log, as `AMD_LOG_LEVEL` switches it on."""

from .reader import HipReader

__all__ = ["HipReader"]
