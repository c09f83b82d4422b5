"""Exporters: the ordered stream to a file, one module or folder per format."""
