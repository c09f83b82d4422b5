"""The files that we write. They appear under their names only when all of them are complete.

A recording cannot be made again, so a file is replaced only if it is ours or clearly no input.
"""

import errno
import glob
import io
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
from attrs import frozen

from tracemerge.sources import Input
from tracemerge.timeline import arrays
from tracemerge.timeline.errors import InputError, TracemergeError, UsageError
from tracemerge.timeline.model.origins import PART_KEY, Part
from tracemerge.timeline.signature import is_our_output

from .inputs.claims import detect
from .inputs.lookalikes import Content, describe, is_ours
from .inputs.manifest import AnyPath
from .inputs.walking import is_stream

STANDARD_OUTPUT = Path("-")
_PLACEHOLDER_BYTES = 256
_LEAST_DIGITS = 3


def target_path(given: AnyPath) -> Path:
    """Only the text `-` is standard output. `./-` is a file, though `Path` spells both alike."""
    path = Path(given)
    return path.absolute() if path == STANDARD_OUTPUT and given != "-" else path


def is_page(report: Path) -> bool:
    """Any other report is JSON."""
    return report.suffix.lower() in (".html", ".htm")


def _is_stream(path: Path) -> bool:
    """A pipe or a device is written as it is."""
    return path == STANDARD_OUTPUT or is_stream(path)


@contextmanager
def _naming_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = "to standard output" if path == STANDARD_OUTPUT else path
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "; free some space there, or write to another folder" if is_full else ""
        cause = (error.strerror or str(error)).lower()
        raise TracemergeError(f"cannot write {name}: {cause}{advice}") from None


def check_writable(path: Path) -> None:
    """Fails now, not after minutes of reading."""
    if path == STANDARD_OUTPUT:
        return
    with _naming_in_errors(path):
        if path.is_dir():
            raise UsageError(f"{path} is a folder; name the file to write")
        if not path.parent.is_dir():
            raise TracemergeError(f"cannot write {path}: the folder {path.parent} does not exist")
        if not _is_stream(path):
            with tempfile.TemporaryFile(dir=_real(path).parent, buffering=0) as probe:
                probe.write(b"\0")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises for a circle of links


class _OutputFile(io.FileIO):
    """Its errors name the output. Writing also drives the sorting, whose errors are not about it."""

    def __init__(self, path: Path, written: Path) -> None:
        self._path = path
        with _naming_in_errors(path):
            if path == STANDARD_OUTPUT:
                sys.stdout.flush()
                super().__init__(sys.stdout.fileno(), "w", closefd=False)
            else:
                super().__init__(written, "w")

    def write(self, data: Any) -> int:
        with _naming_in_errors(self._path):
            return super().write(data)

    def close(self) -> None:
        with _naming_in_errors(self._path):
            super().close()


class Outputs:
    """A context. Leaving it without `publish` removes what was written, and keeps any earlier files."""

    def __init__(self, inputs: Iterable[Path], force: bool = False) -> None:
        self._inputs, self._force = list(inputs), force
        self._partial: dict[Path, Path] = {}

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def discard(self) -> None:
        for partial in self._partial.values():
            with suppress(OSError):
                partial.unlink()
        self._partial.clear()

    def check(self, path: Path, *, is_signed: bool = True) -> None:
        """Raises if writing there would destroy something."""
        if path == STANDARD_OUTPUT:
            return
        if self.is_input(path):
            raise UsageError(f"{path} is also an input, and would be replaced; choose another name")
        if not self._force:
            refuse_to_destroy(path, is_signed=is_signed)

    def is_input(self, path: Path) -> bool:
        # Unlike `Path.exists`, this does not raise for an input that we may not look at.
        inputs = filter(os.path.exists, self._inputs)
        return path.exists() and any(path.samefile(given) for given in inputs)

    @contextmanager
    def create(self, path: Path, *, is_signed: bool = True) -> Iterator[BinaryIO]:
        self.check(path, is_signed=is_signed)
        written, real = path, _real(path)
        if real in self._partial:
            raise UsageError(f"{path} cannot be both a part of the output and the report")
        if not _is_stream(path):
            written = real.with_name(f".{real.name[:50]}.{secrets.token_hex(4)}.partial")
            self._partial[real] = written
        with io.BufferedWriter(_OutputFile(path, written)) as file:
            if written != path:
                with suppress(OSError):  # there is no earlier file, or the file system has no modes
                    shutil.copymode(real, written)
            yield file

    def publish(self) -> None:
        for path, partial in self._partial.items():
            with _naming_in_errors(path):
                partial.replace(path)
        self._partial.clear()


