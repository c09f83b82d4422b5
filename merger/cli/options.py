"""The options that several commands share: how to read and work, and what to select."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from attrs import fields_dict

from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.wording import parse_duration

from .. import defaults
from ..select.selection import UI_EVENTS, Selection

if TYPE_CHECKING:
    from ..settings import Settings

force_option = click.option(
    "--force", is_flag=True, help="Replace an existing file even if it may be a recording."
)
_inputs_argument = click.argument(
    "inputs",
    nargs=-1,
    required=True,
    type=click.Path(allow_dash=True, readable=False),
    metavar="INPUT...",
)
_SHARED = (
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
    click.option(
        "--step-name",
        multiple=True,
        metavar="GLOB",
        help="The name of the ranges that are the program's steps.",
    ),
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
        default=defaults.MEMORY,
        show_default=True,
        metavar="SIZE",
        help="The memory in which each process sorts events.",
    ),
    click.option(
        "--temp-dir", type=click.Path(exists=True, file_okay=False), help="The folder for temporary files."
    ),
    click.option("--cache", metavar="DIR", help="Keep what is read here, so that the next merge need not."),
    click.option(
        "--cache-size", metavar="SIZE", help=f"The most that it may hold.  [default: {defaults.CACHE_SIZE}]"
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Work on a Dask cluster that shares the inputs and --temp-dir."
    ),
    click.option("-q", "--quiet", is_flag=True, help="Print only errors."),
)


def shared_options(command: Callable[..., None]) -> Callable[..., None]:
    return _inputs_argument(reading_options(command))


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def settings_from(
    offsets: Sequence[str], assignments: Sequence[str], detail: str | None, no_infer: bool, **same: Any
) -> "Settings":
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
    return {"overrides": overrides, "infer": not no_infer, **same}  # type: ignore[typeddict-item]


_FIT = "--fit"
_LIKE_A_COUNT = re.compile(r"[-+]?[0-9][0-9.,_]*(?:[kKmM]|[eE][0-9]+)?")

# Each one's parameter is named for its field of `Selection`.
_OPTIONS = (
    click.option(
        "--from",
        "start",
        metavar="TIME",
        help="Keep from here: 1.5s from the start, or @TIME on the timeline's clock.",
    ),
    click.option("--to", "end", metavar="TIME", help="Keep up to here."),
    click.option(
        "--step", multiple=True, metavar="N", help="Keep each rank's step N, and the device work it launched."
    ),
    click.option(
        "--around", multiple=True, metavar="NAME|SOURCE", help="Keep the time of these events or this input."
    ),
    click.option("--clip", is_flag=True, help="Cut slices at the edges of the chosen time."),
    click.option("--rank", multiple=True, metavar="0,4-7", help="Keep these ranks."),
    click.option("--name", multiple=True, metavar="GLOB", help="Keep the events with this name."),
    click.option(
        "--only", multiple=True, metavar="GLOB", help="Keep these ranks, devices, tracks or categories."
    ),
    click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these out."),
    click.option("--min-duration", default="0", metavar="DURATION", help="Leave out shorter slices."),
    click.option(
        _FIT,
        metavar="[N]",
        help=f"Leave out the least important slices until N remain.  [default N: {UI_EVENTS:,}]",
    ),
    click.option("--no-args", is_flag=True, help="Leave out all arguments."),
)


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options to a command, which gets them as one argument, `select`."""

    @wraps(command)
    def with_selection(no_args: bool, **given: Any) -> None:
        chosen = {name: given.pop(name) for name in fields_dict(Selection) if name in given}
        command(select=Selection(args=not no_args, **chosen), **given)

    decorated: Callable[..., None] = with_selection
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def with_fit_count(command: click.Command, words: Sequence[str]) -> list[str]:
    """A command's words, with the default count given to each `--fit` that has none.

    Click's own optional values would take the input in `--fit run/` for the count.
    """
    completed = list(words)
    if not any(_FIT in option.opts for option in command.params):
        return completed
    for index, (word, following) in enumerate(zip(words, [*words[1:], ""], strict=False)):
        if word == "--":
            break
        if word == _FIT and not _LIKE_A_COUNT.fullmatch(following):
            completed[index] = f"{_FIT}={UI_EVENTS}"
        elif word == _FIT and Path(following).exists():
            raise UsageError(
                f"--fit {following} may mean a count or an input; write --fit={following} or ./{following}"
            )
    return completed
