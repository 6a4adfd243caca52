"""One round in `accountable` mode: compares its sums, files the evidence, and says how far each is believed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from coordinator.aggregation.sums import CohortSum, Outcome
from coordinator.trust.bearings import LEAST_COHORTS, Bearings, legible, totals_of
from coordinator.trust.casebook import Casebook
from coordinator.trust.factions import still_leaning
from coordinator.trust.failures import Results, Verdict
from coordinator.trust.screen import Screen
from coordinator.trust.seating import Bench
from fleet_core.arrays import Flags

REGARDED = 0.3  # the most suspicion of a member, in a cohort that the screen takes as its standard
LEAST_BELIEF = 0.1  # that a cohort holds no hostile member; below it the sum is left out


class Inquiry:
    def __init__(self, book: Casebook, screen: Screen, bench: Bench) -> None:
        self._book, self.screen, self._bench = book, screen, bench

    def hold(self, outcomes: Sequence[Outcome], verdicts: list[Verdict | None]) -> list[float]:
        """A belief from 0 to 1 for each outcome. What comparing the sums shows is written into `verdicts`."""
        book = self._book
        trusted = np.array([not book.confined(outcome.members) for outcome in outcomes], np.bool_)
        by_mask: defaultdict[int, dict[int, CohortSum]] = defaultdict(dict)
        for place, outcome in enumerate(outcomes):
            if outcome.sum and verdicts[place] is Verdict.PASSED:
                by_mask[outcome.sum.mask.turn][place] = outcome.sum
        leaning = np.zeros(len(outcomes), np.bool_)
        for _, sums in sorted(by_mask.items()):
            places = list(sums)
            found, leaning[places] = self._compare(list(sums.values()), trusted[places])
            for place, verdict in zip(places, found, strict=True):
                verdicts[place] = verdict

        self._file(outcomes, verdicts)
        book.note_attendance(outcomes)
        for outcome, verdict, leans in zip(outcomes, verdicts, leaning, strict=True):
            book.note_probation(outcome, None if verdict is None else not (verdict or leans))
        working = list(compress(verdicts, trusted))
        if len(working) == 1 and working[0] is not None:
            self._bench.note(working[0] is Verdict.PASSED)
        book.conclude()
        return [
            self._belief(one.sum) if one.sum and good else 0.0
            for one, good in zip(outcomes, trusted, strict=True)
        ]

    def _compare(self, sums: Sequence[CohortSum], trusted: Flags) -> tuple[list[Verdict | None], Flags]:
        """For sums under one mask: their verdicts, and which hold a quarantined device that still leans."""
        book, nowhere = self._book, np.zeros(len(sums), np.bool_)
        doubts = np.array([max(book.standing(name).suspicion for name in one.survivors) for one in sums])
        regarded = trusted & (doubts < REGARDED)
        totals = totals_of(sums) if legible(sums) else None
        if totals is not None and trusted.sum() >= LEAST_COHORTS:
            cohorts = [book.numbers(one.survivors) for one in compress(sums, trusted)]
            standard = (regarded if regarded.any() else trusted)[trusted]
            book.bearings.append(Bearings.of(book.round, cohorts, totals[trusted], standard))
            # Most cohorts may be tainted, so the larger camp need not be the honest one. Membership will tell.
            if book.patience >= 1 and book.bearings[-1].divided(regarded[trusted]):
                book.patience -= 1
                return [None] * len(sums), nowhere
        far = self.screen.far(sums, trusted, regarded)
        verdicts: list[Verdict | None] = [Verdict.FAR if out else Verdict.PASSED for out in far]
        if totals is None:
            return verdicts, nowhere
        sizes = np.array([len(one.survivors) for one in sums], np.float32)
        held = np.array([len(book.confined(one.survivors)) > 1 for one in sums])
        return verdicts, still_leaning(totals, sizes, trusted & ~far, held)

    def _file(self, outcomes: Sequence[Outcome], verdicts: Sequence[Verdict | None]) -> None:
        book = self._book
        results = Results(book.round, [], [], [])
        for outcome, verdict in zip(outcomes, verdicts, strict=True):
            if verdict is not None:
                tested = outcome.sum.survivors if outcome.sum and not outcome.suspects else outcome.members
                results.cohorts.append(book.numbers(tested))
                # False shares that did no harm leave the sum usable, and still count against the cohort.
                results.verdicts.append(verdict or (Verdict.BROKEN if outcome.suspects else verdict))
                results.named.extend(book.numbers(sorted(outcome.suspects)))
        if results.cohorts:
            book.tests.append(results)

    def _belief(self, one: CohortSum) -> float:
        """The chance that no member is hostile, times the members' mean conduct."""
        standings = [self._book.standing(name) for name in one.survivors]
        clean = math.prod(0.0 if each.quarantine else 1 - each.suspicion for each in standings)
        return (
            clean * sum(each.conduct for each in standings) / len(standings) if clean >= LEAST_BELIEF else 0.0
        )
