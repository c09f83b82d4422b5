"""What the docs of the last release (f19f1bf) show is still there. Anything else may change."""

import inspect
import json
import signal
import subprocess
import sys
from pkgutil import resolve_name
from typing import Unpack, get_args, get_origin

import pyarrow.parquet as pq
import pytest

import tracemerge
from support.data import FIXTURES
from tracemerge.cli.program import commands
from tracemerge.exporters.registry import exporters
from tracemerge.sources.registry import readers

MANIFEST = FIXTURES / "released/merge.toml"
COMMAND = [sys.executable, "-m", "tracemerge"]

NAMES = {
    "tracemerge": """merge inspect summary batches open_trace sample_clocks sampling_clocks Manifest Source
        ClockSpec Sync Match Events Selection Report SourceReport Summary TracemergeError InputError
        UsageError StrictError""",
    "tracemerge:Report": "to_table to_dict to_json",
    "tracemerge.timeline": """BOOTTIME MONOTONIC MONOTONIC_RAW REALTIME Clock Coded Recorder Process Thread
        Device Group Track Counter Kind Role""",
    "tracemerge.timeline:Coded": "from_integers from_list map",
    "tracemerge.timeline:Recorder": """slice instant counter event columns link samples bounds hints keyed
        identify steps frames device_work focus skip tally loss lose damage cut map map_on_threads spill""",
    "tracemerge.sources": "Input Option",
    "tracemerge.sources:Input": "text_head open_text error",
    "tracemerge.sources.gpu": "Correlation GpuActivity Recorded queue_track stream_track",
    "tracemerge.sources.gpu:GpuActivity": "calls kernels work ranges finish",
    "tracemerge.exporters.flat": "flat_batches",
    "tracemerge.record": "Poller Run Setup",
    "tracemerge.record:Run": "find",
}

READING = (
    "select overrides infer keep_going jobs memory temp_dir scheduler cache cache_size executor progress"
)
KEYWORDS = {
    "tracemerge:merge": f"inputs output report strict split force overview {READING}",
    "tracemerge:inspect": f"inputs report force {READING}",
    "tracemerge:summary": f"inputs report force {READING}",
    "tracemerge:batches": f"inputs {READING}",
    "tracemerge:sample_clocks": "path force",
    "tracemerge:sampling_clocks": "path force",
    "tracemerge:Selection": "start end step around clip rank name only exclude min_duration fit args",
    "tracemerge:Manifest": "sources clocks syncs matches",
    # These are also the keys of a manifest's tables.
    "tracemerge:Source": "path format label host clock offset",
    "tracemerge:ClockSpec": "hz bits wander_ppm",
    "tracemerge:Sync": "clock reference samples path ticks before after host reference_host",
    "tracemerge:Match": "outer inner cause effect",
    "tracemerge:Events": "source name category track key",
    "tracemerge.timeline:Clock": "hz advice follows",
    "tracemerge.timeline:Device": "bus_id",
    "tracemerge.timeline:Recorder.skip": "place",
    "tracemerge.record:Setup": "variables wrapper pollers around manifest conflicts",
}

READING_FLAGS = """--report --force --offset --set --detail --no-infer --keep-going --jobs --memory --temp-dir
    --cache --cache-size --scheduler -q"""
SELECTING_FLAGS = """--from --to --step --around --clip --rank --name --only --exclude --min-duration --fit
    --no-args"""
FLAGS = {
    "merge": f"-o --strict --open --ui --no-overview --split --part-size {READING_FLAGS} {SELECTING_FLAGS}",
    "summary": f"--json {READING_FLAGS} {SELECTING_FLAGS}",
    "inspect": f"--json --all {READING_FLAGS}",
    "record": "-o --with --delay --duration --no-merge --open --ui --dry-run -q",
    "open": "--ui --port --no-browser --timeout",
    "sample-clocks": "-o --interval --force",
    "formats": "",
}

LOG_OPTIONS = "timezone date encoding prefix"
READER_OPTIONS = {
    **dict.fromkeys(["clock-samples", "hrx-profile", "nsys", "perfetto", "vulkan", "vulkan-api-dump"], ""),
    **dict.fromkeys(["hip", "orc", "strace", "zluda"], LOG_OPTIONS),
    "att": "detail hz dispatch",
    "chrome": "hz",
    "log": f"{LOG_OPTIONS} time_format",
    "program": "command rank encoding timezone",
    "rocprofv3": "encoding",
    "table": """begin end duration value unit name category track device pid tid timezone date date_order
        decimal encoding""",
    "telemetry": "timezone date visible_devices fields",
    "xdna": "schema device",
    "xplane": "",
    "xrt-timer": "hz device",
}

REPORT_KEYS = """version timeline shift_ns start_ns end_ns outputs ignored ignored_reasons unreadable
    not_exported warnings clocks window_ns written_ns left_out_to_fit sources"""
