"""A made-up JSON file with the same run as the CSV files in `fixtures/att/host`."""

import csv
import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import att
from support.data import CORPUS, FIXTURES, needs_corpus
from support.reading import read
from tracemerge.sources.common import json_stream, json_walk
from tracemerge.sources.rocprofv3 import Rocprofv3Reader
from tracemerge.timeline import InputError

HOST = FIXTURES / "att" / "host"
KINDS = {
    "NONE": [],
    "MEMORY_COPY": ["MEMORY_COPY_HOST_TO_DEVICE", "MEMORY_COPY_DEVICE_TO_HOST"],
    "HIP_RUNTIME_API_EXT": ["hipMemcpy", "hipLaunchKernel"],
    "MARKER_CORE_API": ["roctxMarkA"],
    "KERNEL_DISPATCH": [],
    "MEMORY_ALLOCATION": ["MEMORY_ALLOCATION_FREE"],
}


def rows(name):
    with (HOST / f"{att.PID}_{name}.csv").open() as file:
        return list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))


def agent(label):
    return {"handle": 900 + int(label.split()[1])}


def record(row, name=None, **more):
    kind = row.get("Kind") or row["Domain"]
    return {
        "size": 64,
        "kind": list(KINDS).index(kind),
        "operation": KINDS[kind].index(row[name]) if name else 0,
        "thread_id": att.PID,
        "correlation_id": {"internal": int(row["Correlation_Id"]), "external": 0},
        "start_timestamp": int(row["Start_Timestamp"]),
        "end_timestamp": int(row["End_Timestamp"]),
        **more,
    }


def dispatch(row):
    return {
        "agent_id": agent(row["Agent_Id"]),
        "queue_id": {"handle": int(row["Queue_Id"])},
        "kernel_id": int(row["Dispatch_Id"]) + 10,
        "dispatch_id": int(row["Dispatch_Id"]),
        "grid_size": {"x": int(row["Grid_Size_X"]), "y": 1, "z": 1},
    }


def process(pid=att.PID, host="node0"):
    kernels, markers = rows("kernel_trace"), rows("marker_api_trace")
    gpu = {"type": 2, "name": "gfx90a", "product_name": "Synthetic Instinct", "max_engine_clk_fcompute": 2200}
    return {
        "metadata": {"node": {"hostname": host}, "pid": pid, "command": ["/bin/train", "--token", "SECRET"]},
        "agents": [
            {"id": {"handle": 900}, "logical_node_id": 0, "type": 1},
            *(
                {"id": {"handle": 900 + n}, "logical_node_id": n, "location_id": n << 8, **gpu}
                for n in (2, 1)
            ),
        ],
        "summary": [{"text": 'brackets in strings: ]}\\"]\\'}],
        "strings": {
            "buffer_records": [{"kind": kind, "operations": names} for kind, names in KINDS.items()],
            "marker_api": [{"key": int(row["Correlation_Id"]), "value": row["Function"]} for row in markers],
        },
        "kernel_symbols": [
            {"kernel_id": dispatch(row)["kernel_id"], "formatted_kernel_name": row["Kernel_Name"]}
            for row in kernels
        ],
        "callback_records": {"counter_collection": []},
        "buffer_records": {
            "kernel_dispatch": [record(row, dispatch_info=dispatch(row)) for row in kernels],
            "hip_api": [record(row, "Function") for row in rows("hip_api_trace")],
            "hsa_api": [],
            "marker_api": [record(row) for row in markers],
            "memory_copy": [
                record(
                    row,
                    "Direction",
                    src_agent_id=agent(row["Source_Agent_Id"]),
                    dst_agent_id=agent(row["Destination_Agent_Id"]),
                    bytes=4096,
                )
                for row in rows("memory_copy_trace")
            ],
        },
    }


def write(folder, *processes, **style):
    path = folder / f"{att.PID}_results.json"
    path.write_text(json.dumps({"rocprofiler-sdk-tool": processes}, **style or {"separators": ",:"}))
    return path


def outline(result):
    def brief(event):
        return event.begin, event.end, event.name, event.category, event.kind, event.track

    return sorted(map(brief, result.events)), sorted((brief(a), brief(b)) for a, b in result.links)


@pytest.mark.parametrize("style", [{}, {"indent": 2, "sort_keys": True}])
@pytest.mark.parametrize("piece", [7, 2**20])
def test_it_gives_the_events_and_arrows_of_the_csv_files(tmp_path, monkeypatch, style, piece):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 40 * piece)
    monkeypatch.setattr(json_walk, "_FIRST_PIECE", piece)
    result = read(Rocprofv3Reader(), write(tmp_path, process(), **style))
    assert outline(result) == outline(read(Rocprofv3Reader(), *HOST.glob("*.csv")))
    assert len(result.links) == 4 and not (result.findings.warnings or result.findings.skipped)
    (kernel,) = result.named(att.KERNEL)
    assert (kernel.track.parent.bus_id, kernel.args["Grid_Size_X"]) == ("0000:02:00.0", 3072)
    assert result.recording.host == "node0" and "SECRET" not in repr(result.recording.tracks)


