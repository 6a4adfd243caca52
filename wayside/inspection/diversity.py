"""How much people's visits differ: the entropies and sparsity of Belal et al.'s survey, section 4.1.4."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fleet_core.arrays import Doubles, Indices


@dataclass(frozen=True)
class Spread:
    mean: float
    least: float
    lower_quartile: float
    median: float
    upper_quartile: float
    most: float

    @classmethod
    def of(cls, values: Doubles) -> "Spread":
        return cls(float(values.mean()), *np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist())


@dataclass(frozen=True)
class Diversity:
    places: int  # that anyone visited
    visits: int
    visits_per_person: Spread
    horizontal_entropy: Spread  # in bits, over people: of each one's shares of visits by place
    vertical_entropy: Spread  # over places: of each one's shares of visits by person
    vertical_entropy_unnormalized: Spread  # the same sum, of the place's shares in each person's visits
    sparsity: float  # the share of pairs of a person and a place without a visit
    people_per_place: float
    places_per_person: float


def diversity_of(places: Sequence[Indices], counts: Sequence[Indices]) -> Diversity:
    """For each person: places under any numbers, and how many visits each entry stands for."""
    visited, place = np.unique(np.concatenate(places), return_inverse=True)
    person = np.repeat(np.arange(len(places)), [len(own) for own in places])
    pairs, pair = np.unique(person * len(visited) + place, return_inverse=True)
    visits = np.bincount(pair, np.concatenate(counts))
    person, place = np.divmod(pairs, len(visited))
    by_person, by_place = np.bincount(person, visits), np.bincount(place, visits)

    def entropy(group: Indices, shares: Doubles) -> Spread:
        return Spread.of(np.bincount(group, shares * np.log2(1 / shares)).astype(np.float64))

    return Diversity(
        places=len(visited),
        visits=int(visits.sum()),
        visits_per_person=Spread.of(by_person.astype(np.float64)),
        horizontal_entropy=entropy(person, visits / by_person[person]),
        vertical_entropy=entropy(place, visits / by_place[place]),
        vertical_entropy_unnormalized=entropy(place, visits / by_person[person]),
        sparsity=1 - len(pairs) / (len(places) * len(visited)),
        people_per_place=len(pairs) / len(visited),
        places_per_person=len(pairs) / len(places),
    )