SOURCE_KEYS = """path label format host rank events arrows start_ns end_ns clocks devices placement error_ns
    typical_error_ns large_errors moved_ns skipped skipped_by_reason lost damaged effects_before_cause
    filtered steps categories tracks tallies warnings notes"""
EVENT_COLUMNS = """kind ts dur name category value source host rank root track track_id pid tid args
    arrows_out arrows_in collective last_rank wait_ns"""
SUMMARY_COLUMNS = {
    "collectives": "id ts dur_ns kind step members last_rank last_input wait_ns max_wait_ns",
    "ranks": "rank host collectives times_last caused_wait_ns wait_ns steps mean_step_ns",
    "steps": "step rank input name ts dur_ns wait_ns caused_wait_ns",
    "devices": "device rank ts span_ns compute_ns communication_ns wait_ns copy_ns busy_ns idle_ns",
    "kernels": "name kind count total_ns min_ns max_ns",
    "stalls": "instruction source kernel code_object address count stall_cycles duration_cycles idle_cycles",
}


def missing(documented, present):
    return set(documented.split()) - set(present)


@pytest.mark.parametrize("owner", NAMES)
def test_names(owner):
    found = resolve_name(owner)
    assert not missing(NAMES[owner], getattr(found, "__all__", dir(found)))


@pytest.mark.parametrize("function", KEYWORDS)
def test_keywords(function):
    parameters = inspect.signature(resolve_name(function)).parameters
    unpacked = [get_args(p.annotation)[0] for p in parameters.values() if get_origin(p.annotation) is Unpack]
    keywords = [*parameters, *(key for typed_dict in unpacked for key in typed_dict.__annotations__)]
    assert not missing(KEYWORDS[function], keywords)


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    options = commands.commands[command].params
    assert not missing(FLAGS[command], (flag for each in options for flag in each.opts + each.secondary_opts))


@pytest.mark.parametrize("reader", READER_OPTIONS)
def test_reader_options(reader):
    assert not missing(READER_OPTIONS[reader], getattr(readers().by_name[reader], "options", {}))


def test_output_suffixes():
    suffixes = (suffix for exporter in exporters().by_name.values() for suffix in exporter.suffixes)
    assert not missing(".pftrace .perfetto-trace .perfetto .pb .json .json.gz .parquet", suffixes)


def test_report_keys():
    report = json.loads(tracemerge.inspect(MANIFEST).to_json())
    assert not missing(REPORT_KEYS, report)
    assert not missing(SOURCE_KEYS, report["sources"][0])


def test_event_columns(tmp_path):
    tracemerge.merge(MANIFEST, tmp_path / "out.parquet")
    assert not missing(EVENT_COLUMNS, pq.read_schema(tmp_path / "out.parquet").names)
    metadata = map(bytes.decode, pq.read_metadata(tmp_path / "out.parquet").metadata)
    assert not missing("tracemerge.clock tracemerge.start tracemerge.start.monotonic", metadata)
    assert not missing(EVENT_COLUMNS, tracemerge.batches(MANIFEST).read_all().column_names)


def test_summary_columns():
    summary = tracemerge.summary(MANIFEST)
    for table, columns in SUMMARY_COLUMNS.items():
        assert not missing(columns, getattr(summary, table).column_names)


def test_errors_keep_their_family_and_fields(tmp_path):
    for name in ("InputError", "StrictError", "UsageError"):
        assert issubclass(getattr(tracemerge, name), tracemerge.TracemergeError)
    error = tracemerge.InputError("a.log", "is cut", "line 3")
    assert (error.path, error.cause, error.place) == ("a.log", "is cut", "line 3")
    with pytest.raises(tracemerge.StrictError) as caught:
        tracemerge.merge(MANIFEST, tmp_path / "out.pftrace", strict=True)
    assert sum(source.skipped for source in caught.value.report.sources) == 1


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        pytest.param(["merge", MANIFEST, "-o", "out.pftrace"], 0, id="written with warnings"),
        pytest.param(["inspect", MANIFEST.with_name("README.md")], 1, id="failure"),
        pytest.param(["merge", "--no-such-flag"], 2, id="wrong usage"),
        pytest.param(["sample-clocks", "--", "sh", "-c", "exit 7"], 7, id="that of the command"),
    ],
)
def test_exit_status(arguments, status, tmp_path):
    result = subprocess.run([*COMMAND, *arguments], cwd=tmp_path, capture_output=True, timeout=120)
    assert result.returncode == status


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_exit_status_after_a_signal(stop):
    with subprocess.Popen(
        [*COMMAND, "inspect", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # More than a pipe holds, so this returns only once the program is reading.
        process.stdin.write(bytes(2**21))
        process.stdin.flush()
        process.send_signal(stop)
        process.stdin.close()
        assert process.wait(120) == 128 + stop
