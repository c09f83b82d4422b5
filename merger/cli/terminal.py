"""What goes to the terminal beside the results: errors, warnings and the progress bar."""

import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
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
def progress_bar(quiet: bool) -> Iterator["Progress | None"]:
    """It appears only on a terminal, and only once the work turns out to be long."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    state, finished = [("looking", 0, 0)], threading.Event()

    def note(stage: str, done: int, total: int) -> None:
        state[0] = stage, done, total

    # An alarm starts the thread, so that the workers can be forked until then. `signals` may be using it.
    has_alarm = hasattr(signal, "setitimer") and not signal.getitimer(signal.ITIMER_REAL)[0]
    drawing = threading.Thread(
        target=_draw, args=(state, finished, 0 if has_alarm else _PATIENCE), daemon=True
    )
    if has_alarm:
        signal.signal(signal.SIGALRM, lambda *_: drawing.start())
        signal.setitimer(signal.ITIMER_REAL, _PATIENCE)
    else:
        drawing.start()
    try:
        yield note
    finally:
        finished.set()
        if drawing.is_alive():
            drawing.join()


def _draw(state: list[tuple[str, int, int]], finished: threading.Event, delay: float) -> None:
    if finished.wait(delay):
        return
    from rich import progress
    from rich.console import Console

    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=None)
        while not finished.wait(0.1):
            stage, done, total = state[0]
            # A stage of one step pulses. None ever counts as finished, since that would stop the clock.
            bar.update(
                task,
                description=stage,
                completed=done,
                total=total + 1e-9 if total > 1 else None,
                refresh=True,
            )
