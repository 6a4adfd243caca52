"""Seats devices in cohorts and decides how far each cohort's sum is believed."""

import math
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from coordinator.aggregation.sums import CohortSum, Outcome
from coordinator.trust.casebook import Casebook
from coordinator.trust.failures import Verdict
from coordinator.trust.inquiry import Inquiry
from coordinator.trust.partition import Partition
from coordinator.trust.screen import Screen
from coordinator.trust.seating import Bench, arrange, deal_by_region
from fleet_core.errors import InputError
from fleet_core.job.spec import Job

FORMAT = 2


class _Saved(msgspec.Struct):
    format: int
    slack: float
    bench: Bench
    partition: Partition
    casebook: Casebook


class Referee:
    def __init__(self, job: Job) -> None:
        self._job, self._private = job, job.privacy.mode == "private"
        self._bench, self._partition, self._book = Bench(), Partition(), Casebook()
        self._inquiry = Inquiry(self._book, Screen(), self._bench)
        self.scores: dict[str, float] = {}  # from 0 to 1; empty in `private` mode, where nobody is named
        self.quarantined: dict[str, str] = {}  # with the reason, in words

    def seat(
        self, devices: Sequence[str], rng: np.random.Generator, regions: Mapping[str, str | None] = {}
    ) -> list[list[str]]:
        """Cohorts of at least three, each in random order. A device that is left out rests for a round."""
        shuffled, size = [devices[index] for index in rng.permutation(len(devices))], self._job.privacy.cohort
        if self._private:
            return self._partition.arrange(shuffled, self._bench)
        if not self._job.trust.screen:
            return deal_by_region(shuffled, size, regions)
        standings = {name: self._book.standing(name) for name in shuffled}
        return arrange(shuffled, standings, size, self._book.round, self._bench, regions)

    def judge(self, outcomes: Sequence[Outcome]) -> list[float]:
        """A weight for each of a round's outcomes; 0 rejects it."""
        if not self._job.trust.screen:
            return [_precision(outcome.sum) for outcome in outcomes]
        verdicts = [_inspect(outcome, self._job.privacy.noised) for outcome in outcomes]
        if self._private:
            self._note_parts(outcomes, verdicts)
            beliefs = [1.0] * len(outcomes)
        else:
            beliefs = self._inquiry.hold(outcomes, verdicts)
            self._publish()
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
            _Saved(FORMAT, self._inquiry.screen.slack, self._bench, self._partition, self._book)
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
        self._bench, self._partition, self._book = saved.bench, saved.partition, saved.casebook
        self._inquiry = Inquiry(self._book, Screen(saved.slack), self._bench)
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
