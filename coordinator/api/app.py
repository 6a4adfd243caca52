"""The web application: puts the guard before each operation, and turns refusals into answers."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec
import structlog
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from coordinator.api.guard import Guard, read_body
from coordinator.api.metrics import render_metrics
from coordinator.api.openapi import describe
from coordinator.api.operations import OPERATIONS, Operation, Role, submit_job
from coordinator.api.records import Health
from coordinator.dashboard.routes import dashboard_routes
from coordinator.home.folder import Home
from coordinator.releases.routes import release_routes
from coordinator.service.core import Service
from coordinator.service.desk import Desk
from coordinator.service.refusals import Conflict, Deferred, Forbidden, NotFound
from coordinator.store.database import StoreUnwritable
from fleet_core.errors import InputError
from fleet_core.identity.https import Problem

STUCK_S = 60.0
STATUSES = {NotFound: 404, Forbidden: 403, Conflict: 409, Deferred: 507}
HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
}

T = TypeVar("T")
log = structlog.get_logger()


def build_app(home: Home, desk: Desk) -> Starlette:
    guard = Guard(home)
    api = _Api(guard, desk)
    routes = [api.route(one.method, one.path, one.role, partial(api.perform, one)) for one in OPERATIONS]
    routes += [
        api.route("GET", "/healthz", Role.ANYONE, api.alive),
        api.route("GET", "/readyz", Role.ANYONE, api.ready),
        api.route("GET", "/metrics", Role.VIEWER, api.metrics),
        api.route("GET", "/openapi.json", Role.VIEWER, api.description),
        *release_routes(home, guard, api.ask),
        *dashboard_routes(home, guard, api.ask),
    ]
    refused = dict.fromkeys((HTTPException, InputError, StoreUnwritable, Exception), api.refuse)
    return Starlette(routes=routes, exception_handlers=refused)


class _Api:
    def __init__(self, guard: Guard, desk: Desk) -> None:
        self._guard, self._desk = guard, desk
        self._responses: Counter[str] = Counter()

    def route(
        self, method: str, path: str, role: Role, handle: Callable[[Request], Awaitable[Response]]
    ) -> Route:
        async def guarded(request: Request) -> Response:
            self._guard.admit(request, role)
            return await handle(request)

        return Route(path, guarded, methods=[method])

    async def perform(self, operation: Operation, request: Request) -> Response:
        if operation.work is submit_job:
            self._guard.admit_submission()
        arguments = _arguments(operation, {**request.query_params, **request.path_params})
        if operation.body:
            arguments["body"] = _decode(await read_body(request, operation.most_bytes), operation.body)
        answer = await self.ask(lambda service: operation.work(service, **arguments))
        if operation.method != "GET":
            log.info(
                operation.work.__name__, path=request.url.path, address=request.client and request.client.host
            )
        return self._answer(answer)

    async def alive(self, _request: Request) -> Response:
        stuck = time.monotonic() - self._desk.attended_at > STUCK_S
        return self._health(Health(ok=not stuck, problems=("the main loop is stuck",) if stuck else ()))

    async def ready(self, _request: Request) -> Response:
        return self._health(await self.ask(Service.health))

    async def metrics(self, _request: Request) -> Response:
        text = await self.ask(partial(render_metrics, responses=dict(self._responses)))
        return Response(text, headers=HEADERS, media_type=CONTENT_TYPE_LATEST)

    async def description(self, _request: Request) -> Response:
        return self._answer(describe())

    async def refuse(self, request: Request, error: Exception) -> Response:
        headers: Mapping[str, str] | None = None
        match error:
            case HTTPException():
                status, problem, headers = error.status_code, error.detail, error.headers
            case InputError():
                status, problem = STATUSES.get(type(error), 400), str(error)
            case StoreUnwritable():
                status, problem = (
                    507,
                    f"the coordinator cannot write its store ({error}). Free some disk space and repeat this",
                )
            case _:
                status, problem = 500, "the coordinator failed. Its log has the details"
        if status in (401, 403):
            log.warning(
                "refused",
                status=status,
                path=request.url.path[:200],
                address=request.client and request.client.host,
            )
        return self._answer(Problem(problem), status, headers)

    async def ask(self, work: Callable[[Service], T]) -> T:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._desk.ask(work)), STUCK_S)
        except TimeoutError:
            raise HTTPException(503, "the coordinator is too busy. Try again") from None

    def _health(self, health: Health) -> Response:
        return self._answer(health, 200 if health.ok else 503)

    def _answer(
        self, record: object, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> Response:
        self._responses[str(status)] += 1
        return Response(
            msgspec.json.encode(record), status, {**HEADERS, **(headers or {})}, "application/json"
        )


def _arguments(operation: Operation, given: Mapping[str, str]) -> dict[str, Any]:
    arguments = {}
    for name, text in given.items():
        if name not in operation.parameters:
            raise InputError(f"unknown parameter {name!r}. See /openapi.json")
        try:
            arguments[name] = msgspec.convert(text, operation.parameters[name], strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{name}: {error}") from None
    return arguments


def _decode(body: bytearray, kind: Any) -> Any:
    try:
        return msgspec.json.decode(body or b"{}", type=kind, strict=False)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"the request's body: {error}. See /openapi.json") from None