def refuse_to_destroy(path: Path, *, is_signed: bool = True) -> None:
    """Raises unless the file is absent, empty, our own, or clearly no input.

    A format that is not `is_signed`, such as a plugin's, leaves nothing to know our own files by.
    """
    if not path.is_file() or not path.stat().st_size:
        return
    try:
        what = _why_to_keep(Input(path), is_signed)
    except (OSError, InputError):
        what = "cannot be read to see what it holds"
    if what:
        raise UsageError(f"{path} exists and {what}; choose another name, or replace it with --force")


def _why_to_keep(file: Input, is_signed: bool) -> str | None:
    if is_ours(file):
        return None
    if reader := detect(file, None, []):
        return f"is a recording ({reader.name}), not an earlier output"
    if not is_signed or _is_placeholder_or_page(file):
        return None
    return "may be an input, since it is no earlier output"


def _is_placeholder_or_page(file: Input) -> bool:
    text = file.text_head.strip()
    is_one_short_line = len(text) < _PLACEHOLDER_BYTES and b"\n" not in text
    return describe(file).content is Content.TEXT and (is_one_short_line or text.startswith(b"<"))


@frozen
class PartNames:
    """The numbered files of a split output. Each says whose part it is, so that no other file is touched."""

    output: Path
    suffix: str

    def of(self, total: int) -> list[Path]:
        width = max(_LEAST_DIGITS, len(str(total)))
        return [self._name(f"{number:0{width}}") for number in range(1, total + 1)]

    def mark(self, number: int, start: int | None, total: int) -> Part:
        return Part(self._stated_name, number, start, total)

    def check(self, path: Path) -> None:
        """Raises if a part would replace any other file. The user never named that one."""
        if path.is_file() and path.stat().st_size and not self._is_part(path):
            raise UsageError(
                f"{path} exists and is no part of an earlier split of {self.output.name}; "
                "choose another name, or replace it with --force"
            )

    def earlier(self) -> Iterator[Path]:
        """The files that a split of this name has written."""
        before, after = map(glob.escape, self._halves())
        return filter(self._is_part, self.output.parent.glob(f"{before}.[0-9]*{after}"))

    def _is_part(self, path: Path) -> bool:
        """A part that was copied or renamed is the user's."""
        before, after = self._halves()
        digits, part = path.name.removeprefix(f"{before}.").removesuffix(after), _part_in(path)
        return part is not None and (part.of, str(part.number)) == (self._stated_name, digits.lstrip("0"))

    @property
    def _stated_name(self) -> str:
        return arrays.utf8(self.output.name).decode()

    def _name(self, digits: str) -> Path:
        before, after = self._halves()
        return self.output.with_name(f"{before}.{digits}{after}")

    def _halves(self) -> tuple[str, str]:
        name = self.output.name
        stem = name[: -len(self.suffix)] if name.lower().endswith(self.suffix) else name
        return stem, name[len(stem) :]


def _part_in(path: Path) -> Part | None:
    with suppress(OSError, InputError, KeyError, pa.ArrowException, msgspec.DecodeError):
        if path.is_file() and is_our_output(head := Input(path).head):
            return Part.from_json(_stated_part(path, head))
    return None


def _stated_part(path: Path, head: bytes) -> object:
    if head.startswith(b"PAR1"):
        from pyarrow.parquet import read_metadata

        with path.open("rb") as file:
            return read_metadata(file).metadata[PART_KEY.encode()]
    if head.startswith(b"{"):  # its first line ends where the events begin
        return msgspec.json.decode(head.partition(b"\n")[0] + b"]}")["otherData"][PART_KEY]
    from tracemerge.exporters.perfetto.header import stated_attributes

    return stated_attributes(io.BytesIO(head))[PART_KEY]
