"""A simulated XDNA firmware ring that knows the truth, and the tools that read it."""

import random
from itertools import pairwise
from typing import NamedTuple

from .npu_formats import (
    BANNER,
    DISCARDED,
    GAP,
    INFO,
    OPCODES,
    RAW_ERROR,
    RESTARTED,
    TRAILER,
    VERSION_WORD,
    Entry,
    json_lines,
)


class Work(NamedTuple):
    """A command, or another pair, that really ran."""

    name: str
    begin: Entry
    end: Entry
    bracket: tuple[int, int]


class Npu:
    """Firmware with a drifting clock and a ring, running commands on a few contexts."""

    def __init__(self, seed, *, capacity=130_944, origin=59_606_326_536, drift_ppm=0, first_index=0):
        self.random = random.Random(seed)
        self.capacity, self.drift_ppm = capacity, drift_ppm
        self.host_ns = self._host_at_origin = 9_000_000_000
        self._origin, self.written = origin, first_index
        self.recording = self._clock = 0
        self.ring, self.entries, self.work = [], [], []
        self._virtual, self._open = {}, {}

    def log(self, name, **args):
        elapsed = self.host_ns - self._host_at_origin
        time = self._origin + elapsed + elapsed * self.drift_ppm // 10**6
        entry = Entry(self.written, time, name, args, self.recording, self._clock, self.host_ns)
        self.entries.append(entry)
        self.ring = [*self.ring[1 - self.capacity :], entry]
        self.written += 1
        return entry

    def run(self, steps, pause_ns=(2_000, 90_000)):
        for _ in range(steps):
            self.host_ns += self.random.randint(*pause_ns)
            self._step(self.random.choice((1, 5, 5)), self.random.random())

    def restart(self, origin):
        self.ring, self.written, self.recording = [], 0, self.recording + 1
        self._new_clock(origin)

    def sleep(self, origin):
        self.host_ns += 1000
        self.log("SUSPEND")
        self._new_clock(origin)
        self.log("RESUME", start_ready=3, finish_ready=9)

    def _new_clock(self, origin):
        self.host_ns += self.random.randint(500_000, 700_000)
        self._origin, self._host_at_origin, self._clock = origin, self.host_ns, self._clock + 1
        self._open.clear()

    def _step(self, slot, chance):
        if slot not in self._virtual:
            self._virtual[slot] = self.random.randint(1, 3)
            self.log("CREATE_CONTEXT", context_id=slot, virt_ctx=self._virtual[slot], num_cols=4)
            return
        context = {"context_id": slot, "virt_ctx": self._virtual[slot]}
        inner = next((pair for pair in ("PDI_LOAD", "PREEMPT_CTRL") if (slot, pair) in self._open), None)
        if inner:
            self._end(slot, inner)
        elif (slot, "PROCESS_APP_MSG") in self._open:
            if chance < 0.12:
                self._begin(slot, "PDI_LOAD", pdi_address=0x4000_0000 + 0x8000 * slot, **context)
            elif chance < 0.2:
                self._begin(slot, "PREEMPT_CTRL", op_id=self.random.randint(1, 99), **context)
            else:
                self._end(slot, "PROCESS_APP_MSG")
        elif chance < 0.03:
            self.log("DELETE_CONTEXT", **context)
            del self._virtual[slot]
        elif chance < 0.1:
            self.log(self.random.choice(("GATE_AIE2_CLKS", "UNGATE_AIE2_CLKS")), start_col=4, num_cols=4)
        else:
            self._begin(slot, "PROCESS_APP_MSG", msg_opcode=self.random.choice((23, 23, 23, 24)), **context)

    def _begin(self, slot, pair, **args):
        self._open[slot, pair] = self.log(f"{pair}_START", **args)

    def _end(self, slot, pair):
        begin = self._open.pop((slot, pair))
        end = self.log(f"{pair}_DONE", **begin.args)
        before, after = (self.random.randint(4_000, 40_000) for _ in range(2))
        name = OPCODES.get(begin.args.get("msg_opcode"), pair)
        self.work.append(Work(name, begin, end, (begin.host_ns - before, end.host_ns + after)))


class Capture:
    """What reached a file, and what a reader can rightly make of it."""

    def __init__(self, npu):
        self.npu, self._saved = npu, {}

    def save(self, entries):
        self._saved.update(((entry.recording, entry.index), entry) for entry in entries)

    @property
    def entries(self):
        return sorted(self._saved.values(), key=lambda entry: (entry.recording, entry.index))

    def whole_work(self):
        """The work that has nothing missing from its begin to its end."""
        return [
            work
            for work in self.npu.work
            if all(
                (work.end.recording, i) in self._saved for i in range(work.begin.index, work.end.index + 1)
            )
        ]

    def lost_between_entries(self):
        return sum(b.index - a.index - 1 for a, b in pairwise(self.entries) if a.recording == b.recording)


class BatchCapture(Capture):
    """An application that calls `read_firmware_trace` and writes JSON Lines."""

    def __init__(self, npu):
        super().__init__(npu)
        self.records, self.lost = [INFO], 0
        self._position, self._recording, self._unwritten = 0, 0, 0
        self._bracketed = set()

    def read(self, limit=10**6, torn=False, written=True):
        if self._recording != self.npu.recording:
            self._position, self._recording, self._unwritten = 0, self.npu.recording, 0
            self.records.append(RESTARTED)
            return
        entries = [entry for entry in self.npu.ring if entry.index >= self._position][:limit]
        lost = entries[0].index - self._position if entries else 0
        self._position += lost + len(entries)
        flags = GAP if lost else 0
        if torn and entries:
            flags, lost, entries = GAP | DISCARDED, lost + len(entries), []
        if not written:
            self._unwritten += lost + len(entries)
            return
        events = [entry.as_event() for entry in entries]
        position = {"next_position": 32 * self._position, "lost_bytes": 32 * lost}
        self.records.append({"type": "batch", **position, "flags": flags, "events": events})
        self.lost, self._unwritten = self.lost + lost + self._unwritten, 0
        self.save(entries)

    def write_brackets(self):
        """For the finished commands of this recording whose begin is in the file."""
        for work in self.npu.work:
            key = (work.begin.recording, work.begin.index)
            wanted = work.name.startswith("EXEC") and key[0] == self._recording and key not in self._bracketed
            if wanted and key in self._saved:
                self._bracketed.add(key)
                self.records.append(
                    {"type": "bracket", "sequence": work.begin.sequence, "host": work.bracket}
                )

    def data(self):
        return json_lines(self.records)


class RawCapture(Capture):
    """`xrt-smi --raw >> FILE`, run again and again."""

    def __init__(self, npu):
        super().__init__(npu)
        self._parts = []

    def dump(self, tear_chance=0.0):
        pick = self.npu.random
        self._parts.append(BANNER + VERSION_WORD)
        for position, entry in enumerate(self.npu.ring):
            data = entry.as_bytes()
            # The copy races with the firmware, which writes over the oldest entry and after the newest.
            at_edge = (
                position in (0, len(self.npu.ring) - 1) or (entry.recording, entry.index) not in self._saved
            )
            if at_edge and pick.random() < tear_chance:
                lapped = entry._replace(index=entry.index + self.npu.capacity).as_bytes()
                cut = pick.randint(4, 28)
                self._parts.append(pick.choice((data[:cut], data[cut:], lapped[:cut] + data[cut:])))
            else:
                self._parts += [data, RAW_ERROR] if pick.random() < 0.02 else [data]
                self.save([entry])

    def data(self):
        return b"".join(self._parts) + TRAILER
