"""Perfetto's own manifest, which names the machines of an archive's traces and ties their clocks together."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from attrs import Factory, define, evolve, frozen

from tracemerge.sources import Input
from tracemerge.sources.common import limits
from tracemerge.sources.perfetto import PerfettoReader

from .claims import Claim
from .manifest import Source

_START = re.compile(rb'\s*\{\s*"perfetto_manifest"')
_RECORDING_MACHINE = "local"
_ClockName = Literal[
    "REALTIME", "REALTIME_COARSE", "MONOTONIC", "MONOTONIC_COARSE", "MONOTONIC_RAW", "BOOTTIME", "TRACE_FILE"
]


class _ClockOfFile(msgspec.Struct):
    file: str | None = None
    clock: _ClockName | None = None
    machine: str | None = None


class _Clocks(msgspec.Struct):
    sync_to: _ClockOfFile
    clock: _ClockName | None = None
    machine: str | None = None
    offset_ns: int = 0


class _Machine(msgspec.Struct):
    name: str
    id: int = 0


class _File(msgspec.Struct):
    path: str
    machine: _Machine | None = None
    machines: list[_Machine] = []
    clocks: _Clocks | None = None

    @property
    def host(self) -> str | None:
        return next((each.name for each in (self.machine, *self.machines) if each and not each.id), None)


class _Manifest(msgspec.Struct):
    version: Literal[1]
    trace_time: _ClockOfFile | None = None
    files: list[_File] = []


@frozen
class NamedClock:
    """A clock as the manifest names it."""

    file: Input | None
    name: str | None
    """None for the times as the file has them."""


@frozen
class Tie:
    """Two clocks are one. The offset between them has become that of the first one's source."""

    manifest: str
    clock: NamedClock
    reference: NamedClock


@define
class PerfettoManifests:
    """What is left to do once the sources are read, and what cannot be done."""

    ties: list[Tie] = Factory(list)
    """A file's own tie comes before those that refer to it."""
    timelines: dict[str, NamedClock] = Factory(dict)
    """The `trace_time` of each manifest."""
    warnings: list[str] = Factory(list)

    def apply(self, file: Input, claims: Sequence[Claim]) -> list[Claim]:
        """The claims with the hosts and offsets that this manifest gives them."""
        with file.open_text() as stream:
            text = stream.read(limits.MAX_RECORD_BYTES)
        try:
            document = msgspec.json.decode(text)["perfetto_manifest"]
            manifest = msgspec.convert(document, _Manifest)
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            self.warnings.append(f"{file.shown}: this Perfetto manifest cannot be used: {error}")
            return list(claims)
        application = _Application(self, file, manifest, claims)
        for key in dict.fromkeys(_unknown_keys(document, manifest)):
            application.refuse(f"`{key}`", "tracemerge has no use for this key")
        return application.run()


def is_perfetto_manifest(file: Input) -> bool:
    return bool(_START.match(file.text_head))


