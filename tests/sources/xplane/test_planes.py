"""Synthetic profiles, for what our own recordings lack: GPUs, TPUs and damage."""

import gzip
import struct

import pytest

import tracemerge
from support.reading import read
from tracemerge.sources.xplane import XplaneReader, walking
from tracemerge.timeline import InputError, Kind, Process, Thread
from tracemerge.timeline.wire.wire import message_field, number_field

EPOCH = 1_800_000_000 * 10**9


def text(field, value):
    return message_field(field, value.encode(errors="surrogateescape"))


class Plane:
    def __init__(self, name, **facts):
        self._name, self._lines, self._metadata, self._stat_ids = name, [], {}, {}
        self._facts = self._stats(6, facts)

    def stat_id(self, name):
        return self._stat_ids.setdefault(name, len(self._stat_ids) + 1)

    def _stats(self, field, stats):
        """A value of bytes is a field that is encoded already."""
        encoders = {
            int: lambda value: number_field(4, value),
            str: lambda value: text(5, value),
            bytes: bytes,
        }
        bodies = (number_field(1, self.stat_id(key)) + encoders[type(v)](v) for key, v in stats.items())
        return b"".join(message_field(field, body) for body in bodies)

    def event(self, name, offset_ps, duration_ps, shown="", common=None, **stats):
        metadata = text(2, name) + text(4, shown) + self._stats(5, common or {})
        number = self._metadata.setdefault(metadata, len(self._metadata) + 1)
        times = number_field(2, offset_ps) + number_field(3, duration_ps)
        return number_field(1, number) + times + self._stats(4, stats)

    def line(self, number, name, events, timestamp_ns=0, shown=""):
        header = number_field(1, number) + text(2, name) + number_field(3, timestamp_ns)
        self._lines.append(header + b"".join(message_field(4, event) for event in events) + text(11, shown))
        return self

    def __bytes__(self):
        tables = ((4, self._metadata), (5, {text(2, name): key for name, key in self._stat_ids.items()}))
        entries = [
            message_field(field, number_field(1, key) + message_field(2, value))
            for field, table in tables
            for value, key in table.items()
        ]
        lines = [message_field(3, line) for line in self._lines]
        return message_field(1, b"".join([text(2, self._name), *lines, *entries, self._facts]))


ENVIRONMENT = Plane("Task Environment", profile_start_time=EPOCH)


def busy(name="/host:CPU", count=3):
    plane = Plane(name)
    return plane.line(1, "main", [plane.event("step", 10_000 * step, 5000, n=step) for step in range(count)])


@pytest.fixture
def profile(tmp_path):
    def write(*parts):
        (tmp_path / "worker.xplane.pb").write_bytes(b"".join(map(bytes, parts)))
        return tmp_path / "worker.xplane.pb"

    return write


@pytest.fixture
def found(profile):
    return lambda *parts: read(XplaneReader(), profile(*parts))


def test_a_gpu(merged, profile):
    host, gpu = Plane("/host:CPU", process_id=40), Plane("/device:GPU:1")
    calls = [host.event("launch", 1000 * id, 1000, correlation_id=id) for id in (1, 2)]
    host.line(41, "main/41", calls, timestamp_ns=10)
    gpu.line(7, "Stream #7(Kernel)", [gpu.event("add", 0, 4000, correlation_id=1)], timestamp_ns=500)
    gpu.line(8, "Stream #8(MemcpyH2D)", [gpu.event("MemcpyH2D", 0, 3000, correlation_id=2)], timestamp_ns=600)
    gpu.line(-559038737, "TensorFlow Ops", [gpu.event("AddV2", 0, 4000, correlation_id=1)], timestamp_ns=500)
    trace = merged(profile(gpu, host, ENVIRONMENT), strict=True)
    assert sorted((a.ts - EPOCH, a.path, b.ts - EPOCH, b.path, b.category) for a, b in trace.arrows()) == [
        (11, ("40", "main 41"), 500, ("GPU 1", "Stream 7"), "kernel"),
        (12, ("40", "main 41"), 600, ("GPU 1", "Stream 8"), "gpu_memcpy"),
    ]


