"""The planner's HTTP interface. Places travel in bodies, never in addresses, and nothing of a request is logged."""

import contextlib
import gzip
import hashlib
import logging
import secrets
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from coordinator.api.guard import read_body
from coordinator.service.allowance import Allowance
from coordinator.trips.planner import Planner, open_planner
from coordinator.trips.records import PlanRequest, Point, SearchRequest
from coordinator.trips.settings import LimitSettings, TripSettings
from fleet_core.errors import InputError

MOST_BODY_BYTES = 4096
BURST_S = 5
MAP_COST = 5  # calls
JSON = "application/json"
PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
PATHS = "the calls are GET info, GET map, POST plan, POST search and POST nearest"
T = TypeVar("T")

log = logging.getLogger(__name__)


class _Door:
    def __init__(self, limits: LimitSettings) -> None:
        self._callers = Allowance(limits.calls_per_s, max(BURST_S * limits.calls_per_s, MAP_COST))
        self._plans = Allowance(limits.plans_per_s, max(BURST_S * limits.plans_per_s, 1))
        self._key = secrets.token_bytes(16)

    def admit(self, request: Request, cost: float = 1, plans: bool = False) -> None:
        """Callers are counted under a short keyed hash, which many addresses share."""
        address = request.client.host if request.client else ""
        caller, now = (
            hashlib.blake2b(address.encode(), key=self._key, digest_size=2).hexdigest(),
            time.monotonic(),
        )
        if not self._callers.take(caller, now, cost) or (plans and not self._plans.take("", now)):
            raise HTTPException(429, "too many requests. Wait a second and try again", {"Retry-After": "1"})


def planner_app(planner: Planner, limits: LimitSettings) -> Starlette:
    door = _Door(limits)
    tag = f'W/"{hashlib.sha256(planner.city.basemap).hexdigest()[:20]}"'

    def posted(kind: type[T], answer: Callable[[T], object]) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            door.admit(request, plans=kind is PlanRequest)
            body = await read_body(request, MOST_BODY_BYTES)
            try:
                asked = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=kind, strict=False)
            except (ValueError, RecursionError) as error:
                raise HTTPException(400, f"the request is not understood: {error}") from None
            try:
                return _json(await run_in_threadpool(answer, asked))
            except InputError as error:
                raise HTTPException(422, str(error)) from None
            except Exception as error:  # its text might quote the request, so only its place is logged
                log.error(
                    "%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
                )
                raise HTTPException(500, "the planner failed on this request. Try another") from None

        return endpoint

    async def info(request: Request) -> Response:
        door.admit(request)
        return _json(planner.info())

    def basemap(request: Request) -> Response:
        headers = {"ETag": tag, "Cache-Control": "public, max-age=3600", "Vary": "Accept-Encoding"}
        if tag in request.headers.get("If-None-Match", ""):
            return Response(status_code=304, headers=headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return Response(
                planner.city.basemap, media_type=JSON, headers=headers | {"Content-Encoding": "gzip"}
            )
        return Response(gzip.decompress(planner.city.basemap), media_type=JSON, headers=headers)

    async def admitted_map(request: Request) -> Response:
        door.admit(request, MAP_COST)
        return await run_in_threadpool(basemap, request)

    def search(asked: SearchRequest) -> object:
        return {"places": planner.places.search(asked.text, asked.limit)}

    routes = [
        Route("/info", info),
        Route("/map", admitted_map),
        Route("/plan", posted(PlanRequest, planner.plan), methods=["POST"]),
        Route("/search", posted(SearchRequest, search), methods=["POST"]),
        Route("/nearest", posted(Point, planner.nearest), methods=["POST"]),
    ]
    middleware = [Middleware(GZipMiddleware, compresslevel=4)]
    return Starlette(routes=routes, middleware=middleware, exception_handlers={HTTPException: _refusal})


@contextlib.contextmanager
def trips_app(settings: TripSettings) -> Iterator[Starlette]:
    """An application to serve or to mount, for as long as the block lasts."""
    with open_planner(settings) as planner:
        planner.warm_up()
        yield planner_app(planner, settings.limits)


def _json(body: object) -> Response:
    return Response(msgspec.json.encode(body), media_type=JSON, headers=PRIVATE)


async def _refusal(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    body = msgspec.json.encode({"error": PATHS if error.status_code in (404, 405) else error.detail})
    return Response(body, error.status_code, PRIVATE | dict(error.headers or {}), JSON)
