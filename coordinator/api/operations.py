"""Every call of the API. Each is a plain function, whose signature and docstring become its OpenAPI entry."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any, TypeVar, get_type_hints

from msgspec import Meta

from coordinator.api import records as r
from coordinator.api import requests as q
from coordinator.service import views
from coordinator.service.core import Service
from coordinator.store import audit
from fleet_core.identity import enrolment as e

SMALL_BYTES = 16 << 10
ROSTER_BYTES = 4 << 20
ARTIFACT_BYTES = 96 << 20

F = TypeVar("F", bound=Callable[..., object])
Limit = Annotated[int, Meta(ge=1, le=20_000)]
Index = Annotated[int, Meta(ge=0, lt=2**53)]


class Role(IntEnum):
    ANYONE = 0
    VIEWER = 1
    OPERATOR = 2


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    role: Role
    most_bytes: int
    work: Callable[..., object]
    parameters: dict[str, Any]  # from the path or the query, with their types
    body: Any
    answer: Any


OPERATIONS: list[Operation] = []


def operation(method: str, path: str, role: Role, most_bytes: int = SMALL_BYTES) -> Callable[[F], F]:
    def register(work: F) -> F:
        hints = get_type_hints(work, include_extras=True)
        named = {name: hints[name] for name in list(inspect.signature(work).parameters)[1:]}
        body = named.pop("body", None)
        OPERATIONS.append(Operation(method, path, role, most_bytes, work, named, body, hints["return"]))
        return work

    return register


@operation("GET", e.AUTHORITY_PATH, Role.ANYONE)
def get_authority(service: Service) -> e.Anchor:
    """The fleet's authority, which a device checks against its token."""
    return service.registry.anchor


@operation("POST", e.ENROL_PATH, Role.ANYONE)
def enrol(service: Service, body: e.Application) -> e.Grant:
    """Trades a one-time token for a certificate."""
    return service.enrol(body)


@operation("POST", e.RENEW_PATH, Role.ANYONE)
def renew(service: Service, body: e.Renewal) -> e.Grant:
    """A device's newest certificate, issued now if one is due. The device signs the request."""
    return service.registry.renew(body)


@operation("GET", "/v1/fleet", Role.VIEWER)
def get_fleet(service: Service) -> r.FleetView:
    """The coordinator's health, and how many devices and jobs are in each state."""
    return views.fleet_view(service)


@operation("GET", "/v1/devices", Role.VIEWER)
def list_devices(service: Service, offset: Index = 0, limit: Limit = 20_000) -> list[r.DeviceView]:
    """Devices by name, each with why it is not taking part."""
    devices = service.registry.devices
    return [views.device_view(service, devices[name]) for name in sorted(devices)[offset : offset + limit]]


@operation("GET", "/v1/devices/{name}", Role.VIEWER)
def get_device(service: Service, name: str) -> r.DeviceView:
    """One device."""
    return views.device_view(service, service.registry.find(name))


@operation("POST", "/v1/devices", Role.OPERATOR, ROSTER_BYTES)
def invite_devices(service: Service, body: q.Invite) -> list[r.Invitation]:
    """Makes a one-time token for each device, or for none."""
    return service.registry.invite(body)


@operation("PUT", "/v1/devices/{name}", Role.OPERATOR)
def place_device(service: Service, name: str, body: q.Placement) -> r.DeviceView:
    """Replaces a device's tags, district and position."""
    service.place(name, body)
    return get_device(service, name)


@operation("POST", "/v1/devices/{name}/revoke", Role.OPERATOR)
def revoke_device(service: Service, name: str) -> r.DeviceView:
    """Shuts a device out at once, and voids its token and certificates."""
    service.revoke(name)
    return get_device(service, name)


@operation("GET", "/v1/jobs", Role.VIEWER)
def list_jobs(service: Service) -> list[r.JobView]:
    """Jobs, oldest first."""
    return [views.job_view(service, row) for row in service.jobs.rows.values()]


@operation("GET", "/v1/jobs/{job_id}", Role.VIEWER)
def get_job(service: Service, job_id: Index, limit: Limit = 500) -> r.JobDetail:
    """A job with its latest rounds and trials, and its promoted models."""
    return views.job_detail(service, service.jobs.find(job_id), limit)


@operation("POST", "/v1/jobs", Role.OPERATOR, ARTIFACT_BYTES)
def submit_job(service: Service, body: q.Submission) -> r.JobView:
    """Starts a job. For no noise in private mode, give privacy.epsilon as the string "inf"."""
    return views.job_view(service, service.jobs.find(service.jobs.submit(body)))


@operation("POST", "/v1/jobs/{job_id}/stop", Role.OPERATOR)
def stop_job(service: Service, job_id: Index) -> r.JobView:
    """Ends training. Devices go on serving the model."""
    service.stop(job_id)
    return views.job_view(service, service.jobs.find(job_id))


@operation("POST", "/v1/jobs/{job_id}/rollback", Role.OPERATOR)
def roll_back_job(service: Service, job_id: Index, body: q.Rollback) -> r.JobView:
    """Puts an earlier promoted model back in service. A running job trains on from it."""
    service.roll_back(job_id, body.version)
    return views.job_view(service, service.jobs.find(job_id))


@operation("POST", "/v1/jobs/{job_id}/alert", Role.OPERATOR)
def alert_job(service: Service, job_id: Index, body: q.Alarm) -> r.Alerted:
    """Tells the job's devices of an event that is worth a round."""
    return r.Alerted(devices=service.jobs.alert(job_id, body))


@operation("GET", "/v1/audit", Role.VIEWER)
def list_audit(service: Service, limit: Limit = 100, before: Index | None = None) -> list[r.AuditEntry]:
    """The audit log, newest first. `before` is an entry's id."""
    return audit.latest(service.store, limit, before)
