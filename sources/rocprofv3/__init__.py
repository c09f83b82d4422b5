"""The traces of rocprofv3, AMD's profiler. Its thread traces are in `att`."""

from .reader import Rocprofv3Reader

__all__ = ["Rocprofv3Reader"]
