"""A device's state machine: weighs each offered job against the owner's policy, then takes part in it."""

import hashlib
import zlib
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace

import numpy as np

from edge_agent.lockstep.enlistment import Enlistment, staged_objection
from edge_agent.lockstep.fibers import Fibers
from edge_agent.lockstep.group import Group, UsesGroup
from edge_agent.lockstep.learner import learner_for
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.learner import Learner
from edge_agent.rounds.participant import Participant, Replies, Version
from edge_agent.tasks.task import LocalData
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.artifact.bundle import unpack_artifact
from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError, ProtocolError
from fleet_core.identity.keys import COORDINATOR
from fleet_core.job.spec import Job
from fleet_core.lockstep.messages import GroupMessage
from fleet_core.protocol import messages as m

Prepare = Callable[[Job, Manifest], LocalData]
"""Gives the device's records for a job, or raises InputError with the reason that it cannot."""

RETRY_S = 5.0  # for a job that waits on records, or on room for the ledger


class NotYet(InputError):
    """There are too few records so far. The device says so, and joins the job when there are enough."""


@dataclass
class Joining:
    """A job whose artifact the device holds, on the way to a participant."""

    offer: m.Offer
    bundle: bytes
    served: Version | None = None  # from before a restart, as are the personal weights
    personal: Floats | None = None
    artifact: Artifact | None = None
    attempt: Future[Participant] | None = None
    retry_at: float = 0.0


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
        self.groups: dict[int, Group] = {}  # of the jobs whose models exchange sums
        self._fibers: dict[int, Fibers] = {}
        self._prepare, self._policy, self._executor = prepare, policy, executor
        self._engines = {} if engines is None else engines
        self._offers: dict[int, m.Offer] = {}
        self._joining: dict[int, Joining] = {}
        self._offered: set[int] = set()  # in this conversation
        self._unpaid: dict[
            int, float
        ] = {}  # jobs left because the ledger could not be written; when to look again

    def connected(self, peer: str, now: float) -> m.Outgoing:
        return self.lost(peer, now)

    def lost(self, peer: str, now: float) -> m.Outgoing:
        self._offered.clear()
        self._unpaid.clear()
        for participant in self.participants.values():
            participant.reset()
        for group in list(self.groups.values()):
            group.enlistment.leave(now)
        return []

    def receive(self, peer: str, message: m.ToDevice, now: float) -> m.Outgoing:
        if isinstance(message, GroupMessage):
            if message.job_id not in self.groups:
                raise ProtocolError("out of turn")
            return self._addressed([*self.groups[message.job_id].enlistment.receive(message, now)])
        if isinstance(message, m.Offer):
            return self._addressed(self._consider(message))
        if isinstance(message, m.Bundle):
            offer = self._offers.get(message.job_id)
            if offer is None or hashlib.sha256(message.artifact).digest() != offer.artifact_sha256:
                raise ProtocolError("not the offered artifact")
            if message.job_id not in self.participants:
                self.join(Joining(offer, message.artifact))
            return []
        if message.job_id not in self.participants:
            if message.job_id in self._joining:  # such as an alert, which finds it waiting
                return []
            raise ProtocolError("out of turn")
        return self._addressed(self.participants[message.job_id].receive(message, now))

    def tick(self, now: float) -> m.Outgoing:
        replies: Replies = []
        for job_id, joining in list(self._joining.items()):
            answers = self._advance(joining, now)
            replies += answers if job_id in self._offered else []
        for job_id in [job_id for job_id, retry_at in self._unpaid.items() if now >= retry_at]:
            self._unpaid[job_id] = now + RETRY_S
            if self.ledger.recover():
                del self._unpaid[job_id]
                replies.append(self.participants[job_id].accept())
        for participant in self.participants.values():
            replies += participant.tick(now)
        for job_id, group in list(self.groups.items()):
            if group.enlistment.idle and job_id in self._offered and job_id in self.participants:
                replies += group.enlistment.enlist(now)
            replies += group.enlistment.tick(now)
        return self._addressed(replies)

    def executor_for(self, job_id: int) -> Executor:
        """Where a job's work runs, so that it may wait for its group."""
        return self._fibers.get(job_id, self._executor)

    def join(self, joining: Joining) -> None:
        """Loads a job, whether its artifact has just arrived or was stored. It needs no coordinator."""
        self._offers[joining.offer.job_id] = joining.offer
        self._joining[joining.offer.job_id] = joining
        joining.attempt = self._executor.submit(self._load, joining)

    def joined(self, participant: Participant) -> None:
        """Called before the participant's first message."""
        self.participants[participant.job_id] = participant

    def forget(self, job_id: int) -> None:
        if participant := self.participants.pop(job_id, None):
            participant.reset()
        if group := self.groups.pop(job_id, None):
            group.enlistment.leave(0.0)
        for table in (self._offers, self._joining, self._unpaid, self.declined, self._fibers):
            table.pop(job_id, None)

    def _consider(self, offer: m.Offer) -> Replies:
        if reason := self._policy.objection(offer.job):
            return [m.Decline(offer.job_id, reason)]
        if self._offers.get(offer.job_id, offer) != offer:
            self.forget(offer.job_id)
        self._offers[offer.job_id] = offer
        self._offered.add(offer.job_id)
        if offer.job_id in self._joining:  # the attempt under way answers
            self.declined.pop(offer.job_id, None)
            self._joining[offer.job_id].retry_at = 0.0
            return []
        participant = self.participants.get(offer.job_id)
        if participant is None:
            return [m.Accept(offer.job_id, False, None, None, self._policy.least_cohort)]
        return [participant.accept()]

    def _advance(self, joining: Joining, now: float) -> Replies:
        job_id = joining.offer.job_id
        if joining.attempt is None and now >= joining.retry_at:
            self.join(joining)
        if joining.attempt is None or not joining.attempt.done():
            return []
        attempt, joining.attempt, joining.retry_at = joining.attempt, None, now + RETRY_S
        try:
            participant = attempt.result()
        except (InputError, ProtocolError) as error:
            reason, told = str(error)[: m.MAX_REASON], self.declined.get(job_id)
            self.declined[job_id] = reason
            if not isinstance(error, NotYet):
                del self._joining[job_id]
            return [] if reason == told and isinstance(error, NotYet) else [m.Decline(job_id, reason)]
        del self._joining[job_id]
        self.declined.pop(job_id, None)
        self.joined(participant)
        return [participant.accept()] if job_id in self._offered else []

    def _load(self, joining: Joining) -> Participant:
        offer, limit = joining.offer, self._policy.memory_mib << 20
        artifact = joining.artifact = joining.artifact or unpack_artifact(joining.bundle, limit)
        if artifact.manifest.memory_bytes.at(offer.job.training.batch_size) > limit:
            raise InputError(f"a batch needs over the device's {limit >> 20} MiB; lower training.batch_size")
        staging = artifact.manifest.staging
        if staging and (reason := staged_objection(offer.job, self._policy, staging)):
            raise InputError(reason)
        if joining.personal is not None:
            shared = artifact.weights[: artifact.manifest.shared]
            artifact = replace(artifact, weights=np.concatenate([shared, joining.personal]))
        # With a seed that the coordinator knows, one subject's records would steer the others' batches.
        seed = None if offer.job.privacy.noised else [offer.job.seed, zlib.crc32(self.name.encode())]
        seeds = np.random.default_rng(seed)
        if offer.artifact_sha256 not in self._engines:
            self._engines[offer.artifact_sha256] = self.make_engine(artifact)
        learner = self.make_learner(offer.job, self._engines[offer.artifact_sha256], artifact, seeds)
        if artifact.manifest.lockstep:
            self._join_groups(offer, learner)
        executor = self.executor_for(offer.job_id)
        participant = Participant(
            offer.job_id, learner, self._policy, self.ledger, executor, int(seeds.integers(2**48))
        )
        participant.served = joining.served
        return participant

    def _join_groups(self, offer: m.Offer, learner: Learner) -> None:
        group = self.make_group(Enlistment(offer.job_id, self.name, offer.job, self._policy))
        for user in (learner, learner.data):
            if isinstance(user, UsesGroup):
                user.use_group(group)
        self._fibers[offer.job_id], self.groups[offer.job_id] = Fibers(self._executor), group

    def make_group(self, enlistment: Enlistment) -> Group:
        return Group(enlistment)

    def make_engine(self, artifact: Artifact) -> Engine:
        return Engine(artifact)

    def make_learner(self, job: Job, engine: Engine, artifact: Artifact, rng: np.random.Generator) -> Learner:
        return learner_for(engine)(job, engine, artifact.weights, self._prepare(job, artifact.manifest), rng)

    def _addressed(self, replies: Replies) -> m.Outgoing:
        for reply in replies:
            if isinstance(reply, m.Decline):
                self.declined[reply.job_id] = reply.reason
                if self.ledger.stuck and reply.job_id in self.participants.keys() & self._offered:
                    self._unpaid[reply.job_id] = 0.0
            elif isinstance(reply, m.Accept):
                self.declined.pop(reply.job_id, None)
        return [(COORDINATOR, reply) for reply in replies]
