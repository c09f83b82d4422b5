"""Finds the NPU, and makes the three requests of the amdxdna driver that concern the firmware's trace."""

import ctypes
import errno
import os
import struct
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tracemerge.timeline.errors import TracemergeError

_SET_STATE, _GET_ARRAY = 0xC0106448, 0xC018644A
_TRACE_STATE, _TRACE_STATUS, _TRACE_DATA = 6, 8, 4
# It follows the payload: the position, the payload's size, and whether to wait.
_FOOTER = struct.Struct("<QIB3x")
_LARGEST_RING = 4 << 20
_AMD = 0x1022
_PHOENIX, _STRIX = 0x1502, 0x17F0
_NPU3 = (0x17F1, 0x17F2, 0x17F3, 0x1B0A, 0x1B0B, 0x1B0C)
_NEEDED_DRIVER = "AMD's own driver (github.com/amd/xdna-driver), 1.7 or later"


class Kernel:
    """The system calls that reach the driver and tracefs. Tests put a simulated kernel behind them."""

    root = Path("/")
    """Where `dev` and `sys` are."""

    def is_root(self) -> bool:
        return os.geteuid() == 0

    def now(self) -> int:
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)

    def ioctl(self, descriptor: int, request: int, argument: bytes) -> None:
        """Unlike `fcntl.ioctl` in newer Pythons, this is not retried when a signal ends its wait."""
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.ioctl(descriptor, ctypes.c_ulong(request), ctypes.create_string_buffer(argument)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def mkdir(self, folder: Path) -> None:
        folder.mkdir()

    def rmdir(self, folder: Path) -> None:
        folder.rmdir()


class Status(NamedTuple):
    version: int
    is_on: bool
    categories: int


class Chunk(NamedTuple):
    end: int
    """The position after it, in bytes since the recorder was turned on."""
    data: bytes

    @property
    def start(self) -> int:
        return self.end - len(self.data)


class Restarted(Exception):
    """The position is of a ring that is gone. The new one begins at `position`."""

    def __init__(self, position: int) -> None:
        self.position = position


class Driver:
    def __init__(self, kernel: Kernel, node: Path) -> None:
        self._kernel = kernel
        self._buffer = ctypes.create_string_buffer(_LARGEST_RING + _FOOTER.size)
        self.descriptor = os.open(node, os.O_RDWR)

    def close(self) -> None:
        os.close(self.descriptor)

    def status(self) -> Status:
        self._get(_TRACE_STATUS, 16)
        version, is_on, categories = struct.unpack_from("<III", self._buffer)
        return Status(version, bool(is_on), categories)

    def record(self, categories: int) -> None:
        """No categories turn the recorder off."""
        struct.pack_into("<IIQ", self._buffer, 0, bool(categories), categories, 0)
        argument = struct.pack("<IIQ", _TRACE_STATE, 16, ctypes.addressof(self._buffer))
        self._kernel.ioctl(self.descriptor, _SET_STATE, argument)

    def read(self, position: int, *, wait: bool, most: int = _LARGEST_RING) -> Chunk:
        """What the ring still holds from `position` on. Only a signal ends a wait in which nothing comes."""
        _FOOTER.pack_into(self._buffer, most, position, 0, wait)
        try:
            self._get(_TRACE_DATA, most + _FOOTER.size)
        except InterruptedError:
            return Chunk(position, b"")
        except OSError as error:
            if error.errno == errno.EINVAL and position:
                raise Restarted(0) from None
            if error.errno == errno.ESTALE:
                stated = _FOOTER.unpack_from(self._buffer, most)[0]
                raise Restarted(0 if stated == position else stated) from None
            raise
        end, size, _ = _FOOTER.unpack_from(self._buffer, most)
        return Chunk(end, ctypes.string_at(self._buffer, size))

    def _get(self, parameter: int, size: int) -> None:
        argument = struct.pack("<IIIIQ", parameter, size, 1, 0, ctypes.addressof(self._buffer))
        self._kernel.ioctl(self.descriptor, _GET_ARRAY, argument)


class Found(NamedTuple):
    node: Path
    """Its device file."""
    name: str
    chip: int


def find_npu(kernel: Kernel) -> Found:
    chips = {
        device: chip
        for device in sorted((kernel.root / "sys/bus/pci/devices").glob("*"))
        if _number(device / "vendor") == _AMD
        if (chip := _number(device / "device")) in (_PHOENIX, _STRIX, *_NPU3)
    }
    if not chips:
        raise TracemergeError(
            "this machine has no AMD XDNA NPU on its PCI bus; is it turned off in the BIOS?"
        )
    device = next((device for device, chip in chips.items() if chip == _STRIX), next(iter(chips)))
    npu = f"the NPU at {device.name}"
    if (accel := next((device / "accel").glob("accel*"), None)) is None:
        raise TracemergeError(
            f"the kernel has no driver loaded for {npu}; use Linux 6.14 or later, or install {_NEEDED_DRIVER}"
        )
    if not (node := kernel.root / "dev/accel" / accel.name).exists():
        raise TracemergeError(f"{node} is missing; a container needs `--device /dev/accel/{accel.name}`")
    return Found(node, npu, chips[device])


def why_no_trace(kernel: Kernel, npu: Found) -> str | None:
    """Whether it is the chip, the driver or the firmware that has no trace of commands. None if all have."""
    if npu.chip == _PHOENIX:
        return f"{npu.name} is a Phoenix or Hawk Point chip, which has no firmware trace"
    if npu.chip != _STRIX:
        return f"{npu.name} is an NPU3 or later chip, whose firmware trace has no commands"
    with closing(Driver(kernel, npu.node)) as driver:
        try:
            driver.status()
            return None
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL):
                raise
    # Both answer alike, but only a module from outside the kernel's tree is marked with an O.
    taint = kernel.root / "sys/module/amdxdna/taint"
    if taint.exists() and "O" not in taint.read_text():
        return f"the kernel's own amdxdna driver has no firmware trace, which needs {_NEEDED_DRIVER}"
    return (
        "the amdxdna driver or the NPU's firmware is too old for a firmware trace, which needs"
        f" {_NEEDED_DRIVER}, with its firmware (protocol 6.19 or later)"
    )


def _number(file: Path) -> int:
    return int(file.read_text(), 16)
