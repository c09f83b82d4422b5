"""The keywords that every function of the API takes."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from pathlib import Path
from typing import TypeAlias, TypedDict

from tracemerge.timeline.errors import UsageError, unknown

from . import defaults
from .inputs.manifest import AnyInput, AnyPath
from .inputs.plan import Overrides
from .notation import parse_size
from .read.cache import Cache
from .read.stage import Progress
from .select.selection import Selection

Inputs: TypeAlias = AnyInput | Iterable[AnyInput]


class Settings(TypedDict, total=False):
    infer: bool
    """Align by cause and effect where there are no clock samples. On by default."""
    keep_going: bool
    """Leave out an unreadable input and say so, in place of failing."""
    overrides: Overrides
    """Keywords of `Source` by a glob on the input's path or label: `{"npu.bin": {"offset": "3ms"}}`."""
    select: Selection
    step_name: str | Iterable[str]
    """Globs on the name of the ranges that are the program's steps, in place of the usual names."""
    jobs: int | None
    """How many cores to use. By default all that there is memory for; the output does not depend on it."""
    memory: int | str
    """Each process's budget for sorting, like `"1GB"`. Beyond it, events go to disk."""
    temp_dir: AnyPath | None
    cache: AnyPath | None
    """A folder that keeps what was read for the next merge. By default `TRACEMERGE_CACHE`; `""` for none."""
    cache_size: int | str | None
    """By default `TRACEMERGE_CACHE_SIZE`, or 10 GB."""
    executor: Executor | None
    """Reads, sorts and encodes. Its workers must see the inputs and `temp_dir` under the same paths."""
    scheduler: str | None
    """The address of a Dask scheduler, to be used as the executor."""
    progress: Progress | None
    """Called with a stage, the work done and the total, on the calling thread."""


def check_settings(settings: Settings) -> None:
    for key in settings:
        if key not in Settings.__annotations__:
            raise UsageError(unknown("keyword", key, Settings.__annotations__))
    if (jobs := settings.get("jobs")) is not None and jobs < 1:
        raise UsageError(f"jobs must be 1 or more, not {jobs}")


def open_cache(settings: Settings) -> Cache | None:
    folder, size = settings.get("cache"), settings.get("cache_size")
    folder = os.environ.get("TRACEMERGE_CACHE") if folder is None else folder
    if not folder:
        if size is not None:
            raise UsageError("--cache-size needs --cache")
        return None
    size = os.environ.get("TRACEMERGE_CACHE_SIZE") or defaults.CACHE_SIZE if size is None else size
    return Cache.create(Path(os.path.expanduser(folder)), parse_size(size))  # noqa: PTH111 (Path's may raise)
