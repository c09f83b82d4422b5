"""`--with sync`: ties the hosts' clocks together by timed round trips.

Each host leaves one of the `cards` in the run's folder, and answers `datagrams` at the addresses on it.
`partners` chooses whom to ask, and `tool` keeps asking and writes down the answers as a `[[sync]]`.
"""

from .tool import SyncTool, machine_id

__all__ = ["SyncTool", "machine_id"]
