"""The coordinator without its sockets: what an operator can do to it, and its housekeeping. One thread only."""

import contextlib
import time
from collections.abc import Callable, Iterator

import structlog

from coordinator.api.records import Health
from coordinator.api.requests import Placement
from coordinator.home import folder
from coordinator.home.authority import Authority
from coordinator.home.renewal import renew_files
from coordinator.service.door import Door
from coordinator.service.jobs import Jobs
from coordinator.service.refusals import Deferred
from coordinator.service.registry import Registry
from coordinator.store import audit, devices
from coordinator.store.database import Store, StoreUnwritable
from fleet_core.errors import InputError
from fleet_core.identity.enrolment import Application, Grant
from fleet_core.identity.keys import COORDINATOR, Identity

log = structlog.get_logger()


class Service:
    def __init__(self, home: folder.Home, clock: Callable[[], float] = time.time) -> None:
        self.home, self.settings, self.clock = home, home.settings, clock
        self.authority = Authority.load(home)
        try:
            identity = Identity.from_pem(
                self.settings.fleet, COORDINATOR, home.read(folder.SIGNING_KEY).encode()
            )
        except ValueError:
            raise InputError(f"{home / folder.SIGNING_KEY}: damaged. Restore a backup") from None
        self.store = Store(home / folder.STORE)
        self.registry = Registry(self.store, self.settings, self.authority, identity.public_key, clock)
        self.jobs = Jobs(self.store, self.settings, self.registry, clock)
        self.jobs.fleet.dispatch.settings = self.settings.cluster
        keys = {name: row.public_key for name, row in self.registry.devices.items() if row.public_key}
        self.door = Door(identity, keys, self.jobs, self.settings.limits, clock)
        self.files_fault: str | None = None  # why certificates or the broker's files are out of date
        self.broker_in_hand = True  # whether it can be made to read them again
        self._shut_out: set[str] = set()  # revoked while the store could not be written
        self.on_new_files: Callable[[], None] = lambda: None
        self.on_revoked: Callable[[str], None] = lambda _: None

    def enrol(self, application: Application) -> Grant:
        grant = self.registry.enrol(application)
        if not self.door.knows(grant.name) and grant.name not in self._shut_out:
            self.door.admit(grant.name, application.public_key)
            self.renew_files()  # the name may have been a revoked device's
        return grant

    def revoke(self, name: str) -> None:
        """It is shut out first, so that it is out even if the disk is full."""
        self.registry.find(name)
        if self.door.knows(name):
            self.door.expel(name, time.monotonic())
        self.jobs.fleet.statuses.pop(name, None)
        self._shut_out.add(name)
        self.registry.revoke(name)
        self._shut_out.remove(name)
        self.renew_files()
        self.on_revoked(name)

    def place(self, name: str, placement: Placement) -> None:
        retagged = set(self.registry.find(name).tags) != set(placement.tags)
        self.registry.place(name, placement)
        if retagged:
            self.door.begin_anew(name)

    def stop(self, job_id: int) -> None:
        with self._at_once():
            self.jobs.stop(job_id)

    def roll_back(self, job_id: int, version: int | None) -> None:
        with self._at_once():
            self.jobs.roll_back(job_id, version)
        row = self.jobs.rows[job_id]
        if row.state != "running" and not row.served:  # the job that it replaced returns to service
            self.door.reload()

    def health(self) -> Health:
        problems = []
        if self.door.fault:
            problems.append(
                f"paused, as the store cannot be written ({self.door.fault}). Free some disk space"
            )
        if self.files_fault:
            problems.append(f"cannot write certificates or the broker's files ({self.files_fault})")
        if not self.door.reachable():
            broker = "RabbitMQ" if self.settings.cluster.brokers else "Mosquitto"
            problems.append(f"not connected to the broker. Check that {broker} is running")
        elif not (self.broker_in_hand or self.settings.cluster.brokers):
            problems.append(
                "cannot signal the broker, so its certificate will lapse and it will not learn of revocations. "
                f"Run it on this host, as this user, with -c {self.home / folder.BROKER_CONFIGURATION}"
            )
        return Health(ok=not problems, problems=tuple(problems))

    def renew_files(self) -> None:
        now = self.clock()
        try:
            changed = renew_files(self.home, self.authority, devices.revocations(self.store, now), now)
        except OSError as error:
            self.files_fault = error.strerror or str(error)
            return
        if changed or self.files_fault:
            self.on_new_files()
        self.files_fault = None

    def tidy(self) -> None:
        """Keeps the store within its bounds, and notes when each device was last heard."""
        if self.door.fault:
            return
        heard = {name: one.heard_at for name, one in self.door.traffic.items() if one.heard_at}
        try:
            self.jobs.prune()
            with self.store.transaction():
                devices.note_heard(self.store, heard)
                devices.prune(self.store, self.clock())
                audit.prune(self.store, self.settings.keep.audit_entries)
        except StoreUnwritable as error:
            log.warning("cannot tidy the store", error=str(error))

    @contextlib.contextmanager
    def _at_once(self) -> Iterator[None]:
        """A change to a job is stored before the operator hears that it is done."""
        if self.door.fault or not self.door.commit():
            raise StoreUnwritable(self.door.fault)
        yield
        if not self.door.commit():
            raise Deferred(
                f"the store cannot be written ({self.door.fault}). This takes effect when you free some disk "
                "space, unless the coordinator stops first. Do not repeat it"
            )
