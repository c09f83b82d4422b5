import pytest

from support.logs import LOGS, names, on, read_log, read_text
from tracemerge.timeline import Kind, Pointer, Process


def line(time, message, thread=1):
    return f":3:hip_module.cpp           :669 : {time:010} us: [pid:41    tid:0x7f{thread}] {message}"


def spans(found):
    return [(e.name, e.kind, e.begin // 1000, e.end // 1000) for e in found.events if e.category == "hip"]


@pytest.mark.parametrize(
    ("header", "nanoseconds", "home", "track"),
    [
        (":3:hip_a.cpp   :5   : 000000010{}: 41 : [7f10] ", 100, Process(41), "HIP thread 0x7f10"),
        (":3:hip_a.cpp   :5   : 000000010{} us: 41   : [7f10] ", 1000, Process(41), "HIP thread 0x7f10"),
        (":3:hip_a.cpp   :5   : 000000010{} us: 41: [tid:0x7f10] ", 1000, Process(41), "HIP thread 0x7f10"),
        (
            ":3:hip_a.cpp   :5   : 000000010{} us: [pid:41  tid:0x7f10] ",
            1000,
            Process(41),
            "HIP thread 0x7f10",
        ),
        (
            ":3:hip_a.cpp   :5   : 000000010{}d us: [pid:41 tid: 7f10] ",
            1000,
            Process(41),
            "HIP thread 0x7f10",
        ),
        (
            ":3:hip_a.cpp   :5   : 000000010{} us: [pid:41 tid: 0x7f10] ",
            1000,
            Process(41),
            "HIP thread 0x7f10",
        ),
        (
            ":3:hip_a.cpp   :5   : 000000010{} us: [pid:41 tid: 04a1f] ",
            1000,
            Process(41),
            "HIP thread 0x04a1f",
        ),
        (":3:            :0   : 000000010{}d us:  ", 1000, None, "HIP calls, all threads"),
        ("3:hip_a.cpp    :5   : 000000010{} us:  ", 1000, None, "HIP calls, all threads"),
        ("[rank0]: :3:hip_a.cpp :5 : 000000010{} us: ", 1000, None, "HIP calls, all threads"),
    ],
)
def test_every_header_form(header, nanoseconds, home, track):
    entry, leave = "\x1b[32m hipSetDevice ( 2 ) \x1b[0m", "hipSetDevice: Returned hipSuccess : "
    (call,) = read_text(header.format(0) + entry, header.format(7) + leave).events
    assert (call.begin, call.end, call.clock.name) == (100 * nanoseconds, 107 * nanoseconds, "monotonic")
    assert (call.track.name, call.args["device"], call.args["returned"]) == (track, 2, "hipSuccess")
    assert home in (None, call.track.parent)


def test_windows_is_not_on_the_monotonic_clock():
    (event,) = read_text(
        r":3:C:\build\hip_a.cpp:47  : 0605413869 us: 41: [tid:0x92] Direct Dispatch: 0"
    ).events
    assert (event.clock.name, event.args["source"]) == ("performance counter", "hip_a.cpp:47")


def test_a_log_from_before_there_were_times_is_order_only():
    (call,) = read_text(
        ":3:hip_a.cpp:5: hipInit ( 0 )", ":3:hip_a.cpp:9: hipInit: Returned hipSuccess"
    ).events
    assert (call.clock.order_only, call.begin, call.end) == (True, 1, 3)


def test_calls_pair_by_thread_and_name():
    found = read_text(
        line(10, "hipInit: Returned hipSuccess : "),
        line(20, "hipMemcpy ( 0x1, 0x2, 4, hipMemcpyDeviceToHost )"),
        line(21, "hipMemcpy ( 0x3, 0x4, 8, hipMemcpyDeviceToHost )", thread=2),
        line(22, "ihipMemcpy: Returned hipSuccess : "),
        line(30, "hipMemcpy: Returned hipSuccess : : duration: 10 us"),
        line(31, "hipMemcpy: Returned hipSuccess : : duration: 10d us", thread=2),
        line(40, "hipCtxSynchronize (  )"),
        line(60, "hipMalloc: Returned hipSuccess : 0x7e00: duration: 15 us"),
        line(70, "hipGetLastError (  )"),
        line(80, "hipStreamSynchronize ( stream:<null> )", thread=2),
    )
    assert spans(found) == [
        ("hipInit", Kind.INSTANT, 10, 10),
        ("hipMemcpy", Kind.SLICE, 20, 30),
        ("hipMemcpy", Kind.SLICE, 21, 31),
        ("ihipMemcpy", Kind.INSTANT, 22, 22),
        ("hipCtxSynchronize", Kind.INSTANT, 40, 40),
        ("hipMalloc", Kind.SLICE, 45, 60),
        ("hipGetLastError", Kind.INSTANT, 70, 70),
        ("hipStreamSynchronize", Kind.UNFINISHED, 80, 80),
    ]
    assert found.named("hipMalloc")[0].args["outputs"] == "0x7e00"


def test_a_launch_is_named_by_its_own_thread():
    found = read_text(
        line(10, "hipLaunchKernel ( 0x0x60, {43,1,1}, {256,1,1}, 0x70, 0, stream:0x55 )"),
        line(11, "hipLaunchKernel ( 0x61, {1,1,1}, {1,1,1}, 0x70, 0, char array:<null> )", thread=2),
        line(12, "ShaderName : _Z3addiiPi"),
        line(13, "ShaderName : void fill<float>(float*, int)", thread=2),
        line(14, "hipLaunchKernel: Returned hipSuccess : "),
        line(15, "hipLaunchKernel: Returned hipSuccess : ", thread=2),
        line(16, "ShaderName : __amd_rocclr_copyBuffer"),
    )
    first, second = (launch.args for launch in found.named("hipLaunchKernel"))
    assert (first["kernel_name"], first["mangled_name"]) == ("add(int, int, int*)", "_Z3addiiPi")
    assert (first["function"], first["grid"], type(first["stream"])) == (0x60, [43, 1, 1], Pointer)
    assert (second["kernel_name"], second["stream"]) == ("void fill<float>(float*, int)", 0)
    kernels = [event for event in found.events if event.category == "hip.enqueue"]
    assert [(k.kind, k.track.parent) for k in kernels] == [(Kind.INSTANT, Process(41))] * 3


def test_a_graph_names_each_of_its_kernels_within_its_launch():
    found = read_text(
        line(10, "hipGraphLaunch ( 0x5000, stream:0x6000 )"),
        line(11, "Graph ShaderName : _Z5scalePf, device id : 0"),
        line(12, "Graph ShaderName : void fill<float>(float*, int), device id : 0"),
        line(13, "hipGraphLaunch: Returned hipSuccess : "),
    )
    launch, scale, fill = found.events
    assert (scale.name, scale.args["mangled_name"]) == ("scale(float*)", "_Z5scalePf")
    assert (fill.args["kernel_name"], fill.category) == ("void fill<float>(float*, int)", "hip.enqueue")
    assert (fill.track, "kernel_name" in launch.args) == (launch.track, False)


def test_old_releases_print_the_pid_on_calls_only():
    found = read_text(
        ":3:hip_module.cpp :490 : 0000000010 us: 41: [7fb3] hipLaunchKernel ( 0x1 )",
        ":3:rocvirtual.cpp :2677: 0000000011 us: [7fb3]!\tShaderName : fill",
        ":3:rocdevice.cpp  :2573: 0000000012 us: No HW event",
        ":2:rocdevice.cpp  :12: a line with no time",
        ":3:hip_module.cpp :495 : 0000000013 us: 41: [7fb3] hipLaunchKernel: Returned hipSuccess : ",
    )
    assert found.events[0].args["kernel_name"] == "fill"
    assert {event.track.parent for event in found.events} == {Process(41)}
    assert (found.events[3].begin, found.events[3].args["timing"]) == (12_000, "bounded")


def test_polling_is_no_failure():
    found = read_text(
        line(1, "hipEventQuery: Returned hipErrorNotReady : "),
        line(2, "hipMalloc: Returned hipErrorOutOfMemory : "),
    )
    assert names(on(found, "HIP failures")) == ["hipMalloc: hipErrorOutOfMemory"]


def test_without_ids_the_threads_share_a_track_and_the_report_says_so():
    found = read_log(LOGS / "hip/6.3.3.log")
    calls = on(found, "HIP calls, all threads")
    assert (len(calls), sum(call.end - call.begin for call in calls)) == (11, 119_000)
    assert any("AMD_LOG_LEVEL=5" in note for note in found.findings.notes)


def test_without_ids_overlapping_calls_of_one_name_get_no_length():
    said = {10: " ( 1 )", 20: " ( 2 )", 22: ": Returned hipSuccess : ", 66_000: ": Returned hipSuccess : "}
    said |= {70_000: " ( 3 )", 70_002: ": Returned hipSuccess : "}
    found = read_text(*(f":3:hip_a.cpp :5 : {time:010}d us:  hipFree{rest}" for time, rest in said.items()))
    assert [span[1:] for span in spans(found)] == [
        (Kind.INSTANT, 10, 10),
        (Kind.INSTANT, 20, 20),
        (Kind.SLICE, 70_000, 70_002),
    ]
    assert ["incomplete" in event.args for event in found.events] == [True, True, False]


def test_own_times_win_over_a_prefix_which_bounds_the_clocks():
    found = read_log(LOGS / "hip/6.0.2_ts.log")
    clocks = {(event.category.partition(".")[0], event.clock.name) for event in found.events}
    assert clocks == {("hip", "monotonic"), ("log", "realtime")}
    (bounds,) = found.recording.evidence
    true_offset = 1798172071314716_000
    assert 3_487_000 <= (bounds.other_ticks - bounds.ticks).min() - true_offset <= 3_489_000


def test_a_torn_line_is_counted():
    found = read_text(line(1, "hipInit ( 0 )"), "0 us: hipInit: Returned hipSuccess : ")
    assert found.findings.first_skipped == {"broken line": "line 2"}
