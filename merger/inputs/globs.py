"""Expands a glob to the names that it matches."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from tracemerge.timeline.errors import InputError

from .archives import MAX_DEPTH


def expand_glob(pattern: str, base: Path) -> list[str]:
    """The matching names, sorted, and spelled as the pattern spells them.

    The standard `**` follows a circle of links over and over, so that part is done here.
    """
    if pattern.count("/") > MAX_DEPTH:
        raise InputError(pattern[:200], f"its folders nest over {MAX_DEPTH} deep")
    return sorted(set(_matches(os.path.expanduser(pattern), base)))  # noqa: PTH111


def _matches(pattern: str, base: Path) -> Iterator[str]:
    parts = pattern.split("/")
    if "**" not in parts:
        yield from glob.iglob(pattern, root_dir=base)  # noqa: PTH207
        return
    at = parts.index("**")
    before, after = "/".join([*parts[:at], ""]), "/".join(parts[at + 1 :])
    seen: set[Path] = set()
    for top in sorted(_matches(before, base)) if before else [""]:
        for folder in _folders_from(top, base, seen):
            if after:
                yield from _within(folder, after, base)
                continue
            if folder and (folder == top or parts[-1] != "**"):
                yield folder
            if parts[-1] == "**":
                yield from _within(folder, "*", base)


def _folders_from(folder: str, base: Path, seen: set[Path]) -> Iterator[str]:
    """This folder and all below it, each once, with a slash at the end."""
    waiting = [folder]
    while waiting:
        folder = waiting.pop()
        if (real := (base / folder).resolve()) not in seen:
            seen.add(real)
            yield folder
            waiting += sorted(_within(folder, "*/", base), reverse=True)


def _within(folder: str, pattern: str, base: Path) -> Iterator[str]:
    return (folder + name for name in _matches(pattern.lstrip("/"), base / folder))
