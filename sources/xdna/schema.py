"""Schemas: the names and argument layouts of a format version, built in or from `trace_events.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from attrs import Factory, evolve, frozen

from tracemerge.timeline import Pointer, Recorder

from ..common import limits
from ..common.input import Input
from .detection import is_schema
from .entries import Half, Meaning, half_by_name, meaning_of

_TYPE_BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64)}


@frozen
class Field:
    name: str
    start: int
    """The lowest bit, in the arguments taken as one little-endian number."""
    width: int
    count: int = 1
    signed: bool = False
    hexadecimal: bool = False
    names: Mapping[int, str] = Factory(dict)

    def value(self, bits: int) -> Any:
        if self.count == 1:
            return self._item(bits >> self.start)
        return [self._item(bits >> self.start + index * self.width) for index in range(self.count)]

    def _item(self, bits: int) -> int | str:
        number = bits & (1 << self.width) - 1
        if self.signed and number >> self.width - 1:
            number -= 1 << self.width
        return self.names.get(number) or (Pointer(number) if self.hexadecimal and number >= 0 else number)


@frozen
class EventType:
    name: str
    categories: tuple[str, ...]
    fields: tuple[Field, ...]
    half: Half = Half.NEITHER
    pair: str = ""


@frozen
class Schema:
    version: int | None
    types: Mapping[int, EventType] = Factory(dict)
    argument_bits: int | None = 48
    """How much of an entry's word the arguments take. None where entries vary in length, as on NPU3."""

    def decode(self, event_id: int, arguments: int, size: int = 64) -> Meaning:
        """`size` is the number of bits that the entry had for its arguments."""
        known = self.types.get(event_id)
        if known is None or any(field.start + field.width * field.count > size for field in known.fields):
            raw = Pointer(arguments) if size <= 64 else arguments.to_bytes(size // 8, "little").hex()
            return Meaning(f"event {event_id}", {"event_id": event_id, "arguments": raw})
        args = {field.name: field.value(arguments) for field in known.fields}
        return meaning_of(known.name, known.categories, args, known.half, known.pair)


def is_padding(argument: str) -> bool:
    return argument.rstrip("0123456789") == "reserved"


def version_text(word: int) -> str:
    return f"{word >> 8 & 255}.{word & 255} ({word:#010x})"


# AMD's `trace_events.json`

_Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]
_Size = Annotated[int, msgspec.Meta(ge=0, le=2048)]


class _Version(msgspec.Struct):
    major: _Byte
    minor: _Byte
    product: _Byte = 0
    schema: _Byte = 0
    schema_version: _Byte = 0


class _Argument(msgspec.Struct):
    name: str
    start: _Size | None = None
    width: Annotated[int, msgspec.Meta(ge=1, le=64)] | None = None
    signed: bool = False
    type: str = ""
    count: _Size = 1
    lookup: str | None = None
    format: str | None = None


class _Event(msgspec.Struct):
    name: str
    categories: list[str] = []
    args: list[_Argument] | None = None
    args_name: str = ""
    type: str | None = None
    pair: int | None = None


class _DataFormat(msgspec.Struct):
    payload_bits: Annotated[int, msgspec.Meta(ge=1, le=63)] = 48


class _File(msgspec.Struct):
    events: dict[int, _Event]
    version: _Version | None = None
    data_format: _DataFormat | None = None
    lookups: dict[str, dict[int, str]] | None = None
    arg_sets: dict[str, list[_Argument]] = {}


def _load(file: Input) -> Schema:
    try:
        with file.open_text() as stream:
            stated = msgspec.json.decode(stream.read(limits.MAX_RECORD_BYTES), type=_File)
        begins = {event.pair: event for event in stated.events.values() if event.type == "start"}
        types = {
            number: EventType(
                event.name,
                tuple(event.categories),
                _fields(event, stated),
                *_half(event, stated, begins.get(number)),
            )
            for number, event in stated.events.items()
        }
    except OSError as error:
        raise file.error(f"the schema cannot be opened: {error.strerror}") from None
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise file.error(f"not a trace_events.json: {error}") from None
    v = stated.version
    word = v.product << 24 | (v.schema or v.schema_version) << 16 | v.major << 8 | v.minor if v else None
    if stated.data_format:
        return Schema(word, types, stated.data_format.payload_bits)
    packed = any(argument.type for event in stated.events.values() for argument in _arguments(event, stated))
    return Schema(word, types, None if packed or (v and v.product) else 48)


def _half(event: _Event, stated: _File, begin: _Event | None) -> tuple[Half, str]:
    """Either half may be the one that names the other. `begin` is the start that names this event."""
    if event.type == "start":
        return Half.BEGIN, half_by_name(event.name)[1] or event.name
    if event.type == "done":
        stem = half_by_name(event.name)[1]
        starts = [other for other in stated.events.values() if other.type == "start"]
        namesake = next((other for other in starts if stem and half_by_name(other.name)[1] == stem), None)
        if begin := begin or stated.events.get(-1 if event.pair is None else event.pair) or namesake:
            return Half.END, half_by_name(begin.name)[1] or begin.name
    return Half.NEITHER, ""


