"""One job on the coordinator: who is in it, and its rounds from ready devices to a new version."""

import hashlib
import math
import statistics
from collections.abc import Iterable
from functools import partial

import numpy as np

from coordinator.aggregation.newton import Newton
from coordinator.aggregation.optimizer import ServerOptimizer, optimizer_for
from coordinator.aggregation.sums import Outcome
from coordinator.rounds import events
from coordinator.rounds.cohorts import Cohort, Cohorts, Volunteering
from coordinator.rounds.deadlines import Deadlines
from coordinator.rounds.pacing import Pacing
from coordinator.rounds.policies import Demands, quorum_of
from coordinator.rounds.promotion import Promotions
from coordinator.rounds.regions import Believed, RegionalModels, direction_of
from coordinator.rounds.roster import Roster
from coordinator.rounds.terms import read_sum, update_terms
from coordinator.rounds.versions import Holding, Versions
from coordinator.trust.referee import Referee
from fleet_core.arrays import Floats
from fleet_core.artifact.bundle import pack_artifact
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError, ProtocolError
from fleet_core.estimation import Estimate, named_estimates
from fleet_core.job.spec import LEAST_COHORT, Job, cohort_objection
from fleet_core.kernels.prune import Mask
from fleet_core.protocol import messages as m
from fleet_core.secure_sum.seeds import check_usable

FULL_TURNOUT = 0.5  # the share of a job's devices from which a round counts in full
NO_SUM = Outcome((), frozenset(), frozenset(), None)


