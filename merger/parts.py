"""The numbered files of a split output. Each says whose part it is, so that no other file is touched."""

import glob
import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa
from attrs import frozen

from tracemerge.sources import Input
from tracemerge.timeline import arrays
from tracemerge.timeline.errors import InputError, UsageError
from tracemerge.timeline.model.origins import PART_KEY, Part
from tracemerge.timeline.signature import is_our_output

_LEAST_DIGITS = 3


@frozen
class PartNames:
    output: Path
    suffix: str

    def of(self, total: int) -> list[Path]:
        width = max(_LEAST_DIGITS, len(str(total)))
        return [self._name(f"{number:0{width}}") for number in range(1, total + 1)]

    def mark(self, number: int, start: int | None) -> Part:
        return Part(self._stated_name, number, start)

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
