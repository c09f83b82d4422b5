"""The files that are not read: copies of others, and those that no reader claims.

Each gets its reason. One that is broken and named like the traces beside it is reported as a missing trace.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from attrs import Factory, define

from tracemerge.sources import Input, Reader
from tracemerge.sources.common.unpacking import COMPRESSION_SUFFIXES
from tracemerge.timeline.errors import InputError

from .claims import Claim
from .lookalikes import Content, describe, is_earlier_output
from .manifest import Source

_PROFILER_ENDING = re.compile(r"\.(trace\.json|xplane\.pb|pftrace|perfetto-trace|nsys-rep)$")
_RANK = re.compile(r"(?<![a-z])rank[-_.]?#")
_COMPARED_BYTES = 2**20
_LEAST_BYTES = 4096  # two ranks may write the same few lines


class Siblings:
    """The names of the files that were read. They tell a broken trace from an unrelated file."""

    def __init__(self, shown: Iterable[str]) -> None:
        paths = [PurePath(name) for name in shown]
        self._files = {_shape(path.name) for path in paths}
        self._folders = {_shape(part) for path in paths for part in path.parent.parts}
        self._suffixes = {PurePath(shape).suffix for shape in self._files}
        self._endings = {found[0] for shape in self._files if (found := _PROFILER_ENDING.search(shape))}

    def resemble(self, shown: str) -> bool:
        """Is this name one of theirs with other numbers, or of another rank or host of the same profiler?"""
        shape = _shape(PurePath(shown).name)
        is_a_rank = bool(_RANK.search(shape)) and PurePath(shape).suffix in self._suffixes
        return shape in self._files or is_a_rank or shape.endswith(tuple(self._endings))

    def resemble_link(self, shown: str) -> bool:
        """A link may also stand for a folder of traces."""
        return self.resemble(shown) or _shape(PurePath(shown).name) in self._folders


def _shape(name: str) -> str:
    path = PurePath(name.lower())
    return re.sub(r"\d+", "#", path.stem if path.suffix in COMPRESSION_SUFFIXES else path.name)


@define
class Ignored:
    siblings: Siblings
    targets: Iterable[Path]
    """What is about to be written. It may lie among the inputs already, empty."""
    reasons: dict[str, str] = Factory(dict)
    faults: list[str] = Factory(list)
    warnings: list[str] = Factory(list)

    def add_file(self, file: Input, reader: Reader | None, format: str | None) -> None:
        """`reader` detected the file and then had no use for it. `format` is the user's."""
        if reader:
            reason = f"is {reader.name} data that other files repeat, or that is of no use without them"
        elif is_earlier_output(file) and not file.head.startswith(b"<"):
            reason = "is a trace that tracemerge wrote; name it to merge it again"
        else:
            reason, content = describe(file)
            is_expected = content is Content.BROKEN and self.siblings.resemble(file.shown)
            if is_expected and not self._is_target(file.path):
                self.faults.append(f"{file.shown}: {reason}, so a trace is missing from the timeline")
            elif format:
                reason = f"does not look like the format {format!r} that was set; name the file to insist"
        self.reasons[file.shown] = reason
        file.forget_head()

    def add_links(self, targets: Mapping[str, str]) -> None:
        for shown, target in targets.items():
            reason = self.reasons[shown] = f"is a link to {target}, which is not there"
            if self.siblings.resemble_link(shown):
                self.faults.append(f"{shown}: {reason}, so a trace is missing from the timeline")
            else:
                self.warnings.append(f"{shown}: {reason}")

    def _is_target(self, path: Path) -> bool:
        return any(target.exists() and target.samefile(path) for target in self.targets)


def repacked(files: Mapping[Input, Source]) -> dict[Input, Input]:
    """Each file that has a twin in another compression beside it, with the twin that is read.

    Compressing may have been cut short, so one need only hold the start of the other.
    """
    twins = defaultdict(list)
    for file, source in files.items():
        twins[file.path.parent, file.name, settings_key(source)].append(file)
    copies = {}
    for kept, *others in (sorted(each, key=lambda file: file.path.name) for each in twins.values()):
        for other in others:
            with suppress(OSError, InputError):  # reading it will say what is wrong
                if longer := _longer(kept, other):
                    copies[other if longer is kept else kept], kept = longer, longer
    return copies


def _longer(first: Input, second: Input) -> Input | None:
    """The one that holds all of the other, if any. Of equals, the first."""
    with first.open() as one, second.open() as other:
        while (own := one.read(_COMPARED_BYTES)) == (theirs := other.read(_COMPARED_BYTES)) and own:
            pass
    return first if own.startswith(theirs) else second if theirs.startswith(own) else None


def head_key(file: Input) -> int | None:
    """Equal for files that may be copies, so that only those are read to their ends."""
    return hash(file.head) if len(file.head) >= _LEAST_BYTES else None


def is_named_like(copy: Input, original: Input) -> bool:
    """As `backup/rank0.json`, `rank0 (1).json` and `rank0.json.bak` are like `rank0.json`."""
    stem = re.escape(PurePath(original.name).stem)
    return bool(re.match(rf"{stem}(?![^\W_])", copy.name))


def copied(claims: Sequence[Claim], heads: Mapping[Input, int | None]) -> dict[Claim, Claim]:
    """Each source whose files hold the very bytes of another's, with that one. `heads` are `head_key`s."""
    alike = defaultdict(list)
    for claim in sorted(claims, key=lambda claim: (len(claim.file.name), len(claim.file.shown))):
        if any(starts := tuple(map(heads.get, claim.files))):
            alike[claim.format, settings_key(claim.source), starts].append(claim)
    copies = {}
    for suspects in alike.values():
        originals: dict[tuple[bytes, ...], Claim] = {}
        for claim in suspects if len(suspects) > 1 else ():
            with suppress(OSError, InputError):
                digests = tuple(_digests(claim.files))
                if (original := originals.setdefault(digests, claim)) is not claim:
                    copies[claim] = original
    return copies


def _digests(files: Iterable[Input]) -> Iterable[bytes]:
    for file in files:
        with file.open() as stream:
            yield hashlib.file_digest(stream, "sha256").digest()


def settings_key(source: Source) -> str:
    return repr(sorted(source.settings().items()))
