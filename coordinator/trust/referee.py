"""Seats devices in cohorts and decides how far each cohort's sum is believed."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from coordinator.aggregation.sums import CohortSum, Outcome
from coordinator.trust.bearings import LEAST_COHORTS, Bearings, axes_of, drag_of, legible, totals_of
from coordinator.trust.casebook import Casebook
from coordinator.trust.factions import still_leaning
from coordinator.trust.failures import Results, Verdict
from coordinator.trust.partition import Partition
from coordinator.trust.screen import Screen
from coordinator.trust.seating import Bench, arrange, deal
from fleet_core.arrays import Flags
from fleet_core.errors import InputError
from fleet_core.job.spec import Job

FORMAT = 2
REGARDED = 0.1  # the most suspicion of a member, in a cohort that corrects the screen's threshold
LEAST_BELIEF = 0.1  # that a cohort holds no hostile member; below it the sum is left out


class _Saved(msgspec.Struct):
    format: int
    slack: float
    bench: Bench
    partition: Partition
    casebook: Casebook


class Referee:
    def __init__(self, job: Job) -> None:
        self._job, self._private = job, job.privacy.mode == "private"
        self._screen, self._bench = Screen(), Bench()
        self._partition, self._book = Partition(), Casebook()
        self.scores: dict[str, float] = {}  # from 0 to 1; empty in `private` mode, where nobody is named
        self.quarantined: dict[str, str] = {}  # with the reason, in words

    def seat(self, devices: Sequence[str], rng: np.random.Generator) -> list[list[str]]:
        """Cohorts of at least three, each in random order. A device that is left out rests for a round."""
        shuffled, size = [devices[index] for index in rng.permutation(len(devices))], self._job.privacy.cohort
        if self._private:
            return self._partition.arrange(shuffled, self._bench)
        if not self._job.trust.screen:
            return deal(shuffled, size)
        standings = {name: self._book.standing(name) for name in shuffled}
        return arrange(shuffled, standings, size, self._book.round, self._bench)

    def judge(self, outcomes: Sequence[Outcome]) -> list[float]:
        """A weight for each of a round's outcomes; 0 rejects it."""
        if not self._job.trust.screen:
            return [_precision(outcome.sum) for outcome in outcomes]
        verdicts = [_inspect(outcome, self._job.privacy.noised) for outcome in outcomes]
        if self._private:
            self._note_parts(outcomes, verdicts)
            beliefs = [1.0] * len(outcomes)
        else:
            beliefs = self._investigate(outcomes, verdicts)
        return [
            belief * _precision(outcome.sum) if verdict is Verdict.PASSED else 0.0
            for outcome, verdict, belief in zip(outcomes, verdicts, beliefs, strict=True)
        ]

    def hear_votes(self, votes: Mapping[tuple[str, ...], float]) -> None:
        """Takes each voting group's mean vote on a candidate: from -1 to 1 if honest and free of noise."""
        if votes and self._job.trust.screen and not (self._private or self._job.privacy.noised):
            self._book.note_votes(votes)
            self._publish()

    def state(self) -> bytes:
        """All that it remembers, for the coordinator's checkpoint."""
        return msgspec.msgpack.encode(
            _Saved(FORMAT, self._screen.slack, self._bench, self._partition, self._book)
        )

    def restore(self, data: bytes) -> None:
        try:
            saved = msgspec.msgpack.decode(data, type=_Saved)
        except msgspec.DecodeError:
            saved = None
        if saved is None or saved.format != FORMAT:
            raise InputError(
                "the stored trust records are damaged, or from another version of Wayside. "
                "Restore the coordinator's folder from a backup, or submit the job again"
            )
        self._screen = Screen(saved.slack)
        self._bench, self._partition, self._book = saved.bench, saved.partition, saved.casebook
        self._publish()

    def _publish(self) -> None:
        standings = self._book.standings.items()
        self.scores = {name: round(one.score, 3) for name, one in standings}
        self.quarantined = {name: one.quarantine.reason for name, one in standings if one.quarantine}

    def _note_parts(self, outcomes: Sequence[Outcome], verdicts: list[Verdict | None]) -> None:
        least = self._job.privacy.cohort
        for outcome, verdict in zip(outcomes, verdicts, strict=True):
            if verdict is not None:
                self._partition.note(outcome.members, verdict is Verdict.PASSED, least)
                if len(self._partition.parts) == 1 and len(outcome.members) < 2 * least:
                    self._bench.note(verdict is Verdict.PASSED)
        self._partition.merge()

    def _investigate(self, outcomes: Sequence[Outcome], verdicts: list[Verdict | None]) -> list[float]:
        """Adds the round to the evidence, and the screen's findings to `verdicts`. Gives each sum's belief."""
        book = self._book
        trusted = [not book.confined(outcome.members) for outcome in outcomes]
        by_mask: defaultdict[int, dict[int, CohortSum]] = defaultdict(dict)
        for place, outcome in enumerate(outcomes):
            if outcome.sum and verdicts[place] is Verdict.PASSED:
                by_mask[outcome.sum.mask.turn][place] = outcome.sum
        leaning: set[int] = set()
        for _, sums in sorted(by_mask.items()):
            places = np.array(list(sums))
            far, leans = self._compare(list(sums.values()), np.array(trusted)[places])
            leaning.update(places[leans].tolist())
            for place in places[far]:
                verdicts[place] = Verdict.FAR

        self._note_tests(outcomes, verdicts)
        book.note_attendance(outcomes)
        for place, outcome in enumerate(outcomes):
            book.note_probation(outcome, failed=bool(verdicts[place]) or place in leaning)
        working = [verdict for verdict, good in zip(verdicts, trusted, strict=True) if good]
        if len(working) == 1 and working[0] is not None:
            self._bench.note(working[0] is Verdict.PASSED)
        book.conclude()
        self._publish()
        return [
            self._belief(one.sum) if one.sum and good else 0.0
            for one, good in zip(outcomes, trusted, strict=True)
        ]

    def _compare(self, sums: Sequence[CohortSum], trusted: Flags) -> tuple[Flags, Flags]:
        """Among sums under one mask: which are far out, and which hold a quarantined device that still leans."""
        book = self._book
        doubts = np.array([max(book.standing(name).suspicion for name in one.survivors) for one in sums])
        far = self._screen.far(sums, trusted, trusted & (doubts < REGARDED))
        if not legible(sums):
            return far, np.zeros_like(far)
        totals, sizes = totals_of(sums), np.array([len(one.survivors) for one in sums], np.float32)
        if len(sums) >= LEAST_COHORTS:
            drag, axes = drag_of(totals, trusted & ~far), axes_of(totals, sizes)
            cohorts = [book.numbers(one.survivors) for one in sums]
            book.bearings.append(
                Bearings(book.round, cohorts, *(a.astype("<f4").tobytes() for a in (drag, axes)))
            )
        held = np.array([len(book.confined(one.survivors)) > 1 for one in sums])
        return far, still_leaning(totals, sizes, trusted & ~far, held)

    def _note_tests(self, outcomes: Sequence[Outcome], verdicts: Sequence[Verdict | None]) -> None:
        book = self._book
        tests = Results(book.round, [], [], [])
        for outcome, verdict in zip(outcomes, verdicts, strict=True):
            if verdict is not None:
                in_sum = outcome.sum.survivors if outcome.sum and not outcome.suspects else outcome.members
                tests.cohorts.append(book.numbers(in_sum))
                # False shares that did no harm leave the sum usable, and still count against the cohort.
                tests.verdicts.append(verdict or (Verdict.BROKEN if outcome.suspects else verdict))
                tests.named.extend(book.numbers(sorted(outcome.suspects)))
        if tests.cohorts:
            book.tests.append(tests)

    def _belief(self, one: CohortSum) -> float:
        """The chance that no member is hostile, times the members' mean uptime and candour."""
        standings = [self._book.standing(name) for name in one.survivors]
        clean = math.prod(0.0 if each.quarantine else 1 - each.suspicion for each in standings)
        return (
            clean * sum(each.conduct for each in standings) / len(standings) if clean >= LEAST_BELIEF else 0.0
        )


def _inspect(outcome: Outcome, noised: bool) -> Verdict | None:
    """What a cohort shows by itself. None if it was only short of members, which proves nothing."""
    one = outcome.sum
    if one is None:
        return Verdict.BROKEN if outcome.suspects or (outcome.members and not outcome.silent) else None
    if not np.linalg.norm(one.mean) <= one.bound:
        return Verdict.PAST_BOUND
    possible = noised or one.clipped_share is None or 0 <= one.clipped_share <= 1
    return Verdict.PASSED if possible else Verdict.BROKEN


def _precision(one: CohortSum | None) -> float:
    """The inverse of a mean's variance, so that each device counts the same; less for stale updates."""
    return 1 / (1 / len(one.survivors) + one.noise**2) / math.sqrt(1 + one.staleness) if one else 0.0
