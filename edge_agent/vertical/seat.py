"""A party's place in its lockstep group, over the fleet's signed links. Work begins anew with each seating."""

import contextlib
import logging
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from edge_agent.lockstep.enlistment import Enlistment
from edge_agent.privacy.policy import Policy
from edge_agent.vertical.post import STOP, Disagreement, Post
from fleet_core.errors import InputError, ProtocolError
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.lockstep.member import Silent
from fleet_core.lockstep.messages import GroupMessage, Letter, ToRelay
from fleet_core.protocol import messages as m
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.protocol.link import CHUNK_BYTES
from fleet_core.transport.mqtt import Broker, Switchboard
from fleet_core.vertical.plan import Names, Terms

FRAMES_PER_S = 200.0  # half of what a coordinator takes from one device by default
BURST_S = 0.5
FAREWELL_S = 15.0  # for the last letters to be acknowledged

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    identity: Identity
    coordinator_key: bytes
    broker: Broker


class Seat:
    """The state machine. It takes no part in the job's rounds."""

    def __init__(self, name: str, terms: Terms, names: Names, policy: Policy) -> None:
        self.enlistment = Enlistment(terms.job_id, name, terms.job, policy)
        if reason := policy.objection(terms.job) or self.enlistment.refusal:
            raise InputError(f"{name} may not take part: {reason}")
        if policy.least_cohort > len(names):
            raise InputError(
                f"{name} may not take part: its policy wants {policy.least_cohort} parties or more"
            )
        self.outbox: deque[Letter] = deque()
        self.offered = False
        self._terms, self._names = terms, names
        self._posts: queue.SimpleQueue[Post | Exception] = queue.SimpleQueue()
        self._post: Post | None = None
        self._paid_to = -math.inf

    def attend(self, work: Callable[[Post], T], patience_s: Callable[[], float]) -> T:
        """On the working thread. `work` is called again whenever a party or the coordinator has restarted."""
        while True:
            post = self._next_post(patience_s())
            try:
                return work(post)
            except Silent:
                log.info("a party has gone; waiting for it")
            except (Disagreement, ProtocolError) as error:
                fix = (
                    ""
                    if isinstance(error, Disagreement)
                    else ". Check that all run one release, and start again"
                )
                post.tell_all(STOP, f"{error}{fix}")
                raise InputError(f"{error}{fix}") from None
            except InputError:
                post.tell_all(STOP, "see its own messages. Start the parties again, and they resume")
                raise

    def fail(self, error: Exception) -> None:
        """The network thread has died, and the work must not wait for it."""
        self._posts.put(error)
        if self._post:
            self._post.close()

    def connected(self, peer: str, now: float) -> m.Outgoing:
        return self.lost(peer, now)

    def lost(self, peer: str, now: float) -> m.Outgoing:
        self.offered = False
        self.enlistment.leave(now)
        self._follow()
        return []

    def receive(self, peer: str, message: m.ToDevice, now: float) -> m.Outgoing:
        if message.job_id != self._terms.job_id:
            return []
        if isinstance(message, m.Offer):
            self.offered = True
        elif isinstance(message, Letter):
            if self._post and self._post.member.group == message.group:
                self._post.deliver(message)
        elif isinstance(message, GroupMessage):
            replies = self.enlistment.receive(message, now)
            self._follow()
            return [(COORDINATOR, reply) for reply in replies]
        return []

    def tick(self, now: float) -> m.Outgoing:
        replies: list[ToRelay] = self.enlistment.enlist(now) if self.offered and self.enlistment.idle else []
        while self.outbox and self._paid_to <= now:
            letter = self.outbox.popleft()
            if self._post and self._post.member.group == letter.group:
                frames = 1 + len(letter.sealed) / CHUNK_BYTES
                self._paid_to = max(self._paid_to, now - BURST_S) + frames / FRAMES_PER_S
                replies.append(letter)
        return [(COORDINATOR, reply) for reply in replies]

    def _follow(self) -> None:
        member = next((one for one in self.enlistment.members.values() if one.names == self._names), None)
        if self._post and self._post.member is not member:
            self._post.close()
            self._post = None
        if member and not self._post:
            patience_s = self._terms.job.lockstep.patience_s
            post = Post(self._terms.job_id, member, patience_s, lambda letter: self._mail(post, letter))
            self._post = post
            self._posts.put(post)

    def _mail(self, post: Post, letter: Letter) -> None:
        """After a coordinator's restart a group's number may come again, so its old work must send nothing."""
        if post is self._post:
            self.outbox.append(letter)
            self.enlistment.wake()

    def _next_post(self, patience_s: float) -> Post:
        try:
            post = self._posts.get(timeout=patience_s)
        except queue.Empty:
            cause = (
                f"Start all of {', '.join(self._names)} with this plan"
                if self.offered
                else f"Check that the coordinator is up, and that job {self._terms.job_id} is running"
            )
            raise InputError(f"the parties did not meet within {patience_s:g} s. {cause}") from None
        if isinstance(post, Exception):
            raise post
        return post


class _Line(Endpoint):
    @property
    def quiet(self) -> bool:
        return not self._unsent and all(link.idle for link in self._links.values())


@contextlib.contextmanager
def _failures_to(seat: Seat) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        seat.fail(error)


@contextlib.contextmanager
def connected(access: Access, seat: Seat) -> Iterator[None]:
    """Keeps the connection up from a thread, so that long work never looks like silence."""
    line, leaving = _Line(access.identity, {COORDINATOR: access.coordinator_key}, seat), threading.Event()

    def serve() -> None:
        with board, _failures_to(seat):
            while not leaving.is_set():
                board.turn()
            until = time.monotonic() + FAREWELL_S
            while seat.offered and (seat.outbox or not line.quiet) and time.monotonic() < until:
                board.turn()

    board = Switchboard()
    board.attach(line, access.broker)
    seat.enlistment.wake = board.wake
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join()
