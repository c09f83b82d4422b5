"""Lines that have no time of their own, or that a collector stamped: an instant for each."""

import numpy as np
from attrs import evolve

from tracemerge.timeline import Coded, Group, Track, arrays

from ..common.lines import text
from ..common.lines.batch import LineRecorder, Lines
from ..common.lines.log import Writer
from .headers import Grade, Headers
from .origins import Tags, origins_of


def draw_instants(
    lines: Lines, recorder: LineRecorder, writers: list[Writer], track_name: str, *, is_one_track: bool
) -> None:
    """A job's headers still give rank, thread and level. Its own times stay in the names."""
    if not len(lines):
        return
    names, whole = text.titles(lines.text)
    tags, everything = Tags.of(lines.shapes), np.ones(len(lines), bool)
    headers = Headers.of(tags.rest)
    origins = origins_of(tags.writers, headers.fields(everything, headers.grade == Grade.MARKED), track_name)
    tracks = origins.tracks
    if is_one_track:
        tracks = Coded([Track(Group(), track_name)], np.zeros(len(lines), np.int32))
    elif (is_named := lines.column("writer") > 0).any():
        named = Coded.from_columns(np.maximum(lines.column("writer"), 0), lines.column("tid"))
        named_tracks = [writers[writer].track(tid, track_name) for writer, tid in named.values]
        indices = np.where(is_named, named.indices, len(named_tracks) + tracks.indices)
        tracks = Coded([*named_tracks, *tracks.values], indices).used()
    recorder.draw(lines, tracks, names, origins.categories, {**origins.args, "message": whole})


def spread_out(lines: Lines) -> Lines:
    """A viewer stacks instants of one time, so lines that share one are put a nanosecond apart."""
    return evolve(lines, time=lines.time + arrays.rows_since(arrays.run_starts(lines.time)))
