"""Why a kernel is slow: its waves' time by part, by instruction and by source line."""

import json
import shutil
from collections import Counter

import pytest

import tracemerge
from support import att
from support.data import CORPUS, FIXTURES, needs_corpus
from support.summaries import rows
from tracemerge.cli.summary_text import screen

PARTS = ("issue_cycles", "stall_cycles", "idle_cycles")


@pytest.mark.parametrize("suffix", ["", ".pftrace", ".parquet"])
def test_parts_lines_and_waits_are_those_of_the_simulated_waves(tmp_path, suffix):
    trace = FIXTURES / "att"
    if suffix:
        tracemerge.merge(trace, trace := tmp_path / f"merged{suffix}", jobs=1)
    issue, stall, idle = Counter(), Counter(), Counter()
    for (*_, number), (_, latency, stalled, idled) in zip(att.PROGRAM, att.statistics(), strict=True):
        for totals, cycles in ((issue, latency - stalled), (stall, stalled), (idle, idled)):
            totals[f"saxpy.hip:{number}"] += cycles

    summary = tracemerge.summary(trace, jobs=1)

    assert rows(summary, "waves", "kernel", "count", "instructions", *PARTS) == [
        ("saxpy", 16, 160, issue.total(), stall.total(), idle.total())
    ]
    assert rows(summary, "lines", "source", "total_cycles", *PARTS) == [
        (line, total, issue[line], stall[line], idle[line])
        for line, total in (issue + stall + idle).most_common()
    ]
    waits = {address: loads for address, loads in rows(summary, "stalls", "address", "waits_for") if loads}
    assert waits == {0x160C: [0x1600], 0x1620: [0x1610, 0x1618]}


def test_the_parts_need_no_instructions():
    summary = tracemerge.summary(tracemerge.Source(FIXTURES / "att", detail="waves"), jobs=1)
    assert rows(summary, "waves", "stall_cycles") == [(sum(row[2] for row in att.statistics()),)]


FIRST, SECOND = "0x1610 global_load_dword", "0x1618 global_load_dword"


@pytest.mark.parametrize(
    ("waitcnt", "expected"),
    [
        ([[6, [[4, 0]]], [6, [[5, 0]]]], [FIRST, SECOND]),
        # A wait on two counters has two rows each time.
        ([[6, [[4, 0]]], [6, [[5, 0]]], [6, [[5, 0]]], [6, []]], [f"{FIRST}, {SECOND}", SECOND]),
        ([[6, [[4, 0], [5, 0], [5, 0]]]], [f"{FIRST}, {SECOND}"] * 2),
        ([[6, [[999, 0], []]], [77, [[4, 0]]]], [None, None]),
        (None, [None, None]),
        ("broken", [None, None]),
    ],
)
def test_a_wait_in_a_loop_says_what_each_execution_waited_for(tmp_path, merged, waitcnt, expected):
    folder = shutil.copytree(FIXTURES / "att" / att.FOLDER, tmp_path / att.FOLDER)
    for position, path in enumerate(sorted(folder.glob("se*_wv*.json"))):
        document = json.loads(path.read_text())
        wave = document["wave"]
        keys = [] if position else [4, 6, 5, 6]
        wave["instructions"] = [[wave["begin"] + 8 * at, 9, 0, 4, key] for at, key in enumerate(keys)]
        wave["waitcnt"] = waitcnt
        path.write_text(json.dumps(document))

    waits = merged(folder, jobs=1).slices("name glob 's_waitcnt*'")

    assert [wait.args.get("waits_for") for wait in waits] == expected


@needs_corpus
def test_a_real_kernel_whose_hotspot_is_idle():
    summary = tracemerge.summary(CORPUS / "att/gfx950_wave_32se", jobs=1)

    assert rows(summary, "waves", *PARTS) == [(69288 - 53320, 53320, 17412)]
    (first, _), second = rows(summary, "stalls", "address", "waits_for")[:2]
    assert (first, second) == (0x1700, (0x1904, [0x17D8, 0x1800, 0x1838, 0x1850, 0x187C, 0x1898]))
    lines = [" ".join(line.split()) for line in screen(summary, 120).splitlines()]
    assert "16 86,700 18% 61% 20% gemm_prefetch" in lines
    assert "14,836 17% 2% 97% 16 0x1700 v_and_b32_e32 v8, 0x3ff, v0" in lines
