"""All that the phones' port serves. It has no call of the operator's, and logs no address."""

import asyncio
import mimetypes
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coordinator.api.guard import PUBLIC_BURST_S, read_body
from coordinator.phones.gateway import Gateway
from coordinator.phones.models import Models
from coordinator.phones.roll import Application, CodeNeeded, Departure, Full, Roll, network_of
from coordinator.service.allowance import Allowance
from coordinator.service.core import Service
from coordinator.service.desk import Desk
from coordinator.service.refusals import Forbidden
from coordinator.store.database import StoreUnwritable
from fleet_core.errors import InputError

BODY_BYTES = 1024
MOST_WAITING = 16  # strangers' calls on the coordinator's one thread, which the operator's queue behind
STATUSES = {CodeNeeded: 401, Forbidden: 403, Full: 429}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; worker-src 'self'; connect-src 'self'; "
        "style-src 'self'; img-src 'self'; manifest-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Permissions-Policy": "geolocation=(self), camera=(), microphone=()",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

T = TypeVar("T")


def phones_app(service: Service, desk: Desk, roll: Roll, built: Path, trips: ASGIApp) -> ASGIApp:
    gateway = Gateway(service.settings, service.authority, roll, desk)
    calls = _Calls(desk, roll, Models(service), gateway)
    routes = [
        Route("/v1/phones", calls.join, methods=["POST"]),
        Route("/v1/departures", calls.leave, methods=["POST"]),
        Route("/v1/model", calls.model),
        Route("/v1/graphs/{job_id:int}", calls.graphs),
        WebSocketRoute("/mqtt", gateway.serve),
        Mount("/trips", trips),
        Mount("/", _Built(directory=built, html=True)),
    ]
    refused = dict.fromkeys((HTTPException, InputError, StoreUnwritable), _refuse)
    app = Starlette(routes=routes, exception_handlers=refused)
    return _guarded(app, service.settings.limits.public_calls_per_s)


class _Calls:
    def __init__(self, desk: Desk, roll: Roll, models: Models, gateway: Gateway) -> None:
        self._desk, self._roll, self._models, self._gateway = desk, roll, models, gateway
        self._turns = asyncio.Semaphore(MOST_WAITING)

    async def join(self, request: Request) -> Response:
        application, address = (
            await _read(request, Application),
            request.client.host if request.client else "",
        )
        welcome = await self._ask(lambda: self._roll.join(application, address))
        return Response(msgspec.json.encode(welcome), media_type="application/json")

    async def leave(self, request: Request) -> Response:
        departure = await _read(request, Departure)
        if await self._ask(lambda: self._roll.leave(departure)):
            self._gateway.close(departure.name)
        return Response(status_code=204)

    async def model(self, _request: Request) -> Response:
        served = await self._ask(self._models.served)
        return Response(served, 200 if served else 204, media_type="application/msgpack")

    async def graphs(self, request: Request) -> Response:
        graphs = await self._ask(lambda: self._models.graphs(request.path_params["job_id"]))
        if graphs is None:
            raise HTTPException(404, "There is no such job for phones.")
        return Response(graphs, media_type="application/msgpack")

    async def _ask(self, work: Callable[[], T]) -> T:
        async with self._turns:
            return await asyncio.wrap_future(self._desk.ask(lambda _: work()))


class _Built(StaticFiles):
    """The build leaves a compressed copy beside each large file."""

    def file_response(
        self,
        full_path: str | os.PathLike[str],
        stat_result: os.stat_result,
        scope: Scope,
        status_code: int = 200,
    ) -> Response:
        packed = Path(f"{full_path}.gz")
        if "gzip" in Headers(scope=scope).get("Accept-Encoding", "") and packed.exists():
            response = super().file_response(packed, packed.stat(), scope, status_code)
            response.headers["Content-Encoding"] = "gzip"
            response.headers["Content-Type"] = (
                mimetypes.guess_type(full_path)[0] or "application/octet-stream"
            )
        else:
            response = super().file_response(full_path, stat_result, scope, status_code)
        response.headers["Vary"] = "Accept-Encoding"
        return response


def _guarded(app: ASGIApp, calls_per_s: int) -> ASGIApp:
    allowance = Allowance(calls_per_s, PUBLIC_BURST_S * calls_per_s)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        allowed = allowance.take(network_of(scope["client"][0] if scope["client"] else ""), time.monotonic())
        if scope["type"] == "websocket" and not (allowed and scope["path"] == "/mqtt"):
            await send({"type": "websocket.close"})
        elif allowed:
            await app(scope, receive, with_headers)
        else:
            await _problem(429, "Too many requests. Wait a moment, and try again.")(
                scope, receive, with_headers
            )

    return guarded


async def _read(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await read_body(request, BODY_BYTES), type=kind)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"The request is malformed: {error}") from None


async def _refuse(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _problem(error.status_code, error.detail)
    if isinstance(error, StoreUnwritable):
        return _problem(503, "The service cannot take new phones just now. Yours will try again later.")
    return _problem(
        next((code for kind, code in STATUSES.items() if isinstance(error, kind)), 400), str(error)
    )


def _problem(status: int, words: str) -> Response:
    return JSONResponse({"error": words}, status)
