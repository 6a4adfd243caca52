"""A worker's state machine. It keeps nothing, so it may die at any moment."""

import math

from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.protocol import messages as m
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.secure_sum.debts import masks_in, settle

HEARTBEAT_S = 30.0
HEARTBEAT = m.Status("idle", "worker", {})


class Worker:
    def __init__(self) -> None:
        self.errands = self.masks = 0
        self.offered_jobs = False  # the coordinator takes it for a device
        self._beat_at = math.inf

    def connected(self, peer: str, now: float) -> m.Outgoing:
        self._beat_at, self.offered_jobs = now, False
        return []

    def lost(self, peer: str, now: float) -> m.Outgoing:
        self._beat_at = math.inf
        return []

    def receive(self, peer: str, message: m.Errand | m.ToDevice, now: float) -> m.Outgoing:
        if not isinstance(message, m.Errand):
            self.offered_jobs = True
            if isinstance(message, m.Offer):  # or the job would wait for it
                return [(peer, m.Decline(message.job_id, "it runs as a worker"))]
            return []
        self.errands += 1
        self.masks += sum(map(masks_in, message.debts))
        return [(peer, m.Settled(message.number, settle(message.terms, message.threshold, message.debts)))]

    def tick(self, now: float) -> m.Outgoing:
        if now < self._beat_at:
            return []
        self._beat_at = now + HEARTBEAT_S
        return [(COORDINATOR, HEARTBEAT)]


class WorkerEndpoint(Endpoint):
    from_coordinator = list[m.Errand | m.ToDevice]

    def __init__(self, identity: Identity, coordinator_key: bytes) -> None:
        self.worker = Worker()
        super().__init__(identity, {COORDINATOR: coordinator_key}, self.worker)
