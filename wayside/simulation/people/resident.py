"""A simulated device that holds one person's records, or several people's, and scores each on their test part."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.rounds.crowd import learner_for, members_of
from edge_agent.rounds.learner import Learner
from edge_agent.tasks.definition import Context
from edge_agent.tasks.examples import Examples, Measures
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.job.spec import Job
from wayside.simulation.records import Assignment, Result, Site
from wayside.simulation.resident import Resident

SERVED, SHARED, ALONE, CENTRAL = "test", "shared_model", "each_device_alone", "all_data_in_one_place"

Totals = dict[str, tuple[float, int]]
"""Each metric's sum over a person's test examples, and their number."""


@dataclass(frozen=True)
class PersonResult:
    name: str
    device: str
    totals: dict[str, Totals]  # of what is served, of the shared model, and of each baseline
    validation_error: float | None  # of what is served
    predictions: Mapping[str, NDArray[Any]]
    disclosed: Any


@dataclass(frozen=True, kw_only=True)
class HouseholdResult(Result):
    people: list[PersonResult]


@dataclass(frozen=True, kw_only=True)
class Household(Site):
    people: Mapping[str, Any]  # each one's records
    public: Any
    predicting: bool

    def settle(self, assignment: Assignment, executor: Executor, engines: dict[bytes, Engine]) -> Resident:
        return PeopleResident(self, assignment, executor, engines)


class PeopleResident(Resident):
    def __init__(
        self, household: Household, assignment: Assignment, executor: Executor, engines: dict[bytes, Engine]
    ) -> None:
        super().__init__(household, assignment, executor, engines)
        simulation, self._predicting = self.simulation, household.predicting
        context = Context(
            simulation.job(), self.artifact.manifest, simulation.task_data, household.public, True
        )
        prepare = simulation.definition.prepare
        self._people = {name: prepare(records, context) for name, records in household.people.items()}

    def new_learner(self, job: Job, engine: Engine, artifact: Artifact, rng: np.random.Generator) -> Learner:
        return learner_for(
            job, engine, artifact.weights, self._people, self.simulation.definition.learner, rng
        )

    def result(self) -> HouseholdResult:
        members, served = members_of(self.final_learner(), self._people), self.served()
        people = [self._person(name, learner, served) for name, learner in members.items()]
        errors = [one.validation_error for one in people if one.validation_error is not None]
        validation = float(np.mean(errors)) if errors else None
        return HouseholdResult(**self.account(), validation=validation, people=people)

    def _person(self, name: str, learner: Learner, served: Floats | None) -> PersonResult:
        data, start = self._people[name], self.artifact.weights
        shared = learner.with_personal((start if served is None else served)[: learner.shared])
        variants = {SERVED: learner.train_alone(start) if served is None else learner.personalize(shared)}
        variants[SHARED] = shared
        if "alone" in self.simulation.baselines:
            variants[ALONE] = variants[SERVED] if served is None else learner.train_alone(start)
        totals = {key: tested(data, learner.engine, weights) for key, weights in variants.items()}
        simple = {key: _totals(measures) for key, measures in data.test_baselines().items()}
        predict, score = partial(learner.engine.predict, variants[SERVED]), learner.score(variants[SERVED])
        columns = data.predictions(predict) if self._predicting else {}
        return PersonResult(
            name,
            self.name,
            simple | totals,
            score.error if score else None,
            {column: np.asarray(values) for column, values in columns.items()},
            data.disclose(predict, variants[SERVED]),
        )


def tested(data: Examples, engine: Engine, weights: Floats) -> Totals:
    return _totals(data.test(partial(engine.predict, weights)))


def _totals(measures: Measures) -> Totals:
    return {name: (float(np.sum(each, dtype=np.float64)), np.size(each)) for name, each in measures.items()}
