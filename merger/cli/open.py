"""`tracemerge open`."""

from pathlib import Path

import click

from ..viewer import DEFAULT_PORT, PUBLIC_UI, Invitation, open_trace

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
def command(trace: Path, ui: str, port: int, no_browser: bool, timeout: float | None) -> None:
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
