"""Real recordings of the layer, against the program's own log of its submits and waits."""

import json
from bisect import bisect_right

import pytest

from support.data import CORPUS, FIXTURES, needs_corpus
from support.perfetto_traces import contents, deflated, framed, load, packets_of
from support.reading import read
from support.trace_processor import Trace
from tracemerge.sources import Input
from tracemerge.sources.vulkan import VulkanReader
from tracemerge.timeline import SliceRole

RUNS = FIXTURES / "vulkan"
SUSPENDED = RUNS / "suspended" / "vksp.pftrace.gz"
DEMO = FIXTURES / "demo" / "vulkan.pftrace"


def submits_in(truth):
    submits = {}
    for line in map(json.loads, truth.read_text().splitlines()):
        submits.setdefault(line["submit"], {})[line["ev"]] = line
    return [submit for number, submit in sorted(submits.items()) if number >= 0]


def rewritten(tmp_path, packets):
    path = tmp_path / "changed.pftrace"
    path.write_bytes(framed(packets))
    return path


def named(packets, name):
    """The positions of the events with an interned name."""
    iids = {
        (p.trusted_packet_sequence_id, e.iid)
        for p in packets
        for e in p.interned_data.event_names
        if e.name == name
    }
    return [
        at for at, p in enumerate(packets) if (p.trusted_packet_sequence_id, p.track_event.name_iid) in iids
    ]


@pytest.mark.parametrize(
    ("trace", "truth", "dispatches"),
    [
        (DEMO, DEMO.with_name("vulkan_truth.jsonl"), 7),
        (SUSPENDED, SUSPENDED.with_name("truth.jsonl"), 23),
        (RUNS / "untracked" / "vksp.pftrace.gz", RUNS / "untracked" / "truth.jsonl", 11),
        (RUNS / "api-dump-text" / "vksp.pftrace.gz", RUNS / "api-dump-text" / "truth.jsonl", 14),
    ],
)
def test_each_dispatch_is_on_its_device_within_its_submit_and_has_its_arrow(merged, trace, truth, dispatches):
    result, submits = merged(trace), submits_in(truth)
    arrows = {effect.args["dispatchId"]: (cause, effect) for cause, effect in result.arrows()}
    assert len(arrows) == len(result.arrows()) == len(result.slices("name glob 'vksp_s*'")) == dispatches
    for submit in submits:
        begun, returned, over = (
            submit[step]["boottime_ns"] for step in ("submit_begin", "submit_end", "wait_end")
        )
        for cause, dispatch in (arrows[n] for n in submit["submit_begin"]["dispatch_ids"] if n in arrows):
            assert cause.name == "vkQueueSubmit"
            assert begun <= cause.ts <= returned
            assert begun <= dispatch.ts <= dispatch.end <= over
            assert dispatch.path[0].startswith(f"Vulkan device {submit['submit_begin']['dev']}")
            assert dispatch.path[1] == "Queue 0"
    assert any("MONOTONIC" in warning for warning in result.report.sources[0].warnings) == (
        trace == SUSPENDED
    )
    assert not result.problems()


def test_names_keys_types_and_times_stay_as_the_extractor_needs_them(merged):
    expected = contents(Trace(DEMO))["slices"]
    assert contents(merged(DEMO))["slices"] == expected


def test_an_untracked_device_is_marked_with_its_missing_function(merged):
    result = merged(RUNS / "untracked" / "vksp.pftrace.gz")
    (mark,) = result.slices("name glob 'submissions not tracked*'")
    assert mark.path[0].startswith("Vulkan device 1 · submissions not tracked")
    assert mark.args["missing"] == "vkGetCalibratedTimestampsEXT"
    submits = result.slices("name = 'vkQueueSubmit'")
    assert len(submits) == 5
    assert mark.ts < submits[0].ts < submits[-1].ts < mark.end
    assert any("vkGetCalibratedTimestampsEXT" in warning for warning in result.report.sources[0].warnings)


