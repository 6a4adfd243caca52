"""A job's trials, one after another: when to hold one, who votes together, and what follows the verdict."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from coordinator.rounds import events
from coordinator.rounds.cohorts import Cohorts
from coordinator.rounds.pacing import NOISED_TRIALS, Pacing
from coordinator.rounds.trial import LEAST_GROUPS, Candidate, Electorate, Group, Trial
from coordinator.rounds.versions import Holding, Versions
from coordinator.trust.referee import Referee
from fleet_core.job.spec import LEAST_COHORT, Job
from fleet_core.protocol import messages as m


class Promotions:
    def __init__(
        self,
        job_id: int,
        job: Job,
        versions: Versions,
        pacing: Pacing,
        referee: Referee,
        cohorts: Cohorts,
        holdings: Mapping[str, Holding],
        record: events.Record,
    ) -> None:
        self.electorate = Electorate(job, holdings)
        self.districts: Mapping[str, str] = {}  # by device
        self.trial: Trial | None = None
        self.due = False
        self.held = 0  # trials opened, with or without a verdict: devices may have paid for each
        self._job_id, self._job, self._record = job_id, job, record
        self._versions, self._pacing, self._referee = versions, pacing, referee
        self._cohorts, self._holdings = cohorts, holdings

    def conclude(self, now: float) -> m.Outgoing:
        if self.trial is None:
            return []
        outgoing = self.trial.tick(self._holdings, now)
        return outgoing + self._give_verdict(self.trial) if self.trial.over else outgoing

    def open(self, round_: int, rng: np.random.Generator, now: float) -> m.Outgoing:
        self.due = False
        versions = self._versions
        if versions.number == versions.served_number or not self.affords(1):
            return []
        self.held += 1
        regional = {region: branch.published for region, branch in versions.branches.items()}
        candidate = Candidate(round_, versions.number, versions.published, regional)
        voters = sorted(self._holdings.keys() - self._referee.quarantined.keys())
        self.electorate.groups += self._district_groups(voters)
        groups = self.electorate.groups_for(voters, rng)
        self.trial = Trial(
            self._job_id, self._job, candidate, groups, self._pacing.trial_rho, self._cohorts, now
        )
        outgoing: m.Outgoing = []
        for device, invitation in self.trial.invitations():
            holding = self._holdings[device]
            holding.candidate = candidate.version
            outgoing += [*((device, model) for model in versions.catch_up(holding)), (device, invitation)]
        return outgoing

    def affords(self, trials: int) -> bool:
        return not self._job.privacy.noised or self.held + trials <= NOISED_TRIALS

    def orders(self) -> m.Outgoing:
        """Brings every device to the version in service."""
        return [
            (name, order) for name, held in self._holdings.items() for order in self._versions.serve(held)
        ]

    def _district_groups(self, voters: Sequence[str]) -> list[Group]:
        """Newcomers vote with their own district where it has enough, so that districts can be compared.

        Not where that would thin the groups that hide people, or leave too few groups for a secret vote.
        """
        privacy = self._job.privacy
        if privacy.noised or privacy.mode == "private":
            return []
        newcomers = set(voters).difference(*self.electorate.groups)
        neighbours = defaultdict(list)
        for name in sorted(newcomers & self.districts.keys()):
            neighbours[self.districts[name]].append(name)
        groups: list[Group] = []
        for names in neighbours.values():
            if len(names) >= LEAST_COHORT:
                count = max(len(names) // privacy.cohort, 1)
                groups += [tuple(names[start::count]) for start in range(count)]
        mixed = len(newcomers) - sum(map(len, groups)) >= LEAST_COHORT
        return groups if len(self.electorate.groups) + len(groups) + mixed >= LEAST_GROUPS else []

    def _give_verdict(self, trial: Trial) -> m.Outgoing:
        self.trial, candidate = None, trial.candidate
        promoted = trial.passes() and candidate.version >= self._versions.oldest_valid
        self._referee.hear_votes(trial.votes)
        if promoted:
            self._versions.promote(candidate.version, candidate.weights, candidate.regional)
        skills = tuple(sorted(trial.skills))
        groups = tuple(
            events.GroupSkill(self._district_of(group), len(group), skill)
            for group, skill in trial.group_skills.items()
        )
        self._record(
            events.TrialClosed(
                self._job_id, candidate.round, candidate.version, promoted, trial.gain(), skills, groups
            )
        )
        return self.orders()

    def _district_of(self, group: Group) -> str | None:
        districts = {self.districts.get(name) for name in group}
        return districts.pop() if len(districts) == 1 else None
