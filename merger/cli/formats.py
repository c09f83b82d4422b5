"""`tracemerge formats`"""

from typing import Any

import click

from tracemerge.exporters.registry import exporters
from tracemerge.sources.reader import options_of
from tracemerge.sources.registry import readers
from tracemerge.timeline.plugins import Registry

from ..inputs.manifest import SOURCE_KEYS


@click.command("formats")
def command() -> None:
    """List the formats that can be read and written, with their options."""
    page = click.HelpFormatter(max_width=120)
    with page.section("Inputs"):
        rows = []
        for name, reader in sorted(readers().by_name.items()):
            rows.append((name, _description(reader, readers())))
            for key, option in options_of(reader).items():
                rows.append(
                    (f"  {key}", option.help + f" [{'|'.join(option.choices)}]" * bool(option.choices))
                )
        page.write_dl(rows)
        page.write_paragraph()
        page.write_text(
            f"Every input also takes {', '.join(SOURCE_KEYS)}. Give options in [[source]] or with --set."
        )
    with page.section("Outputs"):
        page.write_dl(
            [(" ".join(e.suffixes), _description(e, exporters())) for e in exporters().by_name.values()]
        )
    click.echo(page.getvalue(), nl=False)
    for warning in readers().warnings + exporters().warnings:
        click.echo(f"warning: {warning}", err=True)


def _description(part: Any, registry: Registry[Any]) -> str:
    first_line = (type(part).__doc__ or "").strip().partition("\n")[0]
    return first_line + " (plugin)" * (part.name in registry.plugins)
