"""Finds the devices behind failed cohorts. This is noisy group testing, solved by belief propagation.

A cohort fails if any member strikes, or now and then for no one's fault. Once one member explains a failure,
the others are no longer blamed for it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from coordinator.trust.seats import Seats, Sitting
from fleet_core.arrays import Doubles, Indices

STRIKE_RATES = np.array([0.25, 0.6, 0.97])  # of faulty devices, from the intermittent to the broken
PRIOR = 0.03  # that a device is not sound
MEMORY = 0.96  # the share of its force that evidence keeps each round
NAMING = 1.0  # log odds for being named by the secure sum: little, since two liars can frame a third member
SWEEPS = 12
CERTAIN = 0.995
LEAST_FAILURES = 3


class Verdict(IntEnum):
    PASSED = 0
    PAST_BOUND = 1
    FAR = 2
    BROKEN = 3  # false shares, or a count that no honest members could give


# The chance of each verdict in a sound cohort. Honest cohorts are sometimes far from the centre.
BLAMELESS = np.array([0.01, 0.01, 0.1, 0.01])


class Results(Sitting, frozen=True):
    verdicts: list[Verdict]
    named: list[int]  # by the secure sums


@dataclass(frozen=True)
class Blame:
    chance: float
    proven: bool = False
    verdict: Verdict = Verdict.PASSED  # its commonest failure, if proven
    failures: int = 0
    seats: int = 0


def blame(history: Sequence[Results], suspicion: Mapping[int, float]) -> dict[int, Blame]:
    """By device number. `suspicion` holds chances from other evidence, which explain failures away too."""
    verdicts = np.array([verdict for tests in history for verdict in tests.verdicts], np.int64)
    if not verdicts.any():
        return {}
    seats = Seats.of(history)
    numbers: list[int] = seats.devices.tolist()
    named = Counter(number for tests in history for number in tests.named)
    prior = np.array([suspicion.get(number, 0.0) for number in numbers]).clip(PRIOR, 0.9)
    odds = np.log(prior / (1 - prior) / len(STRIKE_RATES)) + NAMING * np.array(
        [named[number] for number in numbers]
    )
    ages = history[-1].round - np.array([tests.round for tests in history])
    chances = _propagate(seats, verdicts, odds, MEMORY ** ages[seats.sitting])
    blames = {number: Blame(chance) for number, chance in zip(numbers, chances.tolist(), strict=True)}

    cohorts = [cohort for tests in history for cohort in tests.cohorts]
    sat: defaultdict[int, set[int]] = defaultdict(set)
    for place, cohort in enumerate(cohorts):
        for number in cohort:
            sat[number].add(place)
    for number in seats.devices[chances > CERTAIN].tolist():
        failed = [place for place in sat[number] if verdicts[place]]
        company = Counter(mate for place in failed for mate in cohorts[place] if mate != number)
        # Propagation is overconfident between devices that are seldom apart, so each must be ruled out.
        rivals = (mate for mate, shared in company.items() if shared >= len(failed) - 1)
        own = sum(all(blames[mate].chance < 0.5 for mate in cohorts[at] if mate != number) for at in failed)
        if own >= LEAST_FAILURES and all(
            max(sum(not verdicts[place] for place in sat[rival] - sat[number]), named[number] - named[rival])
            >= LEAST_FAILURES
            for rival in rivals
        ):
            commonest = Verdict(int(np.bincount(verdicts[failed]).argmax()))
            blames[number] = Blame(blames[number].chance, True, commonest, len(failed), len(sat[number]))
    return blames


def _propagate(seats: Seats, verdicts: Indices, odds: Doubles, force: Doubles) -> Doubles:
    """Each device's chance of not being sound. Messages are log odds against soundness, (rates, seats)."""
    rates = STRIKE_RATES[:, None]
    failed, weight = verdicts[seats.cohort] > 0, force[seats.cohort]
    messages = np.where(failed, 0.0, weight * np.log1p(-rates))
    for _ in range(SWEEPS):
        beliefs = odds + np.stack([seats.by_device(row) for row in messages])
        elsewhere = np.exp((beliefs[:, seats.device] - messages).clip(-30, 30))
        holds = np.log1p(-(rates * elsewhere).sum(axis=0) / (1 + elsewhere.sum(axis=0)))
        others_hold = (1 - BLAMELESS[verdicts])[seats.cohort] * np.exp(
            seats.by_cohort(holds)[seats.cohort] - holds
        )
        ratio = (1 - (1 - rates) * others_hold) / (1 - others_hold)
        messages = np.where(failed, (messages + weight * np.log(ratio)) / 2, messages)
    beliefs = odds + np.stack([seats.by_device(row) for row in messages])
    return np.asarray(1 - 1 / (1 + np.exp(beliefs.clip(-30, 30)).sum(axis=0)))
