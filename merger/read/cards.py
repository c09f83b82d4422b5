"""What the UUIDs and PCI addresses of two devices say about their being one card."""

import re
from typing import NamedTuple

from tracemerge.timeline import Device

_BUS_ID = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.([0-7]))?")


class Card(NamedTuple):
    """In one spelling, whichever tool wrote it. What a source does not know is empty."""

    uuid: str
    bus_id: tuple[int, ...]

    @classmethod
    def of(cls, *declarations: Device) -> "Card":
        uuids = (_plain_uuid(device.uuid) for device in declarations)
        bus_ids = (_bus_numbers(device.bus_id) for device in declarations)
        return cls(next(filter(None, uuids), ""), next(filter(None, bus_ids), ()))

    def is_same(self, other: "Card", *, on_one_host: bool) -> bool | None:
        """None if nothing tells. Machines of one make have the same addresses, so those need the host."""
        # AMD's tools each make another kind of UUID of a card's serial number.
        if self.uuid and len(self.uuid) == len(other.uuid):
            return self.uuid == other.uuid
        if self.bus_id and other.bus_id and (on_one_host or self.bus_id != other.bus_id):
            return self.bus_id == other.bus_id
        return None


def _plain_uuid(written: str) -> str:
    digits = re.sub(r"^(gpu|mig)-|^0x|[-{}]", "", written.strip().lower())
    # Tools write zeros, or words like `N/A`, for a card that has none.
    return digits if re.fullmatch(r"[0-9a-f]+", digits) and digits.strip("0") else ""


def _bus_numbers(written: str) -> tuple[int, ...]:
    """Domain, bus, device and function, of `00000000:3B:00.0`, `0000:3b:00.0` or `3b:00`."""
    address = _BUS_ID.fullmatch(written.strip().lower())
    return tuple(int(part, 16) for part in address.groups("0")) if address else ()
