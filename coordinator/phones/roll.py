"""Which phones have a place in the fleet: joining with a key of their own, leaving, and lapsing."""

import contextlib
import time
from typing import Annotated

import msgspec
from msgspec import Meta

from coordinator.home.authority import DAY_S
from coordinator.home.settings import as_address
from coordinator.phones.codes import read_code
from coordinator.phones.names import is_phone, phone_name
from coordinator.service import reasons
from coordinator.service.allowance import Allowance
from coordinator.service.core import Service
from coordinator.service.refusals import Forbidden
from coordinator.service.registry import check_proof
from coordinator.store.database import StoreUnwritable
from coordinator.store.devices import DeviceRow
from fleet_core.errors import InputError
from fleet_core.identity.enrolment import Digest, Signature


class Application(msgspec.Struct, frozen=True):
    public_key: Digest  # Ed25519. The private half stays in the browser
    proof: Signature  # of `claim("join")`
    code: Annotated[str, Meta(max_length=100)] | None = None


class Welcome(msgspec.Struct, frozen=True):
    fleet: str
    name: str
    coordinator_key: Digest


class Departure(msgspec.Struct, frozen=True):
    name: Annotated[str, Meta(max_length=64)]
    proof: Signature  # of `claim("leave NAME")`


class CodeNeeded(InputError):
    pass


class Full(InputError):
    """There is no place now, and there may be later."""


class Roll:
    """Its methods run on the thread that owns the service. Refusals are worded for travellers."""

    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings.phones
        per_day, per_hour = self._settings.per_address_per_day, self._settings.per_hour
        self._by_address = Allowance(per_day / DAY_S, per_day)
        self._newcomers = Allowance(per_hour / 3600, per_hour)
        self._placed = len(self._phones())

    def join(self, application: Application, address: str) -> Welcome:
        """A phone asks before each connection, so one that has lapsed comes back by itself."""
        service, key = self._service, application.public_key
        check_proof(key, application.proof, "join")
        code = self._code(application)
        name = phone_name(code or key)
        row = service.registry.devices.get(name)
        if row is None:
            self._make_room(None if code else network_of(address))
            service.registry.add_phone(name, key)
            service.door.admit(name, key)
            self._placed += 1
        elif row.public_key is None or not service.door.knows(name):
            raise Forbidden("The service has shut this phone out of training. You can still plan trips.")
        elif row.public_key != key:
            raise CodeNeeded("This code is in use on another phone. Erase the app's data there first.")
        return Welcome(service.settings.fleet, name, service.door.identity.public_key)

    def admits(self, name: str, proof: bytes) -> bool:
        """A replayed proof would win a connection only: every frame on it must still be signed."""
        row = self._service.registry.devices.get(name)
        if not (is_phone(name) and row and row.public_key and self._service.door.knows(name)):
            return False
        if self._settings.enrolment == "code" and name == phone_name(row.public_key):
            return False  # it joined while enrolment was open
        with contextlib.suppress(Forbidden):
            check_proof(row.public_key, proof, f"connect {name}")
            return True
        return False

    def disconnected(self, name: str) -> None:
        """Tabs close all the time, and no round should wait for one."""
        self._service.door.begin_anew(name)

    def leave(self, departure: Departure) -> bool:
        """Whether it had a place to give up."""
        row = self._service.registry.devices.get(departure.name)
        if not (row and row.public_key and is_phone(row.name)):
            return False
        check_proof(row.public_key, departure.proof, f"leave {row.name}")
        self._remove([row.name])
        return True

    def lapse(self) -> None:
        """Frees the places of phones that have long been silent. Revoked ones stay, to stay shut out."""
        service = self._service
        since = service.clock() - self._settings.idle_days * DAY_S
        phones = self._phones()
        self._placed = len(phones)  # less those that have been revoked since
        idle = [
            row.name for row in phones if (reasons.heard_at(service, row) or row.enrolled_at or 0) < since
        ]
        with contextlib.suppress(StoreUnwritable):
            if idle:
                self._remove(idle)

    def _phones(self) -> list[DeviceRow]:
        return [
            row for row in self._service.registry.devices.values() if row.public_key and is_phone(row.name)
        ]

    def _code(self, application: Application) -> bytes | None:
        if application.code:
            if code := read_code(self._service.home, application.code):
                return code
            raise CodeNeeded("That code is not valid. Check it, and try again.")
        if self._settings.enrolment == "code":
            raise CodeNeeded("To help train, enter the code that you were given.")
        return None

    def _make_room(self, network: str | None) -> None:
        now = time.monotonic()
        if self._placed >= self._settings.most:
            raise Full("The service has all the phones that it needs for now.")
        if network is not None and not self._by_address.take(network, now):
            raise Full("Many phones have joined from this network today. Yours will try again later.")
        if not self._newcomers.take("", now):
            raise Full("Many phones are joining just now. Yours will try again later.")

    def _remove(self, names: list[str]) -> None:
        service = self._service
        service.registry.remove_phones(names)
        self._placed -= len(names)
        for name in names:
            if service.door.knows(name):
                service.door.expel(name, time.monotonic())
            service.door.traffic.pop(name, None)
            service.jobs.fleet.statuses.pop(name, None)


def network_of(address: str) -> str:
    """What counts as one caller. A single IPv6 subscriber commonly holds a whole /56."""
    parsed = as_address(address)
    return parsed.packed[:7].hex() if parsed and parsed.version == 6 else address