def test_the_gpus_of_one_profile_are_matched(profile):
    planes = [Plane(f"/device:GPU:{gpu}") for gpu in range(3)]
    for gpu, plane in enumerate(planes):
        # GPU 1 is 500 µs late. These times are in microseconds.
        starts = [2000 * number + (37 * number * (gpu + 2)) % 90 + 500 * (gpu == 1) for number in range(12)]
        kernels = [
            plane.event("ncclDevKernel_AllReduce", start * 10**6, (700 - start % 2000) * 10**6)
            for start in starts
        ]
        plane.line(7, "Stream #7(Kernel)", kernels)
    found = tracemerge.summary(profile(*planes, ENVIRONMENT)).collectives.select(["members", "last_track"])
    assert found.to_pylist() == [{"members": 3, "last_track": "GPU 1"}] * 12


def test_picoseconds_are_rounded_so_that_events_nest(merged, profile):
    tpu = Plane("/device:TPU:0", device_type_string="TPU v0")
    # With rounded durations the child would last from 2 to 4, and its parent from 0 to 3.
    events = [
        tpu.event("while", 0, 3400),
        tpu.event("%add = f32[] add()", 1600, 1700, "add", {"flops": 9}, run=1),
    ]
    trace = merged(profile(tpu.line(3, "XLA Ops", events), ENVIRONMENT))
    parent, child = trace.slices()
    assert [(each.ts - EPOCH, each.dur, each.depth) for each in (parent, child)] == [(0, 3, 0), (2, 1, 1)]
    assert (child.name, child.path) == ("add", ("TPU 0 · TPU v0", "XLA Ops"))
    assert child.args == {"run": 1, "flops": 9, "long_name": "%add = f32[] add()"}


def test_every_type_of_stat(found):
    plane = Plane("/host:CPU")
    stats = {
        "real": b"\x11" + struct.pack("<d", 2.5),
        "unsigned": number_field(3, 2**64 - 1),
        "signed": -5,
        "text": "bad \udcff",
        "bytes": message_field(6, b"123"),
        "reference": number_field(7, plane.stat_id("named")),
        "zipped": message_field(8, gzip.compress(b"unzipped")),
    }
    (event,) = found(plane.line(1, "main", [plane.event("mark", 0, 0, **stats)])).events
    assert event.kind == Kind.INSTANT
    assert list(event.args.values()) == [2.5, 2**64 - 1, -5, "bad \ufffd", "(3 bytes)", "named", "unzipped"]


def test_a_consumer_needs_just_one_producer_of_its_type(found):
    plane = Plane("/host:CPU")
    ends = {
        "cause": {"_pt": 1, "_p": -2},
        "other type": {"_pt": 2, "_p": -2},
        "effect": {"_ct": 1, "_c": number_field(3, 2**64 - 2)},
        "rival": {"_pt": 1, "_p": 5},
        "another rival": {"_pt": 1, "_p": 5},
        "ambiguous": {"_ct": 1, "_c": 5},
        "orphan": {"_ct": 1, "_c": 6},
    }
    result = found(
        plane.line(1, "main", [plane.event(name, 0, 1000, **stats) for name, stats in ends.items()])
    )
    assert [(a.name, b.name) for a, b in result.links] == [("cause", "effect")]
    assert list(result.findings.tallies.values()) == [1, 1]


def test_a_hash_is_no_thread_id(found):
    plane = Plane("/host:CPU", process_id=40)
    for number, name, shown in ((41, "", "main"), (-(2**60), f"pool/{-(2**60)}", ""), (2**60, "pool", "")):
        plane.line(number, name, [plane.event("work", 0, 1000)], shown=shown)
    tracks = [event.track for event in found(plane).events]
    assert tracks[0] == Thread(Process(40), 41)
    assert [(track.name, isinstance(track, Thread)) for track in tracks] == [
        ("main", True),
        ("pool", False),
        ("pool (2)", False),
    ]


@pytest.mark.parametrize(
    ("timestamp", "planes", "clock", "begin"),
    [
        (5, [ENVIRONMENT], "realtime", EPOCH + 6),
        (EPOCH, [ENVIRONMENT], "realtime", EPOCH + 1),
        (EPOCH, [], "realtime", EPOCH + 1),
        (5, [], "profile", 6),
    ],
)
def test_the_clock(found, timestamp, planes, clock, begin):
    plane = Plane("/host:CPU")
    (event,) = found(plane.line(1, "main", [plane.event("work", 1000, 1000)], timestamp), *planes).events
    assert (event.clock.name, event.begin) == (clock, begin)


