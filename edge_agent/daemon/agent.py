"""Puts the agent's parts together. Each that may block has a thread, so a dead uplink holds up nothing else."""

import contextlib
import gc
import logging
import threading
import time
import zlib
from http import HTTPStatus
from pathlib import Path

import msgspec

from edge_agent.daemon.adapter import Adapter
from edge_agent.daemon.duty import Duty, Part
from edge_agent.daemon.footprint import trim_heap
from edge_agent.daemon.live_device import LiveDevice
from edge_agent.daemon.people_duty import PeopleDuty
from edge_agent.daemon.report import JobReport, Report
from edge_agent.daemon.settings import ADDRESS_FILE, AgentSettings, PeopleSettings, UnitSettings
from edge_agent.daemon.shelf import Shelf
from edge_agent.daemon.system import notify
from edge_agent.daemon.traffic_duty import TrafficDuty
from edge_agent.daemon.uplink import Uplink
from edge_agent.enrolment import Credentials
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.readings.child import peak_mib
from edge_agent.rounds.workshop import Workshop
from edge_agent.scheduler.budget import AGENT_USE, UPDATER_USE, DataBudget
from edge_agent.scheduler.scheduler import Scheduler
from edge_agent.scheduler.system import SystemProbe
from edge_agent.serving.web import WebServer
from edge_agent.tasks.catalog import find_task
from edge_agent.updater.launcher import LINKED
from fleet_core.profile import Profile
from fleet_core.transport.mqtt import Switchboard

TICK_S = 0.25
SHELVE_S = 30.0  # between writes of models, however fast rounds go. A kill costs a download, no more
CHORES_S = 2.0
PARTING_S = 3.0  # for all threads to end
STUCK_S = 600.0  # for one forecast, after which systemd's watchdog is left to restart the agent

log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self,
        state: Path,
        settings: UnitSettings,
        policy: Policy,
        profile: Profile,
        credentials: Credentials | None,
    ) -> None:
        """With no `credentials` it runs alone."""
        self._state, self._failed = state, False
        policy = msgspec.structs.replace(policy, memory_mib=min(policy.memory_mib, profile.memory.limit_mib))
        ledger = Ledger(policy, state / "ledger.json")
        budget = DataBudget(profile.link.monthly_mb, state / AGENT_USE, beside=state / UPDATER_USE)
        scheduler = self._scheduler = Scheduler(profile, SystemProbe(Path(settings.sysfs)), budget)
        name, key = (
            (credentials.identity.name, credentials.coordinator_key) if credentials else ("alone", None)
        )
        client_id = f"wayside-{name}-{zlib.crc32(bytes(state.absolute())):08x}"
        duty = self._duty = _take_duty(state, settings, client_id, scheduler)
        self._web = WebServer(
            settings.http, {**duty.routes(), "/status": ("GET", lambda _: (HTTPStatus.OK, self.report()))}
        )
        board, self._shelf = Switchboard(), Shelf(state / "jobs")
        self._workshop = Workshop(board.wake, give_way=True)
        device = self._device = LiveDevice(
            name, key, policy, ledger, self._workshop, duty, scheduler, self._shelf
        )
        device.wake = board.wake
        self._uplink = Uplink(board, credentials, state, device, scheduler) if credentials else None
        self._adapter = Adapter(device, duty, scheduler, self._shelf, self._workshop)

    def run(self, stopping: threading.Event) -> bool:
        """Until `stopping` is set. False if a part failed: the agent then stops whole, to be started again."""
        self._device.restore()
        self._adapter.tick()
        gc.freeze()  # a full collection over all that is imported would hold up requests for tens of milliseconds
        parts = self._duty.parts() + ([self._uplink.run] if self._uplink else [])
        threads = [self._start(part, stopping) for part in parts]
        self._start(self._web.run, stopping)
        if self._uplink:
            self._start(self._uplink.renew, stopping)
        with contextlib.suppress(OSError):  # a full disk must not stop it
            (self._state / ADDRESS_FILE).write_text(self._web.url + "\n")
        log.info("listening on %s", self._web.url)
        notify("READY=1")
        try:
            self._keep_house(stopping)
        finally:
            stopping.set()
            self._stop(threads)
        return not self._failed

    def report(self) -> Report:
        device = self._device
        status, participants = device.status, dict(device.participants)
        jobs = [
            JobReport(job_id, None, None, 0, False, 0.0, reason)
            for job_id, reason in status.why_not.items()
            if job_id not in participants
        ]
        for job_id, one in participants.items():
            version, served = (held.number if held else None for held in (one.replica, one.served))
            schedule = self._scheduler.schedules.get(job_id)
            updates = sum(list(schedule.causes.values())) if schedule else 0
            epsilon = device.ledger.job_epsilon(job_id, one.job.privacy)
            jobs.append(
                JobReport(job_id, version, served, updates, one.finished, epsilon, status.why_not.get(job_id))
            )
        own = self._duty.describe()
        problems = [self._shelf.problem, *own.pop("problems")]
        return Report(
            name=device.name,
            profile=status.profile,
            state=self._scheduler.state,
            uplink=self._uplink.condition if self._uplink else "off",
            adaptations=self._adapter.adaptations,
            jobs=sorted(jobs, key=lambda job: job.job),
            epsilon_spent=device.ledger.lifetime_epsilon(),
            month_bytes=status.month_bytes,
            peak_mib=round(peak_mib(), 1),
            problems=[problem for problem in problems if isinstance(problem, str)],
            **own,
        )

    def _keep_house(self, stopping: threading.Event) -> None:
        shelve_at = chores_at = 0.0
        while not stopping.wait(TICK_S):
            now = time.monotonic()
            if not self._uplink:
                self._device.tick(now)
            self._adapter.tick()
            if self._shelf.behind and now >= shelve_at:
                shelve_at = now + SHELVE_S
                self._shelf.write()
            if now >= chores_at:
                chores_at = now + CHORES_S
                trim_heap()
                self._duty.chores()
            if now - (self._duty.busy_since or now) < STUCK_S:
                notify("WATCHDOG=1" if self._device.connected_at is None else f"WATCHDOG=1\n{LINKED}")

    def _start(self, part: Part, stopping: threading.Event) -> threading.Thread:
        def guarded() -> None:
            try:
                part(stopping)
            except Exception:
                if not stopping.is_set():
                    log.exception("%s has failed, so the agent stops", part.__qualname__)
                    self._failed = True
                    stopping.set()

        thread = threading.Thread(target=guarded, name=part.__qualname__, daemon=True)
        thread.start()
        return thread

    def _stop(self, threads: list[threading.Thread]) -> None:
        notify("STOPPING=1")
        self._scheduler.close()
        self._duty.interrupt()
        self._web.finish()
        deadline = time.monotonic() + PARTING_S
        for thread in threads:  # the uplink may be deep in a handshake that nobody answers
            thread.join(max(deadline - time.monotonic(), 0))
        self._workshop.shutdown(cancel_futures=True)
        self._adapter.tick()
        self._shelf.write()
        self._duty.close()
        (self._state / ADDRESS_FILE).unlink(missing_ok=True)
        log.info("stopped")


def _take_duty(state: Path, settings: UnitSettings, client_id: str, scheduler: Scheduler) -> Duty:
    if isinstance(settings, AgentSettings):
        return TrafficDuty(state, settings, client_id, scheduler.forecasting)
    assert isinstance(settings, PeopleSettings)
    return PeopleDuty(find_task(settings.task), settings.data, scheduler.forecasting)
