"""Puts a state machine behind signed links: frames in, frames out. What does not verify is dropped and counted."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Protocol

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

from fleet_core.errors import ProtocolError
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.protocol.crowds import allowance_s
from fleet_core.protocol.link import CHUNK_BYTES, HEADER, Link
from fleet_core.protocol.messages import Message, Outgoing, Ticket, ToCoordinator, ToDevice

WIRE_VERSION = 2
SIGNATURE_BYTES = 64
MAX_FRAME_BYTES = HEADER.size + CHUNK_BYTES + SIGNATURE_BYTES
MAX_MESSAGE_BYTES = 64 << 20
TIMER_S = 0.25  # how often waiting links are looked at

# Millions of tiny messages would fit in one batch, and take seconds and hundreds of MiB to decode.
FromDevice = Annotated[list[ToCoordinator], msgspec.Meta(max_length=4096)]


class Machine(Protocol):
    """Protocol logic. It does no I/O, and raises ProtocolError for a message that it drops."""

    def connected(self, peer: str, now: float) -> Outgoing:
        """A new conversation has begun, and whatever was in flight in the last one is lost."""

    def lost(self, peer: str, now: float) -> Outgoing: ...

    def receive(self, peer: str, message: Any, now: float) -> Outgoing: ...

    def tick(self, now: float) -> Outgoing: ...


class Endpoint:
    max_message_bytes = MAX_MESSAGE_BYTES
    from_coordinator: ClassVar[Any] = list[ToDevice]

    def __init__(self, identity: Identity, peers: Mapping[str, bytes], machine: Machine) -> None:
        """`peers` maps each name that may speak to its public key."""
        self.identity = identity
        self.machine = machine
        self.dropped: Counter[str] = Counter()
        self._is_device = identity.name != COORDINATOR
        # libsodium checks a signature in half of OpenSSL's time, and a round takes eight for each device.
        _, self._signing_key = crypto_sign_seed_keypair(identity.secret)
        self._decoder: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(
            self.from_coordinator if self._is_device else FromDevice
        )
        self._links: dict[str, Link] = {}
        self._keys: dict[str, Ed25519PublicKey] = {}
        self._unsent: dict[str, list[Message]] = {}
        self._touched: set[str] = set()
        self._waiting: set[str] = set()
        self._timer_at = self._least_slack_s = 0.0
        for peer, key in peers.items():
            self.admit(peer, key)

    def admit(self, peer: str, public_key: bytes) -> None:
        self._keys[peer] = Ed25519PublicKey.from_public_bytes(public_key)
        self._links[peer] = Link(self.max_message_bytes, persistent=self._is_device)
        self._touched.add(peer)

    def expel(self, peer: str, now: float) -> None:
        del self._keys[peer], self._links[peer]
        self._post(self.machine.lost(peer, now))

    @property
    def peers(self) -> int:
        return len(self._links)

    def relax(self, slack_s: float) -> None:
        """The way to every peer loses nothing, so silence only means that it is busy. Both ends must be told."""
        self._least_slack_s = slack_s
        for link in self._links.values():
            link.slack_s = slack_s

    def nudge(self) -> None:
        """The broker is back."""
        for link in self._links.values():
            link.nudge()
        self._touched.update(self._links)

    def receive(self, peer: str, frame: bytes, now: float) -> None:
        try:
            messages = self._open(peer, frame, now)
        except ProtocolError as error:
            self.dropped[str(error)] += 1
            return
        for message in messages:
            self._note_cohort(peer, message)
            try:
                self._post(self.machine.receive(peer, message, now))
            except ProtocolError as error:
                self.dropped[str(error)] += 1

    def poll(self, now: float) -> list[tuple[str, bytes]]:
        """Advances the clock, and returns the frames that are due, each with its recipient."""
        if now >= self._timer_at:
            self._timer_at = now + TIMER_S + allowance_s(len(self._waiting)) / 100
            self._touched |= self._waiting
            for peer in sorted(self._waiting & self._links.keys()):
                if self._links[peer].stalled(now):
                    self._links[peer].restart()
                    self._post(self.machine.lost(peer, now))
        self._post(self.machine.tick(now))
        frames = []
        busy_s = allowance_s(self.peers) / 4
        backlog_s = allowance_s(max(len(self._touched), len(self._waiting))) / 2
        for peer in sorted(self._touched & self._links.keys()):
            link = self._links[peer]
            if peer in self._unsent:
                link.send(msgspec.msgpack.encode(self._unsent[peer]))
            for frame in link.frames(now, backlog_s, busy_s):
                signed = crypto_sign(self._context(self.identity.name, peer) + frame, self._signing_key)
                frames.append((peer, frame + signed[:SIGNATURE_BYTES]))
            if not link.idle:
                self._waiting.add(peer)
                self._touched.remove(peer)
        self._waiting -= self._touched
        self._touched.clear()
        self._unsent.clear()
        return frames

    def _open(self, peer: str, frame: bytes, now: float) -> list[Message]:
        if peer not in self._keys:
            raise ProtocolError("unknown sender")
        if not SIGNATURE_BYTES < len(frame) <= MAX_FRAME_BYTES:
            raise ProtocolError("frame of a wrong size")
        body, signature = frame[:-SIGNATURE_BYTES], frame[-SIGNATURE_BYTES:]
        signed = b"".join((signature, self._context(peer, self.identity.name), body))
        try:
            crypto_sign_open(signed, self._keys[peer].public_bytes_raw())
        except BadSignatureError:
            raise ProtocolError("forged frame") from None
        self._touched.add(peer)
        delivery = self._links[peer].receive(body, now)
        if delivery.restarted:
            # Sent even if empty, and so again until the peer knows of the conversation.
            self._unsent[peer] = []
            self._post(self.machine.connected(peer, now))
        messages: list[Message] = []
        for data in delivery.messages:
            try:
                messages += self._decoder.decode(data)
            except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
                self.dropped["malformed message"] += 1
        return messages

    def _context(self, sender: str, recipient: str) -> bytes:
        """Signed with every frame but never sent, so that a frame is void in any other place."""
        return msgspec.msgpack.encode(("wayside", WIRE_VERSION, self.identity.fleet, sender, recipient))

    def _note_cohort(self, peer: str, message: Message) -> None:
        """In a large cohort an answer is long in coming, and both ends learn so from the ticket."""
        if isinstance(message, Ticket) and peer in self._links:
            self._links[peer].slack_s = max(allowance_s(message.terms.size) / 2, self._least_slack_s)

    def _post(self, outgoing: Outgoing) -> None:
        for peer, message in outgoing:
            self._note_cohort(peer, message)
            self._unsent.setdefault(peer, []).append(message)
            self._touched.add(peer)
