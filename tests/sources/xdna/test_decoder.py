"""Names, tracks and pairs, whatever the form."""

import struct

import pytest

from support.npu_formats import EVENTS, Entry, framed, raw, table
from support.npu_results import command, commands, incomplete, losses, slices, spans
from tracemerge.timeline import Device, InputError, Kind, Pointer, SliceRole

# One command on context 5, across the wrap of the sequence.
TEST_VECTOR = bytes.fromhex(
    "ca02ffff00000000 40420f0000000000 8501200000000000 00000000ffff02ba"
    "ca02010000000000 d012130000000000 8501200000000100 00000000010002ba"
)
CONTEXT = {"context_id": 5, "virt_ctx": 2}


def stream(*events):
    """Entries 10 ns apart, from names or (name, arguments)."""
    pairs = [(event, {**CONTEXT, "msg_opcode": 23}) if isinstance(event, str) else event for event in events]
    return [Entry(index, 10 * (index + 1), *pair) for index, pair in enumerate(pairs)]


START, DONE = "PROCESS_APP_MSG_START", "PROCESS_APP_MSG_DONE"


def test_one_command_across_the_wrap(decoded):
    result = decoded(TEST_VECTOR)

    (event,) = result.events
    assert (event.kind, event.name, event.end - event.begin) == (Kind.SLICE, "EXEC_NPU_CMD_CHAIN", 250_000)
    assert event.args == {**CONTEXT, "msg_opcode": "IPU_MSG_EXEC_NPU_CMD_CHAIN", "sequence": 65535}
    assert (event.track.name, event.track.parent) == ("Context 5 (virtual 2)", Device("NPU", 0))
    assert result.findings.lost == 0


@pytest.mark.parametrize(
    ("pair", "opcode", "role"),
    [
        ("PROCESS_APP_MSG", 23, SliceRole.COMPUTE),
        ("PROCESS_APP_MSG", 7, SliceRole.COPY),  # SYNC_BO
        ("PDI_LOAD", 0, SliceRole.COPY),
        ("L2SAVE", 0, SliceRole.COPY),
        ("PREEMPT_CTRL", 0, SliceRole.ANNOTATION),
        ("PROCESS_MGMT_MSG", 4, SliceRole.LOG),
    ],
)
def test_a_pair_has_its_role_and_a_lone_half_is_no_work(pair, opcode, role, decoded):
    args = dict.fromkeys(EVENTS[f"{pair}_START"][2], 0) | {"msg_opcode": opcode}
    result = decoded(raw(stream(*((f"{pair}_{half}", args) for half in ("START", "DONE", "DONE")))))

    assert [event.role for event in result.events] == [role, SliceRole.LOG]


def test_the_simulator_writes_the_same_bytes():
    assert raw(command(65534, 1_000_000, 1_250_000, opcode=24)) == TEST_VECTOR


@pytest.mark.parametrize("form", [raw, table])
@pytest.mark.parametrize("name", EVENTS)
def test_every_event_has_its_name_and_arguments(name, form, decoded):
    values = {key: 9 + position for position, key in enumerate(EVENTS[name][2])}
    named = {"msg_opcode": (16, "IPU_MSG_EXEC_DPU"), "error_type": (2, "RTOS_FW_ERROR_STACK_OVERFLOW")}
    written, shown = ({k: named[k][side] if k in named else v for k, v in values.items()} for side in (0, 1))

    (event,) = decoded(form([Entry(0, 77, name, written)])).events

    stem, _, suffix = name.rpartition("_")
    is_half = suffix in ("START", "DONE")
    assert event.name == (f"{'EXEC_DPU' if 'MSG' in name else stem} (incomplete)" if is_half else name)
    assert {key: event.args[key] for key in values} == shown
    assert event.category == ",".join(EVENTS[name][1])


