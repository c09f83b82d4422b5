"""The commands that run a program: `record` and `sample-clocks`."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from tracemerge.timeline.errors import TracemergeError, UsageError
from tracemerge.timeline.wording import parse_duration

from .. import defaults
from ..select.selection import Selection
from .commands import show, ui_option
from .options import force_option
from .terminal import print_error, print_warning, printable, progress_bar

if TYPE_CHECKING:
    from ..record.plan import Account, Plan

_TIMELINE = "timeline.pftrace"
_RECORD_EXAMPLES = """\b
Examples:
  tracemerge record -o run --with hip,strace,telemetry --open -- python train.py
  tracemerge record -o run --delay 30s --duration 5s -- ./server
  torchrun --nproc-per-node 8 --no-python tracemerge record -o run -- python train.py
"""


@click.command("record", epilog=_RECORD_EXAMPLES, context_settings={"allow_interspersed_args": False})
@click.option(
    "-o",
    "--output",
    type=click.Path(readable=False, path_type=Path),
    default="run",
    show_default=True,
    metavar="FOLDER",
    help="A new or empty folder, which the ranks of a job share.",
)
@click.option(
    "--with",
    "tools",
    multiple=True,
    metavar="TOOL,...",
    help="Also run these: hip, zluda, vulkan, strace, rocprofv3, att, nsys, telemetry, npu, sync, or a"
    " plugin's.",
)
@click.option("--delay", metavar="DURATION", help="Begin the timeline this long after the start: 30s.")
@click.option("--duration", metavar="DURATION", help="End the timeline after this long. The program runs on.")
@click.option("--no-merge", is_flag=True, help="Only record.")
@click.option("--open", "then_open", is_flag=True, help="Show the timeline in the Perfetto UI.")
@ui_option
@click.option("--dry-run", is_flag=True, help="Only print what would be run.")
@click.option("-q", "--quiet", is_flag=True, help="Add only errors to the program's output.")
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.pass_context
def record_command(
    context: click.Context,
    output: Path,
    tools: Sequence[str],
    delay: str | None,
    duration: str | None,
    no_merge: bool,
    then_open: bool,
    ui: str,
    dry_run: bool,
    quiet: bool,
    program: Sequence[str],
) -> None:
    """Run a command, and make its timeline.

    The folder gets clock samples, the command's output with the time of each line, and what the tools
    write. Traces that the command writes to $TRACEMERGE_RUN are merged too. The exit status is the command's.
    """
    if os.name != "posix":
        raise TracemergeError("recording needs a POSIX system")
    # These import what only such a system has.
    from ..record.child import own_environment
    from ..record.plan import make_plan
    from ..record.session import FolderTaken, record

    if then_open and no_merge:
        raise UsageError("--open needs the timeline, which --no-merge leaves unmade")
    window, environment = _window(delay, duration), own_environment()
    names = [name.strip() for given in tools for name in given.split(",") if name.strip()]
    warnings: list[str] = []
    while True:
        plan = make_plan(output, names, program, environment)
        if dry_run:
            click.echo("\n".join(map(printable, _describe(plan))))
            return
        with suppress(FolderTaken):
            status = record(plan, environment, warnings.append)
            break
    # Our output may have been closed by now, which must not hide the program's status.
    with suppress(OSError):
        for warning in () if quiet else warnings:
            print_warning(warning)
        has_others = plan.rank or (plan.is_subfolder and list(plan.folder.parent.iterdir()) != [plan.folder])
        if not (no_merge or has_others):
            has_merged = _merge(output, plan.account, window, quiet, ui if then_open else None)
            status = status or (0 if has_merged else 1)
        elif not quiet and not (plan.rank and plan.rank.number):
            when = f" once all {'ranks' if plan.rank else 'hosts'} have ended" if has_others else ""
            line = _merge_command(output, window, then_open)
            click.echo(printable(f"recorded {output}; for its timeline{when}: {line}"), err=True)
    context.exit(status)


def _window(delay: str | None, duration: str | None) -> Selection:
    start, length = parse_duration(delay or 0), parse_duration(duration or 0)
    if start < 0 or (duration and length <= 0):
        raise UsageError("--delay cannot be negative, and --duration must be above zero")
    end = _seconds(start + length) if length else None
    return Selection(start=_seconds(start) if start else None, end=end, clip=bool(start or length))


def _seconds(nanoseconds: int) -> str:
    return f"{Decimal(nanoseconds) / 10**9:f}s"


def _merge(folder: Path, account: "Account | None", window: Selection, quiet: bool, ui: str | None) -> bool:
    """A trace that the program left broken does not cost the user the others."""
    from ..api import merge
    from ..record.tool import free_path
    from .report_text import summary

    try:
        if account:
            account.become()
        with progress_bar(quiet) as progress:
            report = merge(
                folder, free_path(folder, _TIMELINE), select=window, keep_going=True, progress=progress
            )
        if not quiet:
            click.echo(summary(report), err=True)
        if ui:
            show(report.outputs[0], ui)
    except TracemergeError as error:
        print_error(f"{error}; the recording is in {folder}")
        return False
    return True


def _merge_command(folder: Path, window: Selection, then_open: bool) -> str:
    from ..record.tool import free_path

    words = ["tracemerge", "merge", str(folder), "-o", str(free_path(folder, _TIMELINE))]
    for option, time in (("--from", window.start), ("--to", window.end)):
        if time:
            words += [option, str(time)]
    if window.clip:
        words.append("--clip")
    if then_open:
        words.append("--open")
    return shlex.join(words)


def _describe(plan: "Plan") -> Iterator[str]:
    if plan.account:
        yield f"# as {plan.account.name}"
    for setup in plan.setups:
        for poller in setup.pollers:
            yield f"{shlex.join(poller.command)} > {shlex.quote(str(plan.folder / poller.output))} &"
    variables = [f"{name}={shlex.quote(value)}" for name, value in plan.variables.items()]
    yield " ".join([*variables, shlex.join(plan.command)])


@click.command("sample-clocks", context_settings={"allow_interspersed_args": False})
@click.option(
    "-o",
    "--output",
    type=click.Path(readable=False),
    default="clocks.csv",
    show_default=True,
    help="The file to write, or - for standard output.",
)
@click.option(
    "--interval",
    type=click.FloatRange(0.001, 3600),
    default=defaults.SAMPLING_SECONDS,
    metavar="SECONDS",
    show_default=True,
    help="The time between samples while COMMAND runs.",
)
@force_option
@click.argument("program", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@click.pass_context
def sample_clocks_command(
    context: click.Context, output: str, interval: float, force: bool, program: Sequence[str]
) -> None:
    """Record this host's clocks, once or while a command runs.

    Merge the file with logs on realtime, monotonic, monotonic_raw or boottime to tie them together.
    The exit status is the command's.

    \b
    Examples:
      tracemerge sample-clocks -o clocks.csv
      tracemerge sample-clocks -o clocks.csv -- python train.py
    """
    from ..clock_sampler import sample_clocks, sampling_clocks
    from ..record.child import Child, own_environment

    if not program:
        if context.get_parameter_source("interval") is ParameterSource.COMMANDLINE:
            print_warning("--interval has no effect without a command; one sample is taken")
        sample_clocks(output, force=force)
        return
    if output == "-":
        raise UsageError("with -o - the samples would mix with the command's output; name a file")
    with sampling_clocks(output, interval, force=force), Child() as child:
        child.start(program, env=own_environment())
        status = child.wait()
    context.exit(status)
