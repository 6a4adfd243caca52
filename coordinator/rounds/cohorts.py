"""A job's open cohorts: tickets, deadlines and names around each secure sum. No cohort waits for another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from coordinator.rounds.events import Record, SurvivorsFixed
from fleet_core.errors import ProtocolError
from fleet_core.job.spec import Job
from fleet_core.protocol import messages as m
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
    deadline: float
    when_over: Callable[["Cohort", float], None]

    def names(self, seats: set[int] | tuple[int, ...]) -> tuple[str, ...]:
        members = list(self.seats)
        return tuple(members[seat] for seat in sorted(seats))


class Cohorts:
    def __init__(self, job_id: int, job: Job, record: Record) -> None:
        self._job_id, self._job, self._record = job_id, job, record
        self._open: dict[int, Cohort] = {}
        self.issued = 0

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
        collector = Collector(self._job_id, self.issued, terms, keys, degree)
        seats = {name: seat for seat, name in enumerate(members)}
        answer_s = self._job.timing.answer_s
        self._open[self.issued] = Cohort(seats, terms, collector, now + answer_s, when_over)
        tickets: m.Outgoing = []
        for seat, (name, member) in enumerate(members.items()):
            neighbours = tuple(keys[other] for other in collector.neighbours[seat])
            place = (trial, member.base, terms, seat, member.keys.mask, neighbours, 4 * answer_s)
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
        for cohort in self._open.values():
            if device in cohort.seats:
                cohort.collector.give_up_on(cohort.seats[device])

    def tick(self, now: float) -> m.Outgoing:
        return [sent for number in list(self._open) for sent in self._advance(number, now)]

    def _advance(self, number: int, now: float) -> m.Outgoing:
        cohort = self._open[number]
        collector = cohort.collector
        if collector.awaited and now < cohort.deadline:
            return []
        members = list(cohort.seats)
        outgoing: m.Outgoing = [(members[seat], message) for seat, message in collector.advance()]
        cohort.deadline = now + self._job.timing.answer_s
        if collector.stage is Stage.REVEALS:
            self._record(SurvivorsFixed(self._job_id, number, cohort.names(collector.survivors)))
        elif collector.stage is Stage.OVER:
            del self._open[number]
            cohort.when_over(cohort, now)
        return outgoing
