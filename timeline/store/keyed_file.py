"""A source's keyed spans, parked on disk until another source turns out to know the same series."""

from collections.abc import Iterator
from typing import NamedTuple

from attrs import Factory, define

from ..model.evidence import Keyed, RankGroup, Role
from . import plain_data
from .batch_file import BatchFile


class Heading(NamedTuple):
    """What the parts of one series have in common."""

    series: str
    role: Role
    clock: int
    run: str
    group: RankGroup
    columns: tuple[str, ...]


@define
class KeyedFile:
    file: BatchFile
    headings: dict[Heading, list[int]] = Factory(dict)
    """Which batches of the file are the parts under each heading."""

    def append(self, keyed: Keyed) -> None:
        heading = Heading(keyed.series, keyed.role, keyed.clock, keyed.run, keyed.group, tuple(keyed.columns))
        self.headings.setdefault(heading, []).append(len(self.file))
        self.file.append_bytes(plain_data.encode(keyed))

    def parts(self, heading: Heading) -> Iterator[Keyed]:
        return (plain_data.decode(self.file.read_bytes(index)) for index in self.headings[heading])

    def __iter__(self) -> Iterator[Keyed]:
        return (keyed for heading in self.headings for keyed in self.parts(heading))
