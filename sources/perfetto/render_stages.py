"""Render stages and Vulkan submits, as GPU drivers and PyTorch write them, become events on their queues.

A stage names its queue and its kind by ids: into its sequence's interned data or, in the older form, into the
lists of a `specifications` packet. Few combinations of those occur, so Python resolves each once.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Device, Pointer, Recorder, SliceRole, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import dictionary_encoded, groups
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import non_empty, only
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.wire import decoding, wire
from tracemerge.timeline.wire.decoding import Fields
from tracemerge.timeline.wire.perfetto_schema import Packet, TextTable, field_numbers

from ..common.limits import Repetition
from ..gpu import Recorded
from .chunk import Chunk
from .clocks import Clocks, are_possible
from .gpu_work import GpuWork, Stages, level_of
from .interning import COMPUTE_ARG_NAMES, COMPUTE_KERNELS, Interned
from .protos import parse, pb, text
from .sequences import UNKNOWN_CLOCK, Context
from .session import packets_of
from .tracks import Spot, Tracks

_Stage, _Submit = field_numbers(pb.GpuRenderStageEvent), field_numbers(pb.VulkanApiEvent.VkQueueSubmit)
_Api, _Table = field_numbers(pb.VulkanApiEvent), field_numbers(pb.InternedData)
_Extra = field_numbers(pb.GpuRenderStageEvent.ExtraData)
_WITH_ARGUMENTS = (_Stage.KERNEL_IID, _Stage.LAUNCH, _Stage.RENDER_SUBPASS_INDEX_MASK)
# Each handle's argument, its field, and the `VkObjectType` under which a program may have named it.
_HANDLES = (
    ("command_buffer", _Stage.COMMAND_BUFFER_HANDLE, 6),
    ("render_pass", _Stage.RENDER_PASS_HANDLE, 18),
    ("render_target", _Stage.RENDER_TARGET_HANDLE, 24),
)
_NONE = -1


class _Described(NamedTuple):
    name: str
    description: str = ""


class _Timed(NamedTuple):
    """Those of some messages that have a usable time on one clock."""

    clock: Clock
    rows: Ints
    begin: Ints
    end: Ints


class RenderStages:
    def __init__(self, out: Recorder, clocks: Clocks, tracks: Tracks, repetition: Repetition) -> None:
        self._out, self._clocks, self._tracks, self._repetition = out, clocks, tracks, repetition
        self.work = GpuWork(out, clocks.main, tracks)
        self._listed: dict[int, Any] = {}
        """The `specifications` of each sequence. Those of the first also serve sequences that have none."""
        self._queues: dict[Track, None] = {}
        self._cards: dict[tuple[int, int], Any] = {}
        self._namings = 0
        self._object_names: defaultdict[tuple[int, int], list[tuple[int, str]]] = defaultdict(list)
        """By type and handle. Each name comes with the count of namings up to it, as handles are reused."""

    def read(self, chunk: Chunk, context: Context, unmodelled: Mask) -> None:
        """Takes its packets out of `unmodelled`."""
        for _, packet in packets_of(chunk, Packet.GPU_INFO):
            self._cards |= {(packet.machine_id, at): card for at, card in enumerate(packet.gpu_info.gpus)}
        kinds = Packet.GPU_RENDER_STAGE_EVENT, Packet.VULKAN_API_EVENT
        if not len(rows := np.flatnonzero(unmodelled & np.isin(chunk.packets.kind, kinds))):
            return
        unmodelled[rows] = False
        packets = decoding.scan(chunk.packets.spans[rows])
        (stage_at, stages), (call_at, calls) = (packets.last_message(kind) for kind in kinds)
        stage_fields, call_fields = decoding.scan(stages), decoding.scan(calls)
        naming_at, namings = call_fields.last_message(_Api.VK_DEBUG_UTILS_OBJECT_NAME)
        submit_at, submits = call_fields.last_message(_Api.VK_QUEUE_SUBMIT)
        namings_before = self._namings + np.searchsorted(call_at[naming_at], stage_at)
        for raw in namings.array().to_pylist():
            self._namings += 1
            if named := parse(pb.VulkanApiEvent.VkDebugUtilsObjectName, raw):
                key = named.object_type, wire.signed(named.object)
                self._object_names[key].append((self._namings, text(named.object_name)))
        writers = chunk.packets.writer[rows]
        used = self._read_stages(
            chunk, context, rows[stage_at], stage_fields, writers[stage_at], namings_before
        )
        submit_at = call_at[submit_at]
        self._read_submits(chunk, context, rows[submit_at], decoding.scan(submits), writers[submit_at])
        self._out.tally("descriptors, snapshots and service packets", used + len(naming_at))
        unread = len(rows) - len(stage_at) - len(naming_at) - len(submit_at)
        self._out.skip("broken GPU event", max(unread, 0), chunk.place)

    def _timed(
        self, chunk: Chunk, context: Context, packets: Ints, chosen: Mask, duration: Ints
    ) -> Iterator[_Timed]:
        stated = context.clock[packets]
        has_time = chosen & chunk.packets.timed[packets] & (stated != UNKNOWN_CLOCK)
        machines = chunk.packets.machine[packets]
        clocks, codes, begin = self._clocks.convert_all(machines, stated * has_time, context.time[packets])
        rows = np.flatnonzero(has_time & are_possible(begin) & are_possible(duration))
        self._out.skip("event without a usable time", np.count_nonzero(chosen) - len(rows), chunk.place)
        for own in map(rows.take, groups(codes[rows])):
            yield _Timed(clocks[codes[own[0]]], own, begin[own], begin[own] + duration[own])

    # Stages

    def _read_stages(
        self, chunk: Chunk, context: Context, packets: Ints, fields: Fields, writers: Ints, namings: Ints
    ) -> int:
        """Returns how many of the packets only describe others."""
        sequence, machine = chunk.packets.sequence[packets], chunk.packets.machine[packets]
        listing_at, lists = fields.last_message(_Stage.SPECIFICATIONS)
        for own, raw in zip(sequence[listing_at].tolist(), lists.array().to_pylist(), strict=True):
            if listed := parse(pb.GpuRenderStageEvent.Specifications, raw):
                self._listed[own] = listed
        event_id, has_id = fields.optional(_Stage.EVENT_ID)
        duration, has_duration = fields.optional(_Stage.DURATION)
        interned, gpu_context = context.interned(packets), fields.number(_Stage.CONTEXT)
        pids = Coded.from_columns(interned, sequence, gpu_context).map(lambda each: self._pid(*each))
        pid = np.array(pids.values, np.int64)[pids.indices]
        queue = self._described(fields, interned, sequence, "hw_queue", "Queue {}")
        kind = self._described(fields, interned, sequence, "stage", "render stage({})")
        places = Coded.from_columns(machine, fields.number(_Stage.GPU_ID), pid, queue)
        own_name = _own_names(fields, interned)
        name = Coded.from_columns(own_name, kind).map(lambda each: each[0] or each[1].name)
        levels = Coded.from_columns(queue, kind).map(lambda each: level_of(each[0].name, each[1].name))
        submission, has_submission = fields.optional(_Stage.SUBMISSION_ID)
        submission[~has_submission] = _NONE
        args = self._arguments(fields, interned, kind, own_name, namings)
        waiter, awaited = fields.repeated(_Stage.EVENT_WAIT_IDS)
        is_stage, ids = has_id | has_duration, np.full(len(packets), _NONE)
        for clock, rows, begin, end in self._timed(chunk, context, packets, is_stage, duration):
            tracks, names = places.take(rows).used().map(lambda at: self._queue(*at)), name.take(rows).used()
            own_args = args.take(arrays.to_arrow(rows))
            self._repetition.add(arguments.size_of_texts(own_args) + sum(map(len, names.to_list())))
            ids[rows] = self._out.columns(
                clock, tracks, names, begin, end, category="gpu.stage", args=own_args
            )
            stages = Stages(
                Recorded(ids[rows], tracks, names, begin, end),
                np.array(levels.values, np.int64)[levels.indices[rows]],
                own_name.where(bool)[rows],
                *(column[rows] for column in (machine, writers, pid, gpu_context, event_id, submission)),
            )
            self.work.add_stages(stages, own_args, clock)
        self.work.add_waits(awaited, ids[waiter], machine[waiter], writers[waiter])
        self._out.skip("broken GPU event", np.count_nonzero(fields.broken), chunk.place)
        return int(np.count_nonzero(~is_stage & ~fields.broken))

    def _lists_of(self, sequence: int) -> Any:
        return self._listed.get(sequence) or next(
            iter(self._listed.values()), pb.GpuRenderStageEvent.Specifications()
        )

    def _pid(self, interned: Interned, sequence: int, context: int) -> int:
        listed = self._lists_of(sequence).context_spec
        stated = interned.message(_Table.GRAPHICS_CONTEXTS, context, pb.InternedGraphicsContext).pid
        return int(stated or (listed.pid if wire.signed(listed.context) == context else 0))

    def _described(
        self, fields: Fields, interned: Coded[Interned], sequence: Ints, what: str, unknown: str
    ) -> Coded[_Described]:
        """Each stage's `hw_queue` or `stage`. Where nothing describes it, its number goes into `unknown`."""

        def look_up(tables: Interned, own: int, is_interned: int, number: int) -> _Described:
            found = tables.message(_Table.GPU_SPECIFICATIONS, number, pb.InternedGpuRenderStageSpecification)
            if not is_interned:
                listed = getattr(self._lists_of(own), what)
                found = listed[number] if 0 <= number < len(listed) else type(found)()
            return _Described(text(found.name) or unknown.format(number), text(found.description))

        iid, has_iid = fields.optional(_Stage[f"{what}_iid".upper()])
        numbers = np.where(has_iid, iid, fields.number(_Stage[f"{what}_id".upper()]))
        return Coded.from_columns(interned, sequence, has_iid.astype(np.int64), numbers).map(
            lambda each: look_up(*each)
        )

    def _queue(self, machine: int, gpu: int, pid: int, queue: _Described) -> AnyTrack:
        """Each process has its own track, as a stream's name means nothing outside it."""
        card = self._cards.get((machine, gpu), pb.GpuInfo.Gpu())
        scope, uuid, bus_id = str(self._tracks.name_machine(machine)), card.uuid.hex(), text(card.pci_bdf)
        device = Device("GPU", max(gpu, 0), text(card.name), scope=scope, uuid=uuid, bus_id=bus_id)
        track = Track(device, queue.name, key=pid, description=queue.description)
        self._queues[track] = None
        return track

    def _arguments(
        self,
        fields: Fields,
        interned: Coded[Interned],
        kind: Coded[_Described],
        own_name: Coded[str],
        namings: Ints,
    ) -> pa.ListArray:
        columns = {
            "stage": only(kind.map(lambda each: each.name), own_name.where(bool)),
            "description": non_empty(kind.map(lambda each: each.description)),
            "context_id": only(*fields.optional(_Stage.CONTEXT)),
        }
        for key in ("event_id", "submission_id", "render_pass_instance_id"):
            columns[key] = only(*fields.optional(_Stage[key.upper()]))
        for key, field, object_type in _HANDLES:
            handle = fields.number(field)
            columns[key] = _handles(handle)
            named = Coded.from_columns(np.full(len(handle), object_type), handle, namings)
            columns[f"{key}_name"] = non_empty(named.map(lambda each: self._object_name(*each)))
        at = fields.in_file_order(fields.among(_WITH_ARGUMENTS))
        parts = Coded.from_columns(
            interned.take(fields.owner[at]), Coded.from_arrow(fields.spans[at].array())
        )
        table = arguments.from_rows([_arguments_in(*part) for part in parts.values])
        arguments.check_copies(
            4 * int(np.diff(arrays.list_parts(table)[0])[parts.indices].sum(dtype=np.int64))
        )
        more = table.take(arrays.to_arrow(parts.indices))
        args = arguments.extend(arguments.from_columns(columns, len(namings)), fields.owner[at], more)
        return arguments.extend(args, *_extra_data(fields))

    def _object_name(self, object_type: int, handle: int, namings: int) -> str:
        names = self._object_names.get((object_type, handle), [])
        count = bisect_right(names, namings, key=lambda each: each[0])
        return names[count - 1][1] if count else ""

    # Submits

    def _read_submits(
        self, chunk: Chunk, context: Context, packets: Ints, fields: Fields, writers: Ints
    ) -> None:
        machine, queue = chunk.packets.machine[packets], fields.number(_Submit.VK_QUEUE)
        submission, has_submission = fields.optional(_Submit.SUBMISSION_ID)
        pid, tid = (fields.number(field) & 0x7FFFFFFF for field in (_Submit.PID, _Submit.TID))
        owners, handles = fields.repeated(_Submit.VK_COMMAND_BUFFERS)
        buffers = np.split(handles.view(np.uint64), np.searchsorted(owners, np.arange(1, len(packets))))
        self._out.skip("broken GPU event", np.count_nonzero(fields.broken), chunk.place)
        duration = fields.number(_Submit.DURATION_NS)
        for clock, rows, begin, end in self._timed(chunk, context, packets, ~fields.broken, duration):
            places = Coded.from_columns(machine[rows], np.where(pid, pid, writers)[rows], tid[rows])
            args = {
                "submission_id": only(submission[rows], has_submission[rows]),
                "queue": _handles(queue[rows]),
                "command_buffers": non_empty(
                    Coded.from_list([tuple(map(Pointer, buffers[row].tolist())) for row in rows])
                ),
            }
            tracks = places.map(lambda at: self._thread(*at))
            ids = self._out.columns(
                clock,
                tracks,
                "vkQueueSubmit",
                begin,
                end,
                category="gpu.submit",
                args=args,
                role=SliceRole.CALL,
            )
            own = rows[has_submission[rows]]
            process = np.where(writers, writers, pid)[own]
            self.work.add_submits(submission[own], ids[has_submission[rows]], machine[own], process)

    def _thread(self, machine: int, pid: int, tid: int) -> AnyTrack:
        """Most drivers name no thread."""
        spot = Spot(machine, pid=pid or None, tid=tid if pid and tid else None)
        spot = spot if spot.tid else spot._replace(below=Track(None, "Vulkan submits"))
        return self._tracks.stand_ins(np.array([self._tracks.number(spot)])).values[0]

    def finish(self, slice_of: Callable[[Ints], Ints]) -> None:
        self.work.finish(slice_of)
        # Several processes may have a track for one queue.
        sharing = Counter((track.parent, track.name) for track in self._queues)
        for track in self._queues:
            if track.key and sharing[track.parent, track.name] > 1:
                self._out.move(track, evolve(track, name=f"{track.name} (pid {track.key})"))


