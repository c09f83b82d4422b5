from .exporter import PerfettoExporter

__all__ = ["PerfettoExporter"]
