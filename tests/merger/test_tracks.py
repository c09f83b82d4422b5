"""Which sources share a host, a process or a device, and what the tracks are called."""

import pytest

import tracemerge
from support.chrome import event, load, write_trace
from tracemerge import InputError, Source
from tracemerge.relate.tracks import natural_order

EPOCH = 1_700_000_000 * 10**9


def torch_trace(path, rank=None, **keys):
    events = [
        {"ph": "M", "name": "process_name", "pid": 40, "args": {"name": "python"}},
        event("op", 1, 5, cat="cpu_op", pid=40, tid=41),
        event("kernel", 2, 1, cat="kernel", pid=0, tid=7),
    ]
    keys |= {} if rank is None else {"distributedInfo": {"rank": rank}}
    return write_trace(
        path, events, baseTimeNanoseconds=EPOCH, deviceProperties=[{"id": 0, "name": "X1"}], **keys
    )


def mark(**settings):
    return Source([{"begin": EPOCH + 3000, "name": "mark"}], clock="realtime", **settings)


def paths(trace, name):
    return sorted(found.path for found in trace.slices(f"name = '{name}'"))


def test_ranks_with_the_same_pids_and_gpu_index_never_blend(merged, tmp_path):
    trace = merged(*(torch_trace(tmp_path / f"{rank}.json", rank) for rank in (2, 10)))
    assert paths(trace, "kernel") == [(f"rank {rank} · GPU 0 · X1", "Stream 7") for rank in ("02", "10")]
    assert [path[0].rsplit(" ", 1)[0] for path in paths(trace, "op")] == [
        "rank 02 · python",
        "rank 10 · python",
    ]
    assert [source.placement for source in trace.report.sources] == ["shared", "assumed"]


def test_ranks_that_name_one_host_and_one_gpu_share_a_clock_only_if_the_user_says_so(tmp_path):
    files = [torch_trace(tmp_path / f"{rank}.json", rank, host_name=host) for rank, host in enumerate("aab")]
    assert [s.placement for s in tracemerge.inspect(files).sources] == ["shared", "assumed", "assumed"]
    stated = [Source(file, host=host) for file, host in zip(files, "aab", strict=True)]
    assert [s.placement for s in tracemerge.inspect(stated).sources] == ["shared", "shared", "assumed"]


def test_other_sources_join_the_one_named_host_its_device_and_its_threads(merged, tmp_path):
    trace = merged(
        torch_trace(tmp_path / "t.json", 3, host_name="node1"),
        mark(device="GPU 0", track="SM"),
        mark(tid="41"),
    )
    assert {source.host for source in trace.report.sources} == {"node1"}
    assert paths(trace, "mark") == [("GPU 0 · X1", "SM"), ("python 40", "41")]


def test_a_device_that_several_ranks_have_needs_a_host(merged, tmp_path):
    files = [torch_trace(tmp_path / f"{rank}.json", rank, host_name=host) for rank, host in enumerate("ab")]
    with pytest.raises(InputError, match="'GPU 0' matches 2 devices"):
        merged(*files, mark(device="GPU 0"))
    assert paths(merged(*files, mark(device="GPU 0", host="b")), "mark") == [
        ("rank 1 · b · GPU 0 · X1", "Events")
    ]


def test_one_file_under_two_hosts_stays_two(merged, tmp_path):
    file = torch_trace(tmp_path / "t.json")
    trace = merged(Source(file, host="a"), Source(file, host="b"))
    assert paths(trace, "kernel") == [(f"{host} · GPU 0 · X1", "Stream 7") for host in "ab"]


def test_tracks_say_how_their_source_was_placed(merged, tmp_path):
    trace = merged(torch_trace(tmp_path / "t.json"), mark(device="GPU 0", label="probe", offset="1us"))
    described = trace.query(
        "select extract_arg(source_arg_set_id, 'description') from track where name = 'Events'"
    )
    assert described == [("From probe, placement: manual. It was moved 1 µs later.",)]


def test_numbers_in_names_sort_by_value():
    names = ["SM 10", "Stream 20", "sm 011", "Stream 7", "SM 2"]
    assert sorted(names, key=natural_order) == ["SM 2", "SM 10", "sm 011", "Stream 7", "Stream 20"]


def test_a_stated_order_of_processes_holds_within_its_source(tmp_path):
    def trace(name, orders):
        events = [event("work", 1, 1, pid=pid) for pid in orders]
        for pid, order in orders.items():
            events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"p{pid}"}})
            events.append(
                {"ph": "M", "name": "process_sort_index", "pid": pid, "args": {"sort_index": order}}
            )
        return write_trace(tmp_path / name, events, baseTimeNanoseconds=EPOCH)

    tracemerge.merge([trace("a.json", {1: 9, 2: 0}), trace("b.json", {3: 5, 4: -1})], tmp_path / "out.json")
    written = load(tmp_path / "out.json")["traceEvents"]
    places = {e["args"]["sort_index"]: e["pid"] for e in written if e["name"] == "process_sort_index"}
    assert [places[place] for place in sorted(places)] == [2, 1, 4, 3]
