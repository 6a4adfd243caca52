"""The API's calls for releases. Files are read and written on worker threads, never on that of the rounds."""

import asyncio
import datetime as dt
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from coordinator.api.guard import BURST_S, Guard, read_body
from coordinator.api.operations import SMALL_BYTES, Role
from coordinator.home.folder import Home
from coordinator.releases.depot import UPLOAD_BYTES, Depot, Heard
from coordinator.service.allowance import Allowance
from coordinator.service.core import Service
from coordinator.service.refusals import Deferred, Forbidden
from coordinator.store import audit
from fleet_core import release as r
from fleet_core.errors import InputError

T = TypeVar("T")
Ask = Callable[[Callable[[Service], Any]], Awaitable[Any]]


def release_routes(home: Home, guard: Guard, ask: Ask) -> list[Route]:
    calls, bundle = _Calls(home, guard, ask), r.BUNDLES_PATH + "/{digest}"
    return [
        Route(r.STANDINGS_PATH, calls.check_in, methods=["POST"]),
        Route(bundle, calls.download, methods=["GET"]),
        Route(bundle + "/outline", calls.outline, methods=["GET"]),
        Route(r.STANDINGS_PATH, calls.standings, methods=["GET"]),
        Route(r.CATALOG_PATH, calls.catalog, methods=["GET"]),
        Route(r.CATALOG_PATH, calls.replace_catalog, methods=["PUT"]),
        Route(bundle + "/holding", calls.holding, methods=["GET"]),
        Route(bundle, calls.upload, methods=["PUT"]),
    ]


class _Calls:
    def __init__(self, home: Home, guard: Guard, ask: Ask) -> None:
        self._depot, self._guard, self._ask = Depot(home.path), guard, ask
        # Apart from the guard's, so that downloads behind one address cannot hold up enrolments there.
        per_s = home.settings.limits.api_calls_per_s
        self._allowance = Allowance(per_s, BURST_S * per_s)

    async def check_in(self, request: Request) -> Response:
        device = await self._device(request)
        standing = _decode(await read_body(request, SMALL_BYTES), r.Standing)
        await asyncio.to_thread(self._depot.note, device, Heard(standing, time.time()))
        catalog = self._depot.catalog
        known = catalog is None or catalog.revision == standing.revision
        return _json(r.News(None if known else catalog, dt.date.today()))

    async def download(self, request: Request) -> Response:
        await self._device(request)
        span = _size(request, "offset"), _size(request, "length")
        piece = await _on_disk(self._depot.read, request.path_params["digest"], *span)
        return Response(piece, media_type="application/octet-stream")

    async def outline(self, request: Request) -> Response:
        await self._device(request)
        return _json(await _on_disk(self._depot.outline, request.path_params["digest"]))

    async def standings(self, request: Request) -> Response:
        self._guard.admit(request, Role.VIEWER)
        return _json(await _on_disk(self._depot.standings))

    async def catalog(self, request: Request) -> Response:
        self._guard.admit(request, Role.VIEWER)
        return _json(r.News(self._depot.catalog))

    async def replace_catalog(self, request: Request) -> Response:
        self._guard.admit(request, Role.OPERATOR)
        catalog = _decode(await read_body(request, r.CATALOG_BYTES // 2), r.Catalog)
        if await _on_disk(self._depot.replace_catalog, catalog):
            await self._ask(lambda service: _audit(service, catalog))
        return _json(r.News())

    async def holding(self, request: Request) -> Response:
        self._guard.admit(request, Role.OPERATOR)
        return _json(await _on_disk(self._depot.holding, request.path_params["digest"]))

    async def upload(self, request: Request) -> Response:
        self._guard.admit(request, Role.OPERATOR)
        span = _size(request, "offset"), _size(request, "total")
        piece = await read_body(request, UPLOAD_BYTES)
        return _json(await _on_disk(self._depot.append, request.path_params["digest"], *span, piece))

    async def _device(self, request: Request) -> str:
        """Rests on the device's key and not its certificate, which may have run out while it was off."""
        if not self._allowance.take(request.client.host if request.client else "", time.monotonic()):
            raise HTTPException(429, "too many calls. Wait a second and try again", {"Retry-After": "1"})
        name, _, proof = request.headers.get("Authorization", "").removeprefix("Bearer ").rpartition(":")
        row = await self._ask(lambda service: service.registry.devices.get(name))
        try:
            key = Ed25519PublicKey.from_public_bytes((row and row.public_key) or b"")
            key.verify(bytes.fromhex(proof), r.pass_for(name))
        except (InvalidSignature, ValueError):
            raise Forbidden("releases are served to enrolled devices only. Enrol the device again") from None
        return name


def _audit(service: Service, catalog: r.Catalog) -> None:
    index = catalog.unverified_index
    offers = [f"{one.version} to {'all' if one.cutoff >= 1 else 'some'}" for one in index.releases]
    detail = ", ".join([*offers, *(f"{version} withdrawn" for version in index.withdrawn[-5:])])
    with service.store.transaction():
        audit.note(
            service.store, service.clock(), audit.OPERATOR, "releases.replace", catalog.revision, detail
        )


async def _on_disk(work: Callable[..., T], *arguments: object) -> T:
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        raise Deferred(
            f"the coordinator cannot use its releases folder ({error.strerror}). Mend that and repeat this"
        ) from None


def _size(request: Request, name: str) -> int:
    try:
        return int(msgspec.convert(request.query_params.get(name), r.Size, strict=False))
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {error}. Give a number of bytes") from None


def _decode(body: bytearray, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"the request's body: {error}. Upgrade the coordinator") from None


def _json(record: object) -> Response:
    return Response(msgspec.json.encode(record), media_type="application/json")
