"""Damages files at random, and judges what a whole merge makes of them."""

import gzip
import re

import tracemerge

_TOKENS = [
    b"0",
    b"-1",
    b"9" * 19,
    b"9" * 30,
    b"1e308",
    b"nan",
    b"null",
    b'""',
    b"[]",
    b"{}",
    b"true",
    b"0.5",
    b"\xff",
]


def unpacked(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def mutated(data, dice):
    """Cut, with bytes changed, with a part repeated or dropped, or with other values."""
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 3, 10])):
        at, length = dice.randrange(len(data) + 1), dice.choice([1, 5, 300])
        value = re.compile(rb'-?\d[\d.]*|"[^"\n]*"(?!\s*:)').search(data, at)
        match dice.randrange(8):
            case 0:
                del data[at:]
            case 1:
                data[at : at + 1] = dice.randbytes(1)
            case 2:
                del data[at : at + length]
            case 3:
                data[at:at] = data[dice.randrange(len(data) + 1) :][:length]
            case _ if value:
                data[slice(*value.span())] = dice.choice(_TOKENS)
    return bytes(data)


def merge_or_refuse(inputs, output):
    """The report, or None for a refusal. A bug that the engine dressed as an input's fault is raised."""
    try:
        report = tracemerge.merge(inputs, output, jobs=1)
    except tracemerge.TracemergeError as error:
        if "reader failed" in str(error):
            raise error.__cause__ from None
        return None
    assert not [warning for warning in report.warnings if "reader failed" in warning]
    return report