def _handles(numbers: Ints) -> Any:
    """An argument, which a null handle does not get."""
    return only(Coded.from_integers(numbers).map(lambda each: Pointer(each % 2**64)), numbers != 0)


def _own_names(fields: Fields, interned: Coded[Interned]) -> Coded[str]:
    """What a stage is called, or else its kernel. It is empty for one that goes by its kind."""

    def name_of(tables: Interned, written: bytes, name_iid: int, kernel_iid: int) -> str:
        if name_iid or written:
            return tables.text(TextTable.EVENT_NAMES, name_iid) if name_iid else text(written)
        kernel = tables.message(COMPUTE_KERNELS, kernel_iid, pb.InternedComputeKernel)
        return text(kernel.demangled_name or kernel.name)

    ids = fields.number(_Stage.NAME_IID), fields.number(_Stage.KERNEL_IID)
    return Coded.from_columns(interned, Coded.from_arrow(fields.text(_Stage.NAME)), *ids).map(
        lambda each: name_of(*each)
    )


def _extra_data(fields: Fields) -> tuple[Ints, pa.ListArray]:
    """The stage and the argument of each pair of texts. Many are unique, so Python visits only the keys."""
    owners, spans = fields.messages(_Stage.EXTRA_DATA)
    coded = dictionary_encoded(spans.array())
    pairs = decoding.scan(decoding.Spans.of(coded.dictionary))
    names = Coded.from_arrow(pairs.text(_Extra.NAME)).map(lambda name: text(name) or "(unnamed)")
    keys, zeros = (
        arguments.copies(arrays.strings(names.values), names.indices),
        np.zeros(len(names.indices), int),
    )
    table = arguments.entries(keys, zeros + arguments.Type.STRING, zeros, pairs.text(_Extra.VALUE))
    return owners, arrays.lists(
        np.arange(len(owners) + 1), arrays.coded(arrays.to_numpy(coded.indices), table)
    )


