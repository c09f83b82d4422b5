"""Follows folders, globs, archives and manifests down to single files."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attrs import Factory, define, evolve, frozen

from tracemerge.sources import Input
from tracemerge.sources.reader import options_of
from tracemerge.sources.registry import readers
from tracemerge.timeline.errors import InputError, UsageError

from .archives import MAX_DEPTH, Unpacked, is_archive
from .as_files import STANDARD_INPUT, copy_pipe, store_events
from .claims import Request
from .globs import expand_glob
from .manifest import AnyInput, ClockSpec, Manifest, Match, Source, Sync
from .manifest_file import check_keys, check_manifest, read_manifest

MANIFEST_NAME = "merge.toml"
CACHE_SUFFIX = ".tracemerge-cache"
_MOST_TIMES_OPENED = 100
# Their files look like any other, but hold a process's environment or the like, and some never end.
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"))


@frozen(eq=False)
class Candidate:
    """A file that may be a trace."""

    path: Path
    shown: str
    source: Source
    named: bool
    """The user asked for this very file, so it is an error if it is no trace."""
    walked: bool = False


@define
class Failures:
    keep_going: bool
    messages: list[str] = Factory(list)
    paths: list[Path] = Factory(list)
    """The files that failed."""

    @contextmanager
    def guarded(self, shown: str, path: Path | None = None) -> Iterator[None]:
        """One bad input fails the merge, unless the user said to keep going."""
        try:
            try:
                yield
            except (FileNotFoundError, PermissionError, NotADirectoryError, IsADirectoryError) as error:
                raise InputError(shown, (error.strerror or "cannot be opened").lower()) from None
        except InputError as error:
            if not self.keep_going:
                raise
            self.messages.append(str(error))
            if path:
                self.paths.append(path)


@frozen
class Reach:
    """What a path may lead to. A manifest file may have come from someone else, so it may name less."""

    base: Path = Path()
    """The folder that paths count from."""
    manifest: str | None = None
    """The file that states the paths. None for the user's own words, which may name anything."""
    archive: Unpacked | None = None
    """The archive that they must stay in."""
    depth: int = 0

    def deeper(self, shown: str) -> "Reach":
        if self.depth == MAX_DEPTH:
            raise InputError(
                self.manifest or shown[:200], f"folders, archives and manifests nest over {MAX_DEPTH} deep"
            )
        return evolve(self, depth=self.depth + 1)

    def path_of(self, given: str | os.PathLike[str]) -> Path:
        """Raises if that is out of reach. The path may be a glob."""
        shown = os.fspath(given)
        if "\0" in shown or len(shown) > 4000:
            raise InputError(shown[:80], "is no valid path")
        path = self.base / os.path.expanduser(shown)  # noqa: PTH111 (Path's own raises for an unknown user)
        if not self.manifest:
            return path
        # An unpacked archive has no symbolic links, so a path leaves it only by a step that is written out.
        if self.archive and not _stays_in(self.archive.folder, path):
            raise InputError(
                self.manifest, f"{shown} is outside the archive, which its manifest may not leave"
            )
        if STANDARD_INPUT in (shown, str(path)) or is_stream(path) or _is_the_kernels(path):
            raise InputError(
                self.manifest, f"{shown} is a device, a pipe or the like, which a manifest may not name"
            )
        return path

    def allows(self, found: Path) -> bool:
        """For what a folder or a glob turned up, which may be a link."""
        return not (self.manifest and _is_the_kernels(found))


