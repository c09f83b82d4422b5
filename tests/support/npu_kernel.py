"""A simulated amdxdna driver and tracefs behind the real system calls, in a folder that stands for `/`.

`Workload` says what truly happened. `SimulatedKernel` plays it back in its own time, which each waiting
read of the ring moves on. It follows the driver's source, and shares no constant with the recorder.
"""

import ctypes
import errno
import json
import os
import random
import shutil
import struct
import time
from typing import NamedTuple

from tracemerge.record.npu.driver import Kernel

from .npu_formats import Entry

START_NS = 9_000_000_000
_OPTIONS = {"context-info": "0", "latency-format": "1", "raw": "0", "hex": "0", "bin": "0"}


class Command(NamedTuple):
    pid: int
    seq: int
    begin: int
    end: int


class Workload:
    """Firmware entries and tracepoints, each at its true time on monotonic_raw."""

    def __init__(self, seed, *, start=START_NS, legacy=False):
        self.random, self.start, self._legacy = random.Random(seed), start, legacy
        self.entries, self.tracepoints, self.commands = [], [], []

    def context(
        self, pid, slot, count, *, at=1_000_000, depth=1, length=(100_000, 900_000), pause=(20_000, 2_000_000)
    ):
        """A process that keeps up to `depth` jobs in flight. Returns when it ends, counted like `at`."""
        pick, now = self.random.randint, self.start + at
        context = {"context_id": slot, "virt_ctx": slot + 1}
        self.entries.append((now, "CREATE_CONTEXT", context))
        now = self._message(now + 50_000, 30_000, {**context, "msg_opcode": 11})
        name, dones, free = f"ctx.{pid}.1" if self._legacy else f"hwctx.{pid}.{slot}", [], now
        for seq in range(count):
            now = max([now, *dones[-depth:][: len(dones) >= depth]]) + pick(*pause)
            begin = max(now + pick(8_000, 40_000), free + 2_000)
            free = self._message(begin, pick(*length), {**context, "msg_opcode": 24})
            dones.append(max([free + pick(10_000, 60_000), *dones[-1:]]))
            self.commands.append(Command(pid, seq, begin, free))
            job, queue = (
                f"xdna_job: fence=(context:77, seqno:{seq + 1}), {name} seq#:{seq}",
                f"xdna_job_queue: {name} seq#:{seq}",
            )
            self.tracepoints += [(now, f"{job} job run, op=0"), (dones[-1] + 9_000, f"{job} job free, op=0")]
            if self._legacy:
                self.tracepoints.append((dones[-1], f"{job} signaling fence, op=0"))
            else:
                self.tracepoints.append((now + 5_000, f"{queue} outstanding:1 sent to device"))
                self.tracepoints.append((dones[-1], f"{queue} outstanding:0 job complete"))
        self.entries.append((dones[-1] + 100_000, "DELETE_CONTEXT", context))
        return dones[-1] + 200_000 - self.start

    def _message(self, begin, length, args):
        self.entries += [
            (begin, "PROCESS_APP_MSG_START", args),
            (begin + length, "PROCESS_APP_MSG_DONE", args),
        ]
        return begin + length


