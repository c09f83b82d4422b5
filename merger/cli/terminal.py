"""What goes to the terminal beside the results: errors, warnings and the progress bar."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import click

from .. import process_tuning
from ..read.stage import Progress

# Control codes, the marks that reverse the direction of text, and the stand-ins for bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, with every code spelled out like `\\x1b`, so that a terminal obeys no text from a file."""
    return _UNSAFE.sub(lambda code: code[0].encode("unicode_escape").decode(), " ".join(text.splitlines()))


def print_error(message: str) -> None:
    click.echo(f"tracemerge: error: {printable(message)}", err=True)


def print_warning(message: str) -> None:
    click.echo(f"warning: {printable(message)}", err=True)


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
