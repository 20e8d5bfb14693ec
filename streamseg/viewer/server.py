"""The viewer's HTTP server, which accepts only the current user's browser."""

import json
import logging
import os
import secrets
import tempfile
import threading
import webbrowser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from streamseg.errors import OptionError, StreamsegError
from streamseg.result.objects import Objects
from streamseg.result.opening import open_result
from streamseg.result.result import Result
from streamseg.settings import validate_integer
from streamseg.viewer.routes import RequestFields, Routes

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1 << 20
_CONTENT_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_STATIC_FILES = {file.name: file for file in files(__package__).joinpath("static").iterdir()}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def view(
    result: Result | Objects | str | os.PathLike,
    *,
    prompts: str | os.PathLike | None = None,
    video: Any = None,
    port: int = 0,
    browser: bool = True,
) -> Viewer:
    """Start a viewer for `result` on 127.0.0.1, and return without blocking. `Viewer.close` stops the server.

    Parameters
    ----------
    result : Result, Objects or path
    prompts : path, optional
        The prompts file in which edits are saved. By default `clip.prompts.json` beside `clip.zarr`.
    video : optional
        The source video, if it has moved or was an array.
    port : int
        By default a free one.
    browser : bool
        Whether to open the page.

    Examples
    --------
    >>> with streamseg.view("clip.zarr") as viewer:
    ...     viewer.wait()
    """
    viewer = Viewer(Routes(open_result(result), video, prompts), port)
    if browser:  # a text browser would keep the calling thread
        threading.Thread(target=webbrowser.open, args=[viewer.write_launch_page()], daemon=True).start()
    return viewer


class Viewer(ThreadingHTTPServer):
    """The running server at `url`, which saves edits in `prompts_path`. It is a context manager."""

    request_queue_size = 64  # the page requests all of its modules at once

    def __init__(self, routes: Routes, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise OptionError(f"`port={port}` cannot be used ({error.strerror})") from None
        self.routes = routes
        self.prompts_path = routes.prompts_path
        # Other users of this machine, and other pages in the browser, can reach the port but cannot guess the path.
        self.root = f"/{secrets.token_urlsafe(16)}/"
        self.url = f"http://127.0.0.1:{self.server_port}{self.root}"
        self._launch_directory = tempfile.TemporaryDirectory(prefix="streamseg-")  # readable by this user alone
        self._thread = threading.Thread(target=self.serve_forever, args=[0.1], daemon=True)
        self._thread.start()

    def __repr__(self) -> str:
        return f"<streamseg viewer at {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write_launch_page(self) -> str:
        """Write a private file that redirects to `url`, and return its URI, to keep `url` off the command line."""
        path = Path(self._launch_directory.name, "viewer.html")
        path.write_text(f'<meta http-equiv="refresh" content="0;url={self.url}"><a href="{self.url}">streamseg</a>')
        return path.as_uri()

    def wait(self) -> None:
        """Block until Ctrl-C, or until the viewer is closed."""
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                self._thread.join(0.5)

    def close(self) -> None:
        """Stop the server."""
        self.shutdown()
        self.server_close()
        self.routes.close()
        self._launch_directory.cleanup()


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        self._send_response(*self._handle_request())

    def do_POST(self) -> None:
        self._send_response(*self._handle_request())

    def _handle_request(self) -> tuple[HTTPStatus, str, bytes]:
        address = urlsplit(self.path)
        root = self.server.root
        host = self.headers.get("Host", "")
        # Any port, so that an SSH tunnel works; no other name, so that a site cannot point its own at this machine.
        is_local = host.partition(":")[0] in ("127.0.0.1", "localhost")
        if not (is_local and secrets.compare_digest(address.path[: len(root)].encode(), root.encode())):
            return HTTPStatus.NOT_FOUND, "text/plain", b"Open the whole address that streamseg printed."
        # Another site can send neither this origin nor, without a preflight request, this content type.
        is_own_page = (self.headers["Origin"], self.headers["Content-Type"]) == (f"http://{host}", "application/json")
        if self.command == "POST" and not is_own_page:
            return HTTPStatus.FORBIDDEN, "text/plain", b"Only the viewer's own page may make changes."
        name = address.path[len(root) :] or "index.html"
        if self.command == "GET" and name in _STATIC_FILES:
            return HTTPStatus.OK, _CONTENT_TYPES[Path(name).suffix], _STATIC_FILES[name].read_bytes()
        handler = self.server.routes.handlers.get((self.command, name))
        if handler is None:
            return HTTPStatus.NOT_FOUND, "text/plain", b"This result has no such resource."
        try:
            response = handler(RequestFields(self._read_body() if self.command == "POST" else parse_qsl(address.query)))
        except (StreamsegError, OSError) as error:
            return HTTPStatus.BAD_REQUEST, "text/plain", str(error).encode(errors="replace")
        except Exception:
            log.exception("The viewer's request %s failed.", name)
            return HTTPStatus.INTERNAL_SERVER_ERROR, "text/plain", b"The request failed; the terminal shows why."
        return HTTPStatus.OK, "application/json", json.dumps(response).encode()

    def _read_body(self) -> dict[str, Any]:
        try:
            length = validate_integer("Content-Length", int(self.headers["Content-Length"]), 0, MAX_BODY_BYTES)
            return dict(json.loads(self.rfile.read(length)))
        except TypeError, ValueError:
            raise OptionError(f"the request must be a JSON object of up to {MAX_BODY_BYTES} bytes") from None

    def _send_response(self, status: HTTPStatus, content_type: str, content: bytes) -> None:
        with suppress(ConnectionError):  # the page was closed
            self.send_response(status)
            for name, value in {
                **_HEADERS,
                "Content-Type": f"{content_type}; charset=utf-8",
                "Content-Length": len(content),
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_: Any) -> None:
        """Suppress the log line for each request."""
