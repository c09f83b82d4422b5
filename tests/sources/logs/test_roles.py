"""What each reader of text says that its events are."""

import pytest

from support.data import FIXTURES
from support.logs import LOGS, read_log, read_text
from support.reading import read
from tracemerge.sources.telemetry import TelemetryReader
from tracemerge.timeline import Kind, SliceRole


def roles(found):
    return [(event.name, event.role) for event in found.events]


def test_hip_has_calls_syncs_and_messages():
    messages = (
        "hipMalloc ( 0x10, 4 )",
        "hipMalloc: Returned hipErrorOutOfMemory :",
        "hipDeviceSynchronize (  )",
        "hipDeviceSynchronize: Returned hipSuccess :",
        "Device is idle",
    )
    found = read_text(
        *(f":3:hip_a.cpp :5 : {n:010} us: [pid:41 tid:0x7f] {m}" for n, m in enumerate(messages))
    )
    assert roles(found) == [
        ("hipMalloc", SliceRole.CALL),
        ("hipMalloc: hipErrorOutOfMemory", SliceRole.DUPLICATE),
        ("hipDeviceSynchronize", SliceRole.SYNC),
        ("Device is idle", SliceRole.LOG),
    ]


def test_what_zluda_draws_on_a_stream_is_no_work():
    found = read_text(
        "[ZLUDA_TRACE] cuLaunchKernel(f: 0x10, hStream: 0x20) -> CUDA_SUCCESS",
        "[ZLUDA_TRACE] cuStreamSynchronize_ptsz(hStream: 0x20) -> CUDA_SUCCESS",
        "[ZLUDA_TRACE]     Saved module",
    )
    assert roles(found) == [
        ("kernel 0x10", SliceRole.ANNOTATION),
        ("cuLaunchKernel", SliceRole.CALL),
        ("cuStreamSynchronize_ptsz", SliceRole.SYNC),
        ("Saved module", SliceRole.LOG),
    ]


def test_strace_has_calls_and_an_exit():
    found = read_text(
        "41 1700000000.000200 close(3) = 0 <0.000010>", "41 1700000000.000300 +++ exited with 0 +++"
    )
    assert roles(found) == [("close", SliceRole.CALL), ("exited with 0", SliceRole.LOG)]


@pytest.mark.parametrize(
    ("path", "category", "role"),
    [("orc/both_ts.log", "orc.call", SliceRole.MESSAGE), ("job/train.log", "log", SliceRole.LOG)],
)
def test_remote_calls_and_log_lines(path, category, role):
    assert {event.role for event in read_log(LOGS / path).events if event.category == category} == {role}


def test_telemetry_states_no_work():
    found = read(TelemetryReader(), FIXTURES / "telemetry/gpu.csv")
    assert {event.role for event in found.events if event.kind == Kind.SLICE} == {SliceRole.STATE}
    assert found.recording.stated_roles <= {SliceRole.STATE, SliceRole.UNSTATED}
