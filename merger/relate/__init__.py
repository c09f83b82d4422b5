"""Derives, once and after alignment, what no single reader can know: tracks, roles, edges and steps."""