def test_each_kind_of_event_has_its_row(decoded):
    load = {**CONTEXT, "pdi_address": 0xFFFF_F000}
    entries = stream(
        START,
        ("PDI_LOAD_START", load),
        ("PREEMPT_CTRL_START", {**CONTEXT, "op_id": 3}),
        ("PDI_LOAD_DONE", load),
        ("PREEMPT_CTRL_DONE", {**CONTEXT, "op_id": 4}),
        DONE,
        ("PROCESS_MGMT_MSG_START", {"msg_opcode": 264}),
        ("PROCESS_MGMT_MSG_DONE", {"msg_opcode": 264}),
        "POWER_OFF_ONO",
        "ASYNC_ERROR",
    )
    events = decoded(raw(entries)).events

    assert [(event.name, event.begin, event.end, event.track.name) for event in events] == [
        ("EXEC_NPU_CMD", 10, 60, "Context 5 (virtual 2)"),
        ("PDI_LOAD", 20, 40, "PDI loads"),
        ("PREEMPT_CTRL", 30, 50, "Preemption"),
        ("GET_FIRMWARE_VERSION", 70, 80, "Management messages"),
        ("POWER_OFF_ONO", 90, 90, "Power"),
        ("ASYNC_ERROR", 100, 100, "Errors"),
    ]
    assert events[1].track.parent == events[0].track
    assert type(events[1].args["pdi_address"]) is Pointer
    assert (events[2].args["op_id"], events[2].args["op_id at end"]) == (3, 4)


def test_unknown_ids_and_opcodes_keep_their_numbers(decoded):
    unknown = framed(3, struct.pack("<QQ", 30, 4711 << 48 | 0xABCDEF))
    known, other = decoded(raw(command(0, 10, 20, opcode=9)) + unknown).events

    assert (known.name, known.args["msg_opcode"]) == ("opcode 9", 9)
    assert (other.name, other.args) == (
        "event 4711",
        {"event_id": 4711, "arguments": 0xABCDEF, "sequence": 3},
    )


def test_a_reused_slot_gets_a_new_track(decoded):
    life = ("CREATE_CONTEXT", START, DONE, "DELETE_CONTEXT")
    result = decoded(raw(stream(*life, *life, START, DONE)))

    suffixes = [event.track.name.removeprefix("Context 5 (virtual 2)") for event in slices(result)]
    assert suffixes == ["", " #2", " #3"]


def test_no_pair_joins_two_lifetimes(decoded):
    result = decoded(raw(stream(START, "DELETE_CONTEXT", "CREATE_CONTEXT", DONE)))

    assert incomplete(result) == [(10, "begin without end"), (40, "end without begin")]


def test_a_command_may_end_after_its_context_is_deleted(decoded):
    assert spans(decoded(raw(stream(START, "DELETE_CONTEXT", DONE)))) == [(10, 30)]


@pytest.mark.parametrize("other", [{"context_id": 6}, {"virt_ctx": 3}, {"msg_opcode": 24}])
def test_an_end_must_match_its_begin(other, decoded):
    result = decoded(raw(stream(START, (DONE, {**CONTEXT, "msg_opcode": 23, **other}))))

    assert (spans(result), len(incomplete(result))) == ([], 2)


def test_a_second_begin_leaves_the_first_incomplete(decoded):
    result = decoded(raw(stream(START, START, DONE, DONE)))

    assert spans(result) == [(20, 30)]
    assert incomplete(result) == [(10, "begin without end"), (40, "end without begin")]
    assert all(event.kind == Kind.INSTANT for event in result.events if "incomplete" in event.args)


def test_a_backward_step_begins_a_clock_and_loses_nothing(decoded):
    result = decoded(raw([*commands(1), *command(2, 9000, 40), *commands(1, index=4, time=60)]))

    assert [(event.clock.name, event.begin) for event in slices(result)] == [("npu", 1000), ("npu 2", 60)]
    assert slices(result)[1].clock.follows == "npu"
    assert (losses(result), result.findings.lost) == ([("clock step", 0)], 0)


def test_a_resume_begins_a_clock_even_if_time_runs_on(decoded):
    result = decoded(raw(stream("RESUME", START, "SUSPEND", "RESUME", DONE)))

    assert [event.clock.name for event in result.named("RESUME")] == ["npu", "npu 2"]
    assert (spans(result), losses(result)) == ([], [("resume", 0)])


def test_a_clock_that_never_stops_restarting_is_refused(decoded, monkeypatch):
    monkeypatch.setattr("tracemerge.sources.xdna.epochs.MAX_CLOCKS", 5)

    with pytest.raises(InputError, match="restarts over 5 times"):
        decoded(raw(Entry(index, 100 - index, "SUSPEND", {}) for index in range(6)))


def test_the_user_says_which_npu_it_is(decoded):
    assert decoded(TEST_VECTOR, device="NPU 3").events[0].track.parent == Device("NPU", 3)
    with pytest.raises(InputError, match='like "NPU 1"'):
        decoded(TEST_VECTOR, device="GPU 3")
