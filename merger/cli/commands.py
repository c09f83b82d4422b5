"""The commands `open`, `merge`, `inspect` and `formats`."""

import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tracemerge.timeline.errors import UsageError

from ..viewer import DEFAULT_PORT, PUBLIC_UI, Invitation, open_trace
from .options import selection_options, settings_from, shared_options
from .terminal import print_warning, progress_bar

ui_option = click.option(
    "--ui",
    metavar="URL",
    default=PUBLIC_UI,
    envvar="TRACEMERGE_UI",
    show_default=True,
    show_envvar=True,
    help="The Perfetto UI to open the trace in.",
)


@click.command("open")
@click.argument("trace", type=click.Path(path_type=Path))
@ui_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    metavar="PORT",
    show_default=True,
    help="The loopback port to serve on; 0 for any. The public UI needs the default.",
)
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option(
    "--timeout", type=click.FloatRange(0, 10**6), metavar="SECONDS", help="Give up after this long."
)
def open_command(trace: Path, ui: str, port: int, no_browser: bool, timeout: float | None) -> None:
    """Open a trace in the Perfetto UI.

    The UI runs in your browser and fetches the file from this machine; nothing is uploaded.

    \b
    Examples:
      tracemerge open out.pftrace
      tracemerge open out.pftrace --ui http://localhost:10000
    """
    open_trace(trace, ui=ui, port=port, browser=not no_browser, timeout=timeout, announce=announce)


def show(trace: str | Path, ui: str = PUBLIC_UI) -> None:
    """What `merge --open` does with its output."""
    open_trace(trace, ui=ui, announce=announce)


def announce(invitation: Invitation) -> None:
    if invitation.over_ssh:
        forward = f"ssh -L {invitation.port}:127.0.0.1:{invitation.port} THIS_HOST"
        click.echo(f"On the machine with your browser, forward the port: {forward}", err=True)
    click.echo("Waiting for a browser to open this link (Ctrl-C to stop):", err=True)
    click.echo(invitation.link)


_MERGE_EXAMPLES = """\b
Examples:
  tracemerge merge ranks/ -o all.pftrace --open
  tracemerge merge merge.toml -o run.pftrace --report report.html
  tracemerge merge torch.json.gz npu.bin --offset npu.bin=3.2ms -o run.pftrace
  tracemerge merge ranks/ --from 2s --to 2.5s --only 'rank [0-3]' -o window.pftrace
  tracemerge merge ranks/ --step 12 --rank 0,4-7 --clip -o step.pftrace
  tracemerge merge huge/ --fit -o fits.pftrace
"""


@click.command("merge", epilog=_MERGE_EXAMPLES)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(readable=False),
    help="A .pftrace, .json, .json.gz or .parquet; - sends a .pftrace to standard output.",
)
@click.option("--strict", is_flag=True, help="Fail if anything is skipped, damaged or unaligned.")
@click.option("--open", "then_open", is_flag=True, help="Show the result in the Perfetto UI.")
@ui_option
@click.option("--no-overview", is_flag=True, help="Leave each device's own row of a .pftrace empty.")
@shared_options
@selection_options
@click.option("--split", is_flag=True, help="Write numbered parts that each open in the UI.")
@click.option(
    "--part-size", type=click.IntRange(1), metavar="EVENTS", help="Like --split, with parts of this size."
)
def merge(
    inputs: tuple[str, ...], output: str, report: str | None, force: bool, quiet: bool, **given: Any
) -> None:
    """Merge traces into one timeline.

    An INPUT is a file, a folder, a glob, an archive, a manifest (*.toml) or - for standard input.
    """
    from .. import api
    from ..report.model import StrictError
    from .report_text import summary

    strict, split, part_size, then_open, ui = map(
        given.pop, ("strict", "split", "part_size", "then_open", "ui")
    )
    overview = not given.pop("no_overview")
    if output == "-" and (then_open or sys.stdout.isatty()):
        raise UsageError("-o - writes a binary trace, for a pipe only and without --open; name a file")
    has_ui = click.get_current_context().get_parameter_source("ui") is ParameterSource.COMMANDLINE
    if has_ui and not (then_open or quiet):
        print_warning("--ui has no effect without --open")
    try:
        with progress_bar(quiet) as progress:
            settings = settings_from(progress=progress, **given)
            result = api.merge(
                inputs,
                output,
                report=report,
                force=force,
                strict=strict,
                split=part_size or split,
                overview=overview,
                **settings,
            )
    except StrictError as error:
        if not quiet:
            click.echo(summary(error.report), err=True)
        raise
    if not quiet:
        click.echo(summary(result), err=True)
    if then_open:
        show(result.outputs[0], ui)


_INSPECT_EXAMPLES = """\b
Examples:
  tracemerge inspect run/
  tracemerge inspect merge.toml --json
"""


@click.command("inspect", epilog=_INSPECT_EXAMPLES)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--all", "in_full", is_flag=True, help="List every rank, step, category and track.")
@shared_options
def inspect(
    inputs: tuple[str, ...],
    as_json: bool,
    in_full: bool,
    report: str | None,
    force: bool,
    quiet: bool,
    **given: Any,
) -> None:
    """Say what each input holds and how it would be placed, without merging."""
    from .. import api
    from .report_text import details

    with progress_bar(quiet) as progress:
        result = api.inspect(inputs, report=report, force=force, **settings_from(progress=progress, **given))
    if report == "-":
        return
    if as_json:
        click.echo(result.to_json(), nl=False)
    elif not quiet:
        click.echo(details(result, in_full))


@click.command("formats")
def formats() -> None:
    """List the formats that can be read and written, with their options."""
    from tracemerge.exporters.registry import exporters
    from tracemerge.sources.reader import options_of
    from tracemerge.sources.registry import readers

    from ..inputs.manifest import SOURCE_KEYS

    page = click.HelpFormatter(max_width=120)
    with page.section("Inputs"):
        rows = []
        for name, reader in sorted(readers().by_name.items()):
            rows.append((name, _description(reader, readers().plugins)))
            for key, option in options_of(reader).items():
                choices = f" [{'|'.join(option.choices)}]" if option.choices else ""
                rows.append((f"  {key}", option.help + choices))
        page.write_dl(rows)
        page.write_paragraph()
        page.write_text(
            f"Every input also takes {', '.join(SOURCE_KEYS)}. Give an option with"
            " --set [INPUT:]KEY=VALUE, or in a manifest's [[source]]."
        )
    with page.section("Outputs"):
        page.write_dl(
            [
                (" ".join(e.suffixes), _description(e, exporters().plugins))
                for e in exporters().by_name.values()
            ]
        )
    click.echo(page.getvalue(), nl=False)
    for warning in readers().warnings + exporters().warnings:
        print_warning(warning)


def _description(part: Any, plugins: set[str]) -> str:
    first_line = (type(part).__doc__ or "").strip().partition("\n")[0]
    return f"{first_line} (plugin)" if part.name in plugins else first_line