def test_the_host_and_the_profilers_messages(found):
    assert found(busy()).recording.host == "worker"
    result = found(busy(), text(2, "buffers were\ndropped"), text(4, "10.0.0.1:6003"))
    assert result.recording.host == "10.0.0.1"
    assert list(result.findings.warnings) == ["the profiler reported: buffers were dropped"]


def test_a_line_of_many_blocks(found, monkeypatch):
    monkeypatch.setattr(walking, "BLOCK_BYTES", 1000)
    events = found(busy(count=500), ENVIRONMENT).events
    assert [(each.begin - EPOCH, each.args["n"]) for each in events] == [(10 * n, n) for n in range(500)]


def test_unusable_events_are_counted(found):
    plane = Plane("/host:CPU")
    events = [
        plane.event("sound", 0, 1000),
        b"\x08\x01\x28\x07",
        b"\x08\x01\x22\x7f",
        plane.event("back", 0, -9000),
    ]
    result = found(plane.line(1, "main", events))
    assert [event.name for event in result.events] == ["sound"]
    assert result.findings.skipped == {
        "total without a time": 1,
        "damaged event": 1,
        "ends before it begins": 1,
    }


def test_whole_planes_outlive_a_damaged_one(found):
    damaged = message_field(1, text(2, "/device:GPU:0") + b"\x1a\x7f")
    for broken in (damaged, bytes(300)):
        result = found(busy(), broken, busy("/host:other"), ENVIRONMENT)
        assert [event.begin - EPOCH for event in result.named("step")] == [0, 10, 20] * 2
        assert result.findings.damaged


def test_every_cut_keeps_the_events_before_it_and_invents_no_name(found):
    gpu = Plane("/device:GPU:0")
    events = [gpu.event("MemcpyH2D", 2**21 * n, 2**22, size=2**20) for n in range(4)]
    whole = bytes(gpu.line(7, "Stream #7", events[:2]).line(8, "Stream #8", events[2:]))
    for size in range(20, len(whole)):
        result = found(whole[:size])
        kept = [event for event in result.events if event.kind == Kind.SLICE]
        assert result.findings.damaged and len(kept) == sum(event in whole[:size] for event in events)
        is_named = b"MemcpyH2D" + text(4, "") in whole[:size]
        for number, event in enumerate(kept):
            assert event.begin == round(2**21 * number / 1000) and event.end - event.begin in (4194, 4195)
            assert (event.name, event.category) == (
                ("MemcpyH2D", "gpu_memcpy") if is_named else ("(unknown)", "")
            )
            assert (event.track.name, event.args) == (f"Stream {7 + number // 2}", {})


def test_a_hole_at_any_byte_changes_no_time(found):
    plane = Plane("/host:CPU")
    for line in range(1, 4):
        plane.line(line, "main", [plane.event("step", 10**9 * n, 5 * 10**8) for n in range(4)])
    whole = bytes(plane) + bytes(ENVIRONMENT)
    for start in range(20, len(bytes(plane)) - 40):
        result = found(whole[:start] + bytes(40) + whole[start + 40 :])
        times = {
            (event.begin - EPOCH, event.end - event.begin)
            for event in result.events
            if event.kind == Kind.SLICE
        }
        assert result.findings.damaged and times <= {(10**6 * n, 500_000) for n in range(4)}


def test_a_hole_within_a_long_name_is_damage(found):
    plane = Plane("/host:CPU")
    whole = bytes(plane.line(1, "main", [plane.event("x" * 900, 0, 5000)]))
    result = found(whole.replace(b"x" * 512, bytes(512)), ENVIRONMENT)
    assert [event.name for event in result.events] == ["(unknown)"] and result.findings.damaged


def test_a_file_that_was_converted_as_text_is_refused(profile):
    whole = bytes(busy(count=50)) + bytes(ENVIRONMENT)
    with pytest.raises(InputError, match="conversion to UTF-8"):
        tracemerge.inspect([profile(whole.decode(errors="replace").encode())])
