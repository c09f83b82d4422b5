"""Gives each energy reading a packet of its own.

A reading's own time is in whole milliseconds, which cannot be moved exactly, and Perfetto's versions disagree
on its clock. A packet's timestamp has neither fault.
"""

from collections.abc import Iterator
from typing import Any

from .protos import pb


def timed_readings(rails: Any, clock_id: int) -> Iterator[Any]:
    """A packet for each reading that has a time. The first takes the descriptors, if all have one."""
    descriptors = [] if _untimed(rails) else rails.rail_descriptor
    for reading in rails.energy_data:
        if reading.timestamp_ms:
            packet = pb.TracePacket(
                timestamp=reading.timestamp_ms * 10**6 % 2**63, timestamp_clock_id=clock_id
            )
            own = pb.PowerRails(
                rail_descriptor=descriptors, energy_data=[reading], session_uuid=rails.session_uuid or None
            )
            own.energy_data[0].ClearField("timestamp_ms")
            packet.power_rails.CopyFrom(own)
            descriptors = []
            yield packet


def keep_the_rest(packet: Any) -> None:
    """Remove from a packet all that `timed_readings` gives."""
    rails = packet.power_rails
    if untimed := _untimed(rails):
        rails.ClearField("energy_data")
        rails.energy_data.extend(untimed)
    elif rails.energy_data:
        packet.Clear()


def _untimed(rails: Any) -> list[Any]:
    return [reading for reading in rails.energy_data if not reading.timestamp_ms]
