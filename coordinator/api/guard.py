"""Who may call the API, how often, and with how much."""

import asyncio
import hmac
import time

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from coordinator.api.operations import Role
from coordinator.home import folder
from coordinator.service.allowance import Allowance
from coordinator.store.jobs import JOB_BURST
from fleet_core.errors import InputError

LEAST_TOKEN = 16
BURST_S = 5
PUBLIC_BURST_S = 50  # so that a few hundred boards behind one address can enrol at once
BODY_S, SLOWEST_BYTES_PER_S = 10, 100_000


class Guard:
    def __init__(self, home: folder.Home) -> None:
        limits = home.settings.limits
        self.tokens = {
            Role.OPERATOR: _token(home, folder.OPERATOR_TOKEN),
            Role.VIEWER: _token(home, folder.VIEWER_TOKEN),
        }
        self._known = Allowance(limits.api_calls_per_s, BURST_S * limits.api_calls_per_s)
        self._public = Allowance(limits.public_calls_per_s, PUBLIC_BURST_S * limits.public_calls_per_s)
        self._submissions = Allowance(1, JOB_BURST)

    def admit(self, request: Request, needed: Role, token: str | None = None) -> None:
        """Callers with a token have their own allowance, which strangers cannot use up.

        A `token`, as from the dashboard's sign-in, takes the place of the request's header.
        """
        header = request.headers.get("Authorization", "") if token is None else f"Bearer {token}"
        role, now = self._role(header), time.monotonic()
        address = request.client.host if request.client else ""
        _spend(self._known.take(role.name, now) if role else self._public.take(address, now))
        if role < needed and role is Role.ANYONE:
            problem = f"a valid token is needed. Send `Authorization: Bearer` and the fleet's {folder.OPERATOR_TOKEN}"
            raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})
        if role < needed:
            raise HTTPException(403, f"this token may only read. Use the fleet's {folder.OPERATOR_TOKEN}")

    def admit_submission(self) -> None:
        _spend(self._submissions.take("", time.monotonic()))

    def _role(self, header: str) -> Role:
        scheme, _, given = header.partition(" ")
        for role, token in self.tokens.items():
            if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token):
                return role
        return Role.ANYONE


async def read_body(request: Request, most_bytes: int) -> bytearray:
    too_large = HTTPException(
        413, f"the request is over the limit of {most_bytes:,} bytes. Send less at once"
    )
    if int(request.headers.get("Content-Length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_S + most_bytes / SLOWEST_BYTES_PER_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most_bytes:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the request did not arrive whole. Send it again") from None
    return body


def _spend(allowed: bool) -> None:
    if not allowed:
        raise HTTPException(429, "too many calls. Wait a second and try again", {"Retry-After": "1"})


def _token(home: folder.Home, name: str) -> bytes:
    token = home.read(name).strip().encode()
    if len(token) < LEAST_TOKEN:
        raise InputError(f"{home / name}: too short to be a token. Delete the file, and a new one is made")
    return token
