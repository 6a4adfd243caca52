"""Everything that one run on people's records produced, as a report and a task's own findings read it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from edge_agent.tasks.definition import Dataset
from fleet_core.artifact.folder import Artifact
from wayside.simulation.federation import Federation
from wayside.simulation.people.central import Central
from wayside.simulation.people.resident import HouseholdResult, PersonResult, Totals
from wayside.simulation.settings import Simulation


@dataclass(frozen=True)
class Outcome:
    simulation: Simulation
    dataset: Dataset[Any]
    artifact: Artifact  # with the fleet's weights
    federation: Federation[HouseholdResult]
    central: Central | None

    @cached_property
    def people(self) -> list[PersonResult]:
        return [person for result in self.federation.results for person in result.people]

    @cached_property
    def totals(self) -> dict[str, dict[str, Totals]]:
        """For what is served, the shared model and each baseline: every person's totals, by name."""
        table: dict[str, dict[str, Totals]] = defaultdict(dict)
        for person in self.people:
            central = self.central.totals[person.name] if self.central else {}
            for variant, totals in (person.totals | central).items():
                if any(count for _, count in totals.values()):
                    table[variant][person.name] = totals
        return dict(table)

    @cached_property
    def metrics(self) -> dict[str, dict[str, float]]:
        return {variant: pooled(people.values()) for variant, people in self.totals.items()}


def pooled(people: Iterable[Totals]) -> dict[str, float]:
    """Each metric's mean over all of their examples."""
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for totals in people:
        for name, (total, count) in totals.items():
            sums[name][0] += total
            sums[name][1] += count
    return {name: total / count for name, (total, count) in sums.items() if count}
