"""A device's state machine: weighs each offered job against the owner's policy, then takes part in it."""

import hashlib
import zlib
from collections.abc import Callable
from concurrent.futures import Executor, Future

import numpy as np

from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.learner import Learner
from edge_agent.rounds.participant import Participant, Replies
from edge_agent.tasks.task import LocalData
from edge_agent.training.engine import Engine
from fleet_core.artifact.bundle import unpack_artifact
from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError, ProtocolError
from fleet_core.identity.keys import COORDINATOR
from fleet_core.job.spec import Job
from fleet_core.protocol import messages as m

Prepare = Callable[[Job, Manifest], LocalData]
"""Gives the device's records for a job, or raises InputError with the reason that it cannot."""


class Device:
    def __init__(
        self,
        name: str,
        prepare: Prepare,
        policy: Policy,
        ledger: Ledger,
        executor: Executor,
        engines: dict[bytes, Engine] | None = None,
    ) -> None:
        """Devices in one process may share `engines`, which are kept by their artifacts' digests."""
        self.name, self.ledger = name, ledger
        self.participants: dict[int, Participant] = {}
        self.declined: dict[int, str] = {}  # jobs, with the reason
        self._prepare, self._policy, self._executor = prepare, policy, executor
        self._engines = {} if engines is None else engines
        self._offers: dict[int, m.Offer] = {}
        self._loading: dict[int, Future[Participant]] = {}

    def connected(self, peer: str, now: float) -> m.Outgoing:
        return self.lost(peer, now)

    def lost(self, peer: str, now: float) -> m.Outgoing:
        self._loading.clear()
        for participant in self.participants.values():
            participant.reset()
        return []

    def receive(self, peer: str, message: m.ToDevice, now: float) -> m.Outgoing:
        if isinstance(message, m.Offer):
            return self._addressed(self._consider(message))
        if isinstance(message, m.Bundle):
            offer = self._offers.get(message.job_id)
            if offer is None or hashlib.sha256(message.artifact).digest() != offer.artifact_sha256:
                raise ProtocolError("not the offered artifact")
            self._loading[message.job_id] = self._executor.submit(self._load, offer, message.artifact)
            return []
        if message.job_id not in self.participants:
            raise ProtocolError("out of turn")
        return self._addressed(self.participants[message.job_id].receive(message, now))

    def tick(self, now: float) -> m.Outgoing:
        replies: Replies = []
        for job_id in [job_id for job_id, future in self._loading.items() if future.done()]:
            try:
                self.participants[job_id] = self._loading.pop(job_id).result()
                replies.append(self.participants[job_id].accept())
            except (InputError, ProtocolError) as error:
                replies.append(m.Decline(job_id, str(error)[: m.MAX_REASON]))
        for participant in self.participants.values():
            replies += participant.tick(now)
        return self._addressed(replies)

    def _consider(self, offer: m.Offer) -> Replies:
        if objection := self._policy.objection(offer.job):
            return [m.Decline(offer.job_id, objection)]
        if self._offers.get(offer.job_id) != offer:
            self._offers[offer.job_id] = offer
            self.participants.pop(offer.job_id, None)
        participant = self.participants.get(offer.job_id)
        if participant is None:
            return [m.Accept(offer.job_id, False, None, None, self._policy.least_cohort)]
        return [participant.accept()]

    def _load(self, offer: m.Offer, bundle: bytes) -> Participant:
        limit = self._policy.memory_mib << 20
        artifact = unpack_artifact(bundle, limit)
        if artifact.manifest.memory_bytes.at(offer.job.training.batch_size) > limit:
            raise InputError(f"a batch needs over the device's {limit >> 20} MiB; lower training.batch_size")
        seeds = np.random.default_rng([offer.job.seed, zlib.crc32(self.name.encode())])
        if offer.artifact_sha256 not in self._engines:
            self._engines[offer.artifact_sha256] = Engine(artifact)
        learner = self.make_learner(offer.job, self._engines[offer.artifact_sha256], artifact, seeds)
        return Participant(
            offer.job_id, learner, self._policy, self.ledger, self._executor, int(seeds.integers(2**48))
        )

    def make_learner(self, job: Job, engine: Engine, artifact: Artifact, rng: np.random.Generator) -> Learner:
        return Learner(job, engine, artifact.weights, self._prepare(job, artifact.manifest), rng)

    def _addressed(self, replies: Replies) -> m.Outgoing:
        for reply in replies:
            if isinstance(reply, m.Decline):
                self.declined[reply.job_id] = reply.reason
            elif isinstance(reply, m.Accept):
                self.declined.pop(reply.job_id, None)
        return [(COORDINATOR, reply) for reply in replies]
