"""A file that is not read has a reason, and one that should have been read is a fault."""

import glob
import gzip
import os
import sqlite3
from contextlib import closing

import pytest

import tracemerge
from support.chrome import event, write_trace
from support.command import run
from tracemerge import InputError, StrictError
from tracemerge.inputs.globs import expand_glob

CUT = b'{"schemaVersion": 1, "deviceProperties": [{"id":0,'


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "run" / "node0").mkdir(parents=True)
    for name in ("rank0.json", "alpha_17.1700.pt.trace.json"):
        write_trace(folder / name, [event("step", 1_772_359_200_000_000, 1)])
    return folder


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("rank1.json", b"", "is empty"),
        ("rank1.json", b'{"sche', "ends too early"),
        ("rank1.json", bytes(4096), "zero bytes"),
        ("rank10.json.gz", gzip.compress(CUT, mtime=0)[:11], "cut or damaged"),
        ("rank1.json", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("beta_9.1701.pt.trace.json", b"", "is empty"),
        ("rank1.json", None, "is a link to gone"),
    ],
)
@pytest.mark.parametrize("given", ["", "*"], ids=["folder", "glob"])
def test_a_rank_that_was_never_written_is_a_fault(folder, name, content, reason, given):
    (folder / name).symlink_to("gone") if content is None else (folder / name).write_bytes(content)
    report = tracemerge.inspect(folder / given)
    (warning,) = report.warnings
    assert report.ignored == [str(folder / name)]
    assert name in warning and reason in warning and reason in report.ignored_reasons[str(folder / name)]
    with pytest.raises(StrictError, match=reason):
        tracemerge.merge(folder / given, folder.parent / "o.pftrace", strict=True)


def test_a_trace_that_ends_before_its_events_is_a_fault_under_any_name(folder):
    (folder / "any name").write_bytes(CUT)
    with pytest.raises(StrictError, match="any name"):
        tracemerge.merge(folder, folder / "o.pftrace", strict=True)


def test_a_link_to_a_missing_node_is_a_fault(folder):
    (folder.parent / "node1").symlink_to("gone")
    with pytest.raises(StrictError, match="node1: is a link"):
        tracemerge.merge(folder.parent, folder / "o.pftrace", strict=True)


def test_unrelated_files_pass_and_each_has_its_reason(folder):
    files = {
        "README.md": (b"A slow run\n", "text with no line of a known log"),
        "DONE": (b"", "is empty"),
        "rank1.err": (b"", "is empty"),
        "config.json": (b'{"schemaVersion": 1}', "JSON without trace events"),
        "old.zip": (b"PK\x03\x04", "name it to read it"),
        "rank9.json": (b"", "is empty"),  # made for the output
    }
    for name, (content, _) in files.items():
        (folder / name).write_bytes(content)
    os.mkfifo(folder / "pipe")
    report = tracemerge.merge(folder, folder / "rank9.json", strict=True, report=folder / "report.json")
    assert (report.warnings, len(report.ignored)) == ([], len(files) + 1)
    for name, (_, reason) in files.items():
        assert reason in report.ignored_reasons[str(folder / name)]
    again = tracemerge.inspect(folder).ignored_reasons
    assert "trace that tracemerge wrote" in again[str(folder / "rank9.json")]
    assert "report that tracemerge wrote" in again[str(folder / "report.json")]


def test_setting_its_format_has_a_file_in_a_folder_read(folder):
    lines = [
        "banner",
        "2026-03-01 10:00:01,000 INFO step 0",
        "2026-03-01 10:00:02,000 INFO step 1",
        "goodbye",
    ]
    (folder / "app.log").write_text("\n".join(lines) + "\n")
    batches = tracemerge.batches(folder, overrides={"app.log": {"format": "log", "timezone": "UTC"}})
    rows = [row for batch in batches for row in batch.to_pylist() if row["source"] == "app.log"]
    assert [row["ts"] for row in rows if "step" in row["name"]] == [
        1_772_359_201 * 10**9,
        1_772_359_202 * 10**9,
    ]


def rocprof_v1_database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute('CREATE TABLE A ("Index" INTEGER, "KernelName" TEXT, "BeginNs" INTEGER)')
        return database.serialize()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("frame.gfxr", b"GFXR\0\0\0\0", "`gfxrecon-convert FILE`"),
        ("kernel.ncu-rep", b"NVR\0\0\0\0\0", "Nsight Compute"),
        ("game.tracy", b"tr\xfdP\0\1", "`tracy-csvexport"),
        ("results.db", rocprof_v1_database(), "rocprof v1"),
        ("perf.data", b"PERFILE2h\0\0\0", "Linux perf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_profilers_recording_is_named(folder, name, content, words):
    (folder / name).write_bytes(content)
    assert words in tracemerge.inspect(folder).ignored_reasons[str(folder / name)]
    with pytest.raises(InputError, match=words):
        tracemerge.inspect(folder / name)


def test_the_summary_gives_the_reasons(folder):
    (folder / "z.gfxr").write_bytes(b"GFXR\0\0\0\0")
    (folder / "a").touch()
    lines = run("merge", ".", "-o", "o.pftrace", cwd=folder).stderr.splitlines()
    assert "gfxrecon-convert" in lines[-3]
    assert lines[-2] == "ignored: a: is empty"


@pytest.mark.parametrize("pattern", ["**/rank*.json", "**", "**/**/rank*.json", ""])
def test_links_in_circles_are_followed_once(folder, pattern):
    (folder / "alpha_17.1700.pt.trace.json").unlink()
    for n in range(12):
        (other := folder.parent / f"other{n}").mkdir()
        (other / "up").symlink_to("..")
        for m in range(12):
            (other / f"to{m}").symlink_to(f"../other{m}")
    assert [source.label for source in tracemerge.inspect(folder.parent / pattern).sources] == ["rank0.json"]


@pytest.mark.parametrize(
    "pattern", ["**", "**/", "**/*.json", "run/**", "*/**/r*", "**/node0/**/*.json", "r**n/*"]
)
def test_without_links_a_glob_matches_what_the_standard_one_does(folder, tmp_path, pattern):
    for name in ("[x]", ".hidden"):
        (folder / name).mkdir()
        (folder / name / "r.json").touch()
    expected = sorted(set(glob.glob(pattern, root_dir=tmp_path, recursive=True)))  # noqa: PTH207
    assert expand_glob(pattern, tmp_path) == expected != []
