"""Serves one file on loopback, to one origin."""

import errno
import os
import secrets
import shutil
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import quote

from tracemerge.timeline.errors import TracemergeError


def listen(path: Path, origin: str, port: int) -> "_Server":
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
