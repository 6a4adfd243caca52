"""A real device in a simulation, which also notes its learning curve and forecasts the test part."""

from concurrent.futures import Executor
from functools import partial

import numpy as np

from edge_agent.privacy.ledger import Ledger
from edge_agent.rounds.device import Device
from edge_agent.rounds.learner import Learner
from edge_agent.tasks.traffic import Errors, TrafficData
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.identity.keys import COORDINATOR
from fleet_core.job.spec import Job
from fleet_core.protocol.endpoint import Endpoint
from wayside.simulation.records import JOB_ID, Assignment, DeviceResult, District

CURVE_EXAMPLES = 4096  # over the whole fleet, each round


class WatchedLearner(Learner):
    curve: dict[int, float]
    curve_examples: int

    def update(self, base: Floats, round_: int) -> Floats:
        self.note(round_, self.with_personal(base))
        return super().update(base, round_)

    def note(self, round_: int, weights: Floats) -> None:
        if score := self.data.score(partial(self.engine.predict, weights), self.curve_examples):
            self.curve[round_] = score.error


class Resident(Device):
    def __init__(
        self, district: District, assignment: Assignment, executor: Executor, engines: dict[bytes, Engine]
    ) -> None:
        self.simulation, self._artifact = assignment.simulation, assignment.artifact
        isolated = self.simulation.privacy.unit == "subject"
        self.data = TrafficData(district.series, district.graph, self._artifact.manifest, isolated=isolated)
        policy = self.simulation.policy
        super().__init__(
            district.identity.name, lambda *_: self.data, policy, Ledger(policy), executor, engines
        )
        self.endpoint = Endpoint(district.identity, {COORDINATOR: assignment.coordinator_key}, self)
        self._curve: dict[int, float] = {}

    @property
    def done(self) -> bool:
        participant = self.participants.get(JOB_ID)
        return JOB_ID in self.declined or (participant is not None and participant.finished)

    def make_learner(self, job: Job, engine: Engine, artifact: Artifact, rng: np.random.Generator) -> Learner:
        learner = WatchedLearner(job, engine, artifact.weights, self.data, rng)
        learner.curve = self._curve
        learner.curve_examples = max(CURVE_EXAMPLES // (self.simulation.devices or 1), 32)
        return learner

    def result(self) -> DeviceResult:
        participant = self.participants.get(JOB_ID)
        served = participant.served if participant else None
        learner = participant.learner if participant else self._loner()
        if participant and participant.replica and isinstance(learner, WatchedLearner) and self._curve:
            learner.note(max(self._curve) + 1, learner.with_personal(participant.replica.weights))
        federated = served is not None and served.number > 0
        alone = own_weights = None
        if not federated or "alone" in self.simulation.baselines:
            own_weights = learner.train_alone(self._artifact.weights)
            alone = self._serve(learner, own_weights)
        shared = served.weights if served else self._artifact.weights
        forecast = self._serve(learner, learner.personalize(shared)) if federated or alone is None else alone
        origins, values = self.data.split.test, self.data.series.values
        return DeviceResult(
            name=self.name,
            forecast=forecast,
            shared=Errors.of(
                self.data.forecast(partial(learner.engine.predict, shared), origins), values, origins
            ),
            alone=None if alone is None else Errors.of(alone, values, origins),
            curve=self._curve,
            epsilon=self.ledger.job_epsilon(JOB_ID, self.simulation.privacy),
            dropped=self.endpoint.dropped,
            own_weights=own_weights,
        )

    def _loner(self) -> Learner:
        rng = np.random.default_rng(self.simulation.seed)
        return Learner(self.simulation.job(), Engine(self._artifact), self._artifact.weights, self.data, rng)

    def _serve(self, learner: Learner, weights: Floats) -> Floats:
        predict = partial(learner.engine.predict, weights)
        return self.data.forecast(predict, self.data.split.test, self.data.calibrate(predict))
