"""Corrects the times of a source before alignment, so that every clock only rises."""
