"""A simulated roadside unit: the sensors that it holds, and its forecasts of the test part."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.rounds.learner import Learner
from edge_agent.tasks.task import LocalData
from edge_agent.tasks.traffic import Errors, Split, TrafficData
from edge_agent.tasks.traffic.congestion import Congestion
from edge_agent.tasks.traffic.drivers import Drivers, explain
from edge_agent.tasks.traffic.mixer import Mixer
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats, Indices
from fleet_core.artifact.folder import Artifact
from fleet_core.identity.keys import Identity
from fleet_core.job.spec import Job
from wayside.simulation.faults import backdoor, detectors
from wayside.simulation.records import JOB_ID, Assignment, Result, Site, device_name
from wayside.simulation.resident import Resident
from wayside.simulation.traffic.serving import Served, serve

SHOWN_STEPS = 288  # at the end of the test part, in the report
DETECTORS = {"miscalibrated": detectors.miscalibrated, "stuck": detectors.stuck}


@dataclass(frozen=True, kw_only=True)
class District(Site):
    series: Series
    graph: Floats | None
    congestion: Congestion

    def settle(self, assignment: Assignment, executor: Executor, engines: dict[bytes, Engine]) -> Resident:
        return TrafficResident(self, assignment, executor, engines)


@dataclass(frozen=True, kw_only=True)
class DeviceResult(Result):
    served: Served
    shared: Errors  # of the model in service, before the device personalizes it or falls back
    alone: Errors | None
    drivers: Drivers | None = None  # of the last SHOWN_STEPS forecasts


def form_districts(
    fleet: str, series: Series, graph: Floats | None, columns: list[Indices]
) -> list[District]:
    congestion = Congestion.of(series, Split.of(len(series.values)).train_end)
    return [
        District(
            identity=Identity(fleet, device_name(number, len(columns))),
            series=series.select(own),
            graph=None if graph is None else graph[own][:, own],
            congestion=congestion.select(own),
        )
        for number, own in enumerate(columns)
    ]


class TrafficResident(Resident):
    data: TrafficData

    def __init__(
        self, district: District, assignment: Assignment, executor: Executor, engines: dict[bytes, Engine]
    ) -> None:
        super().__init__(district, assignment, executor, engines)
        self._district = district
        self._mixer: Mixer | None = None
        self.data = self._prepared(district.series)

    def make_learner(self, job: Job, engine: Engine, artifact: Artifact, rng: np.random.Generator) -> Learner:
        learner = super().make_learner(job, engine, artifact, rng)
        update = learner.update

        def informed(base: Floats, round_: int) -> Floats:
            self._listen()
            return update(base, round_)

        if "areas" in artifact.manifest.settings and not self.data.isolated:
            learner.update = informed  # type: ignore[method-assign]
        return learner

    def _listen(self) -> None:
        """All steps' sums travel in one message here. Each still depends on its own step's readings alone."""
        if self._mixer is None:
            group = self.groups[JOB_ID]
            self._mixer = Mixer(group, self.simulation.seed, group.enlistment.least)
            self._mixer.follow(self.data.series, self.data.split.train_end)
            self.data.hear(self._mixer.heard)

    def tainted(self) -> LocalData | None:
        attack = self.simulation.faults.attack
        if attack == "backdoor":
            return backdoor.Poisoned(self.data)
        if attack not in DETECTORS:
            return None
        rng = np.random.default_rng([self.simulation.seed, *self.name.encode()])
        return self._prepared(DETECTORS[attack](self._district.series, rng))

    def result(self) -> DeviceResult:
        learner, served = self.final_learner(), self.served()
        alone = own_weights = None
        if served is None or "alone" in self.simulation.baselines:
            self.data.hear(None)
            own_weights = learner.train_alone(self.artifact.weights)
            alone = self._serve(learner, own_weights)
            if self._mixer and served is not None:
                self.data.hear(self._mixer.heard)
        shared = self.artifact.weights if served is None else served
        final = own_weights if served is None and own_weights is not None else learner.personalize(shared)
        forecast = alone if final is own_weights and alone is not None else self._serve(learner, final)
        score = learner.score(final)
        predict = self.predictor(learner, shared)
        origins, values = self.data.split.test, self.data.series.values
        backdoored = self.simulation.faults.attack == "backdoor"
        return DeviceResult(
            **self.account(),
            validation=score.error if score else None,
            served=forecast,
            shared=Errors.of(
                self.data.forecast(predict, origins), values, origins, self._district.congestion
            ),
            alone=None if alone is None else alone.errors,
            drivers=explain(
                self.data,
                partial(learner.engine.predict, final),
                self.artifact.manifest.settings,
                origins[-SHOWN_STEPS:],
            ),
            own_weights=own_weights,
            backdoor_success=backdoor.success_rate(self.data, predict) if backdoored else None,
        )

    def _prepared(self, series: Series) -> TrafficData:
        isolated = self.simulation.privacy.unit == "subject"
        return TrafficData(series, self._district.graph, self.artifact.manifest, isolated=isolated)

    def _serve(self, learner: Learner, weights: Floats) -> Served:
        return serve(self.data, self.predictor(learner, weights), self._district.congestion)
