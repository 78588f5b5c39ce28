"""The loopback HTTP server in front of every service, and the bridge from it to moto."""

import io
import ssl
import sys
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.test import run_wsgi_app

from .wire import Handler, HangUp, Reply, Request


def _create_app(service: Any) -> Any:
    app = create_backend_app(service)
    app.config["PROPAGATE_EXCEPTIONS"] = True
    return app


_MOTO = DomainDispatcherApplication(_create_app)
# Otherwise moto lists its own folder twice for every request, which doubles the cost of one.
_MOTO.get_backend_for_host = cache(_MOTO.get_backend_for_host)  # type: ignore[method-assign]
# moto is not safe for threads.
_MOTO_LOCK = threading.RLock()


def ask_moto(request: Request) -> Reply:
    url = urlsplit(request.url)
    headers = {name.upper().replace("-", "_"): value for name, value in request.headers.items()}
    headers.pop("CONTENT_LENGTH", None)
    headers.pop("TRANSFER_ENCODING", None)
    environ = {
        "CONTENT_TYPE": headers.pop("CONTENT_TYPE", ""),
        "CONTENT_LENGTH": str(len(request.body)),
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote(url.path, encoding="latin-1"),
        "QUERY_STRING": url.query,
        "RAW_URI": request.url,
        "REQUEST_URI": request.url,
        "SERVER_NAME": "127.0.0.1",
        "SERVER_PORT": "80",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
        **{f"HTTP_{name}": value for name, value in headers.items()},
    }
    with _MOTO_LOCK:
        body, status, reply_headers = run_wsgi_app(_MOTO, environ, buffered=True)
    return Reply(int(status.split()[0]), dict(reply_headers), b"".join(body))


class Server(ThreadingHTTPServer):
    """Answers every request on a free loopback port with `handler`."""

    request_queue_size = 256

    def __init__(self, handler: Handler, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.handler = handler
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Tests kill clients in the middle of a request on purpose.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def answer(self) -> None:
        # A client that uses the server as its proxy sends the whole URL.
        url = "/" + self.path.split("/", 3)[3] if self.path.startswith("http://") else self.path
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            reply = self.server.handler(Request(self.command, url, headers, self._read_body()))
        except HangUp:
            self.close_connection = True
            return
        reply_headers = {name.lower(): value for name, value in reply.headers.items()}
        if self.command != "HEAD":
            reply_headers["content-length"] = str(len(reply.body))
        reply_headers.setdefault("date", self.date_time_string())
        self.send_response_only(reply.status)
        for name, value in reply_headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = answer

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            length = int(self.headers.get("Content-Length", 0))
            body = self.rfile.read(length)
            if len(body) < length:
                raise HangUp
            return body
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        return b"".join(chunks)

    def log_message(self, format: str, *args: Any) -> None:
        """The emulator keeps its own log."""
