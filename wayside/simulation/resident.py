"""A real device in a simulation, which also notes its learning curve and hands in its result."""

from abc import ABC, abstractmethod
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from edge_agent.lockstep.enlistment import Enlistment
from edge_agent.lockstep.group import Group
from edge_agent.lockstep.learner import StagedLearner, learner_for
from edge_agent.privacy.ledger import Ledger
from edge_agent.rounds.device import Device
from edge_agent.rounds.learner import Learner
from edge_agent.tasks.task import KEYS, LocalData, Predict
from edge_agent.training.engine import Engine
from fleet_core.arrays import Batch, Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.identity.keys import COORDINATOR
from fleet_core.job.spec import Job
from fleet_core.lockstep.settings import Lockstep
from fleet_core.protocol.endpoint import Endpoint
from wayside.simulation.records import JOB_ID, Assignment, Result, Site

CURVE_EXAMPLES = 4096  # over the whole fleet, each round
PATIENCE_S = 900.0  # in a group whose members take turns on a core, slow is not silent


class Resident(Device, ABC):
    def __init__(
        self, site: Site, assignment: Assignment, executor: Executor, engines: dict[bytes, Engine]
    ) -> None:
        self.simulation, self.artifact = assignment.simulation, assignment.artifact
        policy = self.simulation.policy
        if policy.lockstep == "without-noise" and not self.simulation.privacy.noised:
            policy = structs.replace(policy, lockstep="always")  # one person owns the hub and every device
        super().__init__(site.identity.name, lambda *_: self.data, policy, Ledger(policy), executor, engines)
        self.endpoint = Endpoint(site.identity, {COORDINATOR: assignment.coordinator_key}, self)
        self._curve: dict[int, float] = {}
        self._predicted: dict[bytes, Floats] = {}  # with the group, by the examples' keys

    data: LocalData

    @abstractmethod
    def result(self) -> Result:
        """Once it is done."""

    def new_learner(self, job: Job, engine: Engine, artifact: Artifact, rng: np.random.Generator) -> Learner:
        return learner_for(engine)(job, engine, artifact.weights, self.data, rng)

    def tainted(self) -> LocalData | None:
        """The records that a hostile device trains on, where the fault lies in its records."""
        return None

    @property
    def done(self) -> bool:
        participant = self.participants.get(JOB_ID)
        return JOB_ID in self.declined or (participant is not None and participant.finished)

    def make_learner(self, job: Job, engine: Engine, artifact: Artifact, rng: np.random.Generator) -> Learner:
        learner = self.new_learner(job, engine, artifact, rng)
        update = learner.update

        def watched(base: Floats, round_: int) -> Floats:
            self._note(learner, round_, base)
            return update(base, round_)

        learner.update = watched  # type: ignore[method-assign]
        return learner

    def make_group(self, enlistment: Enlistment) -> Group:
        group = Group(enlistment)
        if group.patience_s == Lockstep().patience_s:
            group.patience_s = PATIENCE_S
        return group

    def predictor(self, learner: Learner, weights: Floats) -> Predict:
        """A staged model predicts with its group, unless the device trained these weights alone."""
        if isinstance(learner, StagedLearner) and weights is self.served():
            return partial(self._predict_once, learner, weights)
        return partial(learner.engine.predict, weights)

    def final_learner(self) -> Learner:
        """The one that took part, with the last round noted; or a new one, if the device never joined."""
        participant = self.participants.get(JOB_ID)
        if participant is None:
            rng = np.random.default_rng(self.simulation.seed)
            engine = next(iter(self._engines.values()), None) or Engine(self.artifact)
            return self.new_learner(self.simulation.job(), engine, self.artifact, rng)
        if participant.replica and self._curve:
            self._note(participant.learner, max(self._curve) + 1, participant.replica.weights)
        return participant.learner

    def served(self) -> Floats | None:
        """The fleet's model in service, with this device's personal weights. None if none was promoted."""
        participant = self.participants.get(JOB_ID)
        served = participant.served if participant else None
        return served.weights if served and served.number else None

    def account(self) -> dict[str, Any]:
        """The fields that every result has."""
        epsilon = self.ledger.job_epsilon(JOB_ID, self.simulation.privacy)
        usage = self.groups[JOB_ID].usage if JOB_ID in self.groups else None
        own = {"name": self.name, "curve": self._curve, "epsilon": epsilon, "dropped": self.endpoint.dropped}
        return own | {
            "lockstep": usage,
            "staged_weights": self.served() if self.artifact.manifest.staging else None,
        }

    def _predict_once(self, learner: StagedLearner, weights: Floats, batch: Batch) -> Floats:
        """Scores and intervals ask for the same examples, and each pass costs the group many exchanges."""
        keys = batch[KEYS].tobytes()
        if keys not in self._predicted:
            self._predicted[keys] = learner.predict(weights, batch)
        return self._predicted[keys]

    def _note(self, learner: Learner, round_: int, shared: Floats) -> None:
        examples = max(CURVE_EXAMPLES // (self.simulation.devices or 1), 32)
        if score := learner.score(learner.with_personal(shared), examples):
            self._curve[round_] = score.error
