"""The Parquet files that tracemerge writes."""

from .reader import ParquetReader

__all__ = ["ParquetReader"]
