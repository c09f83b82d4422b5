"""Takes one merge through its stages, and owns all that it holds meanwhile."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from tracemerge.clocksync.alignment import align
from tracemerge.timeline.errors import TracemergeError, UsageError, unknown
from tracemerge.timeline.wording import plural

from .inputs.manifest import AnyInput, AnyPath, Manifest, Source
from .inputs.plan import Overrides, make_plan
from .notation import parse_size
from .outputs import Outputs, check_writable
from .read.cache import DEFAULT_SIZE, Cache
from .read.read_job import NO_ROOM
from .read.stage import Progress, read_sources
from .relate.stage import relate
from .report.model import Report, StrictError
from .report.near_values import unmatched_values, why_nothing_is_kept
from .report.stage import make_report, other_faults
from .report.summary import Summary
from .report.unused_settings import unused_settings
from .select.arrows import find_arrows
from .select.filtering import Filter
from .select.selection import Selection, as_globs
from .select.stage import select
from .sort.stage import Stream, Streamed
from .sort.windows import Ordered
from .workers.executors import dask_executor
from .workers.pool import Workers
from .workers.resources import default_jobs

if TYPE_CHECKING:
    from .analysis.database import Database
    from .analysis.figures import Figures

Inputs: TypeAlias = AnyInput | Iterable[AnyInput]

DEFAULT_MEMORY = "160MB"


class Settings(TypedDict, total=False):
    """The keywords that `merge`, `inspect`, `summary`, `query` and `batches` all take."""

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


class Workspace:
    """A context that owns all that must not outlive a merge: workers, temporary and partial files."""

    def __init__(
        self, inputs: Inputs, settings: Settings, targets: Mapping[Path, bool], force: bool = False
    ) -> None:
        """`targets` will be written; each says whether its format has our signature."""
        for key in settings:
            if key not in Settings.__annotations__:
                raise UsageError(unknown("keyword", key, Settings.__annotations__))
        jobs = settings.get("jobs")
        if jobs is not None and jobs < 1:
            raise UsageError(f"jobs must be 1 or more, not {jobs}")
        self._memory = parse_size(settings.get("memory", DEFAULT_MEMORY))
        self.jobs = jobs or default_jobs(self._memory)
        self._progress: Progress = settings.get("progress") or (lambda stage, done, total: None)
        self._inputs = [inputs] if isinstance(inputs, str | os.PathLike | Source | Manifest) else list(inputs)
        if not self._inputs:
            raise UsageError("there is no input to merge")
        self._settings, self._targets, self._force = settings, targets, force

    def __enter__(self) -> "Workspace":
        settings, infer = self._settings, self._settings.get("infer", True)
        for target in self._targets:
            check_writable(target)
        with ExitStack() as stack:
            stack.enter_context(_plain_errors(settings.get("temp_dir")))
            self.scratch = Path(
                tempfile.mkdtemp(prefix="tracemerge-", dir=settings.get("temp_dir"))
            ).absolute()
            # Twice, since a signal may cut the first time short.
            for _ in range(2):
                stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            overrides, keep_going = settings.get("overrides", {}), settings.get("keep_going", False)
            plan = make_plan(self._inputs, overrides, keep_going, self.scratch, list(self._targets))
            self.outputs = stack.enter_context(Outputs(plan.inputs, self._force))
            for target, is_signed in self._targets.items():
                self.outputs.check(target, is_signed=is_signed)
            executor = settings.get("executor")
            if address := settings.get("scheduler"):
                executor = stack.enter_context(dask_executor(address))
            if cache := _cache(settings):
                stack.callback(cache.trim)
            self._workers = workers = stack.enter_context(Workers(self.jobs, executor, self.scratch))
            read = read_sources(plan, infer, workers, cache, self._progress)
            alignment = align([*read.sources, *read.syncs], read.joins.found, infer)
            related = relate(read, alignment, as_globs(settings.get("step_name", ())), self.scratch)
            self.filter = Filter(settings.get("select") or Selection(), related, read.claims)
            self.selected = select(related, self.filter)
            self._arrows = find_arrows(self.selected, workers)
            self._warnings = [
                *read.warnings,
                *unused_settings(plan, read),
                *unmatched_values(related, self.filter),
            ]
            if settings.get("executor") and settings.get("scheduler"):
                self._warnings.append("`executor` has no effect, since a `scheduler` was given too")
            self._stages = plan, read, alignment, self.selected
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def stream(self, overview: bool = True) -> Stream:
        """A new pass over the events."""
        _, _, alignment, selected = self._stages
        ordered = Ordered(selected, self._arrows, self._memory, self._workers, self._progress)
        return Stream(alignment, selected, ordered, self._workers, overview)

    def database(self) -> "AbstractContextManager[Database]":
        from .analysis.database import open_database

        return open_database(self.selected, self._workers, self._memory)

    def report(self, streamed: Streamed | None = None) -> Report:
        report = make_report(*self._stages, self._arrows, streamed or Streamed())
        report.warnings += self._warnings
        return report

    @cached_property
    def _figures(self) -> "Figures":
        from .analysis.figures import find_figures

        with self.database() as database:
            return find_figures(database, self.selected.related)

    def summary(self, report: Report) -> Summary:
        tables, _, notes, is_empty = self._figures
        if is_empty:
            report.warnings += (
                why
                for why in why_nothing_is_kept(self.selected.related, self.filter)
                if why not in report.warnings
            )
        return Summary(**tables, notes=notes, report=report)

    def save(self, report: Report, path: Path | None) -> None:
        if path is None:
            return
        if path.suffix.lower() in (".html", ".htm"):
            from .report.html import render

            text = render(report, self.summary(report), self._figures.waiting)
        else:
            text = report.to_json()
        with self.outputs.create(path) as file:
            file.write(text.encode(errors="backslashreplace"))

    def refuse_faults(self, report: Report, path: Path | None) -> None:
        plan, read, *_ = self._stages
        faults = [*report.unreadable, *other_faults(plan, read)]
        for source in report.sources:
            kinds = {
                f"skipped {plural(source.skipped, 'record')}": source.skipped,
                "damaged": source.damaged,
                "unaligned": source.placement == "unaligned",
            }
            faults += [f"{source.path}: {kind}" for kind, found in kinds.items() if found]
        if faults:
            report.outputs = []
            self.outputs.discard()
            self.save(report, path)
            self.outputs.publish()
            more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
            raise StrictError(
                f"no trace was written, since --strict allows no fault: {'; '.join(faults[:3])}{more}", report
            )


def _cache(settings: Settings) -> Cache | None:
    folder, size = settings.get("cache"), settings.get("cache_size")
    folder = os.environ.get("TRACEMERGE_CACHE") if folder is None else folder
    if not folder:
        if size is not None:
            raise UsageError("--cache-size needs --cache")
        return None
    size = os.environ.get("TRACEMERGE_CACHE_SIZE") or DEFAULT_SIZE if size is None else size
    return Cache.create(Path(os.path.expanduser(folder)), parse_size(size))  # noqa: PTH111 (Path's may raise)


@contextmanager
def _plain_errors(temp_dir: AnyPath | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        path = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes) else ""
        # An output words its own errors, so only the temporary folder is left to be full.
        if error.errno in NO_ROOM or Path(path).name.startswith("tracemerge-"):
            advice = "free some space there, or choose" if error.errno in NO_ROOM else "choose"
            folder = temp_dir or tempfile.gettempdir()
            raise TracemergeError(
                f"cannot write to the temporary folder {folder}: {cause}; {advice} another with --temp-dir"
            ) from error
        raise TracemergeError(f"{path}: {cause}" if path else cause) from error
    except MemoryError as error:
        raise TracemergeError("out of memory; try a lower --memory or --jobs 1") from error