def test_a_layer_that_labels_its_times_truly_is_not_corrected(tmp_path):
    packets = load(SUSPENDED)
    for packet in packets:
        if packet.timestamp_clock_id == 6 and packet.track_event.type in (1, 2):
            packet.timestamp += 7 * 10**9
    result = read(VulkanReader(), rewritten(tmp_path, packets))
    assert {event.clock.name for event in result.events} == {"boottime"}
    assert (len(result.links), result.findings.warnings) == (23, [])


def test_a_queue_whose_submits_cannot_be_counted_gets_no_arrows(tmp_path):
    packets = load(SUSPENDED)
    packets[named(packets, "vkQueueSubmit")[1]].track_event.name = "something else"
    result = read(VulkanReader(), rewritten(tmp_path, packets))
    assert {effect.track.parent.index for _, effect in result.links} == {1}
    assert len(result.links) == 14
    assert any("4 submits where the layer counted 5" in warning for warning in result.findings.warnings)


def test_addresses_that_recur_stand_for_new_devices_and_queues(tmp_path):
    first, second, later = load(DEMO), load(DEMO)[5:], 10**9
    for packet in second:
        packet.trusted_packet_sequence_id += 10
        packet.timestamp += later * (packet.timestamp_clock_id == 6)
        for clock in packet.clock_snapshot.clocks:
            clock.timestamp += later
    result = read(VulkanReader(), rewritten(tmp_path, first + second))
    assert len(result.links) == 14
    assert all(0 < effect.begin - cause.begin < later // 10 for cause, effect in result.links)
    assert {effect.track.parent.index for _, effect in result.links} == {0, 1, 2, 3}


def test_it_is_recognised_deep_in_a_compressed_system_trace_but_not_in_our_output(tmp_path, merged):
    filler = packets_of("\n".join(f'seq: 9 ts: {n} event{{INSTANT name: "{n**9}"}}' for n in range(3000)))
    path = tmp_path / "system"
    for packets, expected in ((filler + load(DEMO), True), (filler, False)):
        for pack in (framed, deflated):
            path.write_bytes(pack(packets))
            assert VulkanReader().detect(Input(path)) == expected
    once = merged(DEMO)
    expected, twice = contents(once), merged(once.path)
    assert twice.report.sources[0].format == "perfetto"
    assert contents(twice) == expected


@needs_corpus
def test_three_sources_on_three_clocks(merged):
    result = merged(CORPUS / "h200" / "mixed")
    (program,) = result.slices("name = 'run vulkan program' and category = 'user_annotation'")
    layer = result.slices("category = 'vksp'")
    assert program.ts < layer[0].ts < max(found.end for found in layer) < program.end
    kernels, blocks = (
        result.slices("name glob 'stencil_blocks*' and category = 'kernel'"),
        result.slices("name glob 'block *'"),
    )
    assert (len(kernels), len(blocks)) == (30, 1920)
    for block in blocks:
        kernel = kernels[bisect_right([kernel.ts for kernel in kernels], block.ts + 10**6) - 1]
        assert kernel.ts - 500 <= block.ts <= block.end <= kernel.end + 500


def test_dispatches_are_the_only_work_and_calls_are_calls():
    events = read(VulkanReader(), DEMO).events
    roles = {event.name: event.role for event in events}
    assert sum(event.role == SliceRole.COMPUTE for event in events) == 7
    assert (roles["vkQueueSubmit"], roles["vkCmdDispatch"]) == (SliceRole.CALL, SliceRole.CALL)
    assert roles["vkWaitSemaphores"] == SliceRole.SYNC
    assert roles["vkCreateShaderModule-compile"] == roles["GenerateTraces"] == SliceRole.UNSTATED


def test_dispatches_that_were_submitted_past_the_layer_are_lost():
    found = read(VulkanReader(), FIXTURES / "faults/drivers/vulkan-submit2/submit2.pftrace")
    (warning,) = found.findings.warnings
    assert "4 dispatches were recorded and none was timed" in warning and "vkQueueSubmit2" in warning
    assert found.findings.lost == 4
    (mark,) = found.named("first dispatch without a time")
    assert mark.begin == min(call.begin for call in found.named("vkCmdDispatch"))
