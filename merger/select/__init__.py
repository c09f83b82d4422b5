"""Applies a `Selection`: decides which events are kept."""
