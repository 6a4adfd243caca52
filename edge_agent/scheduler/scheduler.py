"""Decides when each of a device's jobs may train, and tells the coordinator why not.

To wire it in:

    scheduler = Scheduler(profile, SystemProbe(), DataBudget(profile.link.monthly_mb, folder / "data-use.json"))
    scheduler.adopt(participant)        # each one, before its first `accept` or `tick`
    scheduler.count(new_bytes)          # as they cross the uplink, either way
    with scheduler.forecasting(): ...   # around each forecast
    scheduler.status()                  # for the heartbeat
    scheduler.close()                   # before the training thread is joined

It needs no tick of its own. Any thread may call it.
"""

import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

from edge_agent.rounds.participant import Participant
from edge_agent.rounds.schedule import Postponed
from edge_agent.scheduler.budget import DataBudget
from edge_agent.scheduler.envelope import Envelope
from edge_agent.scheduler.pace import Pace
from edge_agent.scheduler.probes import Clock, Probe, Resources
from edge_agent.scheduler.triggers import Trigger
from edge_agent.tasks.task import GrowingData
from fleet_core.arrays import Floats
from fleet_core.job.spec import Participation
from fleet_core.profile import Profile
from fleet_core.protocol import messages as m

PROBE_EVERY_S = 1.0
FORECAST_WAIT_S = 0.002
TRAINING_SHARE = 0.8  # of timing.gather_s; the rest is for the model's way down and the answer's way up
MOST_JOBS_TOLD = 64


class Scheduler:
    def __init__(
        self,
        profile: Profile,
        probe: Probe,
        budget: DataBudget | None = None,
        clock: Clock | None = None,
        trigger: Callable[[Participation, float], Trigger] = Trigger,
    ) -> None:
        self.profile, self.clock = profile, clock or Clock()
        self.budget = budget or DataBudget(profile.link.monthly_mb)
        self.schedules: dict[int, JobSchedule] = {}
        self.state: Literal["idle", "training", "paused"] = "idle"
        self.paused_s = 0.0  # in all
        self._probe, self._envelope, self._trigger = probe, Envelope(profile), trigger
        self._lock = threading.RLock()
        self._resources, self._probed_at = Resources(), -math.inf
        self._forecasts = 0
        self._closed = False

    def adopt(self, participant: Participant) -> None:
        """Takes over its gate and the pace of its learner, in place of any earlier participant in that job."""
        schedule = JobSchedule(
            self, participant, self._trigger(participant.job.participation, self.clock.now())
        )
        self.schedules = {**self.schedules, participant.job_id: schedule}
        participant.schedule, participant.learner.pace = schedule, schedule.pace

    def drop(self, job_id: int) -> None:
        """Forgets a job that the device no longer holds."""
        self.schedules = {key: one for key, one in self.schedules.items() if key != job_id}

    def count(self, new_bytes: int) -> None:
        """Charges bytes to the month's budget, if the link is metered."""
        with self._lock:
            if new_bytes and self.metered:
                self.budget.add(new_bytes, self.clock.local())

    @contextlib.contextmanager
    def forecasting(self) -> Iterator[None]:
        """Training starts no new slice inside this block. The forecast itself never waits."""
        with self._lock:
            self._forecasts += 1
        try:
            yield
        finally:
            with self._lock:
                self._forecasts -= 1

    def status(self, epsilon_spent: float = 0.0, epsilon_budget: float | None = None) -> m.Status:
        resources = self.resources()
        reasons = [(job_id, one.why_not()) for job_id, one in self.schedules.items()]
        return m.Status(
            state=self.state,
            profile=self.profile.name,
            why_not=dict([(job_id, reason) for job_id, reason in reasons if reason][:MOST_JOBS_TOLD]),
            cpu_share=_rounded(resources.cpu_share, 0.05),
            memory_free_mib=_rounded(resources.memory_mib, 32),
            temperature_c=_rounded(resources.temperature_c, 1),
            battery_share=_rounded(resources.battery_share, 0.01),
            month_bytes=self.budget.spent(self.clock.local()),
            month_budget_bytes=self.budget.limit if self.metered else None,
            epsilon_spent=epsilon_spent,
            epsilon_budget=epsilon_budget if epsilon_budget != math.inf else None,
        )

    def close(self) -> None:
        """Ends any training at its next slice, and stores the data budget."""
        self._closed = True
        with self._lock:
            self.budget.close()

    def resources(self) -> Resources:
        if abs(self.clock.now() - self._probed_at) >= PROBE_EVERY_S:
            self._probed_at = self.clock.now()
            self._resources = self._probe()
        return self._resources

    @property
    def metered(self) -> bool:
        return self._envelope.metered(self.resources())

    @property
    def guarded(self) -> bool:
        """Whether the records must stay out of every decision. One job's turns would tell on them in another's."""
        return any(
            not one.participant.finished and (privacy.noised or privacy.mode == "private")
            for one in self.schedules.values()
            for privacy in [one.participant.job.privacy]
        )

    def objection(self) -> str | None:
        """Why the board must not train now."""
        if self._closed:
            return "the agent is stopping"
        return self._envelope.objection(self.resources(), self.clock.local().time())

    def wait(self, deadline: float) -> str | None:
        """Blocks the training thread while a limit is crossed or a forecast runs. Gives the limit if it lasts.

        A pause ends at the deadline, and at once when a vote needs the thread.
        """
        state = self.state
        while (reason := self.objection()) or self._forecasts:
            left_s = deadline - self.clock.now()
            if left_s <= 0 or self._closed or any(one.participant.voting for one in self.schedules.values()):
                break
            nap_s = min(PROBE_EVERY_S / 4 if reason else FORECAST_WAIT_S, left_s + 1e-6)
            if reason:
                self.state = "paused"
                self.paused_s += nap_s
            self.clock.sleep(nap_s)
        self.state = state
        return reason


