"""Legacy events, which give a phase of Chrome's JSON format in place of a type."""

import numpy as np
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from tracemerge.timeline import Coded, Kind, Recorder, Track, arrays
from tracemerge.timeline.arrays import INT64_MIN, Ints, Mask
from tracemerge.timeline.coded import distinct, groups
from tracemerge.timeline.store import pairing
from tracemerge.timeline.store.event_writer import NO_STACK
from tracemerge.timeline.store.pairing import Stacked
from tracemerge.timeline.wire import encoding, wire
from tracemerge.timeline.wire.decoding import Fields
from tracemerge.timeline.wire.perfetto_schema import Legacy, Packet

from ..common import flows
from ..common.async_events import FIRST_STACK, Names, Operations, pair_by_name
from ..common.async_events import KINDS as ASYNC_KINDS
from .events import CLOCK_BITS, Events
from .protos import text
from .tracks import Spot, Tracks

_ON_THREAD = {"B": Kind.BEGIN, "E": Kind.END, "X": Kind.SLICE, **dict.fromkeys("iIR", Kind.INSTANT)}
_GLOBAL_SCOPE, _PROCESS_SCOPE = 1, 2

# Perfetto shows a legacy event's id and some phases as arguments. We write ordinary slices, so two extension
# fields of our own, from the range for private use, bring those arguments back under the same names.
_SOURCE_ID, _LEGACY_EVENT = 9987, 9988
_SHOWN_PHASES = "RSTp"
_SCOPED_BY_NAME = list(b"STpF")


def extension_descriptor() -> bytes:
    """The content of the packet that defines those fields."""
    files = FileDescriptorSet()
    file = files.file.add(name="tracemerge/legacy_event.proto", package="tracemerge")
    types = FieldDescriptorProto
    file.message_type.add(name="LegacyEvent").field.add(name="phase", number=1, type=types.TYPE_STRING)
    fields = file.message_type.add(name="LegacyTrackEvent").extension
    fields.add(name="legacy_trace_source_id", number=_SOURCE_ID, type=types.TYPE_INT64)
    fields.add(
        name="legacy_event",
        number=_LEGACY_EVENT,
        type=types.TYPE_MESSAGE,
        type_name=".tracemerge.LegacyEvent",
    )
    for field in fields:
        field.extendee = ".perfetto.protos.TrackEvent"
    return wire.message_field(Packet.EXTENSION_DESCRIPTOR, wire.message_field(1, files.SerializeToString()))


