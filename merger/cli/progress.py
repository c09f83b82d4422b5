"""A progress bar that appears only on a terminal, and only once the work turns out to be long."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from .. import process_tuning
from ..read.stage import Progress

_PATIENCE = 0.7  # seconds


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Progress | None]:
    with process_tuning.forkable() as stop_forking:
        if quiet or not sys.stderr.isatty():
            yield None
        else:
            yield from _drawing(stop_forking)


def _drawing(stop_forking: Callable[[], object]) -> Iterator[Progress]:
    state, finished = [("looking", 0, 0)], threading.Event()

    def draw() -> None:
        if finished.wait(_PATIENCE):
            return
        stop_forking()
        from rich import progress
        from rich.console import Console

        columns = (
            "{task.description}",
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
        )
        with progress.Progress(
            *columns, console=Console(stderr=True), transient=True, auto_refresh=False
        ) as bar:
            task = bar.add_task("", total=None)
            while not finished.wait(0.1):
                stage, done, total = state[0]
                bar.update(
                    task,
                    description=stage,
                    completed=done,
                    total=total + 1e-9 if total > 1 else None,
                    refresh=True,
                )

    def note(stage: str, done: int, total: int) -> None:
        state[0] = stage, done, total

    with ExitStack() as stack:
        (drawing := threading.Thread(target=draw, daemon=True)).start()
        stack.callback(drawing.join)
        stack.callback(finished.set)
        yield note
