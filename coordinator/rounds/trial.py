"""A vote on whether a candidate goes into service: summed in fixed groups, with the median over groups.

A member can shift its own group's sum by any amount, so it takes three groups to outvote one device. A fleet
too small for three groups votes by open ballot, where each device is a group of one.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from coordinator.rounds.cohorts import Cohort, Cohorts, Volunteering
from coordinator.rounds.policies import quorum_of, seatable
from coordinator.rounds.terms import TAIL, vote_terms
from coordinator.rounds.versions import Holding
from fleet_core.arrays import Floats
from fleet_core.errors import ProtocolError
from fleet_core.job.spec import LEAST_COHORT, Job
from fleet_core.privacy.release import TALLY_ONE, VOTE_SPAN
from fleet_core.protocol import messages as m

LEAST_GROUPS = 3
DOUBT = 2.0  # standard errors of the mean vote; about 1.7 of the median
Group = tuple[str, ...]


@dataclass(frozen=True)
class Candidate:
    round: int
    version: int
    weights: Floats
    regional: Mapping[str, Floats] = field(default_factory=dict)


class Electorate:
    """Groups stay as they are: sums over reshuffled groups could be solved for one device's scores."""

    def __init__(self, job: Job, holdings: Mapping[str, Holding]) -> None:
        self._job, self._holdings = job, holdings
        self.groups: list[Group] = []

    def groups_for(self, voters: Sequence[str], rng: np.random.Generator) -> list[Group]:
        present = set(voters)
        grouped = {name for group in self.groups for name in group}
        newcomers = [str(name) for name in rng.permutation(sorted(present - grouped))]
        if len(newcomers) >= LEAST_COHORT * (1 if self.groups else LEAST_GROUPS):
            privacy = self._job.privacy
            # Each group bears the full noise, so under noise there are as few as can be.
            count = 1 if privacy.noised or privacy.mode == "private" else len(newcomers) // privacy.cohort
            count = max(count, 1 if self.groups else LEAST_GROUPS)
            self.groups += [tuple(newcomers[start::count]) for start in range(count)]
        here = [seatable(filter(present.__contains__, group), self._holdings) for group in self.groups]
        whole = [tuple(group) for group in here if group]
        return whole if len(whole) >= LEAST_GROUPS else [(name,) for name in voters]


class Trial:
    def __init__(
        self,
        job_id: int,
        job: Job,
        candidate: Candidate,
        groups: list[Group],
        rho: float,
        cohorts: Cohorts,
        now: float,
    ) -> None:
        self.candidate = candidate
        self.votes: dict[Group, float] = {}
        self.skills: list[float] = []
        self.group_skills: dict[Group, float] = {}
        self._noises: list[float] = []  # standard deviation in each group's vote
        self._job_id, self._job, self._rho, self._cohorts = job_id, job, rho, cohorts
        self._group_of = {name: group for group in groups for name in group}
        self._gathering: dict[Group, dict[str, Volunteering]] = {group: {} for group in groups}
        self._awaited = set(self._group_of)
        self._groups, self._summing = len(groups), 0
        self._deadline = now + job.timing.gather_s

    def invitations(self) -> m.Outgoing:
        alone = vote_terms(self._job.privacy, 1, 1, self._rho)
        return [
            (name, m.Trial(self._job_id, self.candidate.round, alone if len(group) == 1 else None))
            for name, group in self._group_of.items()
        ]

    def receive(self, device: str, message: m.Volunteer | m.Ballot) -> None:
        group = self._group_of.get(device, ())
        if device not in self._awaited or isinstance(message, m.Ballot) != (len(group) == 1):
            raise ProtocolError("out of turn")
        self._awaited.remove(device)
        if isinstance(message, m.Volunteer):
            self._gathering[group][device] = Volunteering(message.keys, self.candidate.version)
        elif message.tallies:
            self._count(group, message.tallies, vote_terms(self._job.privacy, 1, 1, self._rho))
        else:
            self._groups -= 1  # it abstains

    def give_up_on(self, device: str) -> None:
        self._awaited.discard(device)
        self._gathering.get(self._group_of.get(device, ()), {}).pop(device, None)

    def tick(self, holdings: Mapping[str, Holding], now: float) -> m.Outgoing:
        if now >= self._deadline:
            self._awaited.clear()
        outgoing: m.Outgoing = []
        for group in [group for group in self._gathering if self._awaited.isdisjoint(group)]:
            ready = self._gathering.pop(group)
            names = seatable(filter(ready.__contains__, group), holdings)
            members = {name: ready.pop(name) for name in names}
            outgoing += [(name, m.Rest(self._job_id, self.candidate.round)) for name in ready]
            if not members:
                continue
            quorum = quorum_of(names, holdings)
            terms = vote_terms(self._job.privacy, len(members), quorum, self._rho)
            self._summing += 1
            outgoing += self._cohorts.open(members, terms, self.candidate.round, self._summed, now)
        return outgoing

    @property
    def over(self) -> bool:
        return not (self._gathering or self._summing)

    def gain(self) -> float | None:
        """The median group's relative fall in error. None unless most groups, and at least two, have voted.

        A sum that honest members could not have given counts as having voted, but has no say.
        """
        pairs = zip(self.votes.values(), self._noises, strict=True)
        possible = [vote for vote, noise in pairs if abs(vote) <= 1 + TAIL * noise]
        if len(self.votes) < self._groups // 2 + 1 or len(possible) < 2:
            return None
        return VOTE_SPAN * min(max(statistics.median(possible), -1), 1)

    def passes(self) -> bool:
        """Under noise, a candidate is held back only on more evidence than the noise itself would give."""
        gain = self.gain()
        if gain is None:
            return False
        doubt = DOUBT * VOTE_SPAN * statistics.median(self._noises) / math.sqrt(len(self._noises))
        return gain >= -self._job.promotion.tolerance - doubt

    def _summed(self, cohort: Cohort, _now: float) -> None:
        self._summing -= 1
        if opened := cohort.collector.opened:
            self._count(cohort.names(opened.survivors), opened.tallies.tolist(), cohort.terms)

    def _count(self, group: Group, tallies: Sequence[int], terms: m.Terms) -> None:
        vote, *skill = (tally / TALLY_ONE / len(group) for tally in tallies[: terms.tallies])
        self.votes[group] = vote
        self._noises.append(terms.tally_sigma / TALLY_ONE / math.sqrt(len(group)))
        self.skills += [value for value in skill if abs(value) <= 1]
        if skill and abs(skill[0]) <= 1:
            self.group_skills[group] = skill[0]
