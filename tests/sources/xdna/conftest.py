from itertools import count

import pytest

from support.reading import read
from tracemerge.sources.xdna import XdnaReader


@pytest.fixture
def write(tmp_path):
    """Puts bytes in a new file, and gives its path."""
    numbers = count()

    def write(data, name=None):
        path = tmp_path / (name or f"input{next(numbers)}")
        path.write_bytes(data)
        return path

    return write


@pytest.fixture
def decoded(write):
    """What the firmware trace reader makes of some bytes."""
    return lambda data, **options: read(XdnaReader(), write(data), **options)


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes every form come in many chunks, so that state must carry from one to the next."""
    monkeypatch.setattr("tracemerge.sources.xdna.batches.CHUNK_ENTRIES", 40)
    monkeypatch.setattr("tracemerge.sources.xdna.raw.BLOCK_BYTES", 2999)
    monkeypatch.setattr("tracemerge.sources.common.lines.decoding.BLOCK_BYTES", 5000)