@pytest.mark.parametrize("has_records", [True, False])
def test_beside_its_csv_files_each_event_is_shown_once(merged, tmp_path, has_records):
    shutil.copytree(FIXTURES / "att" / att.FOLDER, tmp_path / att.FOLDER)
    att.write_host_files(tmp_path)
    write(tmp_path, process() | ({} if has_records else {"buffer_records": {"kernel_dispatch": []}}))
    trace = merged(tmp_path, strict=True)
    assert len(trace.slices("category glob '*_API*' or category = 'MEMORY_COPY'")) == 8
    _, kernel = trace.slices("category = 'KERNEL_DISPATCH'")
    waves = trace.slices("category = 'wave'")
    assert len(waves) == 48 and all(kernel.ts <= wave.ts < wave.end <= kernel.end for wave in waves)


def test_other_lists_are_counted_and_other_fields_kept(tmp_path):
    own = process()
    records = own["buffer_records"]
    records["hip_api"][0] |= {
        "args": [{"name": "dst", "value": "0x10"}, {"name": "n", "value": "4"}],
        "retval": 0,
    }
    freed = {"kind": 5, "agent_id": {"handle": 2**64 - 1}, "address": {"handle": 255}}
    records["memory_allocation"] = [records["hip_api"][0] | freed]
    records["pc_sample_host_trap"] = [{"record": {"a": [{"record": 1}, {"record": 2}]}}] * 3
    own["callback_records"]["counter_collection"] = [{"records": []}]
    result = read(Rocprofv3Reader(), write(tmp_path, own))
    assert result.named("hipMemcpy")[0].args["Arguments"] == "dst=0x10, n=4"
    assert result.named("MEMORY_ALLOCATION_FREE")[0].args["Address"] == "0xff"
    assert result.findings.tallies == {
        "records of counter_collection, which are not shown": 1,
        "records of pc_sample_host_trap, which are not shown": 3,
    }


def test_a_field_that_only_some_records_have_is_left_off_the_others(tmp_path):
    document = process()
    first, *others = document["buffer_records"]["kernel_dispatch"]
    first["stream_id"] = {"handle": 5}
    events = read(Rocprofv3Reader(), write(tmp_path, document)).events
    streams = [event.args.get("Stream_Id") for event in events if event.category == "KERNEL_DISPATCH"]
    assert others and streams == [5] + [None] * len(others)


def test_processes_and_hosts_of_one_file_stay_apart(tmp_path):
    result = read(Rocprofv3Reader(), write(tmp_path, process(), process(7), process(7, "node1")))
    first, second, third = result.named(att.KERNEL)
    assert first.track.parent == second.track.parent != third.track.parent and first.track != second.track
    assert len(result.links) == 12 and first.clock == second.clock != third.clock


def test_a_bad_record_costs_only_itself(tmp_path):
    own = process()
    own["buffer_records"]["hip_api"][1]["start_timestamp"] = "soon"
    result = read(Rocprofv3Reader(), write(tmp_path, own))
    assert len(result.events) == 9 and result.findings.skipped.total() == 1


def test_a_cut_file_keeps_the_whole_records(tmp_path):
    path = write(tmp_path, process())
    text = path.read_text()
    path.write_text(text[: text.index("src_agent_id")])
    result = read(Rocprofv3Reader(), path)
    assert len(result.events) == 8 + len(result.named("input cut short")) == 9 and len(result.links) == 2
    path.write_text(text[: text.index("kernel_symbols")])
    with pytest.raises(InputError, match="has no record that can be read"):
        read(Rocprofv3Reader(), path)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_cut_is_reported_and_any_mutation_gives_a_result_or_our_error(tmp_path, data):
    path = write(tmp_path, process())
    text = path.read_bytes()
    at = data.draw(st.integers(30, len(text) - 1))
    rest = data.draw(st.sampled_from([b"", *(bytes([byte]) + text[at + 1 :] for byte in b'"[]{}\\,9\xff')]))
    path.write_bytes(text[:at] + rest)
    with suppress(InputError):
        result = read(Rocprofv3Reader(), path)
        assert rest or result.findings.damaged


@needs_corpus
def test_a_real_run(merged):
    trace = merged(CORPUS / "rocprofv3_json" / "908_results.json.xz", strict=True)
    assert trace.report.sources[0].host == "smci350-zts-gtu-c6-25"
    for figure, expected in {
        "count(*)": 43_915,
        "sum(dur)": 4_441_741_378,
        "min(ts)": 63_857_982_592_000,
        "max(ts + dur)": 63_873_104_615_494,
        "sum(name glob '*nccl*')": 1310,
        **{
            f"count(distinct extract_arg(arg_set_id, 'debug.{key}'))": count
            for key, count in {"Queue_Id": 5, "Stream_Id": 567, "Thread_Id": 4, "Kernel_Id": 80}.items()
        },
    }.items():
        assert trace.value(f"select {figure} from slice where category = 'KERNEL_DISPATCH'") == expected
