"""Turns each `[[match]]` into keyed spans, as if the readers had stated them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from attrs import evolve
from numpy.typing import NDArray

from tracemerge.clocksync.pairing.joins import pair_keys
from tracemerge.clocksync.participant import Participant
from tracemerge.timeline import Coded, Kind, Role, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.errors import TracemergeError, unknown
from tracemerge.timeline.model import arguments, events
from tracemerge.timeline.model.arguments import Type
from tracemerge.timeline.model.evidence import Keyed
from tracemerge.timeline.store.recording import Recording

from ..inputs.claims import Claim
from ..inputs.manifest import Events, Match


def with_matches(
    matches: Sequence[Match], claims: Sequence[Claim], sources: Sequence[Participant]
) -> list[Participant]:
    added: defaultdict[Participant, list[Keyed]] = defaultdict(list)
    for number, match in enumerate(matches, 1):
        for source, keyed in _both_sides(match, f"[[match]] {number}", claims, sources):
            added[source].append(keyed)
    return [
        source.with_recording(source.recording.with_keyed(chain(source.recording.keyed, added[source])))
        if source in added
        else source
        for source in sources
    ]


def _both_sides(
    match: Match, series: str, claims: Sequence[Claim], sources: Sequence[Participant]
) -> list[tuple[Participant, Keyed]]:
    sides = []
    for role in (Role.OUTER, Role.INNER, Role.CAUSE, Role.EFFECT):
        if not (wanted := getattr(match, role.value)):
            continue
        place = f"{series}: `{role.value}`"
        chosen = [source for source in sources if claims[source.index].is_called(wanted.source)]
        if not chosen:
            raise TracemergeError(f"{place}: {unknown('source', wanted.source, [c.label for c in claims])}")
        sides.append(
            [(each, keyed) for each in chosen for keyed in _spans(each.recording, wanted, role, series)]
        )
        if not sides[-1]:
            advice = _what_exists([each.recording for each in chosen], wanted)
            raise TracemergeError(f"{place} selects nothing in {wanted.source}; {advice}")
    keys = [np.concatenate([keyed.columns["keys"] for _, keyed in side]) for side in sides]
    if not len(pair_keys(np.unique(keys[0]), keys[1])[0]):
        some = (", ".join(map(str, side[:3])) for side in keys)
        raise TracemergeError(f"{series}: the two sides have no key in common: {' against '.join(some)}")
    is_keyless = match.outer and match.inner and match.outer.key is None and match.inner.key is None
    are_positions = bool(is_keyless) and len(keys[0]) != len(keys[1])
    return [(source, evolve(keyed, keys_are_positions=are_positions)) for source, keyed in chain(*sides)]


def _is_like(column: pa.DictionaryArray, pattern: str) -> Mask:
    # Names are full of brackets, so a pattern also matches the name that it spells.
    return Coded.from_arrow(column).where(lambda word: word == pattern or fnmatchcase(word, pattern))


def _selected(recording: Recording, batch: pa.RecordBatch, wanted: Events) -> Mask:
    tracks = np.array([fnmatchcase(track.name, wanted.track) for track in recording.tracks])
    chosen: Mask = np.isin(events.column(batch, "kind"), (Kind.SLICE, Kind.INSTANT))
    chosen &= tracks[events.column(batch, "track")]
    return chosen & _is_like(batch["name"], wanted.name) & _is_like(batch["category"], wanted.category)


def _spans(recording: Recording, wanted: Events, role: Role, series: str) -> Iterator[Keyed]:
    """One for each clock."""
    parts = []
    for first, batch in recording.batches():
        rows = np.flatnonzero(_selected(recording, batch, wanted))
        keys: NDArray[Any] = rows
        if wanted.key is not None and len(rows):
            having, keys = _keys(batch["args"].take(arrays.to_arrow(rows)), wanted.key)
            rows = rows[having]
        if len(rows):
            columns = [events.column(batch, name)[rows] for name in ("clock", "begin", "end", "track")]
            parts.append((*columns, first + rows, keys))
    if not parts:
        return
    clock, begin, end, track, ids, keys = map(np.concatenate, zip(*parts, strict=True))
    if wanted.key is None:
        keys = np.argsort(np.lexsort((begin, clock)))
    for index in np.unique(clock).tolist():
        yield Keyed(role, series, index, begin, end, keys, ids, track).take(clock == index)


def _keys(args: pa.ListArray, key: str) -> tuple[Ints, NDArray[Any]]:
    rows, entries = arguments.lookup(args, key)
    if np.isin(arrays.to_numpy(entries.field("type")), (Type.INT, Type.UNSIGNED, Type.POINTER)).all():
        return rows, arrays.to_numpy(entries.field("number"))
    values = (
        int(v) if isinstance(v, float) and v.is_integer() else v for v in arguments.entry_values(entries)
    )
    return rows, np.array([str(value) for value in values])


def _what_exists(recordings: Iterable[Recording], wanted: Events) -> str:
    names: Counter[str] = Counter()
    keys: dict[str, None] = {}
    for recording in recordings:
        for _, batch in recording.batches():
            names.update(name[:60] for name in batch["name"].to_pylist() if name)
            for args in arguments.to_rows(
                batch["args"].filter(arrays.to_arrow(_selected(recording, batch, wanted)))[:50]
            ):
                keys |= dict.fromkeys(args) or {"": None}
    if keys and wanted.key:
        return unknown("argument", wanted.key, filter(None, keys))
    stem = wanted.name.strip("*?").lower()[:4]
    likeliest = sorted(names, key=lambda name: (stem not in name.lower(), -names[name]))
    return f"names there: {', '.join(map(repr, likeliest[:8])) or 'none'}"
