"""Keeps recordings from one merge to the next, so that a source is read once."""

from .folder import DEFAULT_SIZE, Cache

__all__ = ["DEFAULT_SIZE", "Cache"]
