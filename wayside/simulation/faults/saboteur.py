"""Stands between a real device and its link, and makes it hostile: in what it trains on, encodes and answers."""

import zlib
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from edge_agent.rounds.device import Device
from edge_agent.rounds.learner import Learner
from edge_agent.rounds.participant import Participant
from edge_agent.tasks.task import LocalData
from fleet_core.arrays import Floats
from fleet_core.protocol import messages as m
from wayside.simulation.faults.coalition import Coalition
from wayside.simulation.faults.forger import Forger

# What the coordinator asks at the step where each dropout leaves.
STEPS: dict[str, type[m.CohortMessage]] = {
    "drop-shares": m.Ticket,
    "drop-upload": m.Relay,
    "drop-reveal": m.Unmask,
}


class Saboteur:
    def __init__(
        self, device: Device, coalition: Coalition, seed: int, tainted: LocalData | None = None
    ) -> None:
        """With `tainted` records it trains the fleet on those, and still serves and votes by its true ones."""
        self._device, self._coalition, self._faults, self._tainted = (
            device,
            coalition,
            coalition.faults,
            tainted,
        )
        self._rng = np.random.default_rng([seed, zlib.crc32(device.name.encode()), 1])
        self._leaves_at = STEPS.get(self._faults.attack)

    def connected(self, peer: str, now: float) -> m.Outgoing:
        return self._device.connected(peer, now)

    def lost(self, peer: str, now: float) -> m.Outgoing:
        return self._device.lost(peer, now)

    def tick(self, now: float) -> m.Outgoing:
        outgoing = self._device.tick(now)
        for participant in self._device.participants.values():
            if not isinstance(participant.encoder, Forger):
                self._corrupt(participant)
        return outgoing

    def receive(self, peer: str, message: m.ToDevice, now: float) -> m.Outgoing:
        if isinstance(message, m.Ticket) and message.trial is None:
            self._coalition.sit(self._device.name, message.cohort)
            if self._faults.attack == "drop":
                self._leaves_at = list(STEPS.values())[self._rng.integers(len(STEPS))]
        if isinstance(message, m.CohortMessage) and type(message) is self._leaves_at:
            return self._drop_out(peer, message, now)
        outgoing = self._device.receive(peer, message, now)
        if self._faults.attack == "false-shares":
            return [(recipient, self._falsified(reply)) for recipient, reply in outgoing]
        return outgoing

    def _corrupt(self, participant: Participant) -> None:
        learner, name = participant.learner, self._device.name
        participant.encoder = Forger(
            name, self._coalition, learner.job, learner.shared, self._rng.spawn(1)[0]
        )
        honest: Callable[[Floats, int], Floats] = learner.update
        twin = None
        if self._tainted is not None:
            weights = learner.with_personal(np.zeros(learner.shared, np.float32))
            twin = Learner(learner.job, learner.engine, weights, self._tainted, self._rng.spawn(1)[0])

        def train(base: Floats, round_: int) -> Floats:
            update = honest(base, round_)  # which also keeps its personal weights fit for its own roads
            update = twin.update(base, round_) if twin else update
            self._coalition.confide(name, update)
            return update

        learner.update = train  # type: ignore[method-assign]

    def _drop_out(self, peer: str, request: m.CohortMessage, now: float) -> m.Outgoing:
        """A withdrawal leaves the sum just as a missed deadline does, without the wait."""
        job_id, cohort = request.job_id, request.cohort
        leave = m.Rest(job_id, request.trial) if isinstance(request, m.Ticket) else m.Abandon(job_id, cohort)
        self._device.receive(peer, leave, now)
        return [] if self._faults.silent else [(peer, m.Withdraw(job_id, cohort, "a simulated dropout"))]

    def _falsified(self, reply: m.Message) -> m.Message:
        """Neither its own seed nor its neighbours' can be had from it, so its cohort's masks never come off."""
        if isinstance(reply, m.Shares):
            return replace(reply, sealed=tuple(self._rng.bytes(len(sealed)) for sealed in reply.sealed))
        if isinstance(reply, m.Reveal):
            shares = tuple(self._rng.bytes(len(share)) for share in reply.shares)
            return replace(reply, seed=self._rng.bytes(len(reply.seed)), shares=shares)
        return reply
