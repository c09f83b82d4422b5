"""The arguments that `merge` and `inspect` share."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import click

from tracemerge.timeline.wording import parse_duration

from ..read.cache import DEFAULT_SIZE
from ..workspace import DEFAULT_MEMORY, Settings

force_option = click.option(
    "--force", is_flag=True, help="Replace an existing file even if it may be a recording."
)
_SHARED = (
    click.argument(
        "inputs",
        nargs=-1,
        required=True,
        type=click.Path(allow_dash=True, readable=False),
        metavar="INPUT...",
    ),
    click.option("--report", type=click.Path(), help="Also save the report: .json, or .html with plots."),
    force_option,
    click.option(
        "--offset", "offsets", multiple=True, metavar="INPUT=DURATION", help="Move an input: a.log=-1.5ms."
    ),
    click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="[INPUT:]KEY=VALUE",
        help="Set an option for one input or all: a.log:host=node1. See `tracemerge formats`.",
    ),
    click.option("--detail", metavar="LEVEL", help="Short for --set detail=LEVEL; see `tracemerge formats`."),
    click.option("--no-infer", is_flag=True, help="Align only by clock samples, not by cause and effect."),
    click.option("--keep-going", is_flag=True, help="Leave out an unreadable input in place of failing."),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1),
        metavar="N",
        help="Cores to use.  [default: all that there is memory for]",
    ),
    click.option(
        "--memory",
        default=DEFAULT_MEMORY,
        show_default=True,
        metavar="SIZE",
        help="The memory in which each process sorts events.",
    ),
    click.option(
        "--temp-dir", type=click.Path(exists=True, file_okay=False), help="The folder for temporary files."
    ),
    click.option("--cache", metavar="DIR", help="Keep what is read here, so that the next merge need not."),
    click.option(
        "--cache-size", metavar="SIZE", help=f"The most that it may hold.  [default: {DEFAULT_SIZE}]"
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Work on a Dask cluster that shares the inputs and --temp-dir."
    ),
    click.option("-q", "--quiet", is_flag=True, help="Print only errors."),
)


def shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def settings_from(
    offsets: Sequence[str], assignments: Sequence[str], detail: str | None, no_infer: bool, **same: Any
) -> Settings:
    overrides: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    if detail:
        overrides["*"]["detail"] = detail
    for text in assignments:
        if not (match := re.fullmatch(r"(?:(.+?):)??(\w+)=(.*)", text, re.DOTALL)):
            raise click.BadParameter(f"{text!r} is not [INPUT:]KEY=VALUE", param_hint="--set")
        overrides[match[1] or "*"][match[2]] = match[3]
    for text in offsets:
        pattern, _, duration = text.rpartition("=")
        if not pattern:
            raise click.BadParameter(f"{text!r} is not INPUT=DURATION", param_hint="--offset")
        overrides[pattern]["offset"] = parse_duration(duration)
    return Settings(overrides=overrides, infer=not no_infer, **same)  # type: ignore[typeddict-item, no-any-return]
