"""What streams and blocking calls waited for. The traces are synthetic, unless they come from the corpus."""

import random
from collections import defaultdict

import pytest

from support import nsys
from support.chrome import event, write_trace
from support.data import CORPUS, needs_corpus
from support.reading import read
from tracemerge.sources.chrome import ChromeReader
from tracemerge.sources.gpu import waits
from tracemerge.sources.nsys import NsysReader
from tracemerge.timeline import SliceRole
from tracemerge.timeline.store import spill

NO_STREAM = 2**32 - 1
SYNCS, EVENTS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "CUPTI_ACTIVITY_KIND_CUDA_EVENT"


class Program:
    """Runs calls as CUDA would, and keeps the true cause and effect of each wait as correlation ids."""

    def __init__(self):
        self.now, self.calls, self.kernels, self.syncs, self.records, self.truth = 0, [], [], [], [], set()
        self._free_at, self._last, self._awaited = defaultdict(int), {}, defaultdict(list)
        self._events, self._synced = {}, set()

    def call(self, name, until=0):
        begin, self.now = self.now + 1, max(self.now + 3, until + 1)
        self.calls.append((len(self.calls) + 1, name, begin, self.now))
        return len(self.calls)

    def launch(self, stream, length):
        number = self.call("cudaLaunchKernel")
        begin = max(self.now, self._free_at[stream])
        self.kernels.append((number, stream, begin, begin + length))
        self._free_at[stream], self._last[stream] = begin + length, number
        self.truth |= {(cause, number) for cause in self._awaited.pop(stream, [])}

    def record(self, stream, handle):
        number = self.call("cudaEventRecord")
        self._events[handle] = number, stream, self._last.get(stream), self._free_at[stream]
        self.records.append((number, stream, handle))

    def wait_for_event(self, stream, handle):
        """With no stream, it is the host that waits."""
        record, other, cause, done = self._events.get(handle, (-1, -1, None, 0))
        if stream == NO_STREAM:
            number = self.call("cudaEventSynchronize", done)
            self.truth |= {(cause, number)} if cause else set()
        else:
            number = self.call("cudaStreamWaitEvent")
            self._free_at[stream] = max(self._free_at[stream], done)
            self._awaited[stream] += [cause] if cause and other != stream else []
        self.syncs.append((number, stream, handle, other, record))

    def wait_for_stream(self, stream):
        number = self.call("cudaStreamSynchronize", self._free_at[stream])
        self.truth |= {(self._last[stream], number)} if stream in self._last else set()
        self.syncs.append((number, stream, NO_STREAM, -1, -1))

    def wait_for_device(self):
        number = self.call("cudaDeviceSynchronize", max(self._free_at.values(), default=0))
        self.truth |= {(cause, number) for cause in set(self._last.values()) - self._synced}
        self._synced |= set(self._last.values())
        self.syncs.append((number, NO_STREAM, NO_STREAM, -1, -1))


def random_program(seed):
    choose, program = random.Random(seed), Program()
    for handle in range(3):
        program.record(7, handle)
    for _ in range(300):
        stream, handle = choose.choice([7, 20, 21]), choose.randrange(3)
        match choose.choice("kkkkkkrrwwesd"):
            case "k":
                program.launch(stream, choose.randrange(1, 40))
            case "r":
                program.record(stream, handle)
            case "w":
                program.wait_for_event(stream, handle)
            case "e":
                program.wait_for_event(NO_STREAM, handle)
            case "s":
                program.wait_for_stream(stream)
            case "d":
                program.wait_for_device()
    return program


def call(number, name, begin, end):
    return event(name, begin, end - begin, cat="cuda_runtime", pid=100, args={"correlation": number})


def kernel(number, stream, begin, end, name="k", cat="kernel", device=0):
    return event(name, begin, end - begin, cat=cat, pid=device, tid=stream, args={"correlation": number})


def by_kineto(program, folder, with_records=True):
    events = [call(*each) for each in program.calls] + [kernel(*each) for each in program.kernels]
    for number, stream, _, other, record in program.syncs if with_records else ():
        args = {"stream": stream, "wait_on_stream": other, "wait_on_cuda_event_record_corr_id": record}
        time = program.calls[number - 1][2]
        events.append(event("Sync", time, 1, cat="cuda_sync", pid=0, args={"correlation": number, **args}))
    random.Random(0).shuffle(events)
    return edges(read(ChromeReader(), write_trace(folder / "t.json", events)), "correlation")


def by_nsight(program, folder):
    """Two processes run the same program, with the same ids and on one device."""
    tables = defaultdict(list)
    for pid in (10, 11):
        tables[nsys.RUNTIME] += [nsys.call(name, *times, n, pid) for n, name, *times in program.calls]
        tables[nsys.KERNEL] += [nsys.work(*times, n, pid, stream=on) for n, on, *times in program.kernels]
        for table, rows in ((SYNCS, program.syncs), (EVENTS, program.records)):
            tables[table] += [
                nsys.work(0, 0, n, pid, stream=on, eventId=handle) for n, on, handle, *_ in rows
            ]
    found = edges(read(NsysReader(), nsys.write(folder / "t.sqlite", **tables)), "correlationId")
    assert found[::2] == found[1::2]
    return found[::2]