class SimulatedKernel(Kernel):
    """`mishaps` maps the number of a waiting read to what happens just before it."""

    def __init__(
        self, root, workload, *, capacity=130_944, mishaps=None, late=0, on=0, legacy=False, drift_ppm=50
    ):
        self.root, self.capacity, self.late, self.drift_ppm = root, capacity, late, drift_ppm
        self.mishaps, self.categories = dict(mishaps or {}), on
        self.version, self.status_error, self.has_estale, self.as_root = 0x200, 0, False, True
        self.time = self._clock_set_at = workload.start
        self._coming, self._lines = (
            sorted(workload.entries, key=lambda e: -e[0]),
            sorted(workload.tracepoints, reverse=True),
        )
        self._origin, self._group = 59_606_326_536, "amdxdna_trace" if legacy else "amdxdna"
        self._events = (
            ("xdna_job", "mbox_set_tail") if legacy else ("xdna_job", "xdna_job_queue", "mbox_set_tail")
        )
        self._ring, self._tail, self._waits, self._stale = [], 0, 0, False
        self._torn, self._suspended, self._deaf = 0, False, False
        self.commands, self.written, self.lost_lines = workload.commands, [], 0
        self.tracefs, self.node = root / "sys/kernel/tracing", root / "dev/accel/accel3"
        self.pci = root / "sys/bus/pci/devices/0000:c5:00.1"
        _write(root / "sys/bus/pci/devices/0000:00:01.0", vendor="0x8086\n", device="0x17f0\n")
        _write(self.pci, vendor="0x1022\n", device="0x17f0\n")
        _write(self.pci / "accel/accel3", dev="261:3\n")
        _write(root / "sys/module/amdxdna", taint="OE\n")
        _write(self.node.parent, accel3="")
        self._populate(self.tracefs)
        (self.tracefs / "instances").mkdir()
        self._publish()

    @property
    def is_played_out(self):
        return not (self._coming or self._lines) and self._tail == len(self._ring)

    def state(self):
        """As last changed, by whichever process."""
        return json.loads((self.root / "state.json").read_text())

    def is_root(self):
        return self.as_root

    def now(self):
        return self.time + 30_000

    def mkdir(self, folder):
        folder.mkdir()
        self._populate(folder)

    def rmdir(self, folder):
        shutil.rmtree(folder)

    def ioctl(self, descriptor, request, argument):
        assert os.path.samestat(os.fstat(descriptor), self.node.stat())
        if request == 0xC0106448:
            parameter, size, address = struct.unpack("<IIQ", argument)
            action, categories, padding = struct.unpack("<IIQ", ctypes.string_at(address, size))
            assert (parameter, padding) == (6, 0)
            return (
                self._switch(categories if action else 0) if categories or not action else _fail(errno.EINVAL)
            )
        parameter, size, count, _, address = struct.unpack("<IIIIQ", argument)
        assert (request, count) == (0xC018644A, 1)
        if parameter == 4:
            return self._read(address, size - 16)
        assert (parameter, size) == (8, 16)
        if self.status_error:
            _fail(self.status_error)
        is_on = bool(self.categories)
        return ctypes.memmove(
            address, struct.pack("<IIII", self.version * is_on, is_on, self.categories, 0), 16
        )

    def advance(self, nanoseconds):
        self.time += nanoseconds
        while self._coming and self._coming[-1][0] <= self.time:
            host, name, args = self._coming.pop()
            if self.categories & 3:
                elapsed = host - self._clock_set_at
                ticks = self._origin + elapsed + elapsed * self.drift_ppm // 10**6
                self._ring.append(Entry(len(self._ring), ticks, name, args, self._origin, host_ns=host))
                self.written.append(self._ring[-1])
        lines = []
        while self._lines and self._lines[-1][0] <= self.time:
            lines.append(self._lines.pop())
        for instance in (self.tracefs / "instances").iterdir():
            self._trace(instance, lines)
        self._deaf = False

    # Mishaps

    def stall(self):
        self.advance(150_000_000)

    def tear(self):
        self._torn = 3

    def deafen(self):
        self._deaf = True

    def suspend(self):
        self._suspended = True

    def turn_off(self):
        self._switch(0)

    def turn_on(self):
        self._switch(0x1FF)

    def restart(self):
        self.turn_off()
        self.turn_on()
        self._stale = self.has_estale

    def outgrow(self):
        """A restart that no error shows, since the new ring is longer than the old by the next read."""
        length = len(self._ring)
        self.restart()
        while len(self._ring) <= length + self.late:
            self.advance(5_000_000)
        self._tail = len(self._ring) - self.late

    def unplug(self):
        _fail(errno.ENODEV)

    def _switch(self, categories):
        if categories and not self.categories:
            self._ring, self._tail = [], 0
            self._origin, self._clock_set_at = self._origin - 7_000_000_000, self.time
        self.categories = categories
        self._publish()

    def _read(self, address, room):
        position, _, watch = struct.unpack("<QIB3x", ctypes.string_at(address + room, 16))
        if not watch:
            # Between two reads, where the recorder is not looking.
            getattr(self, self.mishaps.pop(self._waits, "_publish"))()
            self._waits += 1
        if not self.categories or self._suspended:
            self._suspended = False
            self.advance(5_000_000)
            _fail(errno.ESHUTDOWN)
        if self._stale:
            self._stale = False
            ctypes.memmove(address + room, struct.pack("<QIB3x", 0, 0, 0), 16)
            _fail(errno.ESTALE)
        # There is no interrupt, so only a watcher moves the tail.
        if watch:
            self.advance(10_000_000)
            self._tail = max(self._tail, len(self._ring) - self.late * bool(self._coming))
            if position == 32 * self._tail:
                self._idle()
        if position > 32 * self._tail:
            _fail(errno.EINVAL)
        start = max(position // 32, self._tail - self.capacity)
        entries = self._ring[start : self._tail][: room // 32]
        # What the firmware has written beyond the tail lies over the oldest entries.
        lapped = len(self._ring) - self.capacity
        data = [(self._ring[e.index + self.capacity] if e.index < lapped else e).as_bytes() for e in entries]
        if watch and len(data) > self._torn > 0:
            data[self._torn - 1], self._torn = data[self._torn - 1][:20] + bytes(12), 0
        ctypes.memmove(address, b"".join(data), 32 * len(data))
        ctypes.memmove(address + room, struct.pack("<QIB3x", 32 * (start + len(data)), 32 * len(data), 0), 16)

    def _idle(self):
        _fail(errno.EINTR)

    def _trace(self, instance, lines):
        on = [
            e for e in self._events if (instance / "events" / self._group / e / "enable").read_text() == "1"
        ]
        lines = [(host, text) for host, text in lines if text.partition(":")[0] in on]
        ahead = 0 if (instance / "trace_clock").read_text() == "mono_raw" else 77_000_000
        options = {
            name: (instance / "options" / name).read_text() for name in ("context-info", "latency-format")
        }
        with (instance / "trace_pipe").open("a") as pipe:
            if self._deaf and lines:
                self.lost_lines += len(lines)
                pipe.write(f"CPU:2 [LOST {len(lines)} EVENTS]\n")
                return
            for host, text in lines:
                seconds, micros = divmod((host + ahead + 500) // 1000, 10**6)
                prefix = f"  kworker/u64:3 x-812     [002] ..... {seconds:5}.{micros:06}: "
                pipe.write(
                    (prefix if options == {"context-info": "1", "latency-format": "0"} else "") + text + "\n"
                )

    def _populate(self, folder):
        _write(
            folder, trace_clock="[local] global mono mono_raw boot\n", buffer_size_kb="1408\n", trace_pipe=""
        )
        _write(folder / "options", **_OPTIONS)
        for event in self._events:
            _write(folder / "events" / self._group / event, enable="0")

    def _publish(self):
        state = {"categories": self.categories, "is_played_out": self.is_played_out}
        (self.root / "state.new").write_text(json.dumps(state))
        (self.root / "state.new").rename(self.root / "state.json")


class BlockingKernel(SimulatedKernel):
    """An idle NPU holds its reader in a real system call, until a signal comes."""

    def _idle(self):
        if self.is_played_out:
            self._publish()
            ctypes.CDLL(None).pause()
        _fail(errno.EINTR)

    def wait_until(self, **wanted):
        deadline = time.monotonic() + 60
        while not wanted.items() <= self.state().items():
            assert time.monotonic() < deadline, self.state()
            time.sleep(0.02)


class TracelessKernel(BlockingKernel):
    """Nobody reads its ring, so its time moves on when that is asked for."""

    def now(self):
        self.advance(10_000_000)
        self._publish()
        return super().now()


def _write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def _fail(number):
    raise OSError(number, os.strerror(number))
