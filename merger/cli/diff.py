"""`tracemerge diff`"""

import re
import shutil
from typing import TYPE_CHECKING, Any

import click

from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.wording import cut

from .options import reading_options, selection_options, settings_from
from .summary import print_warnings
from .terminal import printable, progress_bar

if TYPE_CHECKING:
    from ..report.diff import Diff

_TOO_SLOW = 3
_MOST_ROWS, _LONGEST_CELL = 12, 100
# An underscore within a word means nothing to Markdown. The last two would make a link.
_MARKUP = re.compile(r"[&<>|`*~$!\[\]\\]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_EXAMPLES = """\b
Examples:
  tracemerge diff before/ after/
  tracemerge diff baseline.parquet run/ --fail-above 5% --markdown
  tracemerge diff h100.json mi300.json -o both.pftrace
"""


@click.command("diff", epilog=_EXAMPLES)
@click.argument("before", type=click.Path(allow_dash=True, readable=False))
@click.argument("after", type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--fail-above", metavar="5%|2ms", help="Exit with 3 if AFTER is slower by more than this and the noise."
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--markdown", is_flag=True, help="Print it for a pull request's comment.")
@click.option(
    "-o", "--output", type=click.Path(), help="Also write a .pftrace with a typical step of each run."
)
@reading_options
@selection_options
def command(
    before: str,
    after: str,
    fail_above: str | None,
    as_json: bool,
    markdown: bool,
    output: str | None,
    report: str | None,
    force: bool,
    quiet: bool,
    **given: Any,
) -> None:
    """Say whether AFTER is slower than BEFORE, and what changed."""
    from ..api import diff
    from ..report.diff import parse_limit

    if as_json and markdown:
        raise UsageError("choose either --json or --markdown")
    if "-" in (output, report):
        raise UsageError("the result goes to standard output; name a file for -o and --report")
    if fail_above is not None:
        parse_limit(fail_above)
    with progress_bar(quiet) as progress:
        settings = settings_from(progress=progress, **given)
        result = diff(before, after, output=output, report=report, force=force, **settings)
    if not quiet:
        print_warnings(result.before.report, "before: ")
        print_warnings(result.after.report, "after: ")
    if as_json or markdown:
        click.echo(result.to_json() if as_json else _markdown(result), nl=False)
    elif not quiet:
        click.echo(_screen(result, shutil.get_terminal_size((120, 0)).columns))
    if fail_above is not None and result.is_slower_by(fail_above):
        click.get_current_context().exit(_TOO_SLOW)


def _screen(diff: "Diff", width: int) -> str:
    from ..report.diff import diff_sections, headline, remarks
    from .summary_text import section_lines, wrapped

    opening = [line for text in (headline(diff), *remarks(diff)) for line in wrapped(text, width)]
    tables = (section_lines(each, width) for each in diff_sections(diff, _MOST_ROWS))
    return "\n\n".join(map("\n".join, (opening, *tables)))


def _markdown(diff: "Diff") -> str:
    from ..report.diff import diff_sections, headline, remarks

    # Only within `<code>` does an @ call nobody.
    blocks = [
        f"**{headline(diff)}**",
        *(_escaped(text).replace("@", "<code>@</code>") for text in remarks(diff)),
    ]
    for section in diff_sections(diff, _MOST_ROWS):
        lines = [list(section.rows[0]), [":--" if key in section.texts else "--:" for key in section.rows[0]]]
        lines += (
            [
                f"<code>{_escaped(cut(cell, _LONGEST_CELL))}</code>"
                if cell and key in ("name", "within")
                else cell
                for key, cell in row.items()
            ]
            for row in section.rows
        )
        blocks += (section.heading, "\n".join(f"| {' | '.join(cells)} |" for cells in lines))
    return "\n\n".join(blocks) + "\n"


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", printable(text))
