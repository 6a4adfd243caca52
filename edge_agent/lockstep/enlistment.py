"""A device's state machine for one job's groups: it enlists, takes seats, sends parts, and gives up in time."""

import itertools
import math
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from msgspec.structs import replace

from edge_agent.privacy.policy import Policy
from fleet_core.artifact.staging import Staging
from fleet_core.errors import ProtocolError
from fleet_core.job.spec import TRAFFIC, Job
from fleet_core.lockstep import messages as g
from fleet_core.lockstep.admission import UNCOVERED, exchanges_allowed
from fleet_core.lockstep.member import HUB, Member, Silent
from fleet_core.protocol.link import CHUNK_BYTES

MOST_TOPICS = 50_000  # that are remembered under one key; then the device enlists with a new one

BURST_S = 2.0

Names = tuple[str, ...]


def objection(job: Job, policy: Policy) -> str | None:
    """Why this device will exchange no sums in the job."""
    if policy.lockstep == "never":
        return "the device's policy does not allow lockstep groups"
    if not exchanges_allowed(job):
        return UNCOVERED
    if job.privacy.noised and (policy.lockstep != "always" or math.isfinite(policy.lifetime_epsilon)):
        return "the device's policy allows no lockstep sums outside the privacy budget"
    return None


def staged_objection(job: Job, policy: Policy, staging: Staging) -> str | None:
    """Why it will not run a staged model. A traffic hub gathers each sensor's code in a place of its own."""
    if staging.has_hub and job.task == TRAFFIC and policy.lockstep == "without-noise":
        return 'the hub could rebuild this device\'s readings. To allow that, its policy needs lockstep = "always"'
    return objection(job, policy)


@dataclass
class Ask:
    """A wait for the total of a part; or, with no part, for a seat in the group `names`, or in any."""

    part: g.Part | None
    member: Member | None
    patience_s: float
    names: Names = ()
    answer: Future[Any] = field(default_factory=Future)
    expires_at: float = math.inf


