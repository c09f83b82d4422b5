"""Protobuf's wire format: `decoding` and `encoding` for columns of messages, `wire` for one field at a time.

These know no schema. `perfetto_schema` holds the numbers that Perfetto's reader and exporter share.
"""