class LegacyEvents:
    def __init__(self, out: Recorder, tracks: Tracks) -> None:
        self._out, self._tracks = out, tracks
        self._flows = flows.FlowEvents(out)
        self.operations = _AsyncEvents(out, tracks)
        self.uses_extensions = False

    def read(self, events: Events) -> tuple[Mask, Mask]:
        """Give events their kinds and tracks. Returns which were flow events, and which we do not model."""
        fields, rows = events.raw.legacy, events.raw.legacy_owner
        is_flow, is_unmodelled = np.zeros((2, len(events.kind)), bool)
        self._override_threads(events)
        phases = fields.number(Legacy.PHASE) * events.placed[rows]
        for at in groups(phases):
            if not (code := int(phases[at[0]])):
                continue
            phase = chr(code) if 0 < code < 128 else "?"
            events.kind[rows[at]] = _ON_THREAD.get(phase, ASYNC_KINDS.get(phase, Kind.VOID))
            is_flow[rows[at]] = phase in flows.PHASES
            is_unmodelled[rows[at]] = phase not in (*_ON_THREAD, *ASYNC_KINDS, *flows.PHASES)
        if phases.any():
            self._complete_events(events, _among(phases, "X"))
            self._scoped_instants(events, _among(phases, "iI"))
            self.operations.place(events, _among(phases, *ASYNC_KINDS))
            self._flow_events(events, _among(phases, *flows.PHASES), phases)
            self._add_arguments(events, phases)
        return is_flow, is_unmodelled

    def draw_arrows(self) -> None:
        self._flows.draw_arrows()

    def _override_threads(self, events: Events) -> None:
        fields, rows = events.raw.legacy, events.raw.legacy_owner
        (pids, has_pid), (tids, has_tid) = map(fields.optional, (Legacy.PID_OVERRIDE, Legacy.TID_OVERRIDE))
        at = np.flatnonzero(has_pid | has_tid)
        for group in groups(events.spot[rows[at]], pids[at], tids[at], 2 * has_pid[at] + has_tid[at]):
            first, own = at[group[0]], rows[at[group]]
            spot = self._tracks.spots[events.spot[own[0]]]
            if not spot.uuid and (has_pid[first] or spot.pid is not None):
                pid = int(pids[first]) if has_pid[first] else spot.pid
                tid = int(tids[first]) if has_tid[first] else None
                events.spot[own] = events.stack[own] = self._tracks.number(
                    Spot(spot.machine, pid=pid, tid=tid)
                )

    def _complete_events(self, events: Events, at: Ints) -> None:
        rows = events.raw.legacy_owner[at]
        events.duration[rows] = events.raw.legacy.number(Legacy.DURATION_US)[at] * 1000
        events.stack[rows] = NO_STACK

    def _scoped_instants(self, events: Events, at: Ints) -> None:
        scopes = events.raw.legacy.number(Legacy.INSTANT_EVENT_SCOPE)
        at = at[np.isin(scopes[at], (_GLOBAL_SCOPE, _PROCESS_SCOPE))]
        for group in groups(events.spot[events.raw.legacy_owner[at]], scopes[at]):
            rows = events.raw.legacy_owner[at[group]]
            spot = self._tracks.spots[events.spot[rows[0]]]
            pid = self._tracks.pid_of(spot) if scopes[at[group[0]]] == _PROCESS_SCOPE else None
            below = Track(None, "Global" if pid is None else "Process")
            events.spot[rows] = self._tracks.number(Spot(spot.machine, pid=pid, below=below))
            events.stack[rows] = NO_STACK

    def _flow_events(self, events: Events, at: Ints, phases: Ints) -> None:
        if not len(at):
            return
        fields, rows = events.raw.legacy, events.raw.legacy_owner[at]
        kinds = Coded.from_columns(events.category.take(rows), events.name.take(rows))
        families = self._flows.families(kinds)
        roles = np.select([phases[at] == ord(phase) for phase in flows.PHASES], range(len(flows.PHASES)))
        tracks = self._tracks.stand_ins(events.spot[rows])
        numbers = np.array([self._out.declare(track) for track in tracks.values])[tracks.indices]
        to_next = (phases[at] == ord("f")) & (fields.number(Legacy.BIND_TO_ENCLOSING)[at] == 0)
        ids = _ids_of(fields)[0][at]
        self._flows.add(families, ids, roles, events.time[rows], track=numbers, to_next=to_next)

    def _add_arguments(self, events: Events, phases: Ints) -> None:
        has_id, shown = np.zeros(len(phases), bool), _among(phases, _SHOWN_PHASES)
        has_id[_among(phases, "bSnTp")] = True
        if not (has_id.any() or len(shown)):
            return
        self.uses_extensions = True
        owners, count = events.raw.legacy_owner, len(events.kind)
        letters = arrays.binary_from(np.arange(len(shown) + 1), phases[shown].astype(np.uint8))
        ids = encoding.numbers(_SOURCE_ID, _ids_of(events.raw.legacy)[0], has_id).array()
        shown_phases = encoding.messages(_LEGACY_EVENT, encoding.messages(1, letters)).array()
        added = encoding.by_owner(ids, owners, count), encoding.by_owner(shown_phases, owners[shown], count)
        events.carried = encoding.join(events.carried, *added).array()


