"""Serves the application over TLS from a thread of its own."""

import asyncio
import contextlib
import socket
import ssl
import threading
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

MOST_CONNECTIONS = 1000
MOST_MESSAGE_BYTES = 128 << 10  # on a WebSocket
PATIENCE_S = 20.0


class _Impatient(H11Protocol):
    """Uvicorn waits for a request's head for ever, so scanners and dead links would fill every place."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(PATIENCE_S, self._look, None)

    def _look(self, last_request: object) -> None:
        if self not in self.connections:  # closed, or now a WebSocket
            return
        if self.cycle is last_request and (self.cycle is None or self.cycle.response_complete):
            self.transport.close()
        elif not self.transport.is_closing():
            self.loop.call_later(PATIENCE_S, self._look, self.cycle)


@contextlib.contextmanager
def serving(
    app: ASGIApp, listener: socket.socket, tls: ssl.SSLContext | None, websockets: int = 0
) -> Iterator[None]:
    """Without `tls` it speaks plain HTTP. `websockets` is how many of those to make room for."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        http=_Impatient,
        ws="websockets-sansio" if websockets else "none",
        ws_max_size=MOST_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        access_log=False,
        log_config=None,
        log_level="warning",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MOST_CONNECTIONS + websockets,
        timeout_graceful_shutdown=1,
    )
    config.load()
    config.ssl = tls  # our own, so that a renewed certificate is taken up without a restart
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], name="api", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(timeout=3)
