"""The options that choose a part of the timeline."""

import re
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click
from attrs import fields_dict

from tracemerge.timeline.errors import UsageError

from ..select.selection import UI_EVENTS, Selection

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
        help=f"Leave out the least telling slices until N remain.  [default N: {UI_EVENTS:,}]",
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
