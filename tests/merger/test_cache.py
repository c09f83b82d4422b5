"""A source is read once, and an entry is used only while it is whole and true."""

import os
import pickle
import shutil
import subprocess
import tarfile
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

import tracemerge
from support.chrome import event, write_trace
from support.command import COMMAND, environment, error_line, run
from support.data import FIXTURES
from tracemerge import Selection, Source
from tracemerge.read import cache as caching
from tracemerge.read import scheduling
from tracemerge.sources.common import json_stream
from tracemerge.timeline.store import event_writer
from tracemerge.timeline.store.batch_file import BatchFile

EPOCH = 10**18


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def reads(monkeypatch):
    """The names of the sources that were really read."""
    names, read = [], caching.read_source
    monkeypatch.setattr(
        caching, "read_source", lambda job, *more: names.append(job.file.name) or read(job, *more)
    )
    return names


@pytest.fixture
def output_of(tmp_path):
    def merge(inputs, **settings):
        report = tracemerge.merge(inputs, tmp_path / "out.pftrace", **{"jobs": 1, **settings})
        return (tmp_path / "out.pftrace").read_bytes(), report

    return merge


def trace(path, name="first"):
    return write_trace(path, [event(name, 1, 2)], baseTimeNanoseconds=EPOCH)


def names_in(inputs, **settings):
    return tracemerge.batches(inputs, **settings).read_all()["name"].to_pylist()