def _arguments(event: _Event, stated: _File) -> list[_Argument]:
    return stated.arg_sets.get(event.args_name, []) if event.args is None else event.args


def _fields(event: _Event, stated: _File) -> tuple[Field, ...]:
    fields, position, lookups = [], 0, stated.lookups or {}
    for argument in _arguments(event, stated):
        width = argument.width or _TYPE_BITS.get(argument.type)
        if width is None:
            raise ValueError(f"the argument {argument.name} of {event.name} has no width or known type")
        start, count = position if argument.start is None else argument.start, argument.count or 1
        position = start + width * count
        # AMD's files refer to the table `fatal_errors` as `fatal_error`.
        names = lookups.get(argument.lookup or "") or lookups.get(f"{argument.lookup}s", {})
        signed = argument.signed or argument.type.startswith("int")
        if not is_padding(argument.name):
            hexadecimal = "x" in (argument.format or "").lower()
            fields.append(Field(argument.name, start, width, count, signed, hexadecimal, names))
    return tuple(fields)


# The built-in schemas of Strix firmware (AIE2 NPUs from Strix on), in format versions 1.0 and 2.0.


def _numbered(prefix: str, series: dict[int, str]) -> dict[int, str]:
    return {
        number: prefix + name
        for first, names in series.items()
        for number, name in enumerate(names.split(), first)
    }


_OPCODES = _numbered(
    "IPU_MSG_",
    {
        1: """REGISTER_PDI CREATE_CONTEXT DELETE_CONTEXT GET_TELEMETRY RESET_PARTITION EXECUTE_BUFFER SYNC_BO
            DPU_SELF_TEST""",
        10: """UNREGISTER_PDI CONFIG_CU EXECUTE_BUFFER_CF QUERY_COL_STATUS QUERY_AIE_TILE_INFO AIE_VERSION
            EXEC_DPU CONFIG_CU_FOR_USER_PDI_LOAD EXEC_CMD_CHAIN_BUFFER_CF EXEC_CMD_CHAIN_DPU CONFIG_DEBUG_BUF
            EXEC_DPU_PREEMPT APP_RELEASE_PARTITION EXEC_NPU_CMD EXEC_NPU_CMD_CHAIN APP_WRITE_LOG_MSG
            MAX_XRT_OPCODE""",
        257: """SUSPEND RESUME ASSIGN_MGMT_PASID INVOKE_SELF_TEST CHECK_HEADER_HASH MAP_HOST_BUFFER
            AIE_ERROR_INJECT GET_FIRMWARE_VERSION QUERY_HARVEST_INFO SET_RUNTIME_CONFIG GET_RUNTIME_CONFIG
            REGISTER_ASYNC_EVENT_MSG SET_CONTEXT_PRIORITY GET_CONTEXT_PRIORITY START_EVENT_TRACE
            STOP_EVENT_TRACE SET_EVENT_TRACE_CATEGORIES GET_TIME_BASE UPDATE_PROPERTY GET_APP_HEALTH
            ADD_HOST_BUFFER CONFIG_LOGGING_DRAM_BUF GET_DEVICE_REVISION MGMT_WRITE_LOG_MSG GET_AIE_COREDUMP
            GET_EVENT_TRACE_STATUS MGMT_TRACE_EVENT CALIBRATE_TIME MAX_DRV_OPCODE""",
        513: "ASYNC_MSG_AIE_ERROR ASYNC_MSG_RES_CLEANUP_FAIL AIE_DEBUG_ACCESS MAX_ASYNC_OPCODE",
        769: "GET_PROTOCOL_VERSION",
    },
)
FATAL_ERRORS = _numbered(
    "RTOS_FW_ERROR_",
    {
        1: """RESOURCES_NOT_RELEASED STACK_OVERFLOW RESOURCE_ALREADY_RESERVED DELAY_CALLED_FROM_ISR
            SEMAPHORE_UP_INVALID_ID SEMAPHORE_UP_AT_LIMIT SEMAPHORE_DOWN_INVALID_ID""",
        9: """JOB_QUEUE_FULL RESOURCE_RELEASE_NOT_RESERVED UNEXPECTED_L2_INTERRUPT UNRECOGNIZED_EXCEPTION
            INVALID_CALLBACK_ID THREAD_TIMEOUT BUFFER_OVERRUN UNRECOGNIZED_DTLB_MISS HOST_BUFFER_NOT_MAPPED
            UNRECOGNIZED_EVENT DMA_FAILURE APP_FATAL_ERROR INTERRUPT_STACK_OVERFLOW
            ATTEMPT_TO_DISABLE_IDLE_TASK""",
        24: "WAIT_POLL_STATE_MISMATCH WAIT_POLL_TASKS_NOT_FOUND",
        34: "UNIMPLEMENTED_FEATURE INDEX_OUT_OF_BOUNDS",
        37: "REQUIRED_TLB_MAP_FAILED",
    },
)
_ADDED_IN_2_0 = {"msg_opcode": {25, 26, *range(279, 286)}, "error_type": {37}}
_NAMES = {"msg_opcode": _OPCODES, "error_type": FATAL_ERRORS}
_HEXADECIMAL = ("pdi_address", "pm_id")

