"""Hands a trace to the Perfetto UI, which runs in the browser and fetches it from this machine."""

import errno
import os
import secrets
import shutil
import sys
import threading
import webbrowser
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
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
    path, origin = _viewable(Path(trace)), _origin(ui)
    with _listen(path, origin, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            port = server.server_address[1]
            address = quote(f"http://127.0.0.1:{port}{server.route}", safe=":/")
            over_ssh = "SSH_CONNECTION" in os.environ or "SSH_TTY" in os.environ
            invitation = Invitation(f"{_page(ui)}#!/?url={address}", port, over_ssh)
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


def _listen(path: Path, origin: str, port: int) -> "_Server":
    try:
        return _Server(path, origin, port)
    except OSError as error:
        hint = "; stop the trace_processor or viewer that has it" if error.errno == errno.EADDRINUSE else ""
        raise TracemergeError(f"cannot listen on port {port}: {error.strerror}{hint}") from None


class _Server(ThreadingTCPServer):
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share the port
    daemon_threads = True

    def __init__(self, trace: Path, origin: str, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.trace, self.origin, self.delivered = trace.absolute(), origin, threading.Event()
        # Other users of this machine can state any origin, but cannot guess this.
        self.route = f"/{secrets.token_urlsafe(12)}/{quote(os.fsencode(trace.name))}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A download that broke off can be tried again."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        if self._is_invited():
            with self.server.trace.open("rb") as file:
                size = str(os.fstat(file.fileno()).st_size)
                self._allow({"Content-Type": "application/octet-stream", "Content-Length": size})
                shutil.copyfileobj(file, self.wfile, 2**20)
            self.server.delivered.set()

    def do_OPTIONS(self) -> None:
        """Browsers may ask before they let a public site reach this machine."""
        if self._is_invited():
            self._allow({"Access-Control-Allow-Private-Network": "true", "Content-Length": "0"})

    def _is_invited(self) -> bool:
        if not secrets.compare_digest(self.path.encode(), self.server.route.encode()):
            self.send_error(HTTPStatus.NOT_FOUND)
        elif self.headers["Origin"] != self.server.origin:
            self.send_error(HTTPStatus.FORBIDDEN)
        else:
            return True
        return False

    def _allow(self, headers: dict[str, str]) -> None:
        self.send_response(HTTPStatus.OK)
        always = {"Access-Control-Allow-Origin": self.server.origin, "Cache-Control": "no-store"}
        for name, value in (always | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """The library prints nothing."""
