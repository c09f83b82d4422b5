"""Compression, damage, and files that only look like a trace."""

import random
import zlib
from contextlib import suppress
from itertools import accumulate

import pyarrow as pa
import pytest

import tracemerge
from support.data import FIXTURES
from support.perfetto_traces import deflated, framed, load, packets_of, pb
from support.reading import read
from tracemerge.sources import Input
from tracemerge.sources.common import limits
from tracemerge.sources.perfetto import PerfettoReader, framing
from tracemerge.timeline import InputError
from tracemerge.timeline.errors import LimitError

DEMO = FIXTURES / "demo" / "vulkan.pftrace"
INSTANTS = packets_of(
    "\n".join(f'ts: {time} event{{INSTANT name: "instant {time}"}}' for time in range(1, 201))
)


def times(path):
    result = read(PerfettoReader(), path)
    return [event.begin for event in result.events if event.name.startswith("instant")], result.findings


def zstd(packets):
    return pb.TracePacket(zstd_compressed_packets=pa.compress(framed(packets), "zstd", asbytes=True))


@pytest.mark.parametrize(
    "packed",
    [
        deflated(INSTANTS),
        framed([*INSTANTS[:9], zstd(INSTANTS[9:50]), INSTANTS[50], zstd(INSTANTS[51:190]), *INSTANTS[190:]]),
        framed(
            [
                pb.TracePacket(
                    trusted_packet_sequence_id=1, compressed_packets=zlib.compress(deflated(INSTANTS))
                )
            ]
        ),
    ],
    ids=["zlib", "zstd among plain packets", "nested"],
)
def test_compressed_packets_are_read_in_their_place(written, packed):
    path = written(packed)
    assert PerfettoReader().detect(Input(path))
    assert times(path)[0] == list(range(1, 201))


def test_more_packets_than_are_searched_at_once_are_all_read(written, monkeypatch):
    monkeypatch.setattr(framing, "_SEARCHED_BYTES", 300)
    for data in (framed(INSTANTS), deflated(INSTANTS)):
        found, findings = times(written(data))
        assert (found, findings.damaged) == (list(range(1, 201)), False)


def test_a_cut_keeps_every_whole_packet(written):
    data, ends = framed(INSTANTS), list(accumulate(len(framed([packet])) for packet in INSTANTS))
    for size in range(ends[99], ends[100] + 1):
        found, findings = times(written(data[:size]))
        assert len(found) == 100 + (size == ends[100])
        assert findings.damaged == (size not in ends)


def test_a_cut_inside_a_compressed_packet_keeps_what_can_be_inflated(written):
    packed = zlib.compress(framed(INSTANTS))
    readable = len(zlib.decompressobj().decompress(packed[:-200]))
    whole = sum(end <= readable for end in accumulate(len(framed([packet])) for packet in INSTANTS))
    found, findings = times(written(framed([pb.TracePacket(compressed_packets=packed)])[:-200]))
    assert (len(found), findings.damaged) == (whole, True)
    assert whole > 100


def test_reading_goes_on_after_damage(written):
    found, findings = times(written(framed(INSTANTS[:80]) + b"\0\n\xff" * 40 + framed(INSTANTS[80:])))
    assert (found, findings.damaged) == (list(range(1, 201)), True)
    broken = bytearray(deflated(INSTANTS))
    broken[len(deflated(INSTANTS[:50])) + 60] ^= 0xFF
    found, findings = times(written(bytes(broken)))
    assert (found, findings.damaged) == ([*range(1, 51), *range(101, 201)], True)


def test_times_that_count_across_damage_are_skipped_and_not_guessed(written):
    start = packets_of(
        "flags: 1 clock_snapshot{clocks{clock_id: 6} clocks{clock_id: 64 is_incremental: true}}"
    )
    step = framed(packets_of('ts: 10 clock: 64 event{INSTANT name: "instant"}'))
    found, findings = times(written(framed(start) + step * 2 + b"\n\x02\xff\xff" + step * 5))
    assert found == [10, 20]
    assert findings.skipped == {"broken packet": 1, "event without a usable time": 5}


def test_a_packet_that_unpacks_without_end_is_refused(written, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 2**20)
    with pytest.raises(LimitError, match="unpacks to over 1 MiB"):
        times(written(framed([pb.TracePacket(compressed_packets=zlib.compress(bytes(2**21)))])))


@pytest.mark.parametrize(
    "data",
    [
        b"\n",
        b"\n\nname,begin,end\n" + b"a,1,2\n" * 50,
        b'\n{"traceEvents": []}' + b" " * 200,
        b"\n\x04\x08\x01\x10\x02\x12\x02\x08\x01",  # how a pprof profile starts
        b"\n\x0e\x08\x01\x12\x05/host\x1a\x03\x08\x01\x10",  # and an XPlane one
    ],
)
def test_other_files_are_not_claimed(written, data):
    assert not PerfettoReader().detect(Input(written(data)))


@pytest.mark.parametrize("seed", range(40))
def test_any_cut_or_mutation_gives_a_result_or_our_own_error(written, tmp_path, seed):
    dice = random.Random(seed)
    data = bytearray(DEMO.read_bytes() if seed % 4 else deflated(load(DEMO)))
    for _ in range(dice.choice([1, 10, 100])):
        data[dice.randrange(len(data))] = dice.choice([0, 10, 127, 255, dice.randrange(256)])
    path = written(bytes(data[: dice.choice([None, dice.randrange(len(data))])]))
    with suppress(InputError):
        report = tracemerge.merge(
            [tracemerge.Source(path, format="vulkan")], tmp_path / "out.pftrace", jobs=1
        )
        assert report.sources[0].events < 1000
