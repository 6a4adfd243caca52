"""The device's state machine on live records: scheduled, with a heartbeat, and with its jobs kept on a shelf."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, wait

import msgspec
import numpy as np

from edge_agent.daemon.duty import Duty
from edge_agent.daemon.heartbeat import Heartbeat
from edge_agent.daemon.shelf import Shelf, StoredJob, StoredWeights, digest_of, unpack
from edge_agent.lockstep.enlistment import Enlistment
from edge_agent.lockstep.group import Group
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.device import Device, Joining
from edge_agent.rounds.learner import Learner
from edge_agent.rounds.participant import Participant, Version
from edge_agent.scheduler.scheduler import MOST_JOBS_TOLD, Scheduler
from edge_agent.training.engine import Engine
from fleet_core.artifact.folder import Artifact
from fleet_core.identity.keys import COORDINATOR
from fleet_core.job.spec import Job
from fleet_core.protocol import messages as m

LOOK_S = 1.0
OFFERS_S = 60.0  # after this, a job that the coordinator has not offered again is over
GROUP_FRAMES_PER_S = 200.0  # half of what a coordinator takes from one device by default

log = logging.getLogger(__name__)


class LiveDevice(Device):
    def __init__(
        self,
        name: str,
        fleet_key: bytes | None,
        policy: Policy,
        ledger: Ledger,
        executor: Executor,
        duty: Duty,
        scheduler: Scheduler,
        shelf: Shelf,
    ) -> None:
        """With no `fleet_key` it runs alone, on whatever jobs the shelf holds."""
        super().__init__(name, duty.prepare, policy, ledger, executor)
        self.in_service = 0  # the job whose model is served; older ones are dropped once they are over
        self.digests: dict[int, bytes] = {}  # by job, for the shelf
        self.restored: dict[int, StoredWeights] = {}
        self.connected_at: float | None = None
        self.wake: Callable[[], None] = lambda: None  # rouses the network thread, for a forecast's exchange
        self._fleet_key, self._duty, self._scheduler, self._shelf = fleet_key, duty, scheduler, shelf
        self._heartbeat, self._look_at = Heartbeat(), 0.0
        self.status = self._take_status()

    def restore(self) -> None:
        """Loads the shelf's jobs, and waits for that, so that the first forecast is already the model's."""
        for job, weights in self._shelf.jobs():
            job_id = job.offer.job_id
            if self._fleet_key not in (None, job.fleet_key) or self._policy.objection(job.offer.job):
                continue
            joining = Joining(job.offer, job.bundle)
            if weights:
                self.restored[job_id] = weights
                joining.served = Version(weights.version, unpack(weights.served))
                joining.personal = unpack(weights.personal)
            self.digests[job_id] = digest_of(job.offer, job.fleet_key)
            self.join(joining)
        wait([joining.attempt for joining in self._joining.values() if joining.attempt])
        super().tick(0.0)

    def _take_status(self) -> m.Status:
        """On the network thread alone, since it weighs the jobs' triggers. Others read `status`."""
        status = self._scheduler.status(self.ledger.lifetime_epsilon(), self._policy.lifetime_epsilon)
        reasons = list((status.why_not | self.declined).items())[-MOST_JOBS_TOLD:]
        return msgspec.structs.replace(status, why_not=dict(reasons))

    def connected(self, peer: str, now: float) -> m.Outgoing:
        outgoing = super().connected(peer, now)
        log.info("connected to the coordinator")
        self.connected_at = now
        self._heartbeat.restart()
        return outgoing

    def lost(self, peer: str, now: float) -> m.Outgoing:
        self.connected_at = None
        return super().lost(peer, now)

    def receive(self, peer: str, message: m.ToDevice, now: float) -> m.Outgoing:
        outgoing = super().receive(peer, message, now)
        if isinstance(message, m.Bundle) and self._fleet_key:
            offer = self._offers[message.job_id]
            self.digests[offer.job_id] = digest_of(offer, self._fleet_key)
            self._shelf.put(offer.job_id, StoredJob(1, self._fleet_key, offer, message.artifact))
        return outgoing

    def tick(self, now: float) -> m.Outgoing:
        outgoing = super().tick(now)
        if now >= self._look_at:
            self._look_at, self.status = now + LOOK_S, self._take_status()
            if self.connected_at is not None:
                self._tidy(now - self.connected_at >= OFFERS_S)
                if self._heartbeat.due(self.status, now):
                    outgoing.append((COORDINATOR, self.status))
        return outgoing

    def joined(self, participant: Participant) -> None:
        log.info("job %d is loaded", participant.job_id)
        self._scheduler.adopt(participant)
        super().joined(participant)

    def forget(self, job_id: int) -> None:
        super().forget(job_id)
        self._scheduler.drop(job_id)
        self._shelf.remove(job_id)
        self.digests.pop(job_id, None)
        self.restored.pop(job_id, None)
        for digest in self._engines.keys() - {offer.artifact_sha256 for offer in self._offers.values()}:
            del self._engines[digest]

    def make_group(self, enlistment: Enlistment) -> Group:
        enlistment.wake, enlistment.frames_per_s = self.wake, GROUP_FRAMES_PER_S
        return Group(enlistment)

    def make_engine(self, artifact: Artifact) -> Engine:
        return Engine(artifact, self._scheduler.profile.cpu.threads)

    def make_learner(self, job: Job, engine: Engine, artifact: Artifact, rng: np.random.Generator) -> Learner:
        learner = super().make_learner(job, engine, artifact, rng)
        return self._duty.specialize(learner, artifact)

    def _tidy(self, all_offered: bool) -> None:
        newest = max(self._offers, default=0)
        for job_id in list(self._offers):
            participant = self.participants.get(job_id)
            over = (participant and participant.finished) or (all_offered and job_id not in self._offered)
            promoted = participant and participant.served and participant.served.number
            if over and job_id != self.in_service and job_id < (self.in_service if promoted else newest):
                self.forget(job_id)
