"""Takes one merge through its stages, and owns all that it holds meanwhile."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tracemerge.clocksync.alignment import align
from tracemerge.timeline.errors import TracemergeError, UsageError

from . import defaults
from .analysis.causes.blame import traced_facts
from .analysis.causes.stage import Replay
from .inputs.manifest import AnyPath, Manifest, Source
from .inputs.plan import Plan, make_plan
from .notation import parse_size
from .outputs import Outputs, check_writable, is_page
from .process_tuning import release_freed_memory
from .read.cache import Cache
from .read.read_job import NO_ROOM
from .read.stage import Progress, read_sources
from .relate.stage import relate
from .report.model import Report, StrictError
from .report.near_values import unmatched_values, why_nothing_is_kept
from .report.stage import make_report, strict_faults
from .report.summary import Summary
from .report.unused_settings import unused_settings
from .select.arrows import find_arrows
from .select.filtering import Filter
from .select.selection import Selection, as_globs
from .select.stage import select
from .settings import Inputs, Settings, check_settings, open_cache
from .sort.stage import Stream, Streamed
from .sort.windows import Ordered
from .workers.executors import dask_executor
from .workers.pool import Workers
from .workers.resources import default_jobs

if TYPE_CHECKING:
    from .analysis.database import Database
    from .analysis.figures import Figures

Result = TypeVar("Result")
_LARGEST_KEPT_REPLAY = 400_000  # nodes, which take 100 bytes each


class Workspace:
    """A context that owns all that must not outlive a merge: workers, temporary and partial files."""

    def __init__(
        self, inputs: Inputs, settings: Settings, targets: Mapping[Path, bool], force: bool = False
    ) -> None:
        """`targets` will be written; each says whether its format has our signature."""
        check_settings(settings)
        self._memory = parse_size(settings.get("memory", defaults.MEMORY))
        self._jobs = settings.get("jobs") or default_jobs(self._memory)
        self._progress: Progress = settings.get("progress") or (lambda stage, done, total: None)
        self._inputs = [inputs] if isinstance(inputs, str | os.PathLike | Source | Manifest) else list(inputs)
        if not self._inputs:
            raise UsageError("there is no input to merge")
        self._settings, self._targets, self._force = settings, targets, force

    def __enter__(self) -> "Workspace":
        settings = self._settings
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
            if cache := open_cache(settings):
                stack.callback(cache.trim)
            self._workers = stack.enter_context(Workers(self._jobs, executor, self.scratch))
            self._run_stages(plan, cache)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)
        # `diff` goes on to a second run.
        self.replay.cache_clear()
        release_freed_memory()

    def _run_stages(self, plan: Plan, cache: Cache | None) -> None:
        """Every command needs these. Sorting and the tables come only when they are asked for."""
        settings, infer = self._settings, self._settings.get("infer", True)
        read = read_sources(plan, infer, self._workers, cache, self._progress)
        alignment = align([*read.sources, *read.syncs], read.joins.found, infer, self._workers.map_small)
        related = relate(read, alignment, as_globs(settings.get("step_name", ())), self._workers)
        self._stages, self._related = (plan, read, alignment), related
        self.choose(settings.get("select") or Selection())
        self._warnings = [
            *read.warnings,
            *unused_settings(plan, read),
            *unmatched_values(related, self.filter),
        ]
        if settings.get("executor") and settings.get("scheduler"):
            self._warnings.append("`executor` has no effect, since a `scheduler` was given too")

    def choose(self, selection: Selection) -> None:
        self.filter = Filter(selection, self._related, self._stages[1].claims)
        self.selected = select(self._related, self.filter)
        self._arrows = find_arrows(self.selected, self._workers)
        self.replay = lru_cache(partial(Replay, self.selected, self._workers))

    def stream(self, overview: bool = True) -> Stream:
        """A new pass over the events."""
        alignment, selected = self._stages[2], self.selected
        traced = traced_facts(selected, self.replay)
        ordered = Ordered(selected, self._arrows, traced, self._memory, self._workers, self._progress)
        return Stream(alignment, selected, ordered, self._workers, self._using_replay if overview else None)

    def stop_workers(self) -> None:
        self._workers.stop()

    def _using_replay(self, use: Callable[[Replay], Result]) -> Result:
        """Frees a large replay afterwards, to make room for the sorter or the database."""
        result = use(self.replay())
        if len(self.replay().graph.time) > _LARGEST_KEPT_REPLAY:
            self.replay.cache_clear()
        release_freed_memory()
        return result

    def database(self, for_figures: bool = False) -> "AbstractContextManager[Database]":
        from .analysis.database import open_database

        release_freed_memory()  # the workers are about to need it
        return open_database(self.selected, self._workers, self._memory, for_figures)

    def report(self, streamed: Streamed | None = None) -> Report:
        report = make_report(*self._stages, self.selected, self._arrows, streamed or Streamed())
        report.warnings += self._warnings
        return report

    @cached_property
    def _figures(self) -> "Figures":
        from .analysis.figures import Replayed, find_figures

        # The workers stop once they have written the tables, which makes room for the replay.
        with self.database(for_figures=True) as database:
            return find_figures(database, self.selected, self._using_replay(Replayed.of))

    def summary(self, report: Report) -> Summary:
        from .report.html import notebook_cell

        figures = self._figures
        if figures.is_empty:
            reasons = why_nothing_is_kept(self.selected.related, self.filter)
            report.warnings += [reason for reason in reasons if reason not in report.warnings]
        return Summary(
            **figures.tables,
            judged_ns=figures.judged_ns,
            notes=figures.notes,
            report=report,
            waiting=figures.waiting,
            waits_at_start=figures.waits_at_start,
            has_several_runs=figures.has_several_runs,
            as_html=notebook_cell,
        )

    def save(self, report: Report, path: Path | None) -> None:
        if path is None:
            return
        if is_page(path):
            from .report.html import render

            text = render(report, self.summary(report))
        else:
            text = report.to_json()
        with self.outputs.create(path) as file:
            file.write(text.encode(errors="backslashreplace"))

    def refuse_faults(self, report: Report, path: Path | None) -> None:
        if faults := strict_faults(report, *self._stages[:2]):
            report.outputs = []
            self.outputs.discard()
            self.save(report, path)
            self.outputs.publish()
            more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
            raise StrictError(
                f"no trace was written, since --strict allows no fault: {'; '.join(faults[:3])}{more}", report
            )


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