@define
class Walk:
    """Gathers the files that the inputs lead to, and all that their manifests say."""

    scratch: Path
    failures: Failures
    candidates: list[Candidate] = Factory(list)
    clocks: dict[str, ClockSpec] = Factory(dict)
    syncs: list[Sync] = Factory(list)
    matches: list[Match] = Factory(list)
    communication: dict[str, str] = Factory(dict)
    consulted: list[Path] = Factory(list)
    damage: list[str] = Factory(list)
    dangling: dict[str, str] = Factory(dict)
    """The target of each link that leads nowhere."""
    special: list[str] = Factory(list)
    """Pipes and the like that were come across. Reading one might never end."""
    requests: list[Request] = Factory(list)
    _open_manifests: list[Path] = Factory(list)
    _times_opened: Counter[Path] = Factory(Counter)

    def add(self, given: AnyInput, reach: Reach, defaults: Source | None = None) -> None:
        if isinstance(given, Manifest):
            check_manifest(given)
            self._add_manifest(given, reach, defaults)
            return
        source = _with_paths_from(reach, given) if isinstance(given, Source) else Source(given)
        own, first = source.settings(), len(self.candidates)
        source = Source(source.path, **defaults.settings() | own) if defaults else source
        check_keys(source.options, source.format)
        self._add_source(source, reach)
        if own and (found := self.candidates[first:]):
            given_for = (
                os.fspath(source.path) if isinstance(source.path, str | os.PathLike) else found[0].shown
            )
            self.requests.append(Request(given_for, own, [candidate.path for candidate in found]))

    def _add_source(self, source: Source, reach: Reach) -> None:
        if not isinstance(source.path, str | os.PathLike):
            source = store_events(source, self.scratch)
            self.candidates.append(Candidate(source.path, source.label or "events in memory", source, True))
            return
        shown = os.fspath(source.path)
        with self.failures.guarded(shown):
            path = reach.path_of(shown)
            with self.failures.guarded(shown, path):
                self._add_path(path, shown, source, reach)

    def _add_path(self, path: Path, shown: str, source: Source, reach: Reach) -> None:
        if str(path) == STANDARD_INPUT or is_stream(path):
            copy = copy_pipe(path, self.scratch)
            self._add_file(copy, "stdin" if shown == STANDARD_INPUT else shown, source, reach, True)
        elif path.is_dir():
            self._add_folder(path, shown, source, reach, set())
        elif path.is_symlink() and not path.exists():
            raise InputError(shown, f"is a link to {path.readlink()}, which is not there")
        elif path.exists() or not any(sign in shown for sign in "*?["):
            self._add_file(path, shown, source, reach, named=True)
        else:
            self._add_glob(shown, source, reach)

    def _add_glob(self, pattern: str, source: Source, reach: Reach) -> None:
        found = expand_glob(pattern, reach.base)
        if not found:
            raise InputError(pattern, "no file matches")
        seen: set[Path] = set()
        for shown in found:
            path = reach.base / shown
            with self.failures.guarded(shown, path):
                if path.is_dir() and reach.allows(path):
                    self._add_folder(path, shown, source, reach, seen)
                elif path.is_file() and reach.allows(path):
                    self._add_file(path, shown, source, reach, named=False)
                else:
                    self._pass_over(path, shown)

    def _add_file(self, path: Path, shown: str, source: Source, reach: Reach, named: bool) -> None:
        file = Input(path, shown)
        if path.suffix.lower() == ".toml":
            self._add_manifest_file(file, source, reach)
        elif is_archive(file):
            self._consult(file)
            unpacked = Unpacked(file, self.scratch, reach.archive)
            self.damage += [f"{shown}: {damage}" for damage in unpacked.damage]
            for name, target in unpacked.dangling.items():
                if not any(map(_is_hidden, name.split("/"))):
                    self.dangling[str(Path(shown, name))] = target
            self._add_folder(unpacked.folder, shown, source, evolve(reach, archive=unpacked), set())
        else:
            self.candidates.append(Candidate(path, shown, source, named))

    def _add_folder(self, folder: Path, shown: str, source: Source, reach: Reach, seen: set[Path]) -> None:
        """Links can lead to one folder in countless ways, so those that were `seen` are not entered again."""
        manifest, real = folder / MANIFEST_NAME, folder.resolve()
        if real in seen or real == self.scratch.resolve():
            return
        seen.add(real)
        reach = reach.deeper(shown)
        if manifest.is_file() and manifest.resolve() not in self._open_manifests:
            self._add_manifest_file(Input(manifest, str(Path(shown, MANIFEST_NAME))), source, reach)
            return
        for path in sorted(folder.iterdir()):
            inner = str(Path(shown, path.name))
            if _is_hidden(path.name):
                continue
            with self.failures.guarded(inner, path):
                if path.is_dir() and reach.allows(path):
                    self._add_folder(path, inner, source, reach, seen)
                elif path.is_file() and reach.allows(path):
                    self.candidates.append(Candidate(path, inner, source, named=False, walked=True))
                else:
                    self._pass_over(path, inner)

    def _pass_over(self, path: Path, shown: str) -> None:
        if path.exists():
            self.special.append(shown)
        elif path.is_symlink():
            self.dangling[shown] = str(path.readlink())

    def _consult(self, file: Input) -> None:
        """A few manifests that each name the next one twice would otherwise never end."""
        self.consulted.append(file.path)
        self._times_opened[real := file.path.resolve()] += 1
        if self._times_opened[real] > _MOST_TIMES_OPENED:
            raise file.error(f"is named over {_MOST_TIMES_OPENED} times")

    def _add_manifest_file(self, file: Input, defaults: Source, reach: Reach) -> None:
        real = file.path.resolve()
        if real in self._open_manifests:
            return
        self._consult(file)
        manifest = read_manifest(file)
        reach = evolve(reach.deeper(file.shown), base=file.path.parent, manifest=file.shown)
        self._open_manifests.append(real)
        try:
            self._add_manifest(manifest, reach, defaults)
        finally:
            self._open_manifests.pop()

    def _add_manifest(self, manifest: Manifest, reach: Reach, defaults: Source | None) -> None:
        for name, clock in manifest.clocks.items():
            if self.clocks.setdefault(name, clock) != clock:
                raise UsageError(f"two manifests declare the clock {name!r} differently")
        for kernels, operation in manifest.communication.items():
            if self.communication.setdefault(kernels, operation) != operation:
                raise UsageError(f"two manifests give {kernels!r} different operations in [communication]")
        for sync in manifest.syncs:
            path = None if sync.path is None else reach.path_of(sync.path)
            if path:
                self.consulted.append(path)
            sync = evolve(sync, path=path, host=sync.host or (defaults.host if defaults else None))
            if sync.path is None or sync not in self.syncs:
                self.syncs.append(sync)
        self.matches += [match for match in manifest.matches if match not in self.matches]
        for source in manifest.sources:
            self.add(source, reach, defaults)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX" or name.endswith(CACHE_SUFFIX)


def is_stream(path: Path) -> bool:
    return os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110 (Path's own may raise)


def _is_the_kernels(path: Path) -> bool:
    return any(map(Path(os.path.realpath(path)).is_relative_to, _KERNEL_FOLDERS))


def _stays_in(folder: Path, path: Path) -> bool:
    if not path.is_relative_to(folder):
        return False
    depth = 0
    for part in path.relative_to(folder).parts:
        depth += {"..": -1, "**": 0}.get(part, 1)  # `**` may stand for no folder at all
        if depth < 0:
            return False
    return True


def _with_paths_from(reach: Reach, source: Source) -> Source:
    """Options that name a file count from the manifest's folder, like `path`."""
    keys = {
        key
        for r in readers().by_name.values()
        for key, option in options_of(r).items()
        if option.type is Path
    }
    moved: dict[str, Any] = {
        key: reach.path_of(str(source.options[key])).absolute() for key in keys & source.options.keys()
    }
    return Source(source.path, **source.settings() | moved) if moved else source
