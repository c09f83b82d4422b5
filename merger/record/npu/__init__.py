"""`--with npu`: the driver's jobs on an AMD XDNA NPU, and its firmware trace where it has one.

`tool` checks the machine and starts `watcher`, a process that copies the firmware's `ring` and the driver's
`tracepoints` to one JSON Lines file. It only writes down what it saw: the reader pairs jobs with commands.
"""

from .tool import Npu

__all__ = ["Npu"]
