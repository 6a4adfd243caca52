"""One device in one job: follows the model, trains when its gate opens, votes, and sits in cohorts."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from edge_agent.privacy.ledger import Ledger, Overdrawn
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.encoder import Encoder, Integers
from edge_agent.rounds.learner import Learner
from edge_agent.rounds.schedule import Postponed, Schedule
from fleet_core.arrays import Floats
from fleet_core.errors import InputError, ProtocolError
from fleet_core.job.spec import cohort_objection
from fleet_core.privacy.release import release_rho
from fleet_core.protocol import messages as m
from fleet_core.protocol.replica import apply_patches
from fleet_core.secure_sum.member import Member, Stage

CLEARLY_WORSE = -0.5  # a vote: 2.5% more error on the device's own records

T = TypeVar("T")
Replies = list[m.ToCoordinator]


@dataclass(frozen=True)
class Version:
    number: int
    weights: Floats


@dataclass
class Seat:
    """An update or a vote on its way through one secure sum. It is encoded once, and then it is gone."""

    base: int
    encode: Callable[[m.Terms], Integers]
    member: Member = field(default_factory=Member)
    expires_at: float = math.inf


class Participant:
    def __init__(
        self, job_id: int, learner: Learner, policy: Policy, ledger: Ledger, executor: Executor, seed: int
    ) -> None:
        """`executor` must run its work in order, one piece at a time."""
        self.job_id, self.job, self.learner = job_id, learner.job, learner
        self.encoder = Encoder(self.job, learner.shared, np.random.default_rng(seed))
        self.gate: Callable[[], bool] = lambda: not (self.schedule and self.schedule.why_not())
        self.schedule: Schedule | None = None
        self.voting = False  # a vote is waiting for the training thread
        self.replica: Version | None = None  # shared weights only
        self.served: Version | None = None  # with the personal weights that it was scored with
        self.finished = False
        self._policy, self._ledger, self._executor = policy, ledger, executor
        self._candidate: Version | None = None
        self._chores: deque[tuple[Future[Any], Callable[[Any], Replies]]] = deque()
        self._seats: dict[int | None, Seat] = {}  # by trial; None for the update
        self._enrolled = self._asked = self._away = False
        self._back_at = -math.inf

    def accept(self) -> m.Accept | m.Decline:
        self.finished = False  # the coordinator says so again, unless it was restored from before the end
        if self.schedule and (reason := self.schedule.absence()):
            return self._step_away(reason)
        self._enrolled, self._away = True, False
        versions = (held.number if held else None for held in (self.replica, self.served))
        return m.Accept(self.job_id, True, next(versions), next(versions), self._policy.least_cohort)

    def reset(self) -> None:
        """The coordinator has forgotten whatever was under way."""
        while self._chores:
            self._chores.pop()[0].cancel()
        self._seats.clear()
        self._enrolled = self._asked = self._away = self.voting = False

    def receive(self, message: m.JobMessage, now: float) -> Replies:
        try:
            return self._receive(message, now) if self._enrolled else []
        except Overdrawn as error:
            return self._decline(str(error))

    def tick(self, now: float) -> Replies:
        replies: Replies = []
        try:
            while self._chores and self._chores[0][0].done():
                future, then = self._chores.popleft()
                replies += then(future.result())
        except (InputError, Overdrawn) as error:
            return self._decline(str(error))
        except Postponed as error:
            self._back_at = now + self.job.timing.answer_s  # what was on its way to us must arrive first
            return [self._step_away(str(error))]
        if self.schedule and not (self._seats or self.finished):
            if self._enrolled and (reason := self.schedule.absence()):
                return [self._step_away(reason)]
            if self._away and now >= self._back_at and not self.schedule.absence():
                return [self.accept()]
        for trial in [trial for trial, seat in self._seats.items() if now > seat.expires_at]:
            self._leave(trial)
        if self._enrolled and not (self._asked or self.finished) and self.gate():
            self._asked = True
            # No noise covers a measured time, and a device without records measures none.
            timed = None if self.job.privacy.noised else self.schedule
            replies.append(m.Ready(self.job_id, timed.needs_s() if timed else None))
        return replies

    def _receive(self, message: m.JobMessage, now: float) -> Replies:
        match message:
            case m.Model():
                self._follow(message)
            case m.Serve():
                self._serve(message)
            case m.Train() if self.replica and self._asked:
                train = partial(self.learner.update, self.replica.weights, message.round)
                work = self.schedule.turn(message, train) if self.schedule else train
                self._start(work, partial(self._offer_update, self.replica.number))
            case m.Trial() if self.replica and self.served:
                self._candidate = Version(
                    self.replica.number, self.learner.with_personal(self.replica.weights)
                )
                score = partial(self.learner.vote, self._candidate.weights, self.served.weights)
                self.voting = True
                self._start(score, partial(self._offer_vote, message, self.replica.number))
            case m.Rest():
                self._leave(message.trial)
            case m.Ticket():
                return self._take_seat(message, now)
            case m.CohortMessage():
                return self._answer(message)
            case m.Alert():
                if self.schedule:
                    self.schedule.alert()
            case m.Finish():
                self.finished = True
            case _:
                raise ProtocolError("out of turn")
        return []

    def _follow(self, model: m.Model) -> None:
        if model.base is not None and (self.replica is None or self.replica.number != model.base):
            raise ProtocolError("out of turn")
        base = self.replica.weights if self.replica and model.base is not None else None
        self.replica = Version(model.version, apply_patches(base, model.patches, self.learner.shared))

    def _serve(self, order: m.Serve) -> None:
        if order.snapshot:
            shared = apply_patches(None, (order.snapshot,), self.learner.shared)
            self.served = Version(order.version, self.learner.with_personal(shared))
        elif self._candidate and self._candidate.number == order.version:
            self.served = self._candidate
        elif self.replica and self.replica.number == order.version:
            self.served = Version(order.version, self.learner.with_personal(self.replica.weights))
        else:
            raise ProtocolError("out of turn")

    def _start(self, work: Callable[[], T], then: Callable[[T], Replies]) -> None:
        self._chores.append((self._executor.submit(work), then))

    def _offer_update(self, base: int, update: Floats) -> Replies:
        self._seats[None] = seat = Seat(base, partial(self.encoder.update, update))
        return [m.Volunteer(self.job_id, seat.member.keys)]

    def _offer_vote(self, trial: m.Trial, base: int, tallies: list[float]) -> Replies:
        self.voting = False
        if tallies[0] < CLEARLY_WORSE and self.served:
            # Whatever the fleet decides, this device keeps what works for it. Nobody learns of that.
            self._candidate = Version(base, self.served.weights)
        if trial.open_terms is None:
            self._seats = {key: seat for key, seat in self._seats.items() if key is None}
            self._seats[trial.trial] = seat = Seat(base, partial(self.encoder.vote, tallies))
            return [m.Volunteer(self.job_id, seat.member.keys, trial.trial)]
        terms = trial.open_terms
        if not self._policy.open_ballots or terms.quorum != 1 or not self.encoder.fits(terms, vote=True):
            return [m.Ballot(self.job_id, trial.trial, ())]
        self._pay(terms)
        return [m.Ballot(self.job_id, trial.trial, tuple(self.encoder.vote(tallies, terms).tallies.tolist()))]

    def _take_seat(self, ticket: m.Ticket, now: float) -> Replies:
        seat = self._seats.get(ticket.trial)
        if seat is None or seat.member.keys.mask != ticket.own_key or seat.base != ticket.base:
            raise ProtocolError("out of turn")
        if objection := self._objection(ticket):
            self._leave(ticket.trial)
            return [m.Withdraw(self.job_id, ticket.cohort, objection)]
        seat.expires_at = now + ticket.deadline_s
        return [seat.member.share(ticket)]

    def _objection(self, ticket: m.Ticket) -> str | None:
        terms = ticket.terms
        if not self._policy.least_cohort <= terms.quorum <= terms.size:
            return cohort_objection(self._policy.least_cohort)
        if not self.encoder.fits(terms, vote=ticket.trial is not None):
            return "the ticket does not fit the job's model"
        return None

    def _answer(self, message: m.CohortMessage) -> Replies:
        for trial, seat in self._seats.items():
            if seat.member.stage is not Stage.FRESH and seat.member.ticket.cohort == message.cohort:
                return self._step(trial, seat, message)
        if isinstance(message, m.Abandon):  # it crossed with our last answer
            return []
        raise ProtocolError("out of turn")

    def _step(self, trial: int | None, seat: Seat, message: m.CohortMessage) -> Replies:
        member = seat.member
        if isinstance(message, m.Relay):
            if member.stage is not Stage.SHARED:
                raise ProtocolError("out of turn")
            self._pay(member.ticket.terms)
            integers = seat.encode(member.ticket.terms)
            return [member.mask(message, integers.vector, integers.tallies)]
        self._leave(trial)
        return [member.reveal(message)] if isinstance(message, m.Unmask) else []

    def _pay(self, terms: m.Terms) -> None:
        if self.job.privacy.noised:
            self._ledger.charge(self.job_id, self.job.privacy, release_rho(terms, self.job.privacy))

    def _leave(self, trial: int | None) -> None:
        if self._seats.pop(trial, None) and trial is None:
            self._asked = False

    def _step_away(self, reason: str) -> m.Decline:
        """It leaves the job, and comes back by itself as soon as its schedule allows."""
        self.reset()
        self._away = True
        return m.Decline(self.job_id, reason[: m.MAX_REASON])

    def _decline(self, reason: str) -> Replies:
        """It stops contributing, and goes on serving."""
        self.reset()
        return [m.Decline(self.job_id, reason[: m.MAX_REASON])]
