"""Exporters: the ordered stream to a file, one module or folder per format. Plugins import from here."""

from .exporter import Exporter

__all__ = ["Exporter"]
