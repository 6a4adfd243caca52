"""One job on the coordinator: who is in it, and its rounds from ready devices to a new version."""

import hashlib
import math
import statistics
from functools import partial

import numpy as np

from coordinator.aggregation.optimizer import ServerOptimizer
from coordinator.aggregation.rules import combine
from coordinator.aggregation.sums import Outcome
from coordinator.rounds import events
from coordinator.rounds.cohorts import Cohort, Cohorts, Volunteering
from coordinator.rounds.pacing import Pacing
from coordinator.rounds.terms import quorum_for, read_sum, update_terms
from coordinator.rounds.trial import Candidate, Electorate, Trial
from coordinator.rounds.versions import Holding, Versions
from coordinator.trust.referee import Referee
from fleet_core.artifact.bundle import pack_artifact
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import ProtocolError
from fleet_core.job.spec import LEAST_COHORT, Job
from fleet_core.kernels.prune import Mask
from fleet_core.protocol import messages as m


class JobRun:
    def __init__(
        self, job_id: int, job: Job, artifact: Artifact, record: events.Record, expected: int = 0
    ) -> None:
        """The first round waits until `expected` devices have accepted or declined."""
        self.job_id, self.job = job_id, job
        self.round = 0  # rounds closed so far
        self.finished = False
        self.holdings: dict[str, Holding] = {}  # of the devices that are in the job now
        self.declined: dict[str, str] = {}
        shared = artifact.manifest.shared
        self.versions = Versions(job_id, job, artifact.weights[:shared])
        self.optimizer = ServerOptimizer(job, shared)
        self.pacing = Pacing(job, self._mask().count)
        self.referee = Referee(job)
        self.electorate = Electorate(job)
        self.cohorts = Cohorts(job_id, job, record)
        self._record, self._expected = record, expected
        self._bundle = pack_artifact(artifact)
        self._offer = m.Offer(job_id, job, hashlib.sha256(self._bundle).digest())
        self._ready: set[str] = set()
        self._training: dict[str, int] = {}  # with the version that each trains from
        self._late: set[str] = set()  # still training after a seating that waited for them
        self._pool: dict[str, Volunteering] = {}
        self._had_turn: set[str] = set()  # in this round
        self._summing: dict[int, int] = {}  # open cohorts, by the round in which they were seated
        self._outcomes: list[Outcome] = []
        self._gather_by = self._close_by = math.inf
        self._trial: Trial | None = None
        self._trial_due = False

    def connected(self, device: str) -> m.Outgoing:
        self.lost(device)
        return [(device, self._offer)]

    def lost(self, device: str) -> None:
        for table in (self.holdings, self._training, self._pool):
            table.pop(device, None)
        self._ready.discard(device)
        self.cohorts.give_up_on(device)
        if self._trial:
            self._trial.give_up_on(device)

    def receive(self, device: str, message: m.ToCoordinator, now: float) -> m.Outgoing:
        match message:
            case m.Accept() if device not in self.holdings:
                return self._enrol(device, message)
            case m.Decline():
                self.lost(device)
                self.declined[device] = message.reason
                self._record(events.Declined(self.job_id, device, message.reason))
            case m.CohortMessage():
                if isinstance(message, m.Withdraw):
                    self._record(events.Declined(self.job_id, device, message.reason))
                return self.cohorts.receive(device, message, now)
            case m.Ready() if device in self.holdings and device not in self._pool:
                self._ready.add(device)
            case m.Volunteer(trial=None) if device in self._training:
                self._pool[device] = Volunteering(message.keys, self._training.pop(device))
                self._late.discard(device)
            case m.Volunteer() | m.Ballot() if self._trial and message.trial == self._trial.candidate.round:
                self._trial.receive(device, message)
            case _:
                raise ProtocolError("out of turn")
        return []

    def tick(self, now: float) -> m.Outgoing:
        outgoing = self.cohorts.tick(now)
        if self.finished:
            return outgoing
        if self._outcomes and (not self._summing.get(self.round) or now >= self._close_by):
            self._close_round()
        outgoing += self._hold_trial(now)
        if self.round < self.job.rounds:
            return outgoing + self._call_to_train() + self._seat(now)
        return outgoing if self._trial else outgoing + self.finish()

    @property
    def started(self) -> bool:
        return self.round > 0 or len(self.holdings.keys() | self.declined.keys()) >= self._expected

    def finish(self) -> m.Outgoing:
        self.finished = True
        self._record(events.Finished(self.job_id, self.round, self.versions.served_number))
        return [(device, m.Finish(self.job_id)) for device in self.holdings]

    def _enrol(self, device: str, accept: m.Accept) -> m.Outgoing:
        if not accept.has_artifact:
            return [(device, m.Bundle(self.job_id, self._bundle))]
        self.declined.pop(device, None)
        holding = self.holdings[device] = Holding(accept.version, accept.served, accept.least_cohort)
        messages: list[m.Message] = [*self.versions.catch_up(holding), *self.versions.serve(holding)]
        if self.finished:
            messages.append(m.Finish(self.job_id))
        return [(device, message) for message in messages]

    def _call_to_train(self) -> m.Outgoing:
        if not self.started or len(self.holdings) < LEAST_COHORT:
            return []
        outgoing: m.Outgoing = []
        for device in sorted(self._ready - self._had_turn):
            self._ready.remove(device)
            self._training[device] = self.versions.number
            outgoing += [(device, model) for model in self.versions.catch_up(self.holdings[device])]
            outgoing.append((device, m.Train(self.job_id, self.round)))
        return outgoing

    def _seat(self, now: float) -> m.Outgoing:
        """Waits a while for those still training: seated as they arrive, devices could choose their company."""
        if len(self._pool) < LEAST_COHORT:
            self._gather_by = math.inf
            return []
        self._gather_by = min(self._gather_by, now + self.job.timing.gather_s)
        if not self._late.issuperset(self._training) and now < self._gather_by:
            return []
        pool, self._pool, self._gather_by = self._pool, {}, math.inf
        self._late = set(self._training)
        if not self._had_turn:
            self._close_by = math.inf  # late sums from past rounds do not hurry this one
        self._had_turn.update(pool)
        outgoing: m.Outgoing = []
        seated = self.referee.seat(sorted(pool), self._rng())
        for names in seated:
            outgoing += self._open({name: pool.pop(name) for name in names}, now)
        if not seated:  # nobody may sit together, which must not hold up the job
            self._outcomes.append(Outcome((), frozenset(), frozenset(), None))
        return outgoing + [(device, m.Rest(self.job_id)) for device in pool]

    def _open(self, members: dict[str, Volunteering], now: float) -> m.Outgoing:
        quorum = quorum_for(len(members), max(self.holdings[name].least_cohort for name in members))
        rho, mask = self.pacing.spend(members, self.round), self._mask()
        terms = update_terms(self.job, len(members), quorum, mask, self.pacing.clip, rho)
        self._summing[self.round] = self._summing.get(self.round, 0) + 1
        return self.cohorts.open(members, terms, None, partial(self._summed, members, mask), now)

    def _summed(self, members: dict[str, Volunteering], mask: Mask, cohort: Cohort, now: float) -> None:
        self._summing[mask.turn] -= 1
        if not self._summing[mask.turn]:
            del self._summing[mask.turn]
        if self.round >= self.job.rounds:
            return
        collector, total = cohort.collector, None
        if collector.opened:
            names = cohort.names(collector.opened.survivors)
            staleness = self.versions.number - statistics.fmean(members[name].base for name in names)
            total = read_sum(collector.opened, names, cohort.terms, self.job.privacy, mask, staleness)
        blamed = (frozenset(cohort.names(seats)) for seats in (collector.silent, collector.suspects))
        self._outcomes.append(Outcome(tuple(members), next(blamed), next(blamed), total))
        self._close_by = min(self._close_by, now + self.job.timing.linger_s)

    def _close_round(self) -> None:
        if self.round not in self._summing and not self._had_turn:
            return  # only late sums so far: they join this round's own
        outcomes = sorted(self._outcomes, key=lambda outcome: outcome.members)
        self._outcomes, self._close_by = [], math.inf
        weights = self.referee.judge(outcomes)
        believed = [
            (one.sum, weight) for one, weight in zip(outcomes, weights, strict=True) if one.sum and weight > 0
        ]
        sums = [one for one, _ in believed]
        if sums:
            direction = combine(sums, [weight for _, weight in believed], self.job.trust)
            self.versions.publish(self.optimizer.step(direction, self.round))
        if shares := [one.clipped_share for one in sums if one.clipped_share is not None]:
            self.pacing.adapt_clip(statistics.median(shares), self.round)
        self.round += 1
        self._had_turn.clear()
        self._trial_due |= self.pacing.trial_after(self.round)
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
            )
        )

    def _hold_trial(self, now: float) -> m.Outgoing:
        outgoing: m.Outgoing = []
        if self._trial:
            outgoing += self._trial.tick(self.holdings, now)
            if self._trial.over:
                outgoing += self._give_verdict(self._trial)
        if self._trial_due and not self._trial:
            self._trial_due = False
            if self.versions.number != self.versions.served_number:
                outgoing += self._open_trial(now)
        return outgoing

    def _open_trial(self, now: float) -> m.Outgoing:
        candidate = Candidate(self.round, self.versions.number, self.versions.published)
        voters = sorted(self.holdings.keys() - self.referee.quarantined.keys())
        groups = self.electorate.groups_for(voters, self._rng())
        self._trial = Trial(
            self.job_id, self.job, candidate, groups, self.pacing.trial_rho, self.cohorts, now
        )
        outgoing: m.Outgoing = []
        for device, invitation in self._trial.invitations():
            holding = self.holdings[device]
            holding.candidate = candidate.version
            outgoing += [
                *((device, model) for model in self.versions.catch_up(holding)),
                (device, invitation),
            ]
        return outgoing

    def _give_verdict(self, trial: Trial) -> m.Outgoing:
        self._trial, candidate, promoted = None, trial.candidate, trial.passes()
        self.referee.hear_votes(trial.votes)
        if promoted:
            self.versions.promote(candidate.version, candidate.weights)
        skills = tuple(sorted(trial.skills))
        self._record(
            events.TrialClosed(
                self.job_id, candidate.round, candidate.version, promoted, trial.gain(), skills
            )
        )
        return [
            (device, order) for device, held in self.holdings.items() for order in self.versions.serve(held)
        ]

    def _mask(self) -> Mask:
        return Mask(self.versions.weights.size, self.job.compression.keep, self.round)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.job.seed, self.round, len(self._had_turn)])