class JobSchedule:
    """The scheduler, as one participant sees it."""

    def __init__(self, scheduler: Scheduler, participant: Participant, trigger: Trigger) -> None:
        self.participant = participant
        self.causes: Counter[str] = Counter()  # of the updates made
        self._scheduler, self._clock, self._trigger = scheduler, scheduler.clock, trigger
        self._last_cause = ""  # for which the gate was open
        self._most_s = TRAINING_SHARE * participant.job.timing.gather_s
        self.pace = Pace(self._clock, scheduler.wait, self._most_s)

    def why_not(self) -> str | None:
        if self.participant.finished:
            return None
        scheduler = self._scheduler
        saving = scheduler.budget.ahead(self._clock.local()) if scheduler.metered else None
        if reason := self.absence() or scheduler.objection() or saving:
            return reason
        if cause := self._cause():
            self._last_cause = cause
            return None
        if scheduler.guarded or self.participant.job.participation.trigger == "always":
            return "waiting for the next period, or an alert"
        return "waiting for new data, drift, congestion or an alert"

    def absence(self) -> str | None:
        return self._scheduler.budget.exhausted(self._clock.local()) if self._scheduler.metered else None

    def needs_s(self) -> float:
        return min(self.pace.wanted * (self.pace.step_s or 0.0), self._most_s)

    def alert(self) -> None:
        self._trigger.alert()

    def turn(self, order: m.Train, train: Callable[[], Floats]) -> Callable[[], Floats]:
        allowed_s = min(order.within_s or math.inf, self._most_s)
        deadline, latest = self._clock.now() + allowed_s, self._clock.now() + self._most_s
        scheduler, learner, cause = self._scheduler, self.participant.learner, self._last_cause

        def paced() -> Floats:
            if reason := scheduler.wait(latest):
                raise Postponed(reason)
            self._trigger.trained(self._clock.now(), self._clock.local().timestamp())
            learner.guarded = scheduler.guarded
            scheduler.state, started = "training", self._clock.now()
            try:
                if isinstance(learner.data, GrowingData):
                    learner.data.refresh()
                now = self._clock.now()
                # Refreshing and voting take longer with more records, which must not change a guarded job's work.
                self.pace.deadline = (
                    now + allowed_s if scheduler.guarded else min(deadline + now - started, latest)
                )
                update = train()
            finally:
                scheduler.state, self.pace.deadline = "idle", math.inf
            self.causes[cause] += 1
            return update

        return paced

    def _cause(self) -> str | None:
        data, replica = self.participant.learner.data, self.participant.replica
        if self.participant.job.warming_up(replica.number if replica else 0):
            return "warm-up"
        signals = data.signals if isinstance(data, GrowingData) and not self._scheduler.guarded else None
        return self._trigger.cause(self._clock.now(), self._clock.local().timestamp(), signals)


def _rounded(value: float | None, unit: float) -> float | None:
    """Coarse, so that a status changes seldom and says no more than an operator needs."""
    return None if value is None else round(round(value / unit) * unit, 2)
