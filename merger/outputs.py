"""Files that appear under their names only when all of them are complete."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tracemerge.timeline.errors import TracemergeError, UsageError


def check_writable(path: Path) -> None:
    """Fails now, not after minutes of reading."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name the file to write")
    if not path.parent.is_dir():
        raise TracemergeError(f"cannot write {path}: the folder {path.parent} does not exist")


class Outputs:
    """A context. Leaving it without `publish` removes what was written, and keeps any earlier files."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        self._inputs = list(inputs)
        self._partial: dict[Path, Path] = {}

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, *_: object) -> None:
        for partial in self._partial.values():
            partial.unlink(missing_ok=True)

    def check(self, path: Path) -> None:
        if path.exists() and any(given.exists() and path.samefile(given) for given in self._inputs):
            raise UsageError(f"{path} is also an input, and would be replaced; choose another name")

    @contextmanager
    def create(self, path: Path) -> Iterator[BinaryIO]:
        self.check(path)
        target = path
        if path.is_file() or not path.exists():  # a pipe or a device is written as it is
            real = path.resolve()
            target = self._partial[real] = real.with_name(
                f".{real.name[:100]}.{secrets.token_hex(4)}.partial"
            )
        try:
            file = target.open("wb")
        except OSError as error:
            raise TracemergeError(f"cannot write {path}: {(error.strerror or str(error)).lower()}") from None
        with file:
            yield file

    def publish(self) -> None:
        for path, partial in self._partial.items():
            partial.replace(path)
        self._partial.clear()
