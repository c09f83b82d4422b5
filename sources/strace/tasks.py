"""Which process each thread belongs to. A log has only thread ids; `clone` and `execve` tell the rest."""

import re

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, Group, Process, Recorder, Thread, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.tracks import AnyTrack

from ..common.lines import text
from ..common.lines.batch import UNKNOWN, Lines

NAMELESS = 0
"""Stands for the first task until a line names it."""

_FORKS = ("fork", "vfork", "SYS_fork", "SYS_vfork")
_CLONES = ("clone", "clone2", "clone3", "SYS_clone")
_EXECS = ("execve", "execveat", "SYS_execve")
_THREAD_MAKERS = ("pthread_create", "thrd_create", "std::thread::_M_start", "_ZNSt6thread15_M_start")

_CLONE_THREAD = 0x10000


def describes_task(name: str) -> bool:
    """Whether a call of this name may tell a thread's process or name."""
    return name in (*_FORKS, *_CLONES, *_EXECS, "getpid", "prctl") or name.startswith(_THREAD_MAKERS)


class Tasks:
    def __init__(self, out: Recorder) -> None:
        self._out = out
        self._seen: dict[int, None] = {}
        self._leaders: set[int] = set()
        self._beside: dict[int, int] = {}
        """A thread, and another one of the same process."""
        self._parents: dict[int, int] = {}
        self._programs: dict[int, str] = {}
        self._names: dict[int, str] = {}
        self._claimed_pids: dict[int, int] = {}
        self._thread_makers: set[int] = set()
        self._attached: set[int] = set()
        self.nameless = NAMELESS
        """The id that the first task turned out to have."""
        self.last_to_exit = NAMELESS

    def tracks(self, tids: Ints) -> Coded[AnyTrack]:
        """Stand-in tracks, which `settle` moves into their processes."""
        threads = Coded.from_integers(tids)
        self._seen.update(dict.fromkeys(threads.values))
        return threads.map(_stand_in)

    def learn(self, tid: int, name: str, arguments: str, result: object) -> None:
        """Takes a call that `describes_task`."""
        if name.startswith(_THREAD_MAKERS):
            self._thread_makers.add(tid)
        if not isinstance(result, int) or not 0 <= result < 2**31:
            return
        if name in _EXECS and not result:
            self.lead(tid)
            if path := re.search(r'"([^"]*)"', arguments):
                self._programs[tid] = self._names[tid] = path[1].rpartition("/")[2]
        elif name in _CLONES and result and _makes_thread(name, arguments):
            self._beside[int(result)] = tid
        elif name in _CLONES + _FORKS and result and result != tid:
            self.lead(int(result))
            self._parents[int(result)] = tid
        elif name == "getpid":
            self._claimed_pids[tid] = int(result)
        elif name == "prctl" and (named := re.match(r'PR_SET_NAME, "([^"]+)"', arguments)):
            self._names[tid] = named[1]

    def lead(self, tid: int) -> None:
        self._leaders.add(tid)

    def attach(self, pid: int) -> None:
        """The tracer attached to this process and all of its threads."""
        self._attached.add(pid)
        self.lead(pid)

    def name_threads(self, tids: Ints, bracketed: pa.StringArray) -> None:
        used, newest = np.unique(tids[::-1], return_index=True)
        names = text.pick(bracketed, len(tids) - 1 - newest).to_pylist()
        self._names.update(zip(used.tolist(), (name[1:-1] for name in names), strict=True))

    def settle(self) -> dict[int, int]:
        """Moves threads into their processes, and returns the pids. Another source may place the others."""
        self._fold_nameless()
        tids = [self.nameless if tid == NAMELESS else tid for tid in self._seen]
        # The kernel reports the exit of a process's first thread after all others.
        if tids and tids[0] == self.last_to_exit:
            self.lead(tids[0])
        # In another namespace, a process has another pid than the tracer sees.
        for tid, claimed in self._claimed_pids.items():
            if claimed in self._seen or claimed == self.nameless:
                self.lead(claimed)
                self._beside.setdefault(tid, claimed)
        makers = {self._process_of(tid) for tid in self._thread_makers | self._attached} - {None}
        only_maker = makers.pop() if len(makers) == 1 else None
        pids = {}
        for stand_in, tid in zip(self._seen, tids, strict=True):
            if tid != NAMELESS:
                pid = self._process_of(tid) or only_maker
                process = Process(pid, self._program_of(pid)) if pid else None
                self._out.move(_stand_in(stand_in), Thread(process, tid, self._names.get(tid, "")))
                if pid:
                    pids[stand_in] = pid
        return pids

    def _fold_nameless(self) -> None:
        """Gives the first task what was learnt of it before its id was known."""
        if self.nameless != NAMELESS:
            self._beside[NAMELESS] = self.nameless
            if NAMELESS in self._leaders:
                self._leaders = self._leaders - {NAMELESS} | {self.nameless}
            for names in (self._programs, self._names):
                if NAMELESS in names:
                    names.setdefault(self.nameless, names[NAMELESS])

    def _process_of(self, tid: int) -> int | None:
        path: dict[int, None] = {}
        while tid not in self._leaders and tid in self._beside and tid not in path:
            path[tid], tid = None, self._beside[tid]
        self._beside.update(dict.fromkeys(path, tid))
        return tid if tid in self._leaders else None

    def _program_of(self, pid: int) -> str:
        """A child that starts no program of its own runs its parent's."""
        for _ in range(16):
            if pid in self._programs or pid not in self._parents:
                break
            pid = self._process_of(self._parents[pid]) or NAMELESS
        return self._programs.get(pid) or self._names.get(pid, "")


