"""What the pages show, copied from the coordinator's thread once for all who are watching."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from msgspec.structs import replace

from coordinator.api import records as r
from coordinator.service import views
from coordinator.service.core import Service
from coordinator.store import history

FRESH_S = 1.0
REST_FACTOR = 10  # a copy serves for this many times what it took to make, so that rounds keep the thread
DEVICES_AT_ONCE = 1000
ENDED_JOBS = 6
MOST_ROUNDS = 500
MOST_GROUPS = 50_000  # over all the trials that one page reads, as each holds every voting group
LEAST_TRIALS = 10

T = TypeVar("T")


class Ask(Protocol):
    """Runs work on the thread that owns the service."""

    def __call__(self, work: Callable[[Service], T], /) -> Awaitable[T]: ...


@dataclass(frozen=True)
class Snapshot:
    at: float
    health: r.Health
    jobs: list[r.JobView]  # those running, then the latest that have ended
    older_jobs: int
    devices: dict[str, r.DeviceView] = field(default_factory=dict)  # in order of name
    details: dict[int, r.JobDetail] = field(default_factory=dict)  # of the jobs that have been asked for


class Snapshots:
    def __init__(self, ask: Ask) -> None:
        self._ask, self._lock = ask, asyncio.Lock()
        self._latest: Snapshot | None = None
        self._stale_at = 0.0

    async def latest(self, job_id: int | None = None) -> Snapshot:
        """With that job's details."""
        async with self._lock:
            if self._latest is None or time.monotonic() >= self._stale_at:
                snapshot, names = await self._ask(_outline)
                self._stale_at, self._latest = time.monotonic() + FRESH_S, None
                for start in range(0, len(names), DEVICES_AT_ONCE):
                    some = names[start : start + DEVICES_AT_ONCE]
                    snapshot.devices.update(await self._copy(partial(_devices, names=some)))
                self._latest = snapshot
            if job_id is not None and job_id not in self._latest.details:
                self._latest.details[job_id] = await self._copy(partial(_detail, job_id=job_id))
            return self._latest

    async def _copy(self, work: Callable[[Service], T]) -> T:
        def timed(service: Service) -> tuple[T, float]:
            began = time.thread_time()
            return work(service), time.thread_time() - began

        result, took_s = await self._ask(timed)
        self._stale_at += REST_FACTOR * took_s
        return result


def _outline(service: Service) -> tuple[Snapshot, list[str]]:
    newest_first = list(service.jobs.rows.values())[::-1]
    running = [row for row in newest_first if row.state == "running"]
    shown = running + [row for row in newest_first if row.state != "running"][:ENDED_JOBS]
    jobs = [views.job_view(service, row) for row in shown]
    snapshot = Snapshot(service.clock(), service.health(), jobs, len(newest_first) - len(shown))
    return snapshot, sorted(service.registry.devices)


def _devices(service: Service, names: Sequence[str]) -> dict[str, r.DeviceView]:
    return {name: views.device_view(service, service.registry.devices[name]) for name in names}


def _detail(service: Service, job_id: int) -> r.JobDetail:
    row = service.jobs.find(job_id)
    groups = len(service.registry.devices) // row.plan.job.privacy.cohort + 1
    detail = views.job_detail(service, row, min(max(MOST_GROUPS // groups, LEAST_TRIALS), MOST_ROUNDS))
    return replace(detail, rounds=tuple(history.rounds(service.store, job_id, MOST_ROUNDS)))
