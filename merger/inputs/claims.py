"""A file with its reader: how that is found, what users may call it, and which of their settings reach it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from attrs import Factory, evolve, frozen

from tracemerge.sources import Input, Reader
from tracemerge.sources.reader import options_of
from tracemerge.sources.registry import readers
from tracemerge.timeline.errors import InputError
from tracemerge.timeline.wording import some

from .manifest import SOURCE_KEYS, ObservedHost, Source


@frozen(eq=False)
class Claim:
    """One source: a file, perhaps with companions, and its reader."""

    file: Input
    format: str
    source: Source
    label: str = ""

    @property
    def files(self) -> list[Input]:
        return [self.file, *self.file.companions]

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    @property
    def stated_host(self) -> str | None:
        """The host that the user set. No file and no evidence overrules it."""
        return None if isinstance(self.source.host, ObservedHost) else self.source.host

    def is_called(self, pattern: str) -> bool:
        return self.label == pattern or answers_to(self.file.path, self.file.shown, self.label, pattern)


def detect(file: Input, format: str | None, warnings: list[str]) -> Reader | None:
    """The reader for the file's content. With a `format`, only that reader is asked."""
    choices = [readers().named(format)] if format else list(readers().by_name.values())
    if file.options:  # they say which reader the user had in mind
        choices.sort(key=lambda reader: len(file.options.keys() - options_of(reader).keys()))
    for reader in choices:
        try:
            if reader.detect(file):
                return reader
        except (InputError, OSError):
            raise
        except Exception as error:
            warning = f"the {reader.name} reader failed to look at a file: {type(error).__name__}: {error}"
            warnings.append(warning)
    return None


def answers_to(path: Path, shown: str, label: str | None, pattern: str) -> bool:
    """By its label, by its path or a tail of it, or by a folder that it is in."""
    if pattern == label or (label and fnmatchcase(label, pattern)):
        return True
    names = [
        place.as_posix() for whole in (Path(shown), path.absolute()) for place in (whole, *whole.parents)
    ]
    pattern = Path(pattern).as_posix()
    return any(
        f"/{name}".endswith(f"/{pattern}") or fnmatchcase(name, pattern) or fnmatchcase(name, f"*/{pattern}")
        for name in names
    )


def labelled(claims: Sequence[Claim]) -> list[Claim]:
    """Each with the user's label or the file's name, with as much of the path as tells sources apart."""

    def label(claim: Claim, length: int) -> str:
        given, parts = claim.source.label, Path(claim.file.shown).parts
        if length > len(parts) and not given and claim.file.scratch not in claim.file.path.parents:
            parts = claim.file.path.parts
        return " ".join(filter(None, [given, "/".join(parts[-length:]) if length else ""]))

    labels = [label(claim, 0 if claim.source.label else 1) for claim in claims]
    for length in (1, 2, 3):
        counts = Counter(labels)
        longer = [label(c, length) if counts[old] > 1 else old for c, old in zip(claims, labels, strict=True)]
        labels = longer if len(set(longer)) > len(counts) else labels
    seen: Counter[str] = Counter()
    for index, name in enumerate(labels):
        seen[name] += 1
        labels[index] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return [evolve(claim, label=name) for claim, name in zip(claims, labels, strict=True)]


@frozen(eq=False)
class Request:
    """One `[[source]]`, or the overrides of one pattern. Kept to warn of a setting that has no effect."""

    given_for: str
    settings: Mapping[str, Any]
    paths: list[Path] = Factory(list)
    """The files that it covers."""
    overridden_by: Sequence["Request"] = ()
    """Those that are meant to replace its settings."""


def unused_requests(requests: Sequence[Request], claims: Sequence[Claim]) -> Iterator[str]:
    """A warning for each setting that holds for none of the traces that it was given for."""
    claims_of = defaultdict(list)
    for claim in claims if requests else ():
        for path in claim.paths:
            claims_of[path.resolve()].append(claim)
    for request in requests:
        reached = [claim for path in request.paths for claim in claims_of[path.resolve()]]
        for key in request.settings:
            if why := _why_unused(request, key, reached):
                yield f"`{key}`, set for {request.given_for}, has no effect: {why}"


def _why_unused(request: Request, key: str, reached: Sequence[Claim]) -> str | None:
    if not reached:
        return "no trace was read there"
    taking = [claim for claim in reached if key in SOURCE_KEYS or key in claim.file.options]
    if not taking:
        return f"it is no option of the format {some(sorted({claim.format for claim in reached}))}"
    wanted = [each.settings[key] for each in (request, *request.overridden_by) if key in each.settings]
    if not any(claim.source.settings().get(key) in wanted for claim in taking):
        return f"{taking[0].file.shown} is read with another value, or none"
    return None
