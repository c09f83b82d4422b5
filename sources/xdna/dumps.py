"""Reads the files of one firmware trace, and finds which dumps are readings of the same ring."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tracemerge.timeline import Clock, InputError, Recorder
from tracemerge.timeline.arrays import Ints

from ..common.input import Input
from . import decoder
from .batches import Batches
from .detection import Form, form_of, is_schema
from .entries import Chunk
from .jobs import Jobs
from .raw import RawDump
from .repeats import REMEMBERED_ENTRIES, without_repeats
from .schema import Versions
from .text import TextDump

_CLOCK = Clock(
    "npu",
    may_be_wall=True,
    advice="record the host's clock around some commands as `bracket` records, or add a [[match]]",
)
# A dump's first few entries stand for it; the very first may be torn in the other reading.
_PROBED_ENTRIES = 4


def read(file: Input, out: Recorder) -> None:
    versions, jobs = Versions(file, out), Jobs(out)
    files = [file, *(other for other in file.companions if not is_schema(other))]
    chunks = chain.from_iterable(_chunks(each, out, versions, jobs) for each in files)
    decoder.record(without_repeats(chunks, out), file, out, _CLOCK, jobs)


def _chunks(file: Input, out: Recorder, versions: Versions, jobs: Jobs) -> Iterator[Chunk]:
    form = form_of(file) or _likeliest_form(file)
    if form is Form.BATCHES:
        return Batches(file, out, versions, jobs).chunks()
    return (RawDump if form is Form.RAW else TextDump)(file, out, versions).chunks()


def _likeliest_form(file: Input) -> Form:
    """For a file that the user calls a firmware trace, though its first bytes do not show it."""
    text = file.text_head.lstrip()
    if text.startswith((b"{", b"[")) or b'"event_id"' in text:
        return Form.BATCHES
    return Form.RAW if b"\0" in text else Form.TEXT


def overlapping(dumps: Sequence[Input]) -> list[list[Input]]:
    """The dumps in groups, each ordered so that every dump begins inside an earlier one."""
    with TemporaryDirectory(dir=dumps[0].scratch) as folder:
        # What there is to say about the files is said when they are read.
        unheard = Recorder(Path(folder) / "unheard")
        probes = [
            next(_fingerprints(dump, unheard), np.empty(0, np.uint64))[:_PROBED_ENTRIES] for dump in dumps
        ]
        owners = np.repeat(np.arange(len(dumps)), list(map(len, probes)))
        wanted = np.concatenate(probes)
        successors = []
        for dump in dumps:
            recent: Ints = np.empty(0, np.uint64)
            for prints in _fingerprints(dump, unheard):
                recent = np.concatenate([recent, prints])[-REMEMBERED_ENTRIES:]
            successors.append(np.unique(owners[np.isin(wanted, recent)]).tolist())
    return [[dumps[index] for index in group] for group in _chains(successors)]


def _fingerprints(dump: Input, unheard: Recorder) -> Iterator[Ints]:
    try:
        chunks = _chunks(dump, unheard, Versions(dump, unheard), Jobs(unheard))
        yield from (chunk.fingerprints() for chunk in chunks if len(chunk))
    except InputError:
        return


def _chains(successors: list[list[int]]) -> list[list[int]]:
    """`successors` lists for each dump those that begin inside it."""

    def reached_from(root: int) -> list[int]:
        reached, seen = [root], {root}
        for member in reached:
            reached += [later for later in successors[member] if later not in seen]
            seen.update(successors[member])
        return reached

    taken: set[int] = set()
    groups = []
    for reached in sorted(map(reached_from, range(len(successors))), key=len, reverse=True):
        if reached[0] not in taken:
            groups.append([member for member in reached if member not in taken])
            taken.update(reached)
    return sorted(groups, key=min)
