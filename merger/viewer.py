"""Hands a trace to the Perfetto UI, which runs in the browser and fetches it from this machine."""

import json
import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, urlsplit

from attrs import frozen

from tracemerge.timeline.errors import InputError, TracemergeError, UsageError

PUBLIC_UI = "https://ui.perfetto.dev"
DEFAULT_PORT = 9001  # the one that the UI's content security policy lets it fetch from


@frozen
class Invitation:
    """Where a trace waits to be opened."""

    link: str
    port: int
    over_ssh: bool
    """The browser is on another machine, so the port must be forwarded."""


def open_trace(
    trace: str | os.PathLike[str],
    *,
    ui: str = PUBLIC_UI,
    port: int = DEFAULT_PORT,
    browser: bool = True,
    timeout: float | None = None,
    announce: Callable[[Invitation], None] = lambda _: None,
) -> None:
    """Serve one trace on loopback, to the origin of `ui` only, and return once that has fetched it.

    `announce` is given the link. With `browser` it is also opened, if this machine has a desktop.
    `timeout` is in seconds.
    """
    # These are slow to import, and every command needs this module's defaults.
    import webbrowser

    from .trace_server import listen

    path, origin = _viewable(Path(trace)), _origin(ui)
    with listen(path, origin, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            port = server.server_address[1]
            address = quote(f"http://127.0.0.1:{port}{server.route}", safe=":/")
            over_ssh = "SSH_CONNECTION" in os.environ or "SSH_TTY" in os.environ
            invitation = Invitation(f"{_page(ui)}#!/?url={address}{_start_view(path)}", port, over_ssh)
            announce(invitation)
            if browser and not over_ssh and _has_desktop():
                # Some browser commands return only when their window closes.
                threading.Thread(target=webbrowser.open, args=(invitation.link,), daemon=True).start()
            if not server.delivered.wait(timeout):
                raise TracemergeError(f"{origin} did not fetch {path} within {timeout:g} s")
        finally:
            server.shutdown()


def _viewable(path: Path) -> Path:
    try:
        with path.open("rb") as file:
            head = file.read(4)
    except OSError as error:
        raise InputError(path, error.strerror or "cannot be read") from None
    if head == b"PAR1":
        raise InputError(path, "the Perfetto UI does not read Parquet; merge to a .pftrace")
    return path


def _start_view(path: Path) -> str:
    """The parameters of the link that say where the UI starts. A merge has left them in the trace."""
    from tracemerge.exporters.perfetto.header import stated_attributes
    from tracemerge.timeline.wire.perfetto_schema import EXPANDED_ATTRIBUTE, PINNED_ATTRIBUTE, VIEW_ATTRIBUTE

    with path.open("rb") as file:
        stated, parameters = stated_attributes(file), {}
    if window := re.fullmatch("([0-9]+) ([0-9]+)", stated.get(VIEW_ATTRIBUTE, "")):
        parameters["visStart"], parameters["visEnd"] = window.groups()
    actions = {"Expand": stated.get(EXPANDED_ATTRIBUTE), "Pin": stated.get(PINNED_ATTRIBUTE)}
    commands = [
        {"id": f"dev.perfetto.{verb}TracksByRegex", "args": [names]}
        for verb, names in actions.items()
        if names
    ]
    if commands:
        parameters["startupCommands"] = json.dumps(commands, separators=(",", ":"))
    return "".join(f"&{key}={quote(value, safe='')}" for key, value in parameters.items())


def _origin(ui: str) -> str:
    """As a browser states it."""
    try:
        parts = urlsplit(ui)
        usual_port, host, port = {"http": 80, "https": 443}[parts.scheme], parts.hostname, parts.port
    except (ValueError, KeyError):
        host = None
    if not host:
        raise UsageError(f"the UI's address must look like {PUBLIC_UI}, not {ui!r}")
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}" + ("" if port in (None, usual_port) else f":{port}")


def _page(ui: str) -> str:
    parts = urlsplit(ui)
    path = parts.path if parts.path.endswith(("/", ".html")) else f"{parts.path}/"
    return parts._replace(path=path, fragment="").geturl()


def _has_desktop() -> bool:
    # Without one, `webbrowser` would take over the terminal with a text browser.
    has_display = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    return has_display or sys.platform in ("darwin", "win32")