def edges(result, key="correlation"):
    return sorted((cause.args[key], effect.args[key]) for cause, effect in result.waits)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("block_rows", [16, spill.BLOCK_ROWS], ids=["on disk", "in memory"])
@pytest.mark.parametrize("recorded", [by_kineto, by_nsight])
def test_every_wait_of_a_program_is_found_once(recorded, block_rows, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "BLOCK_ROWS", block_rows)
    program = random_program(seed)
    assert recorded(program, tmp_path) == sorted(program.truth)


def test_a_short_memory_loses_old_waits_and_invents_none(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "BLOCK_ROWS", 16)
    monkeypatch.setattr(waits, "_REMEMBERED_ROWS", 8)
    program = random_program(0)
    found = set(by_kineto(program, tmp_path))
    assert found <= program.truth and len(found) > 0.5 * len(program.truth)


@pytest.mark.parametrize(("other_length", "expected"), [(1, [(1, 3)]), (50, []), (500, [(1, 3)])])
def test_an_unnamed_stream_is_known_only_if_no_other_finished_work(tmp_path, other_length, expected):
    program = Program()
    program.launch(7, 100)
    program.launch(20, other_length)
    program.wait_for_stream(7)
    assert by_kineto(program, tmp_path, with_records=False) == expected


@pytest.fixture
def chrome(tmp_path):
    return lambda events: read(ChromeReader(), write_trace(tmp_path / "t.json", events))


@pytest.mark.parametrize(
    ("function", "copy", "end", "role", "expected"),
    [
        ("cudaMemcpy", "Memcpy DtoH (Device -> Pinned)", 40, SliceRole.SYNC, [(1, 1)]),
        ("hipMemcpyWithStream", "Memcpy DtoH (Device -> Host)", 40, SliceRole.SYNC, [(1, 1)]),
        ("cudaMemcpy", "Memcpy HtoD (Pageable -> Device)", 60, SliceRole.SYNC, []),
        ("cudaMemcpyAsync", "Memcpy DtoH (Device -> Pageable)", 40, SliceRole.SYNC, [(1, 1)]),
        ("cudaMemcpyAsync", "Memcpy DtoH (Device -> Pinned)", 40, SliceRole.CALL, []),
    ],
)
def test_a_blocking_copy_waits_for_itself(chrome, function, copy, end, role, expected):
    result = chrome([call(1, function, 10, 50), kernel(1, 7, 30, end, copy, "gpu_memcpy")])
    assert (result.named(function)[0].role, edges(result)) == (role, expected)


def test_a_wait_for_one_of_several_devices_claims_only_the_one_that_finished(chrome):
    events = [call(n, "cudaLaunchKernel", n, n + 1) for n in (1, 2)]
    events += [kernel(1, 7, 5, 8, device=0), kernel(2, 7, 5, 40, device=1)]
    assert edges(chrome([*events, call(3, "cudaDeviceSynchronize", 10, 50)])) == [(2, 3)]


def test_a_wait_during_the_capture_of_a_graph_waits_for_nothing(tmp_path):
    program = Program()
    program.launch(7, 5)
    program.call("cudaStreamBeginCapture")
    program.record(7, 0)
    program.wait_for_event(20, 0)
    program.call("cudaStreamEndCapture")
    program.launch(20, 5)
    assert by_kineto(program, tmp_path) == []


def test_ids_that_start_again_give_no_waits(chrome):
    events = []
    for start in (0, 100):
        events += [call(1, "cudaLaunchKernel", start, start + 1), kernel(1, 7, start + 5, start + 20)]
        events += [call(2, "cudaDeviceSynchronize", start + 10, start + 21)]
    assert edges(chrome(events[:3])) == [(1, 2)]
    assert edges(chrome(events)) == []


@needs_corpus
@pytest.mark.parametrize(
    ("reader", "path"),
    [
        (ChromeReader, "chrome/kineto/hta_event_sync.json.gz"),
        (NsysReader, "nsys/gb200_graph_whole.sqlite.xz"),
    ],
)
def test_real_causes_end_in_time(reader, path):
    found = read(reader(), CORPUS / path).waits
    on_host = [(cause, effect) for cause, effect in found if effect.role == SliceRole.SYNC]
    on_device = [(cause, effect) for cause, effect in found if effect.role != SliceRole.SYNC]
    assert on_host and all(cause.end <= effect.end for cause, effect in on_host)
    assert on_device and all(cause.end <= effect.begin for cause, effect in on_device)
