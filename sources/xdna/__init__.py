"""AMD XDNA NPUs: the firmware's event trace, XRT's layer timer, and hrx-rs's GPU profile of the same run.

Each form of the firmware trace (`batches`, `raw`, `text`) is read into chunks of `entries`, named by a
`schema`. `repeats` drops what a second reading of the ring gave again. `decoder` records the rest: `epochs`
finds breaks and clocks, and `pairs` makes slices. The driver's `jobs` are passed on as evidence of the time.
"""

from .readers import DeviceProfileReader, RecordTimerReader, XdnaReader

__all__ = ["DeviceProfileReader", "RecordTimerReader", "XdnaReader"]