def _arguments_in(interned: Interned, field: bytes) -> dict[str, Any]:
    """Those that one field of a stage holds."""
    stage = parse(pb.GpuRenderStageEvent, field) or pb.GpuRenderStageEvent()
    if stage.render_subpass_index_mask:
        return {"render_subpass_index_mask": [Pointer(mask) for mask in stage.render_subpass_index_mask]}
    kernel = interned.message(COMPUTE_KERNELS, stage.kernel_iid, pb.InternedComputeKernel)
    found: dict[str, Any] = {
        key: text(value) for key, value in (("kernel_name", kernel.name), ("arch", kernel.arch)) if value
    }
    for key in filter(stage.launch.HasField, ("grid_size", "workgroup_size")):
        size = getattr(stage.launch, key)
        found[key] = [size.x, size.y, size.z]
    for each in (*kernel.args, *stage.launch.args):
        key = each.name or interned.message(COMPUTE_ARG_NAMES, each.name_iid, pb.InternedComputeArgName).name
        if (kind := each.WhichOneof("value")) == "string_value_iid":
            found[text(key)] = interned.text(TextTable.DEBUG_ANNOTATION_STRING_VALUES, each.string_value_iid)
        elif kind:
            found[text(key)] = text(each.string_value) if kind == "string_value" else getattr(each, kind)
    return found