class JobRun:
    def __init__(
        self, job_id: int, job: Job, artifact: Artifact, record: events.Record, expected: int = 0
    ) -> None:
        """The first round waits until `expected` devices have accepted or declined."""
        self.job_id, self.job = job_id, job
        self.round = 0  # rounds closed so far
        self.finished = False
        self.tags: frozenset[str] = frozenset()  # it is for devices with any of them; with none, for all
        self.continuous = False  # past `job.rounds` it goes on, at the final learning rate
        self.roster = Roster()
        self.deadlines = Deadlines(job, self.roster)
        self.holdings, self.declined = self.roster.holdings, self.roster.declined
        shared = artifact.manifest.shared
        self.versions = Versions(job_id, job, artifact.weights[:shared])
        self._new_optimizer = partial(optimizer_for, job, artifact)
        self.optimizer = self._new_optimizer()
        if job.regions.mode != "off" and isinstance(self.optimizer, Newton):
            raise InputError(
                'this model is estimated by Newton\'s method, which keeps one model. Set regions.mode = "off"'
            )
        self.regions = RegionalModels(job, self.versions)
        self.pacing = Pacing(job, self._mask().count)
        self.referee = Referee(job)
        self.cohorts = Cohorts(job_id, job, record)
        self.promotions = Promotions(
            job_id, job, self.versions, self.pacing, self.referee, self.cohorts, self.holdings, record
        )
        self._record, self._expected = record, expected
        self._demands = Demands(self.holdings)
        self._bundle = pack_artifact(artifact)
        self._offer = m.Offer(job_id, job, hashlib.sha256(self._bundle).digest())
        self._summing: dict[int, int] = {}  # open cohorts, by the round in which they were seated
        self._outcomes: list[Outcome] = []
        self._gather_by = self._close_by = math.inf

    def connected(self, device: str) -> m.Outgoing:
        self.lost(device)
        self.roster.joining.add(device)
        self.roster.bundled.discard(device)
        return [(device, self._offer)]

    def lost(self, device: str) -> None:
        self.roster.forget(device)
        self.cohorts.give_up_on(device)
        if self.promotions.trial:
            self.promotions.trial.give_up_on(device)

    def receive(self, device: str, message: m.ToCoordinator, now: float) -> m.Outgoing:
        roster, trial = self.roster, self.promotions.trial
        if isinstance(message, m.Volunteer):
            check_usable(message.keys.mask)  # or all its neighbours would pay, and then fail to mask
        match message:
            case m.Accept() if device not in self.holdings:
                return self._enrol(device, message)
            case m.Decline():
                self.lost(device)
                roster.answered(device)
                self.declined[device] = message.reason
                self._record(events.Declined(self.job_id, device, message.reason))
            case m.CohortMessage():
                if isinstance(message, m.Withdraw):
                    self._record(events.Declined(self.job_id, device, message.reason))
                return self.cohorts.receive(device, message, now)
            case m.Ready() if device in self.holdings and not roster.has_update(device):
                roster.ready.add(device)
                self.deadlines.hear(device, message.needs_s)
            case m.Volunteer(trial=None) if device in roster.training:
                roster.pool[device] = Volunteering(message.keys, roster.training.pop(device))
                roster.late.discard(device)
            case m.Volunteer() | m.Ballot() if trial and message.trial == trial.candidate.round:
                trial.receive(device, message)
            case _:
                raise ProtocolError("out of turn")
        return []

    def tick(self, now: float) -> m.Outgoing:
        outgoing = self.cohorts.tick(now)
        if self.finished or self.roster.regrouping(now, self.job.timing.gather_s):
            return outgoing
        if self._outcomes and (not self._summing.get(self.round) or now >= self._close_by):
            self._close_round()
        promotions = self.promotions
        outgoing += promotions.conclude(now)
        if promotions.due and not promotions.trial:
            outgoing += promotions.open(self.round, self._rng(), now)
        if self.wants_rounds:
            return outgoing + self._call_to_train(now) + self._seat(now)
        return outgoing if promotions.trial else outgoing + self.finish()

    @property
    def wants_rounds(self) -> bool:
        return not self.finished and (self.continuous or self.round < self.job.rounds)

    @property
    def started(self) -> bool:
        return self.round > 0 or len(self.holdings.keys() | self.declined.keys()) >= self._expected

    def estimates(self) -> dict[str, Estimate] | None:
        """The coefficients in service, of a model that has any."""
        if not (isinstance(self.optimizer, Newton) and self.versions.served_number):
            return None
        return named_estimates(self.versions.served, self.optimizer.manifest)

    def finish(self, stopped: bool = False) -> m.Outgoing:
        self.finished = True
        self._record(events.Finished(self.job_id, self.round, self.versions.served_number, stopped))
        return [(device, m.Finish(self.job_id)) for device in self.holdings]

    def roll_back(self, version: int, weights: Floats) -> m.Outgoing:
        """Serves an earlier model. Training starts again from it, or the next trial would undo this."""
        left = self.versions.served_number
        self.versions.promote(version, weights)
        if not self.finished:
            self.versions.restart_from(weights)
            self.optimizer = self._new_optimizer()
            self.regions.forget_momentum()
            self._outcomes = [NO_SUM for _ in self._outcomes]
        self._record(events.RolledBack(self.job_id, left, version))
        return self.promotions.orders()

    def write_off(self, seated: Iterable[str]) -> None:
        """Lets the open round close as abandoned."""
        self.roster.had_turn.update(seated)
        self._outcomes.append(NO_SUM)

    def _enrol(self, device: str, accept: m.Accept) -> m.Outgoing:
        if not accept.has_artifact:
            if device in self.roster.bundled:
                raise ProtocolError("out of turn")
            self.roster.bundled.add(device)
            return [(device, m.Bundle(self.job_id, self._bundle))]
        self.roster.answered(device)
        self.declined.pop(device, None)
        holding = self.holdings[device] = Holding(accept.version, accept.served, accept.least_cohort)
        self.regions.place(device, self.promotions.districts.get(device), holding)
        messages: list[m.Message] = [*self.versions.catch_up(holding), *self.versions.serve(holding)]
        if self.finished:
            messages.append(m.Finish(self.job_id))
        return [(device, message) for message in messages]

    def _call_to_train(self, now: float) -> m.Outgoing:
        if not self.started or len(self.holdings) < LEAST_COHORT:
            return []
        called = sorted(self.roster.ready - self.roster.had_turn)
        if (
            not called
            or len(called) + len(self.roster.training) + len(self.roster.pool) < self.job.least_devices
        ):
            return []  # an update made now would only grow stale while it waits for a cohort
        within_s = self.deadlines.call(self.versions.number, now)
        outgoing: m.Outgoing = []
        for device in called:
            self.roster.ready.remove(device)
            self.roster.training[device] = self.versions.number
            outgoing += [(device, model) for model in self.versions.catch_up(self.holdings[device])]
            outgoing.append((device, m.Train(self.job_id, self.round, within_s)))
        return outgoing

    def _seat(self, now: float) -> m.Outgoing:
        """Waits a while for those still training: seated as they arrive, devices could choose their company."""
        if len(self.roster.pool) < LEAST_COHORT:
            self._gather_by = math.inf
            return []
        self._gather_by = min(self._gather_by, now + self.job.timing.gather_s)
        time_is_up = now >= self._gather_by or self.deadlines.passed(self.versions.number, now)
        if self.roster.on_the_way and not time_is_up:
            return []
        self.deadlines.seated()
        if not self.roster.had_turn:
            self._close_by = math.inf  # late sums from past rounds do not hurry this one
        pool, self._gather_by = self.roster.take_pool(), math.inf
        outgoing: m.Outgoing = []
        proposed = self.referee.seat(sorted(pool), self._rng(), self.regions.seating(self.round))
        seated = [admitted for names in proposed if (admitted := self._admit(names))]
        for names in seated:
            outgoing += self._open({name: pool.pop(name) for name in names}, now)
        if not seated:  # nobody may sit together, which must not hold up the job
            self._outcomes.append(NO_SUM)
        return outgoing + [(device, m.Rest(self.job_id)) for device in pool]

    def _admit(self, names: list[str]) -> list[str]:
        admitted = self._demands.admit(names, self.round)
        for name in names:
            if (least := self.holdings[name].least_cohort) > max(len(admitted), LEAST_COHORT):
                self._record(events.Declined(self.job_id, name, cohort_objection(least)))
        return admitted

    def _open(self, members: dict[str, Volunteering], now: float) -> m.Outgoing:
        quorum, raising = quorum_of(list(members), self.holdings), self._demands.raising(list(members))
        rho, mask = self.pacing.spend(members, self.round), self._mask()
        terms = update_terms(self.job, len(members), quorum, mask, self.pacing.clip, rho)
        self._summing[self.round] = self._summing.get(self.round, 0) + 1
        return self.cohorts.open(members, terms, None, partial(self._summed, members, raising, mask), now)

    def _summed(
        self,
        members: dict[str, Volunteering],
        raising: frozenset[str],
        mask: Mask,
        cohort: Cohort,
        now: float,
    ) -> None:
        self._summing[mask.turn] -= 1
        if not self._summing[mask.turn]:
            del self._summing[mask.turn]
        if not self.wants_rounds:
            return
        collector, total = cohort.collector, None
        if collector.opened:
            names = cohort.names(collector.opened.survivors)
            staleness = self.versions.number - statistics.fmean(members[name].base for name in names)
            total = read_sum(collector.opened, names, cohort.terms, self.job.privacy, mask, staleness)
        blamed = (frozenset(cohort.names(seats)) for seats in (collector.silent, collector.suspects))
        outcome = Outcome(tuple(members), next(blamed), next(blamed), total)
        if total is None:
            self._demands.sank(raising & outcome.silent, self.round)
        rolled_back = min(member.base for member in members.values()) < self.versions.oldest_valid
        self._outcomes.append(NO_SUM if rolled_back else outcome)
        self._close_by = min(self._close_by, now + self.job.timing.linger_s)

    def _close_round(self) -> None:
        if self.round not in self._summing and not self.roster.had_turn:
            return  # only late sums so far: they join this round's own
        outcomes = sorted(self._outcomes, key=lambda outcome: outcome.members)
        self._outcomes, self._close_by = [], math.inf
        weights = self.referee.judge(outcomes)
        believed = [
            (one.sum, weight) for one, weight in zip(outcomes, weights, strict=True) if one.sum and weight > 0
        ]
        sums = [one for one, _ in believed]
        if sums:
            self.versions.publish(self._change(believed, self._reach(outcomes)))
        if shares := [one.clipped_share for one in sums if one.clipped_share is not None]:
            self.pacing.adapt_clip(statistics.median(shares), self.round)
        self.round += 1
        self.roster.had_turn.clear()
        self.promotions.due |= self.pacing.trial_after(self.round)
        abandoned = sum(outcome.sum is None for outcome in outcomes)
        self._record(
            events.RoundClosed(
                self.job_id,
                round=self.round,
                version=self.versions.number,
                contributors=sum(len(one.survivors) for one in sums),
                accepted=len(sums),
                rejected=len(outcomes) - len(sums) - abandoned,
                abandoned=abandoned,
                clip=self.pacing.clip,
                trust=dict(self.referee.scores),
                quarantined=dict(self.referee.quarantined),
                adjustments=self.regions.adjustments(),
            )
        )

    def _change(self, believed: Believed, reach: float) -> Floats:
        if not isinstance(self.optimizer, ServerOptimizer):
            return self.optimizer.advance(believed, self.versions.weights, self.round, reach)
        direction = direction_of(believed, self.job, self.round)
        change = self.optimizer.step(direction, self.round, reach)
        self.regions.follow(believed, direction, change, self.round, reach)
        return change

    def _reach(self, outcomes: list[Outcome]) -> float:
        """A mean over few devices is a noisier guess at the fleet's, by the root of their share."""
        seated = len({name for outcome in outcomes for name in outcome.members})
        fleet = len(self.holdings.keys() - self.referee.quarantined.keys())
        return math.sqrt(min(seated / (FULL_TURNOUT * max(fleet, 1)), 1.0))

    def _mask(self) -> Mask:
        return Mask(self.versions.weights.size, self.job.compression.keep, self.round)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.job.seed, self.round, len(self.roster.had_turn)])
