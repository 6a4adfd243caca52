"""How a result varies over people, districts and seeds, and whether its lead over each baseline could be chance."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np
from scipy import stats

from fleet_core.arrays import Doubles
from wayside.simulation.people.outcome import Outcome, pooled
from wayside.simulation.people.resident import SERVED, SHARED

PERCENTILES = (10, 25, 50, 75, 90)


class Paired(msgspec.Struct, frozen=True):
    """A paired t-test of what is served, less a baseline. With one pair there is only the difference."""

    pairs: int
    difference: float
    interval: tuple[float, float] | None  # 95%
    p: float | None


class Spread(msgspec.Struct, frozen=True):
    metric: str
    percentiles: dict[str, dict[int, float]]  # over people, for what is served and each baseline
    districts: dict[str, dict[str, float]]  # the same, and the number of `people`
    seeds: list[float]
    over_people: dict[str, Paired]  # by baseline
    over_seeds: dict[str, Paired]


def spread_of(outcomes: Sequence[Outcome], metric: str) -> Spread:
    first = outcomes[0]
    means = {variant: own for variant in first.totals if (own := by_person(first, variant, metric))}
    served, rivals = means.get(SERVED, {}), [variant for variant in means if variant not in (SERVED, SHARED)]
    members = defaultdict(list)
    for person in served:
        if person in first.dataset.districts:
            members[first.dataset.districts[person]].append(person)
    seeds = [one.metrics[SERVED].get(metric, np.nan) for one in outcomes]
    return Spread(
        metric,
        {
            variant: dict(
                zip(PERCENTILES, np.percentile(list(own.values()), PERCENTILES).tolist(), strict=True)
            )
            for variant, own in means.items()
        },
        {district: _district(first, people, metric) for district, people in sorted(members.items())},
        seeds,
        {
            rival: paired(
                np.array([served[name] - own for name, own in means[rival].items() if name in served])
            )
            for rival in rivals
        },
        {
            rival: paired(np.subtract(seeds, [one.metrics[rival][metric] for one in outcomes]))
            for rival in rivals
        },
    )


def by_person(outcome: Outcome, variant: str, metric: str) -> dict[str, float]:
    means = {name: pooled([totals]) for name, totals in outcome.totals.get(variant, {}).items()}
    return {name: own[metric] for name, own in means.items() if metric in own}


def paired(differences: Doubles) -> Paired:
    mean = float(differences.mean())
    if len(differences) < 2 or not np.ptp(differences) > 1e-12:
        return Paired(len(differences), mean, None, None)
    test = stats.ttest_1samp(differences, 0.0)
    low, high = test.confidence_interval()
    return Paired(len(differences), mean, (float(low), float(high)), float(test.pvalue))


def _district(outcome: Outcome, people: list[str], metric: str) -> dict[str, float]:
    means = {
        variant: pooled(totals[name] for name in people if name in totals)
        for variant, totals in outcome.totals.items()
    }
    return {"people": len(people)} | {variant: own[metric] for variant, own in means.items() if metric in own}