@pytest.mark.parametrize(
    "name", ["all-families", "released/merge.toml", "ranks/step", "nsys/with_jax.*", "npu", "logs/job", "att"]
)
def test_every_kind_of_source_comes_back_as_it_was_read(output_of, cache, reads, name):
    fresh = output_of(FIXTURES / name)
    assert output_of(FIXTURES / name, cache=cache) == fresh
    assert len(reads) == len(fresh[1].sources) == len(list(cache.iterdir()))
    assert output_of(FIXTURES / name, cache=cache) == fresh
    assert len(reads) == len(fresh[1].sources)
    for path in cache.glob("*/events"):
        with path.open("r+b") as file:
            file.write(bytes(min(path.stat().st_size // 2, 600)))
    assert output_of(FIXTURES / name, cache=cache) == fresh


def test_workers_fill_the_cache_and_use_it(output_of, cache, monkeypatch):
    fresh = output_of(FIXTURES / "demo")
    monkeypatch.setattr(scheduling, "SECONDS_PER_WORKER", 1e-9)
    monkeypatch.setattr("tracemerge.sort.windows.WINDOW_BYTES", 2**40)
    assert output_of(FIXTURES / "demo", cache=cache, jobs=2) == fresh
    written = {path: path.stat().st_ctime_ns for path in cache.glob("*/description")}
    assert output_of(FIXTURES / "demo", cache=cache, jobs=2) == fresh
    assert {path: path.stat().st_ctime_ns for path in cache.glob("*/description")} == written != {}


def test_what_is_applied_after_reading_needs_no_second_read(tmp_path, cache, reads):
    tracemerge.inspect(trace(tmp_path / "a.json"), cache=cache)
    moved = Source(tmp_path / "a.json", offset="5us", label="mine", host="node1")
    assert tracemerge.batches(moved, cache=cache).read_all()["ts"].to_pylist() == [EPOCH + 6000]
    assert reads == ["a.json"]


@pytest.mark.parametrize("is_settled", [False, True])
def test_a_file_that_changed_but_kept_its_size_and_date(tmp_path, cache, monkeypatch, is_settled):
    path = trace(tmp_path / "a.json")
    before = path.stat()
    if is_settled:
        monkeypatch.setattr(caching, "_SETTLED_NS", 0)
    else:  # a file system whose times are too coarse to show the change
        monkeypatch.setattr(caching, "_status", lambda *_: (1, time.time_ns() // 10**12 * 10**12 + 10**12))
    assert names_in(path, cache=cache) == ["first"]
    time.sleep(0.02)
    os.utime(trace(path, "other"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert names_in(path, cache=cache) == ["other"]
    assert len(list(cache.iterdir())) == 1


def test_members_of_an_archive_are_known_by_their_content(tmp_path, cache, reads):
    for name, expected in (("first", 1), ("first", 1), ("other", 2)):
        with tarfile.open(tmp_path / "run.tar", "w") as archive:
            archive.add(trace(tmp_path / "a.json", name), "a.json")
        assert (names_in(tmp_path / "run.tar", cache=cache), len(reads)) == ([name], expected)


def test_other_options_and_other_code_are_read_afresh(tmp_path, cache, reads, monkeypatch):
    path = write_trace(tmp_path / "a.json", [event("a", 0, 4)])
    durations = [
        tracemerge.batches(Source(path, hz=hz), cache=cache).read_all()["dur"][0] for hz in (1e6, 2e6)
    ]
    assert [each.as_py() for each in durations] == [4000, 2000]
    monkeypatch.setattr(caching, "_code_digest", lambda _: b"a later release")
    tracemerge.inspect(Source(path, hz=1e6), cache=cache)
    assert len(reads) == 3


def test_a_file_that_the_reader_looks_for_by_itself(tmp_path, cache):
    timer = shutil.copy(FIXTURES / "npu/timer/record_timer_ts.json", tmp_path)
    unnamed = names_in(timer, cache=cache)
    shutil.copytree(
        FIXTURES / "npu/timer", tmp_path, dirs_exist_ok=True, ignore=lambda *_: ["record_timer_ts.json"]
    )
    assert names_in(timer, cache=cache) == names_in(timer) != unnamed


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_damaged_and_foreign_entries_are_read_afresh(tmp_path, cache, reads):
    tracemerge.inspect(trace(tmp_path / "b.json", "other"), cache=tmp_path / "elsewhere")
    (of_another_source,) = (tmp_path / "elsewhere").iterdir()
    path = trace(tmp_path / "a.json")
    tracemerge.inspect(path, cache=cache)
    (stored,) = cache.iterdir()

    def is_read_afresh():
        reads.clear()
        return (names_in(path, cache=cache), names_in(path, cache=cache), reads) == (
            ["first"],
            ["first"],
            ["a.json"],
        )

    for file in list(stored.iterdir()):
        whole = file.read_bytes()
        cut = [whole[:size] for size in {0, len(whole) // 2, len(whole) - 1}]
        flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 997)]
        for content in (*cut, *flipped, whole + b"more", pickle.dumps(Runs(str(tmp_path / "ran")))):
            file.write_bytes(content)
            assert is_read_afresh()
        file.unlink()
        assert is_read_afresh()
    shutil.copy(of_another_source / "events", stored)
    assert is_read_afresh()
    shutil.copytree(of_another_source, stored, dirs_exist_ok=True)
    assert is_read_afresh()
    shutil.rmtree(stored)
    stored.write_text("no folder")
    assert is_read_afresh()
    assert not (tmp_path / "ran").exists()


def test_another_users_entry_is_not_trusted(tmp_path, cache, reads, monkeypatch):
    tracemerge.inspect(trace(tmp_path / "a.json"), cache=cache)
    monkeypatch.setattr(caching, "_user_id", lambda: os.getuid() + 1)
    assert (names_in(tmp_path / "a.json", cache=cache), len(reads)) == (["first"], 2)


@pytest.mark.parametrize("can_link", [True, False])
def test_an_entry_that_is_removed_during_the_merge(tmp_path, cache, reads, monkeypatch, can_link):
    if not can_link:
        monkeypatch.setattr(os, "link", Mock(side_effect=OSError("another file system")))
    tracemerge.inspect(path := trace(tmp_path / "a.json"), cache=cache)
    batches = tracemerge.batches(path, cache=cache)
    assert batches.report.sources[0].events == 1
    shutil.rmtree(cache)
    assert (batches.read_all()["name"].to_pylist(), reads) == (["first"], ["a.json"])


def test_merges_share_a_folder(tmp_path, cache, output_of):
    commands = [[*COMMAND, "merge", FIXTURES / "demo", "-qo", tmp_path / f"{n}.pftrace"] for n in range(3)]
    running = [
        subprocess.Popen(command, env=environment(TRACEMERGE_CACHE=str(cache))) for command in commands
    ]
    assert [process.wait() for process in running] == [0, 0, 0]
    fresh, report = output_of(FIXTURES / "demo")
    assert {(tmp_path / f"{n}.pftrace").read_bytes() for n in range(3)} == {fresh}
    assert len(list(cache.iterdir())) == len(report.sources)


def test_the_least_recently_used_entries_go_and_other_files_stay(tmp_path, cache, reads):
    a, b, c = (trace(tmp_path / f"{name}.json") for name in "abc")
    tracemerge.inspect(a, cache=cache)
    size = 2.5 * sum(file.stat().st_size for file in cache.glob("*/*"))
    (cache / "notes.txt").write_bytes(bytes(10**5))
    abandoned = cache / f"{'0' * 64}.x1.tracemerge-cache"
    abandoned.mkdir()
    os.utime(abandoned, (0, 0))
    for path in (b, a, c, a, c, b):
        time.sleep(0.02)
        tracemerge.inspect(path, cache=cache, cache_size=int(size))
    assert reads == ["a.json", "b.json", "c.json", "b.json"]
    assert sorted(path.suffix for path in cache.iterdir()) == [
        ".tracemerge-cache",
        ".tracemerge-cache",
        ".txt",
    ]


def test_a_recording_that_cannot_be_kept_is_still_merged(tmp_path, cache):
    report = tracemerge.inspect(trace(tmp_path / "a.json"), cache=cache, cache_size="1KB")
    assert report.sources[0].events == 1 and "larger than --cache-size" in report.sources[0].warnings[0]
    assert not list(cache.iterdir())


def test_a_cache_among_the_inputs_is_no_input(tmp_path, cache):
    trace(tmp_path / "a.json")
    assert [tracemerge.inspect(tmp_path, cache=cache).ignored for _ in range(2)] == [[], []]


def test_bad_settings(tmp_path):
    path = trace(tmp_path / "a.json")
    assert f"cannot use {path} as the cache" in error_line(run("inspect", path, "--cache", path))
    assert "--cache-size needs --cache" in error_line(run("inspect", path, "--cache-size", "1GB"), 2)


@pytest.mark.parametrize(
    ("selection", "numbers"),
    [
        (Selection(start="1000us", end="1095us"), range(100, 110)),
        (Selection(rank=[1]), []),
    ],
)
def test_a_selection_loads_only_the_batches_that_it_needs(tmp_path, cache, monkeypatch, selection, numbers):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(event_writer, "BATCH_ROWS", 40)
    rows = [event(str(n), 10 * n, 5) for n in range(1000)]
    rows += [event("", 10 * n + 1, ph="sf"[n % 2], id=n // 2, bp="e") for n in range(1000)]
    path = [
        write_trace(tmp_path / f"{rank}.json", own, baseTimeNanoseconds=EPOCH, distributedInfo={"rank": rank})
        for rank, own in enumerate([rows, [event("last", 20_000, 1)]])
    ]
    loaded, load = set(), BatchFile.read

    def spy(file, position):
        if Path(file.name).name in ("events", "links"):
            loaded.add((file.name, position))
        return load(file, position)

    monkeypatch.setattr(BatchFile, "read", spy)
    for _ in range(2):
        tracemerge.merge(path, tmp_path / "all.pftrace", cache=cache)
    total = len(loaded)
    loaded.clear()
    report = tracemerge.merge(path, tmp_path / "some.pftrace", cache=cache, select=selection)
    assert (report.sources[0].filtered, report.sources[0].arrows) == (1000 - len(numbers), len(numbers) // 2)
    assert len(loaded) < total / 5
    assert names_in(path, cache=cache, select=selection) == (list(map(str, numbers)) or ["last"])
