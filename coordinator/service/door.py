"""What stands between the devices and the jobs: limits and meters on the way in, the store on the way out."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec
import structlog

from coordinator.home.settings import Limits
from coordinator.service.allowance import Allowance
from coordinator.service.jobs import Jobs
from coordinator.store.database import StoreUnwritable
from fleet_core.errors import ProtocolError
from fleet_core.identity.keys import Identity
from fleet_core.lockstep.messages import GroupMessage
from fleet_core.protocol import messages as m
from fleet_core.protocol.endpoint import Endpoint

RETRY_S = 1.0
BURST_S = 5
# A few bytes of these can ask for a whole model, or write a line to the log.
COSTLY = (m.Accept, m.Decline, m.Withdraw)
COSTLY_PER_S, COSTLY_BURST = 1, 200

log = structlog.get_logger()


@dataclass
class Traffic:
    bytes_up: int = 0
    bytes_down: int = 0
    heard_at: float | None = None


class Meter:
    """The fleet's machine, with each job's bytes counted and a clock that can stand still."""

    def __init__(self, jobs: Jobs, limits: Limits) -> None:
        self.stood_still_s = 0.0
        self._jobs, self._fleet = jobs, jobs.fleet
        self._messages = Allowance(limits.device_frames_per_s, BURST_S * limits.device_frames_per_s)
        self._costly = Allowance(COSTLY_PER_S, COSTLY_BURST)

    def connected(self, peer: str, now: float) -> m.Outgoing:
        return self._sent(self._fleet.connected(peer, now - self.stood_still_s))

    def lost(self, peer: str, now: float) -> m.Outgoing:
        return self._sent(self._fleet.lost(peer, now - self.stood_still_s))

    def receive(self, peer: str, message: m.ToCoordinator, now: float) -> m.Outgoing:
        if not (self._costly if isinstance(message, COSTLY) else self._messages).take(peer, now):
            raise ProtocolError("too many messages")
        if isinstance(message, m.JobMessage | GroupMessage) and (row := self._jobs.rows.get(message.job_id)):
            row.bytes_up += len(msgspec.msgpack.encode(message))
        return self._sent(self._fleet.receive(peer, message, now - self.stood_still_s))

    def tick(self, now: float) -> m.Outgoing:
        return self._sent(self._fleet.tick(now - self.stood_still_s))

    def _sent(self, outgoing: m.Outgoing) -> m.Outgoing:
        for _, message in outgoing:
            if isinstance(message, m.JobMessage | GroupMessage):
                self._jobs.rows[message.job_id].bytes_down += len(msgspec.msgpack.encode(message))
        return outgoing


class Door(Endpoint):
    """No frame leaves before all that led to it is stored.

    When the store cannot be written the door shuts both ways, and the same transaction is tried until it goes
    through. Then everything begins anew from the store, exactly as after a crash.
    """

    def __init__(
        self,
        identity: Identity,
        keys: Mapping[str, bytes],
        jobs: Jobs,
        limits: Limits,
        clock: Callable[[], float],
    ) -> None:
        self.max_message_bytes = limits.message_mib << 20
        self.fault: str | None = None  # why the store cannot be written
        self.traffic: defaultdict[str, Traffic] = defaultdict(Traffic)
        self.reachable: Callable[[], bool] = lambda: True  # whether the broker is there
        self._jobs, self._clock, self._meter = jobs, clock, Meter(jobs, limits)
        self._frames = Allowance(limits.device_frames_per_s, BURST_S * limits.device_frames_per_s)
        self._retry_at = 0.0
        self._polled_at: float | None = None
        super().__init__(identity, keys, self._meter)

    def knows(self, peer: str) -> bool:
        return peer in self._keys

    def begin_anew(self, *peers: str) -> None:
        """New conversations, in which devices are offered their jobs again."""
        for peer in filter(self.knows, peers):
            key = self._keys[peer].public_bytes_raw()
            self.expel(peer, self._polled_at or 0.0)
            self.admit(peer, key)

    def reload(self) -> None:
        self._jobs.load()
        self.begin_anew(*self._keys)

    def receive(self, peer: str, frame: bytes, now: float) -> None:
        if self.fault:
            return
        if self.knows(peer) and not self._frames.take(peer, now):  # before the signature, which costs more
            self.dropped["too many frames"] += 1
            return
        forged = self.dropped["forged frame"]
        super().receive(peer, frame, now)
        if self.knows(peer) and self.dropped["forged frame"] == forged:
            self.traffic[peer].bytes_up += len(frame)
            self.traffic[peer].heard_at = self._clock()

    def poll(self, now: float) -> list[tuple[str, bytes]]:
        if self._polled_at is not None and not self.reachable():  # no deadline passes while nobody can answer
            self._meter.stood_still_s += now - self._polled_at
        self._polled_at = now
        if self.fault:
            if now < self._retry_at or not self.commit():
                return []
            log.info("the store can be written again")
            self.fault = None
            self.reload()
        frames = super().poll(now)
        if not self.commit():
            return []
        for peer, frame in frames:
            self.traffic[peer].bytes_down += len(frame)
        return frames

    def commit(self) -> bool:
        try:
            self._jobs.commit()
        except StoreUnwritable as error:
            if not self.fault:
                log.error("paused: the store cannot be written", error=str(error))
            self.fault, self._retry_at = str(error), (self._polled_at or 0.0) + RETRY_S
            return False
        return True
