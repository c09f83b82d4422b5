"""`tracemerge sample-clocks`."""

import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from ..clock_sampler import DEFAULT_INTERVAL, sample_clocks, sampling_clocks


@click.command("sample-clocks", context_settings={"allow_interspersed_args": False})
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="clocks.csv",
    show_default=True,
    help="The file to write.",
)
@click.option(
    "--interval",
    type=click.FloatRange(0.001, 3600),
    default=DEFAULT_INTERVAL,
    metavar="SECONDS",
    show_default=True,
    help="The time between samples while COMMAND runs.",
)
@click.argument("program", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@click.pass_context
def command(context: click.Context, output: Path, interval: float, program: Sequence[str]) -> None:
    """Record this host's clocks, once or while a command runs.

    Merge the file with logs on realtime, monotonic, monotonic_raw or boottime to tie them together.
    The exit status is the command's.

    \b
    Examples:
      tracemerge sample-clocks -o clocks.csv
      tracemerge sample-clocks -o clocks.csv -- python train.py
    """
    if not program:
        sample_clocks(output)
        return
    with sampling_clocks(output, interval):
        status = _run(program)
    context.exit(status)


def _run(program: Sequence[str]) -> int:
    """The program's exit status, as a shell would give it."""
    with _signals_left_to_program() as adopt:
        try:
            child = subprocess.Popen(program, close_fds=False)
        except OSError as error:
            click.echo(f"tracemerge: error: {program[0]}: {error.strerror}", err=True)
            return 127 if isinstance(error, FileNotFoundError) else 126
        adopt(child)
        status = child.wait()
    return 128 - status if status < 0 else status


@contextmanager
def _signals_left_to_program() -> Iterator[Callable[["subprocess.Popen[bytes]"], None]]:
    """Sampling goes on while the program shuts down. The terminal sends it Ctrl-C, and we pass on SIGTERM."""
    early: list[int] = []

    def adopt(child: "subprocess.Popen[bytes]") -> None:
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        if early:
            child.terminate()

    previous = {
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda number, _: early.append(number)),
    }
    try:
        yield adopt
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
