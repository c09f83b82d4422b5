"""Logs on one timeline with other sources, as Perfetto's trace processor sees it."""

import re

from support.data import CORPUS, FIXTURES, needs_corpus
from support.logs import LOGS


def test_one_sample_puts_each_write_just_after_its_hip_line(merged):
    trace = merged(LOGS / "pair")
    slices = trace.slices()
    writes = [s for s in slices if s.name == "write" and s.args["arguments"].startswith('2, ":')]
    logged = [s for s in slices if s.category.startswith("hip") and s.category != "hip.failure"]
    paired = [s for s in logged if "returned" in s.args and "incomplete" not in s.args]
    stamps = sorted([s.ts for s in logged] + [s.end for s in paired])
    assert len(writes) == len(stamps) == 24
    assert all(0 <= write.ts - stamp <= 200_000 for write, stamp in zip(writes, stamps, strict=True))
    assert {s.path[0] for s in logged} == {writes[0].path[0]} and not trace.problems()


def test_without_the_sample_it_says_what_to_record(merged):
    hip, _ = merged(LOGS / "pair/hip.log", LOGS / "pair/strace.log.gz").report.sources
    assert hip.placement == "unaligned" and "sample-clocks" in hip.warnings[0]


def test_a_log_without_times_is_labelled_and_not_stretched(merged):
    trace = merged(LOGS / "zluda/saxpy", LOGS / "strace/ff")
    zluda, strace = trace.report.sources
    assert (zluda.placement, strace.placement) == ("order-only", "shared")
    assert "tracemerge record" in zluda.warnings[0]
    steps = trace.slices("category glob 'cuda.*'")
    assert all("order-only" in s.path[0] and "".join(s.path).count("order-only") == 1 for s in steps)
    assert max(s.end for s in steps) - steps[0].ts == 33_000
    assert [s.depth for s in steps if s.args.get("called_by") == "cublasCreate_v2"] == [1, 1]
    assert not trace.problems()


def test_orc_arrows_reach_the_trace(merged):
    trace = merged(LOGS / "orc/both_ts.log")
    assert [cause.path[1] != effect.path[1] for cause, effect in trace.arrows()] == [True] * 51
    assert not trace.problems()


def test_all_four_families_each_on_its_own_device(merged):
    trace = merged(FIXTURES / "all-families")
    assert {"zluda", "vulkan", "att", "xdna"} <= {source.format for source in trace.report.sources}
    slices = trace.slices()
    groups = [
        {s.path[0] for s in slices if is_its_work(s)}
        for is_its_work in (
            lambda s: s.category == "cuda.enqueue.kernel",
            lambda s: s.name.startswith("vksp_s"),
            lambda s: s.category == "wave",
            lambda s: s.name == "EXEC_NPU_CMD",
        )
    ]
    for group, device in zip(groups, ("zluda · GPU 0", "Vulkan device", "att · GPU 1", "NPU 0"), strict=True):
        assert group and all(device in name for name in group)
    assert slices[-1].ts - slices[0].ts < 300_000_000
    assert not trace.problems()


@needs_corpus
def test_strace_and_the_vulkan_layer_share_a_process(merged):
    slices = merged(CORPUS / "vulkan/run-a").slices("name in ('write', 'vkQueueSubmit')")
    events = [(s, re.search(r"submit_(begin|end)", s.args.get("arguments", s.name))) for s in slices]
    around = [(s.path, found[1] if found else s.name) for s, found in events if found or s.name != "write"]
    assert [what for _, what in around] == ["begin", "vkQueueSubmit", "end"] * 5
    assert len({path[:2] for path, _ in around}) == 1
