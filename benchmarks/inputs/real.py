"""A folder of the user's Chrome JSON traces, unpacked."""

import bz2
import gzip
import lzma
from pathlib import Path

import orjson

_OPENERS = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
_BEGINNING_PHASES = set("XBiIRbnS")


def unpacked(folder: Path, given: Path) -> tuple[Path, int]:
    """Counts the slices and instants."""
    count = 0
    for path in sorted(given.glob("*.json*")):
        with _OPENERS.get(path.suffix, open)(path, "rb") as file:
            text = file.read()
        (folder / (path.stem if path.suffix in _OPENERS else path.name)).write_bytes(text)
        document = orjson.loads(text)
        events = document["traceEvents"] if isinstance(document, dict) else document
        count += sum(event.get("ph") in _BEGINNING_PHASES for event in events)
    if not count:
        raise SystemExit(f"{given} has no Chrome JSON trace")
    return folder, count