class Enlistment:
    """`ask` and `claim` may be called from any thread, and the rest from the network's alone."""

    def __init__(self, job_id: int, name: str, job: Job, policy: Policy) -> None:
        self.job_id, self.name, self.settings, self.least = job_id, name, job.lockstep, policy.least_cohort
        self.refusal = objection(job, policy)
        self.wake: Callable[[], None] = lambda: None  # has the network thread call `tick` soon
        self.frames_per_s = math.inf  # to stay under a coordinator's limit, past which it drops frames
        self._paid_to = -math.inf
        self.members: dict[int, Member] = {}  # by group
        self._key: X25519PrivateKey | None = None
        self._topics: set[tuple[Names, str]] = set()
        self._lock = threading.Lock()
        self._bound_to: Names = ()
        self._enlisted_at = self._free_at = math.inf
        self._disbanded: set[Names] = set()
        self._new: deque[Ask] = deque()
        self._open: dict[int, Ask] = {}
        self._numbers = itertools.count()

    def ask(self, ask: Ask) -> Future[Any]:
        if self._key is None:
            raise Silent(self.refusal or "the device is not connected")
        self._new.append(ask)
        self.wake()
        return ask.answer

    def claim(self, member: Member, topic: str) -> None:
        """Masks follow from the topic, so a second use of one would show the difference of two parts."""
        with self._lock:
            if self.members.get(member.group) is not member or (member.names, topic) in self._topics:
                raise Silent(f"{topic!r} is over")
            self._topics.add((member.names, topic))

    @property
    def idle(self) -> bool:
        return self._key is None and not self.refusal

    def enlist(self, now: float) -> list[g.ToRelay]:
        self.leave(now)
        if self.refusal:
            return []
        self._key, self._enlisted_at = X25519PrivateKey.generate(), now
        return [g.Enlist(self.job_id, self._key.public_key().public_bytes_raw(), self.least, self._bound_to)]

    def leave(self, now: float) -> None:
        with self._lock:
            groups, self.members, self._topics, self._key = self.members, {}, set(), None
        self._disbanded.clear()
        if groups:
            self._free_at = now + self.settings.regroup_s
        self._fail(lambda _: True, "the coordinator is out of reach")

    def receive(self, message: g.ToMember, now: float) -> list[g.ToRelay]:
        match message:
            case g.Seating():
                return self._sit(message)
            case g.Sealed() if member := self.members.get(message.group):
                member.unseal(message.copies)
            case g.Total() if (ask := self._open.get(message.ask)) and ask.part:
                self._open.pop(message.ask).answer.set_result(message.words)
            case g.Silence() if message.ask in self._open:
                self._open.pop(message.ask).answer.set_exception(Silent("a member is silent"))
            case g.Disband(group=g.NO_GROUP):
                self._enlisted_at = -math.inf
            case g.Disband() if gone := self.members.pop(message.group, None):
                self._disbanded.add(gone.names)
                self._free_at = now + self.settings.regroup_s
                self._fail(lambda ask: ask.member is gone, "a member has gone")
        return []

    def tick(self, now: float) -> list[g.ToRelay]:
        replies: list[g.ToRelay] = []
        if self._key and self._bound_to and not self.members and now >= self._free_at:
            self._bound_to = ()
            replies += self.enlist(now)
        if len(self._topics) > MOST_TOPICS and not self._open:
            replies += self.enlist(now)
        while True:  # an answer may run the waiting work at once, which may ask again
            while self._new and self._paid_to <= now:
                replies += self._send(self._new.popleft(), now)
            for number, ask in list(self._open.items()):
                replies += self._review(number, ask, now)
            if not self._new or self._paid_to > now:
                return replies

    def _send(self, ask: Ask, now: float) -> list[g.ToRelay]:
        if self._key is None or (ask.member and self.members.get(ask.member.group) is not ask.member):
            ask.answer.set_exception(Silent("the group is disbanded"))
            return []
        number = next(self._numbers)
        self._open[number] = ask
        ask.expires_at = now + ask.patience_s
        if ask.part is None:
            return []
        frames = 1 + 2 * len(ask.part.words) / CHUNK_BYTES  # the total's chunks are acknowledged too
        self._paid_to = max(self._paid_to, now - BURST_S) + frames / self.frames_per_s
        return [replace(ask.part, ask=number)]

    def _review(self, number: int, ask: Ask, now: float) -> list[g.ToRelay]:
        if ask.part is None:
            wanted = [one for one in self.members.values() if ask.names in ((), one.names)]
            if seated := [one for one in wanted if one.group_key]:
                self._open.pop(number).answer.set_result(seated[0])
                return []
            gone = any(ask.names in ((), names) for names in self._disbanded)
            if not wanted and (gone or now >= self._enlisted_at + ask.patience_s):
                ask.expires_at = now
        if now < ask.expires_at:
            return []
        self._open.pop(number).answer.set_exception(Silent("the group has not answered in time"))
        return [g.Silence(self.job_id, number)] if ask.part else []

    def _sit(self, seating: g.Seating) -> list[g.ToRelay]:
        names, settings = seating.names, self.settings
        if (
            self._key is None
            or self.name not in names
            or not len(set(names)) == len(names) == len(seating.keys)
        ):
            raise ProtocolError("out of turn")
        seat = names.index(self.name)
        if seating.keys[seat] != self._key.public_key().public_bytes_raw():
            return []  # it crossed with a new enlistment
        if len(set(seating.keys)) < max(len(names), self.least):
            raise ProtocolError("a group below the least cohort")
        if names not in (settings.groups or [self._bound_to or names]):
            raise ProtocolError("a group with other members")
        if seating.group in self.members or any(one.names == names for one in self.members.values()):
            raise ProtocolError("out of turn")
        member = self.members[seating.group] = Member(seating, seat, self._key, settings.hub_apart)
        self._bound_to = () if settings.groups else names
        self._disbanded.discard(names)
        return [g.Sealed(self.job_id, seating.group, member.seal())] if seat == HUB else []

    def _fail(self, concerned: Callable[[Ask], bool], reason: str) -> None:
        for ask in [self._open.pop(number) for number, ask in list(self._open.items()) if concerned(ask)]:
            ask.answer.set_exception(Silent(reason))