def _among(phases: Ints, *letters: str) -> Ints:
    return np.flatnonzero(np.isin(phases, list("".join(letters).encode())))


def _ids_of(fields: Fields) -> tuple[Ints, Mask]:
    """Each legacy event's id, and whether it is local to its process."""
    local, is_local = fields.optional(Legacy.LOCAL_ID)
    return local | fields.number(Legacy.UNSCOPED_ID) | fields.number(Legacy.GLOBAL_ID), is_local


class _AsyncEvents:
    """Async operations, grouped and cut as Perfetto does it, so that a trace looks as it did."""

    def __init__(self, out: Recorder, tracks: Tracks) -> None:
        self._tracks, self._operations, self._names = tracks, Operations(), Names(out)

    def place(self, events: Events, at: Ints) -> None:
        """`at` indexes the chunk's legacy events."""
        fields, rows = events.raw.legacy, events.raw.legacy_owner[at]
        all_ids, all_local = _ids_of(fields)
        ids, is_local = all_ids[at], all_local[at]
        by_name = np.isin(fields.number(Legacy.PHASE)[at], _SCOPED_BY_NAME)
        names, categories = events.name.indices[rows], events.category.indices[rows]
        scopes = Coded.from_arrow(fields.text(Legacy.ID_SCOPE).take(arrays.to_arrow(at)))
        scope_codes = np.where(by_name, -1 - names, categories)
        firsts, codes = distinct(ids, events.spot[rows], is_local.view(np.uint8), scope_codes, scopes.indices)
        found = []
        for first in firsts.tolist():
            name, category = events.name.values[names[first]], events.category.values[categories[first]]
            stated = text(scopes.values[scopes.indices[first]])
            scope = f"{category}:{stated}" if stated else name if by_name[first] else category
            spot = self._tracks.spots[events.spot[rows[first]]]
            pid = self._tracks.pid_of(spot) if is_local[first] else None
            owner = Spot(spot.machine, pid=pid)
            stack, track = self._operations.find((owner, int(ids[first]), scope), name, category)
            found.append((self._tracks.number(owner._replace(below=track)), stack))
        events.spot[rows], events.stack[rows] = np.array(found, np.int64).reshape(-1, 2)[codes].T

    def note(self, events: Events, ids: Ints) -> None:
        """Keeps the names of the events that were just recorded, for `match`."""
        if len(rows := np.flatnonzero((events.stack >= FIRST_STACK) & (ids >= 0))):
            self._names.note(ids[rows], events.name.take(rows), events.raw.has_name[rows])

    def match(self, records: Stacked) -> tuple[Ints, Ints]:
        names, (partner, depths) = self._names.of(records), pairing.match(records)
        operation, opens = (records.stack >> CLOCK_BITS) - FIRST_STACK, (records.step > 0) & (depths == 1)
        # Perfetto ends what was left open inside a slice, but only when a later operation takes those rows.
        pair_by_name(
            records, names, partner, depths, self._last_openings(operation, names, records.time, opens)
        )
        return partner, depths

    def _last_openings(self, operation: Ints, names: Ints, times: Ints, opens: Mask) -> Ints:
        """For each record, when the last operation began that Perfetto draws on the same rows.

        It shares rows among those of one scope whose ids first came with the same name.
        """
        keys = self._operations.by_key
        ids = Coded.from_list([(owner, own_id) for owner, own_id, _ in keys]).indices[operation]
        scopes = Coded.from_list([(owner, scope) for owner, _, scope in keys]).indices[operation]
        by_time = np.argsort(times, kind="stable")
        firsts, codes = distinct(ids[by_time])
        first_names = np.empty_like(names)
        first_names[by_time] = names[by_time[firsts]][codes]
        firsts, families = distinct(scopes, first_names)
        latest = np.full(len(firsts), INT64_MIN)
        np.maximum.at(latest, families[opens], times[opens])
        return latest[families]