_COLUMNS = {"start_col": 8, "num_cols": 8}


def _in_context(**widths: int) -> dict[str, int]:
    return {"context_id": 4, **widths, "virt_ctx": 8}


# Names in the order of their ids; their categories; their arguments' widths, from the lowest bit up.
_EVENTS: tuple[tuple[str, str, dict[str, int]], ...] = (
    ("PROCESS_APP_MSG_START PROCESS_APP_MSG_DONE", "MAILBOX NPU_SCHEDULING", _in_context(msg_opcode=16)),
    ("CREATE_CONTEXT", "MAILBOX NPU_SCHEDULING", _in_context(context_priority=8, **_COLUMNS)),
    ("DELETE_CONTEXT", "MAILBOX NPU_SCHEDULING", _in_context(status=32)),
    ("PREEMPT_CTRL_START PREEMPT_CTRL_DONE", "NPU_SCHEDULING PREEMPT", _in_context(op_id=32)),
    ("PREEMPT_LAYER_START PREEMPT_LAYER_DONE", "NPU_SCHEDULING PREEMPT", _in_context()),
    ("PROCESS_MGMT_MSG_START PROCESS_MGMT_MSG_DONE", "MAILBOX", {"msg_opcode": 32}),
    ("GATE_AIE2_CLKS UNGATE_AIE2_CLKS POWER_OFF_ONO POWER_ON_ONO", "CLKPWRGATING", _COLUMNS),
    ("SUSPEND", "SUSPEND_RESUME", {}),
    ("RESUME", "SUSPEND_RESUME", {"start_ready": 16, "finish_ready": 16}),
    ("ASYNC_ERROR", "ERRORS", _COLUMNS),
    ("INTERNAL_FATAL_ERROR", "ERRORS", {"task_index": 8, "error_type": 32}),
    ("PDI_LOAD_START PDI_LOAD_DONE", "PDI_LOAD", _in_context(pdi_address=32)),
    ("FAST_PM_START FAST_PM_DONE", "FAST_PM", _in_context(pm_id=32)),
    ("L2SAVE_START L2SAVE_DONE L2RESTORE_START L2RESTORE_DONE", "L2", _in_context()),
    ("PREEMPT_POINT", "PREEMPT", _in_context(op_id=32)),
)


def _packed(widths: dict[str, int]) -> tuple[Field, ...]:
    fields, start = [], 0
    for name, width in widths.items():
        fields.append(Field(name, start, width, hexadecimal=name in _HEXADECIMAL, names=_NAMES.get(name, {})))
        start += width
    return tuple(fields)


def _as_in_1_0(event: EventType) -> EventType:
    fields = [
        evolve(
            field, names={n: name for n, name in field.names.items() if n not in _ADDED_IN_2_0[field.name]}
        )
        for field in event.fields
        if field.name != "virt_ctx"
    ]
    return evolve(event, fields=tuple(fields))


_TYPES = [
    EventType(name, tuple(categories.split()), _packed(widths), *half_by_name(name))
    for names, categories, widths in _EVENTS
    for name in names.split()
]
STRIX_2_0 = Schema(0x200, dict(enumerate(_TYPES)))
STRIX_1_0 = Schema(0x100, dict(enumerate(map(_as_in_1_0, _TYPES))))


# Choosing a schema


_BUILT_IN = {known.version: known for known in (STRIX_1_0, STRIX_2_0)}


class Versions:
    """Chooses the schema for a format version, so that no entry is named by the wrong one."""

    def __init__(self, file: Input, out: Recorder) -> None:
        self._file, self._out = file, out
        if "schema" in file.options:
            found: Input | None = Input(Path(file.options["schema"]))
        else:
            found = next(filter(is_schema, file.companions), None)
        self.given = _load(found) if found else None
        self.demanded = self.given if "schema" in file.options else None
        """The schema that the user named, unlike one that merely lay beside the trace."""

    def schema_for(self, version: int | None, variable_length: bool = False) -> Schema:
        """`version` is the word that the file states. Unknown ones get a schema that names nothing."""
        stated = f"format {version_text(version)}" if version else "NPU3" if variable_length else "Strix"
        if given := self.given:
            fitting = (given.argument_bits is None) == variable_length
            if fitting and (not version or given.version in (None, version)):
                return given
            other = f"format {version_text(given.version)}" if given.version else "another kind of NPU"
            mismatch = f"the trace is {stated}, but the schema is for {other}"
            if self.demanded:
                raise self._file.error(mismatch)
            self._out.warn(f"{mismatch}, and was not used")
        if not variable_length and (known := _BUILT_IN.get(version or STRIX_2_0.version)):
            return known
        self._out.warn(
            f"no schema for {stated}, so events keep their raw ids and arguments; "
            + ("format 2.0 is the number 512" if version == 2 else "set `schema` to its trace_events.json")
        )
        return Schema(version, argument_bits=None if variable_length else 48)
