"""Ordered, exactly-once delivery to one peer over a broker that may lose, repeat, reorder or replay frames.

Each end names its side of a conversation by a random epoch, and a frame counts only if it carries the
recipient's current one. So nothing recorded before a restart can be replayed after it, with no help from a
clock or a stored counter.

Silence may mean loss, or only a slow link, which resends would choke. So a sender with much in flight first asks:
a frame with no data, `more` set and a serial number as its body, which the peer echoes with `more` clear. The
question travels behind the data, so what is not acknowledged by the time of the echo was lost.

An end with many peers says, in the 2-byte body of its bare acknowledgements, how many more seconds it may take to
answer. A peer that ignores this only resends sooner.
"""

import math
import secrets
import struct
from collections import deque
from dataclasses import dataclass, field

from fleet_core.errors import ProtocolError

CHUNK_BYTES = 50_000  # a larger publish may never finish on a slow link that keeps breaking
WINDOW = 8  # frames in flight
ACK_DELAY_S = 1.0  # most acknowledgements ride on an answer within this time
FIRST_RESEND_S = 5.0
LAST_RESEND_S = 60.0
CHEAP_BYTES = 2000  # in flight; this little is sent again without asking
SERIAL_BYTES = 4
GIVE_UP_S = 600.0  # without progress; bounds what is queued for a dead peer
MAX_QUEUED = 4096  # frames; bounds it for a peer that asks for more than it takes
MAX_NOTICE_S = 120
MAX_RETIRED = 64  # past epochs of the peer that are remembered

HEADER = struct.Struct(">QQII?")  # sender's epoch, recipient's epoch, number (0: no data), acknowledged, more
NOTICE = struct.Struct(">H")


@dataclass
class Delivery:
    """What one frame brought about."""

    restarted: bool = False  # the peer began a new conversation; all that was queued for it is gone
    messages: list[bytes] = field(default_factory=list)


