"""What of an input's command lines and interned data reaches the output."""

import pytest

import tracemerge
from support.data import FIXTURES
from support.perfetto_traces import framed, packets_in, packets_of, pb
from tracemerge.timeline.wire import wire

EVENT = 'ts: 1 event{INSTANT name: "a" track_uuid: 1}'


def packets_from(path, output, **options):
    report = tracemerge.merge([path], output, **options)
    return list(packets_in(output.read_bytes())), report.sources[0]


@pytest.mark.parametrize(
    "packet",
    [
        'track{uuid: 1 process{pid: 7 cmdline: ["/bin/app", "--key", "SECRET"]}}',
        'track{uuid: 1 process{pid: 7 cmdline: "/bin/app SECRET" process_name: "/bin/app SECRET"}}',
        'process_descriptor{pid: 7 cmdline: ["/bin/app", "SECRET"]} ',
        'process_tree{processes{pid: 7 ppid: 1 cmdline: ["/bin/app", "--key", "SECRET"]}}',
        'process_tree{processes{pid: 7 ppid: 1 cmdline: ["/bin/app --key SECRET", ""]}}',
        'generic_kernel_process_tree{processes{pid: 7 ppid: 1 cmdline: "/bin/app --key SECRET"}}',
        'chrome_events{metadata{name: "command_line" string_value: " /bin/app --key=SECRET"}}',
    ],
)
def test_a_program_keeps_its_name_and_loses_its_arguments(written, tmp_path, packet):
    owner = "track{uuid: 1 process{pid: 7}}"
    data = framed(packets_from(written(f"{packet}\n{owner}\n{EVENT}"), tmp_path / "out.pftrace")[0])
    assert b"/bin/app" in data and b"SECRET" not in data and b"--key" not in data


def test_a_command_line_with_no_program_leaves_nothing(written, tmp_path):
    path = written(
        f'chrome_events{{metadata{{name: "command_line" string_value: " --key=SECRET"}}}}\n{EVENT}'
    )
    data = framed(packets_from(path, tmp_path / "out.pftrace")[0])
    assert b"command_line" in data and b"SECRET" not in data


def test_perfetto_names_the_process_as_before(written, merged):
    tree = 'process_tree{processes{pid: 7 ppid: 1 cmdline: ["/my apps/app", "SECRET"]}}'
    trace = merged(written(f"{tree}\n{EVENT}"))
    assert trace.query("select name, cmdline from process where pid = 7") == [
        ("/my apps/app", "/my apps/app …")
    ]


def test_the_name_of_an_event_that_is_left_out_does_not_pass_with_other_packets(written, tmp_path):
    path = written("""
        flags: 1 thread_descriptor{pid: 7 tid: 8}
        | interned_data{event_names{iid: 1 name: "SECRET"} event_names{iid: 2 name: "snapshot"}}
        ts: 1 event{INSTANT name_iid: 1 categories: "private"}
        ts: 2 event{name_iid: 2 legacy_event{phase: 79}}
        process_tree{processes{pid: 7 ppid: 1 cmdline: "app"}}
    """)
    data = framed(
        packets_from(path, tmp_path / "out.pftrace", select=tracemerge.Selection(exclude=["private"]))[0]
    )
    assert b"snapshot" in data and b"SECRET" not in data


def test_a_tracks_dimensions_keep_their_interned_texts(tmp_path):
    packets, source = packets_from(
        FIXTURES / "faults/placing/v60_dimensions.pftrace", tmp_path / "out.pftrace"
    )
    (track,) = (p.track_descriptor.SerializeToString() for p in packets if p.track_descriptor.name == "work")
    # As bytes, since older schemas lack `dimensions`: a name is field 1, a number 2, and a text 3.
    assert all(field in track for field in (b"\x0a\x04rank", b"\x10\x03", b"\x0a\x05phase\x1a\x06decode"))
    assert not source.warnings


def test_interned_data_of_an_unknown_kind_is_kept_and_pointed_out(written, tmp_path):
    entries = [b"\x08\x01\x12\x05first", b"\x12\x08no id: a", b"\x12\x08no id: b"]
    (packet,) = packets_of(f"flags: 1 {EVENT}")
    packet.interned_data.CopyFrom(
        pb.InternedData.FromString(b"".join(wire.message_field(400, e) for e in entries))
    )
    packets, source = packets_from(written([packet]), tmp_path / "out.pftrace")
    assert all(entry in framed(packets) for entry in entries)
    assert "field 400 of its interned data" in source.warnings[0]
