"""ZLUDA's call logs, from `zluda_dump` and `zluda_trace`."""
