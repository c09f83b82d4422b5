"""Gathers the commands. This is the one place where errors become messages and exit codes."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import click

from tracemerge.timeline.errors import TracemergeError

from ..process_tuning import import_engine
from . import diff, query, summary
from .commands import formats, inspect, merge, open_command
from .options import with_fit_count
from .record import record_command, sample_clocks_command
from .signals import Stopped, stopping_once
from .terminal import print_error, printable

_EXAMPLES = """\b
Examples:
  tracemerge record -o run -- python app.py   run a program, and make its timeline
  tracemerge inspect run/                     what is there, and how it would be placed
  tracemerge merge run/ -o run.pftrace        merge all that is in a folder
  tracemerge summary run/                     why it was slow, and where the time went
  tracemerge diff before/ after/              what changed between two runs
  tracemerge query run/ --sql "FROM step"     any other question
  tracemerge open run.pftrace                 show it in ui.perfetto.dev

\b
Shell completion (also zsh_source, fish_source):
  eval "$(_TRACEMERGE_COMPLETE=bash_source tracemerge)"
"""


class _Commands(click.Group):
    def resolve_command(
        self, context: click.Context, words: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(context, words)
        return name, command, with_fit_count(command, rest) if command else rest

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except click.ClickException as error:
            error.message = "\n".join(map(printable, error.message.split("\n")))  # type: ignore[misc]
            raise


@click.group(cls=_Commands, epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tracemerge", prog_name="tracemerge", message="%(prog)s %(version)s")
def commands() -> None:
    """Merge accelerator traces from different clocks into one Perfetto timeline."""


def _with_engine(callback: Callable[..., None], /, **given: Any) -> None:
    import_engine()
    callback(**given)


for _command in (
    record_command,
    merge,
    summary.command,
    diff.command,
    query.command,
    inspect,
    formats,
    open_command,
    sample_clocks_command,
):
    assert _command.callback
    _command.callback = partial(_with_engine, _command.callback)
    commands.add_command(_command)


def run() -> None:
    try:
        with stopping_once():
            commands(prog_name="tracemerge")
    except Stopped as stopped:
        with suppress(OSError):  # after SIGHUP the terminal is gone
            click.echo(f"tracemerge: stopped by {signal.Signals(stopped.args[0]).name}", err=True)
        sys.exit(128 + stopped.args[0])
    except Exception as error:
        if os.environ.get("TRACEMERGE_DEBUG"):
            raise
        message = str(error)
        if not isinstance(error, TracemergeError):
            message = f"internal error, {type(error).__name__}: {error}; TRACEMERGE_DEBUG=1 shows where"
        print_error(message)
        sys.exit(error.status if isinstance(error, TracemergeError) else TracemergeError.status)
