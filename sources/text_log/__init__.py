"""Reads a text log line by line, whatever it mixes: HIP, ZLUDA, ORC, a job's messages and plain output."""

from .readers import HipReader, OrcReader, StampedLogReader, ZludaReader

__all__ = ["HipReader", "OrcReader", "StampedLogReader", "ZludaReader"]
