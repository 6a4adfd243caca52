"""A job's open cohorts: tickets, deadlines and names around each secure sum. No cohort waits for another."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from coordinator.cluster.dispatch import Dispatch
from coordinator.rounds.events import Record, SurvivorsFixed
from fleet_core.errors import ProtocolError
from fleet_core.job.spec import Job
from fleet_core.protocol import messages as m
from fleet_core.protocol.crowds import allowance_s
from fleet_core.secure_sum.collector import Collector, Stage
from fleet_core.secure_sum.graph import degree_for


@dataclass(frozen=True)
class Volunteering:
    keys: m.Keys
    base: int


@dataclass
class Cohort:
    seats: dict[str, int]
    terms: m.Terms
    collector: Collector
    asked_at: float  # when the present step began
    when_over: Callable[["Cohort", float], None]

    def names(self, seats: set[int] | tuple[int, ...]) -> tuple[str, ...]:
        members = list(self.seats)
        return tuple(members[seat] for seat in sorted(seats))


class Cohorts:
    def __init__(self, job_id: int, job: Job, record: Record) -> None:
        self._job_id, self._job, self._record = job_id, job, record
        self._open: dict[int, Cohort] = {}
        self._seated = 0  # in all open cohorts
        self._stirred: set[int] = set()  # cohorts that have lost a member since the last tick
        self._oldest = math.inf  # no open step began earlier
        self.issued = 0
        self.dispatch = Dispatch()  # a fleet with workers puts its own here

    def open(
        self,
        members: Mapping[str, Volunteering],
        terms: m.Terms,
        trial: int | None,
        when_over: Callable[[Cohort, float], None],
        now: float,
    ) -> m.Outgoing:
        self.issued += 1
        keys = [member.keys for member in members.values()]
        degree = degree_for(terms.size, self._job.privacy.neighbours)
        collector = Collector(self._job_id, self.issued, terms, degree)
        seats = {name: seat for seat, name in enumerate(members)}
        self._open[self.issued] = Cohort(seats, terms, collector, now, when_over)
        self._seated += len(seats)
        self._oldest = min(self._oldest, now)
        tickets: m.Outgoing = []
        for seat, (name, member) in enumerate(members.items()):
            neighbours = tuple(keys[other] for other in collector.neighbours(seat))
            place = (trial, member.base, terms, seat, member.keys.mask, neighbours, 4 * self._answer_s)
            tickets.append((name, m.Ticket(self._job_id, self.issued, *place)))
        return tickets

    def receive(self, device: str, message: m.CohortMessage, now: float) -> m.Outgoing:
        cohort = self._open.get(message.cohort)
        if cohort is None or device not in cohort.seats:
            raise ProtocolError("out of turn")
        if isinstance(message, m.Withdraw):
            cohort.collector.give_up_on(cohort.seats[device])
        else:
            cohort.collector.receive(cohort.seats[device], message)
        return self._advance(message.cohort, now)

    def give_up_on(self, device: str) -> None:
        for number, cohort in self._open.items():
            if device in cohort.seats:
                cohort.collector.give_up_on(cohort.seats[device])
                self._stirred.add(number)

    def tick(self, now: float) -> m.Outgoing:
        due, self._stirred = sorted(self._stirred & self._open.keys()), set()
        if overdue := now >= self._oldest + self._answer_s:
            due = list(self._open)
        outgoing = [sent for number in due for sent in self._advance(number, now)]
        if overdue:
            self._oldest = min((cohort.asked_at for cohort in self._open.values()), default=math.inf)
        return outgoing

    @property
    def _answer_s(self) -> float:
        return self._job.timing.answer_s + allowance_s(self._seated)

    def _advance(self, number: int, now: float) -> m.Outgoing:
        cohort = self._open[number]
        collector = cohort.collector
        if collector.awaited and now < cohort.asked_at + self._answer_s:
            return []
        members = list(cohort.seats)
        outgoing: m.Outgoing = [(members[seat], sent) for seat, sent in collector.advance(opening=False)]
        cohort.asked_at = now
        if collector.stage is Stage.REVEALS:
            self._record(SurvivorsFixed(self._job_id, number, cohort.names(collector.survivors)))
        elif collector.stage is Stage.OVER:
            del self._open[number]
            self._seated -= len(members)
            if collector.debts:
                self.dispatch.open(collector, cohort.terms, partial(cohort.when_over, cohort), now)
            else:
                cohort.when_over(cohort, now)
        return outgoing
