import json
import os
import pty
import subprocess
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from support.chrome import event, write_trace
from support.command import COMMAND, environment, error_line, run
from support.data import FIXTURES
from support.trace_processor import Trace
from tracemerge.cli.program import commands

DEMO = FIXTURES / "demo"


@pytest.fixture
def two_clocks(tmp_path):
    write_trace(tmp_path / "wall.json", [event("wall", 5, 1)], baseTimeNanoseconds=10**18)
    write_trace(tmp_path / "own.json", [event("own", 7, 1)])
    return tmp_path


def test_a_merge_reports_on_stderr_and_as_json(tmp_path):
    result = run("merge", DEMO, "-o", tmp_path / "out.pftrace", "--report", tmp_path / "r.json", "--strict")
    assert (result.returncode, result.stdout) == (0, "")
    assert "96 events  sampled ±" in result.stderr
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["version"], report["timeline"]) == (1, "boottime")
    wanted = {"path": "blocks.csv", "format": "table", "events": 96, "skipped": 0, "lost": 0, "warnings": []}
    assert wanted.items() <= report["sources"][2].items()


def test_strict_fails_on_an_unaligned_source_and_still_saves_the_report(two_clocks):
    result = run("merge", ".", "-o", "out.pftrace", "--strict", "--report", "r.json", "-q", cwd=two_clocks)
    assert "own.json: unaligned" in error_line(result)
    assert sorted(os.listdir(two_clocks)) == ["own.json", "r.json", "wall.json"]  # noqa: PTH208


def test_offsets_and_settings_by_input(two_clocks):
    settings = ["--set", "own.json:clock=boottime", "--set", "host=node", "--offset", f"own.json={10**18}ns"]
    result = run("merge", ".", "-o", "out.pftrace", "-q", *settings, cwd=two_clocks)
    assert (result.returncode, result.stderr) == (0, "")
    assert [s.ts - 10**18 for s in Trace(two_clocks / "out.pftrace").slices()] == [5000, 7000]


def test_standard_input(two_clocks):
    result = run("inspect", "-", "--json", input=(two_clocks / "own.json").read_text())
    assert json.loads(result.stdout)["sources"][0]["path"] == "stdin"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["gone.json", "-o", "o.pftrace"], 1, "gone.json: no such file or directory"),
        (["own.json", "-o", "no/o.pftrace"], 1, "the folder no does not exist"),
        (["own.json", "-o", "o.svg"], 2, "unknown output suffix"),
        (["own.json", "-o", "o.pftrace", "--offset", "onw.json=1ms"], 2, "did you mean 'own.json'?"),
        (["own.json", "-o", "o.pftrace", "--from", "soon"], 2, "'soon' is no duration"),
        (["own.json", "-o", "o.pftrace", "--memory", "lots"], 2, "'lots' is no size"),
        (["own.json", "-o", "o.pftrace", "--detail", "waves"], 2, "the chrome reader has no option 'detail'"),
    ],
)
def test_a_failure_is_one_line(two_clocks, arguments, status, message):
    assert message in error_line(run("merge", *arguments, cwd=two_clocks), status)


def test_inspect_says_what_to_do_and_writes_nothing(two_clocks):
    result = run("inspect", ".", cwd=two_clocks)
    assert "placement  unaligned" in result.stdout
    assert "name its `clock` in a manifest" in result.stdout
    assert len(list(two_clocks.iterdir())) == 2


def test_escape_codes_are_shown_as_text(tmp_path):
    codes = "\x1b]0;title\x07\x9b31m\u202e"
    write_trace(tmp_path / f"a{codes}.json", [event("a", 1, 1), event(codes, "never")], host_name=codes)
    (tmp_path / f"b{codes}.txt").touch()
    commands = [
        ["inspect", "."],
        ["merge", ".", "-o", f"o{codes}.pftrace"],
        ["inspect", f"gone{codes}"],
        ["inspect", ".", f"--{codes}"],
        ["open", "a", codes],
        ["sample-clocks", "--", codes],
    ]
    for command in commands:
        result = run(*command, cwd=tmp_path)
        shown = result.stdout + result.stderr
        assert "\\x1b]0;title\\x07" in shown
        assert not set(shown) & set("\x1b\x07\x9b\u202e")
    shown = run("inspect", ".", "--json", cwd=tmp_path).stdout
    assert (json.loads(shown)["sources"][0]["host"], shown.isascii()) == (codes, True)


@pytest.mark.parametrize(
    ("selection", "written"),
    [
        (
            ["--from", "30s", "--to", "30.01s"],
            "2 events (1 more filtered out), 60 s on the clock 'trace time';"
            " what reaches into the chosen 10 ms is kept whole",
        ),
        (["--from", "90s"], "1 event (2 more filtered out), 1 ms on the clock 'trace time'"),
        ([], "3 events, 100 s on the clock 'trace time'"),
    ],
)
def test_the_last_line_gives_the_span_that_was_written(tmp_path, selection, written):
    events = [
        event("wait", 0, 60_000_000, tid=3),
        event("short", 30_000_000, 1000),
        event("late", 10**8, 1000),
    ]
    result = run("merge", write_trace(tmp_path / "t.json", events), "-o", "o.json", *selection, cwd=tmp_path)
    assert result.stderr.splitlines()[-1] == f"wrote o.json: {written}"


def test_version_and_completion():
    assert run("--version").stdout == f"tracemerge {version('tracemerge')}\n"
    words = {
        "_TRACEMERGE_COMPLETE": "bash_complete",
        "COMP_WORDS": "tracemerge merge --ke",
        "COMP_CWORD": "2",
    }
    assert run(env=words).stdout.strip() == "plain,--keep-going"


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_on_a_terminal_unless_refused(two_clocks, no_color):
    ours, theirs = pty.openpty()
    subprocess.run(
        [*COMMAND, "inspect", two_clocks], stdout=theirs, env=environment(NO_COLOR=no_color), check=True
    )
    shown = os.read(ours, 2**16)
    os.close(ours), os.close(theirs)
    assert (b"\x1b[" in shown) == (not no_color)


def test_a_progress_bar_appears_on_a_terminal_once_the_work_is_long(two_clocks):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "merge", "-", "-o", two_clocks / "out.pftrace"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=theirs, env=environment(TERM="xterm")
    ) as merge:
        os.close(theirs)
        shown = b""
        while b"looking" not in shown:  # the merge waits for its input meanwhile
            shown += os.read(ours, 2**16)
        merge.communicate((two_clocks / "own.json").read_bytes())
    os.close(ours)
    assert merge.returncode == 0


def test_merge_can_hand_its_output_to_the_ui(two_clocks, monkeypatch):
    opened = []
    monkeypatch.setattr(
        "tracemerge.cli.commands.open_trace", lambda path, ui, **_: opened.append((Trace(path), ui))
    )
    arguments = [
        "merge",
        str(two_clocks),
        "-o",
        str(two_clocks / "o.pftrace"),
        "--open",
        "--ui",
        "http://ui.test",
    ]
    assert CliRunner().invoke(commands, arguments).exit_code == 0
    assert [(len(trace.slices()), ui) for trace, ui in opened] == [(2, "http://ui.test")]
