"""The updater's calls to the coordinator, each charged to the month's data budget."""

import datetime as dt
from typing import TypeVar

import msgspec

from edge_agent.enrolment import Credentials
from edge_agent.scheduler.budget import FIRST_YEAR, DataBudget
from fleet_core import release as r
from fleet_core.identity.https import Remote, trusting

T = TypeVar("T")
# What a carrier bills beyond the bodies: a TLS handshake and HTTP headers for each call, then packet headers.
CALL_BYTES = 4500
WIRE_SHARE = 1.06
LEAD = 0.1  # of the budget, beyond the pace that training keeps to, which could otherwise starve an update


class Waiting(Exception):
    """The update cannot go on for now, through no fault of the release."""


class Line:
    def __init__(self, credentials: Credentials, budget: DataBudget | None) -> None:
        """`budget` is None on a link that is not metered."""
        membership, identity = credentials.membership, credentials.identity
        bearer = f"{identity.name}:{identity.signer.sign(r.pass_for(identity.name)).hex()}"
        tls = trusting(membership.authority)
        self._remote = Remote(membership.host, membership.api_port, tls, bearer, 60, r.CATALOG_BYTES)
        self._budget = budget
        self._told_today: dt.date | None = None

    def check_in(self, standing: r.Standing) -> r.Catalog | None:
        """Goes ahead on a spent budget, as heartbeats do: a withdrawal must still be heard."""
        return self._call("POST", r.STANDINGS_PATH, r.News, standing).catalog

    def outline(self, build: r.Build) -> list[r.Segment]:
        self._afford()
        return self._call("GET", f"{r.BUNDLES_PATH}/{build.sha256}/outline", list[r.Segment])

    def piece(self, build: r.Build, offset: int, length: int) -> bytes:
        """At least one byte and at most `length`."""
        self._afford()
        most = max(self._budget.limit // 100, 1) if self._budget and self._budget.limit else r.PIECE_BYTES
        length = min(length, most, r.PIECE_BYTES)
        piece = self._call("GET", f"{r.BUNDLES_PATH}/{build.sha256}?offset={offset}&length={length}", bytes)
        if not piece:
            raise Waiting("the coordinator's copy of the bundle is cut short. Run `wayside update sync`")
        return piece[:length]

    def _today(self) -> dt.date:
        own = dt.date.today()
        return self._told_today if self._told_today and own.year < FIRST_YEAR else own

    def _afford(self) -> None:
        today = self._today()
        if self._budget and (reason := self._budget.exhausted(today) or self._budget.ahead(today, LEAD)):
            raise Waiting(reason)

    def _call(self, method: str, path: str, kind: type[T], body: object = None) -> T:
        carried = len(msgspec.json.encode(body))
        try:
            answer = self._remote.call(method, path, kind, body)
            carried += len(answer if isinstance(answer, bytes) else msgspec.json.encode(answer))
            if isinstance(answer, r.News):
                self._told_today = answer.today
            return answer
        finally:
            if self._budget:
                self._budget.add(CALL_BYTES + round(carried * WIRE_SHARE), self._today())