class Link:
    def __init__(self, max_message_bytes: int, persistent: bool) -> None:
        """A `persistent` link calls until it is answered. The other kind calls once."""
        self._max_message_bytes = max_message_bytes
        self._persistent = persistent
        self.slack_s = 0.0  # known to both ends: resends wait this much longer, and acknowledgements half
        self._peer_busy_s = 0
        self.restart()

    def restart(self) -> None:
        """Forgets the conversation and calls the peer anew."""
        self._epoch = secrets.randbits(64) or 1
        self._retired: set[int] = set()
        self._caller: int | None = None
        self._begin(peer_epoch=0)

    def _begin(self, peer_epoch: int) -> None:
        self._peer_epoch = peer_epoch
        self._queue: deque[tuple[bool, bytes]] = deque()  # not yet acknowledged, oldest first
        self._acknowledged = self._in_flight = self._received = self._told = 0
        self._early: dict[int, tuple[bool, bytes]] = {}
        self._partial = bytearray()
        self._ack_at = -math.inf
        self._questions, self._echo = 0, b""
        self._progress()

    def _progress(self) -> None:
        self._resend_at = self._give_up_at = self._doubted_at = math.inf
        self._wait_s = FIRST_RESEND_S
        self._question = b""  # that is not yet answered

    @property
    def connected(self) -> bool:
        return self._peer_epoch != 0

    @property
    def idle(self) -> bool:
        return self._ack_at == self._resend_at == math.inf and not self._queue

    @property
    def _patience_s(self) -> float:
        return max(self.slack_s, self._peer_busy_s)

    def stalled(self, now: float) -> bool:
        return now >= self._give_up_at or len(self._queue) > MAX_QUEUED

    def send(self, message: bytes) -> None:
        if self.connected:
            for start in range(0, len(message), CHUNK_BYTES):
                end = start + CHUNK_BYTES
                self._queue.append((end < len(message), message[start:end]))

    def nudge(self) -> None:
        """The way to the peer was broken and is mended: speak now."""
        self._ack_at = -math.inf
        if self._resend_at < math.inf:
            self._resend_at, self._wait_s = -math.inf, FIRST_RESEND_S / 2  # it doubles at once

    def receive(self, frame: bytes, now: float) -> Delivery:
        if not HEADER.size <= len(frame) <= HEADER.size + CHUNK_BYTES:
            raise ProtocolError("frame of a wrong size")
        sender, recipient, number, acknowledged, more = HEADER.unpack_from(frame)
        if not sender or sender in self._retired:
            raise ProtocolError("replayed frame")
        if recipient != self._epoch:
            self._caller = sender
            if number:
                raise ProtocolError("replayed frame")
            return Delivery()
        if len(self._retired) > MAX_RETIRED:
            self.restart()  # a new epoch of our own voids them all at once
            return Delivery()
        delivery = Delivery(restarted=sender != self._peer_epoch)
        if delivery.restarted:
            self._retired.add(self._peer_epoch)
            self._begin(sender)
        self._take_acknowledgement(acknowledged)
        # The peer is back, so the long waits that its absence earned are over.
        self._resend_at = min(self._resend_at, self._doubted_at + FIRST_RESEND_S + self._patience_s)
        if not number and more:
            self._echo = frame[HEADER.size :][:SERIAL_BYTES]
        elif not number and self._question and frame[HEADER.size :] == self._question:
            self._in_flight, self._question = 0, b""
            self._resend_at = self._doubted_at = math.inf
        elif not number and len(frame) == HEADER.size + NOTICE.size:
            self._peer_busy_s = min(NOTICE.unpack_from(frame, HEADER.size)[0], MAX_NOTICE_S)
        elif number:
            urgent = (
                more or not self._received < number < self._told + WINDOW
            )  # or the sender would stand still
            self._ack_at = min(self._ack_at, now if urgent else now + ACK_DELAY_S + self.slack_s / 2)
            if not self._received < number <= self._received + WINDOW or number in self._early:
                if delivery.restarted:
                    return delivery
                raise ProtocolError("replayed frame")
            self._early[number] = (more, frame[HEADER.size :])
            delivery.messages = self._assemble()
        return delivery

    def _take_acknowledgement(self, acknowledged: int) -> None:
        done = min(acknowledged - self._acknowledged, len(self._queue))
        if done > 0:
            for _ in range(done):
                self._queue.popleft()
            self._acknowledged += done
            self._in_flight = max(self._in_flight - done, 0)
            self._progress()

    def _assemble(self) -> list[bytes]:
        messages = []
        while self._received + 1 in self._early:
            self._received += 1
            more, chunk = self._early.pop(self._received)
            self._partial += chunk
            if len(self._partial) > self._max_message_bytes:
                self.restart()
                raise ProtocolError("oversized message")
            if not more:
                messages.append(bytes(self._partial))
                self._partial.clear()
        return messages

    def frames(self, now: float, backlog_s: float = 0.0, busy_s: float = 0.0) -> list[bytes]:
        """What is due to be sent.

        The peer's answer may have to queue for `backlog_s` behind others. It is told that ours may take `busy_s`.
        """
        notice = NOTICE.pack(min(int(busy_s), MAX_NOTICE_S)) if busy_s >= 1 else b""
        frames = self._doubt(now) if now >= self._resend_at else []
        if self._echo:
            frames.append(self._header(0, False) + self._echo)
            self._echo = b""
        while self._in_flight < min(WINDOW, len(self._queue)):
            more, chunk = self._queue[self._in_flight]
            self._in_flight += 1
            frames.append(self._header(self._acknowledged + self._in_flight, more) + chunk)
        if not frames and now >= self._ack_at:
            frames.append(self._header(0, False) + notice)
        if frames:
            self._ack_at, self._told = math.inf, self._received
        if self._caller is not None:
            frames.append(HEADER.pack(self._epoch, self._caller, 0, 0, False) + notice)
            self._caller = None
        if self._queue or (self._persistent and not self.connected):
            self._resend_at = min(self._resend_at, now + self._wait_s + max(self._patience_s, backlog_s))
        if self._queue:
            self._give_up_at = min(self._give_up_at, now + GIVE_UP_S)
        return frames

    def _doubt(self, now: float) -> list[bytes]:
        """No acknowledgement has come in time."""
        self._ack_at, self._resend_at = now, math.inf
        self._doubted_at = now if self._queue else math.inf
        self._wait_s = min(2 * self._wait_s, LAST_RESEND_S)
        if sum(len(self._queue[at][1]) for at in range(self._in_flight)) <= CHEAP_BYTES:
            self._in_flight = 0
            return []
        if not self._question:
            self._questions += 1
            self._question = self._questions.to_bytes(SERIAL_BYTES)
        return [self._header(0, True) + self._question]

    def _header(self, number: int, more: bool) -> bytes:
        return HEADER.pack(self._epoch, self._peer_epoch, number, self._received, more)
