"""Unpacks a zip or tar archive into the temporary folder, and says what could not be had from it."""

import errno
import filecmp
import os
import posixpath
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

from attrs import evolve

from tracemerge.sources import Input
from tracemerge.sources.common import limits, unpacking

if TYPE_CHECKING:
    import tarfile

MAX_DEPTH = 100
"""How many folders, archives and manifests may lie within each other."""
_READ_BYTES = 2**13  # small, since a read that meets damage gives nothing
_MOST_LINK_HOPS = 40
_BAD_NAME = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ)


def is_archive(file: Input) -> bool:
    return file.head.startswith(b"PK\x03\x04") or file.head[257:262] == b"ustar"


class Unpacked:
    """Only the plain parts of a name are used and no symbolic link is made, so nothing lands outside."""

    def __init__(self, archive: Input, scratch: Path, within: "Unpacked | None" = None) -> None:
        """An archive that lies `within` another counts toward that one's limit."""
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.damage: list[str] = []
        self.dangling: dict[str, str] = {}
        """The target of each link that leads to nothing in the archive."""
        self._archive, self._scratch = archive, scratch
        self._outermost: Unpacked = within._outermost if within else self
        self._packed, self._unpacked = archive.path.stat().st_size, 0
        unpacked_before = self._outermost._unpacked
        self._links: dict[str, str] = {}
        if archive.head.startswith(b"PK"):
            self._unzip()
        else:
            self._untar()
        if self.damage and self._outermost._unpacked == unpacked_before:
            raise archive.error(f"the archive cannot be read: {self.damage[0]}")
        self._follow_links()

    def _unzip(self) -> None:
        import zipfile
        import zlib

        broken = (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, *unpacking.DAMAGE_ERRORS)
        path = evolve(self._archive, scratch=self._scratch).unpacked_path()
        try:
            files = zipfile.ZipFile(path)
        except broken:
            self.damage.append("its list of members, which a zip file has at its end, is missing or broken")
            return
        with files:
            for member in files.infolist():
                try:
                    if member.is_dir():
                        continue
                    with files.open(member) as content:
                        if stat.S_ISLNK(member.external_attr >> 16):
                            self._note_link(member.filename, os.fsdecode(content.read(4096)))
                        else:
                            self._store(member.filename, content)
                except broken as error:
                    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                        raise
                    cause = "it needs a password" if member.flag_bits & 1 else error
                    self.damage.append(f"the member {member.filename} cannot be read whole: {cause}")

    def _untar(self) -> None:
        import tarfile

        try:
            for member, content in self._tar_members():
                if content:
                    self._store(member.name, content)
                elif member.issym():
                    self._note_link(member.name, member.linkname)
                elif member.islnk():
                    self._links[self._checked(member.name)] = _plain(member.linkname)
        except (tarfile.TarError, ValueError) as error:
            self.damage.append(f"the archive is cut or damaged ({error}); what came before was read")
        if self._archive.damage:
            self.damage.append(self._archive.damage)

    def _tar_members(self) -> Iterator[tuple["tarfile.TarInfo", IO[bytes] | None]]:
        """`tarfile` takes a broken or missing header for the end, so the headers are watched here."""
        import tarfile

        has_ended, has_bad_header = False, False

        class Watched(tarfile.TarInfo):
            @classmethod
            def fromtarfile(cls, tape: tarfile.TarFile) -> Self:
                nonlocal has_ended, has_bad_header
                try:
                    member = super().fromtarfile(tape)
                except tarfile.HeaderError as error:
                    has_ended |= type(error).__name__ == "EOFHeaderError"
                    has_bad_header |= type(error).__name__ == "InvalidHeaderError"
                    raise
                has_ended = False
                return member

        # With `ignore_zeros` it goes on to the last byte: past a bad header, and up to gzip's checksum.
        with (
            self._archive.open() as stream,
            tarfile.open(fileobj=stream, mode="r|", tarinfo=Watched, ignore_zeros=True) as tape,
        ):
            for member in tape:
                yield member, tape.extractfile(member) if member.isfile() else None
        if has_bad_header:
            self.damage.append("the archive is damaged: a member with a broken header was left out")
        if not has_ended:
            self.damage.append("the archive is cut: it has no end mark, so members may be missing")

    def _store(self, name: str, content: IO[bytes]) -> None:
        target, earlier = self.folder / self._checked(name), self.folder.with_suffix(".earlier")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if is_repeated := target.is_file():
                target.replace(earlier)
            file = target.open("wb")
        except OSError as error:
            if error.errno not in _BAD_NAME:
                raise
            self.damage.append(f"the member {name} was left out, since no file can have its name here")
            return
        with file:
            while piece := content.read(_READ_BYTES):
                self._outermost._count(file.write(piece))
        if is_repeated and not filecmp.cmp(earlier, target, shallow=False):
            self.damage.append(f"different members are called {name}, and only the last was read")

    def _count(self, written: int) -> None:
        self._unpacked += written
        if limits.expands_too_far(self._unpacked, self._packed):
            raise self._archive.error(
                f"unpacks to over {limits.MAX_EXPANSION} times its size; unpack it yourself"
            )

    def _checked(self, name: str) -> str:
        if (name := _plain(name)).count("/") > MAX_DEPTH:
            raise self._archive.error(f"its folders nest over {MAX_DEPTH} deep")
        return name

    def _note_link(self, name: str, target: str) -> None:
        name = self._checked(name)
        self._links[name] = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))

    def _follow_links(self) -> None:
        """A link to a file becomes a second name for it. A linked folder is read under its own name."""
        for name, first_target in self._links.items():
            target = first_target
            for _ in range(_MOST_LINK_HOPS):
                target = self._links.get(target, target)
            source, link = self.folder / _plain(target), self.folder / name
            is_inside = target in (_plain(target), ".")
            if not (is_inside and os.path.lexists(source)):
                self.dangling[name] = first_target
            elif source.is_file() and not os.path.lexists(link):
                # The file is read under its first name in any case.
                with suppress(OSError):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.hardlink_to(source)


def _plain(name: str) -> str:
    if os.name == "nt":
        name = name.replace(":", "_")
    return "/".join(part for part in name.replace("\\", "/").split("/") if part.strip("."))
