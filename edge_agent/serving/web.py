"""The agent's local HTTP interface, which answers in JSON and only to those who may ask."""

import hmac
import ipaddress
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from waitress.server import create_server

from edge_agent.readings.pushed import MAX_BODY_BYTES
from edge_agent.serving.settings import HttpSettings, read_secret
from fleet_core.errors import InputError

THREADS = 4
Answer = tuple[HTTPStatus, object]
Route = tuple[str, Callable[[WSGIEnvironment], Answer]]  # the method, and what answers it


class Web:
    """A WSGI application."""

    def __init__(self, routes: Mapping[str, Route], token: str | None) -> None:
        self._routes, self._token = routes, token

    def __call__(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        status, body = self._guard(request) or self._route(request)
        data = msgspec.json.encode({"error": body} if isinstance(body, str) else body) + b"\n"
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(data)))]
        headers += [("Cache-Control", "no-store"), ("X-Content-Type-Options", "nosniff")]
        if status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
            headers.append(("Retry-After", "5"))
        start(f"{status.value} {status.phrase}", headers)
        return [data]

    def _guard(self, request: WSGIEnvironment) -> Answer | None:
        if self._token:
            given = request.get("HTTP_AUTHORIZATION", "").encode("latin-1")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                return (
                    HTTPStatus.UNAUTHORIZED,
                    "send the header Authorization: Bearer, with the agent's token",
                )
        elif "HTTP_ORIGIN" in request or not _is_local(request.get("HTTP_HOST", "localhost")):
            # Otherwise any page in a browser on this machine could send readings, or read them.
            return HTTPStatus.FORBIDDEN, "web pages and other host names need a token. Set http.token_file"
        return None

    def _route(self, request: WSGIEnvironment) -> Answer:
        path = request["PATH_INFO"].rstrip("/")
        if path not in self._routes:
            return HTTPStatus.NOT_FOUND, f"the paths are {', '.join(self._routes)}"
        method, answer = self._routes[path]
        if request["REQUEST_METHOD"] != method:
            return HTTPStatus.METHOD_NOT_ALLOWED, f"{path} takes {method}"
        return answer(request)


class WebServer:
    def __init__(self, settings: HttpSettings, routes: Mapping[str, Route]) -> None:
        token = read_secret(settings.token_file, "http.token_file") if settings.token_file else None
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        try:
            self._server: Any = create_server(
                Web(routes, token),
                host=settings.host,
                port=settings.port,
                threads=THREADS,
                ident="wayside",
                connection_limit=32,
                channel_timeout=30,
                cleanup_interval=5,
                max_request_header_size=1 << 14,
                max_request_body_size=MAX_BODY_BYTES + 1,
                inbuf_overflow=2 * MAX_BODY_BYTES,  # nothing spills to the SD card
                outbuf_overflow=8 * MAX_BODY_BYTES,
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot listen on {settings.host} port {settings.port} ({error}). Set another http.port or http.host"
            ) from None
        host = "127.0.0.1" if ipaddress.ip_address(settings.host).is_unspecified else settings.host
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._server.effective_port}"

    def run(self, _stopping: threading.Event) -> None:
        """Never returns. It holds no state, so it ends with the process."""
        self._server.run()

    def finish(self) -> None:
        """Lets the requests under way end, and answers no more."""
        self._server.task_dispatcher.shutdown(timeout=2)


def _is_local(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