class _Application:
    def __init__(
        self, found: PerfettoManifests, file: Input, manifest: _Manifest, claims: Sequence[Claim]
    ) -> None:
        self._found, self._file, self._manifest = found, file, manifest
        self._claims = {claim.file: claim for claim in claims}
        self._entries = {entry.path: entry for entry in manifest.files}
        by_path = {claim.file.path.resolve(): claim.file for claim in claims}
        self._files = {path: by_path[real] for path in self._entries if (real := self._find(path)) in by_path}
        self._offsets: dict[str, int] = {}

    def refuse(self, what: str, why: str) -> None:
        self._found.warnings.append(f"{self._file.shown}: {what} is not honoured: {why}")

    def run(self) -> list[Claim]:
        for path, entry in self._entries.items():
            if path in self._files:
                self._name_machine(entry)
                self._tie(path, ())
            else:
                self.refuse(f"the entry for {path}", "no trace of that name was read")
        self._keep_unnamed_machine_apart()
        if wanted := self._manifest.trace_time:
            if wanted.file is None or self._is_own_machine(wanted.file, wanted.machine):
                file = self._files.get(wanted.file or "")
                self._found.timelines[self._file.shown] = NamedClock(file, _our_name(wanted.clock))
            else:
                self.refuse("`trace_time`", "it must name a trace that was read, and its recording machine")
        return list(self._claims.values())

    def _find(self, path: str) -> Path | None:
        """Perfetto counts from the archive's root, which may lie above the manifest."""
        folders = self._file.path.parents[: max(len(Path(path).parts), 1)]
        return next(((folder / path).resolve() for folder in folders if os.path.isfile(folder / path)), None)  # noqa: PTH113

    def _set(self, file: Input, **settings: Any) -> None:
        claim = self._claims[file]
        source = Source(claim.source.path, **claim.source.settings() | settings)
        self._claims[file] = evolve(claim, source=source)

    def _name_machine(self, entry: _File) -> None:
        file = self._files[entry.path]
        if any(machine.id for machine in entry.machines):
            self.refuse(f"`machines` of {entry.path}", "only the machine with id 0 can be renamed")
        if entry.host and self._claims[file].stated_host not in (None, entry.host):
            self.refuse(f"the machine of {entry.path}", "the `host` that was set for it comes first")
        elif entry.host:
            self._set(file, host=entry.host)

    def _keep_unnamed_machine_apart(self) -> None:
        """To Perfetto, a system trace with no `machine` is not of the one machine that has a name."""
        if any(entry.host for entry in self._entries.values()):
            for file, claim in self._claims.items():
                is_covered = self._file.path.parent in file.path.parents
                if is_covered and claim.format == PerfettoReader.name and not claim.source.host:
                    self._set(file, host=_RECORDING_MACHINE)

    def _is_own_machine(self, path: str | None, machine: str | None) -> bool:
        return path in self._files and machine in (None, self._entries[path].host)

    def _tie(self, path: str, waiting: tuple[str, ...]) -> int:
        """Returns the file's whole offset, which includes that of the file that it is tied to."""
        file, clocks = self._files[path], self._entries[path].clocks
        source = self._claims[file].source
        if path in self._offsets or not clocks:
            return self._offsets.get(path, source.offset or 0)
        to, what, offset = clocks.sync_to, f"`clocks` of {path}", source.offset or 0
        if source.offset is not None or source.clock:
            self.refuse(what, "the `offset` or `clock` that was set for it comes first")
        elif to.file not in self._files:
            self.refuse(what, f"`sync_to` names {to.file}, which is not among the listed traces")
        elif to.file in (path, *waiting):
            self.refuse(what, "`sync_to` leads in a circle")
        elif not (self._is_own_machine(path, clocks.machine) and self._is_own_machine(to.file, to.machine)):
            self.refuse(what, "only the clocks of a trace's recording machine can be tied")
        else:
            offset = clocks.offset_ns + self._tie(to.file, (*waiting, path))
            self._set(file, offset=offset)
            own = NamedClock(file, _our_name(clocks.clock))
            reference = NamedClock(self._files[to.file], _our_name(to.clock))
            self._found.ties.append(Tie(self._file.shown, own, reference))
        self._offsets[path] = offset
        return offset


def _our_name(clock: _ClockName | None) -> str | None:
    return None if clock in (None, "TRACE_FILE") else clock.lower().removesuffix("_coarse")


def _unknown_keys(given: Any, understood: Any) -> Iterator[str]:
    if isinstance(understood, list):
        for pair in zip(given, understood, strict=True):
            yield from _unknown_keys(*pair)
    elif isinstance(understood, msgspec.Struct):
        for key, value in given.items():
            if key in understood.__struct_fields__:
                yield from (f"{key}.{inner}" for inner in _unknown_keys(value, getattr(understood, key)))
            else:
                yield key