def _stand_in(tid: int) -> AnyTrack:
    return Track(Group(), "Calls") if tid == NAMELESS else Thread(None, tid)


def _makes_thread(name: str, arguments: str) -> bool:
    if "CLONE_THREAD" in arguments:
        return True
    # ltrace and `strace -X raw` print the flags as a number.
    start = "(?:^|flags=)" if name == "SYS_clone" else "flags="
    flags = re.search(start + "(0x[0-9a-f]+)", arguments)
    return bool(flags and int(flags[1], 16) & _CLONE_THREAD)


# Lines without an id


_SPAWNS = r"^(?:<\.\.\. )?(?:clone[23]?|v?fork)\b"
_OWN_ID = r"^(?:set_tid_address|gettid)\("


class Owners:
    """Finds the task of each line that has no id.

    On stderr strace prints ids only while it traces several tasks. So such a line belongs to the only one
    alive, and the first task is not named until it has started another.
    """

    def __init__(self, first: int) -> None:
        self.first = first
        """The first task's id, once it is known."""
        self._is_alone = first != NAMELESS
        self._spawned: set[int] = set()
        self._alive = {NAMELESS}
        self._gone: set[int] = set()
        self._has_ids = self._omits_ids = False

    def announce(self, lines: Lines) -> None:
        """Takes strace's notices. One that comes before any call names the process given with `-p`."""
        attached, starts = lines.column("attached"), lines.column("starts") > 0
        if len(lines) and attached[0] != UNKNOWN and not starts[0] and lines.number[0] == 1:
            self.first = self.first or int(attached[0])
        self._spawned.update(attached[attached != UNKNOWN].tolist())

    def assign(self, earlier: Lines, lines: Lines) -> tuple[Lines, Lines]:
        """Returns both with a thread for every line. The `earlier` lines were passed in before."""
        thread = lines.column("thread").copy()
        unnamed = thread == UNKNOWN
        if self._is_alone:
            thread[unnamed] = self.first
        elif unnamed.any() or self._omits_ids:
            self._omits_ids = True
            self._find_first(lines, unnamed)
            self._follow(lines, thread, unnamed)
        before = earlier.column("thread")
        earlier = earlier.having(thread=np.where(before == NAMELESS, self.first, before))
        return earlier, lines.having(thread=thread)

    def _find_first(self, lines: Lines, unnamed: Mask) -> None:
        """The first task is the earliest one with an id that no other task started."""
        if self.first:
            return
        spawned = _ids_from(lines, _SPAWNS)
        self._spawned.update(spawned[spawned != UNKNOWN].tolist())
        tids, rows = np.unique(lines.column("thread")[~unnamed], return_index=True)
        self.first = next((t for t in tids[np.argsort(rows)].tolist() if t not in self._spawned), NAMELESS)
        if not self.first and not self._has_ids:
            own = _ids_from(lines[np.cumsum(~unnamed) == 0], _OWN_ID)
            self.first = next(iter(own[own != UNKNOWN].tolist()), NAMELESS)
        self._has_ids |= not unnamed.all()

    def _follow(self, lines: Lines, thread: Ints, unnamed: Mask) -> None:
        """Visits only the rows where the set of living tasks changes, or where it is needed."""
        if self.first and NAMELESS in self._alive:
            self._alive = self._alive - {NAMELESS} | {self.first}
        exits = text.starts_with(lines.text, "+++ ")
        visited = exits | (unnamed & arrays.run_starts(unnamed))
        visited[np.unique(thread, return_index=True)[1]] = True
        spawned = _ids_from(lines, _SPAWNS)
        visited |= spawned != UNKNOWN
        for row in np.flatnonzero(visited).tolist():
            if unnamed[row]:
                thread[row] = next(iter(self._alive)) if len(self._alive) == 1 else self.first
            task = int(thread[row])
            self._alive.update(t for t in (task, int(spawned[row])) if t != UNKNOWN and t not in self._gone)
            if exits[row]:
                self._alive.discard(task)
                self._gone.add(task)
        thread[unnamed] = thread[arrays.latest(visited & unnamed)][unnamed]


def _ids_from(lines: Lines, call: str) -> Ints:
    """The task's id that each call of this kind returned."""
    ids, rows = np.full(len(lines), UNKNOWN), text.matches(lines.text, call)
    returned = text.Captures(text.pick(lines.text, rows), call + r".*\) += (?P<tid>[1-9]\d{0,8})\b")
    ids[rows] = returned.integers("tid")
    return ids
