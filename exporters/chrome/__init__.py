from .exporter import ChromeExporter

__all__ = ["ChromeExporter"]
