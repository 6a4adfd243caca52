"""Letters between the parties of one lockstep group. The coordinator passes them on, and cannot read them."""

import itertools
import secrets
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from fleet_core.errors import InputError, ProtocolError
from fleet_core.lockstep.member import Member, Silent
from fleet_core.lockstep.messages import Letter

PAGE_BYTES = 1 << 20
MOST_UNREAD_BYTES = 2 << 30  # from one party
NONCE_BYTES = 12
STOP = "stop"


class Disagreement(InputError):
    """A reason to stop that all parties may be told, since it holds nothing of anyone's records."""


class Post:
    """It lasts for one seating. The party's work calls `send` and `receive`, and the network thread the rest."""

    def __init__(
        self, job_id: int, member: Member, patience_s: float, mail: Callable[[Letter], None]
    ) -> None:
        self.name, self.member, self.patience_s = member.names[member.seat], member, patience_s
        self._job_id, self._mail = job_id, mail
        self._sent = {name: itertools.count() for name in member.names}
        self._heard = {name: itertools.count() for name in member.names}
        self._pages = {name: bytearray() for name in member.names}
        self._unread: dict[str, deque[tuple[str, msgspec.Raw]]] = {name: deque() for name in member.names}
        self._news = threading.Condition()
        self._end: Exception | None = None

    def send(self, name: str, topic: str, content: object) -> None:
        member, data = self.member, msgspec.msgpack.encode((topic, content))
        seat = member.names.index(name)
        cipher = ChaCha20Poly1305(member.letter_key(member.seat, seat))
        for at in range(0, len(data), PAGE_BYTES):
            page = bytes([at + PAGE_BYTES >= len(data)]) + data[at : at + PAGE_BYTES]
            nonce = secrets.token_bytes(NONCE_BYTES)  # a seating that is replayed gives the same key again
            sealed = nonce + cipher.encrypt(nonce, page, next(self._sent[name]).to_bytes(8))
            self._mail(Letter(self._job_id, member.group, seat, sealed))

    def tell_all(self, topic: str, content: object) -> None:
        for name in self.others:
            self.send(name, topic, content)

    @property
    def others(self) -> list[str]:
        return [name for name in self.member.names if name != self.name]

    def receive(self, name: str, topic: str, kind: Any) -> Any:
        """That party's next letter. Raises Silent once the group is disbanded."""
        with self._news:
            if not self._news.wait_for(lambda: self._unread[name] or self._end, self.patience_s):
                raise Disagreement(
                    f"{name} has been silent for {self.patience_s:g} s. Start the parties again, and they resume"
                )
            if not self._unread[name]:
                assert self._end
                raise self._end
            found, content = self._unread[name].popleft()
        if found != topic:
            raise ProtocolError(f"{name} sent {found[:40]!r} where {topic!r} was due")
        try:
            return msgspec.msgpack.decode(content, type=kind)
        except (msgspec.MsgspecError, UnicodeDecodeError):
            raise ProtocolError(f"{name} sent a malformed {topic!r}") from None

    def deliver(self, letter: Letter) -> None:
        member = self.member
        if letter.seat >= len(member.names) or letter.seat == member.seat:
            raise ProtocolError("not in that group")
        name, cipher = (
            member.names[letter.seat],
            ChaCha20Poly1305(member.letter_key(letter.seat, member.seat)),
        )
        try:
            nonce, sealed = letter.sealed[:NONCE_BYTES], letter.sealed[NONCE_BYTES:]
            page = cipher.decrypt(nonce, sealed, next(self._heard[name]).to_bytes(8))
            pages = self._pages[name]
            pages += page[1:]
            if len(pages) + sum(len(content) for _, content in self._unread[name]) > MOST_UNREAD_BYTES:
                return self.close(ProtocolError(f"{name} sent over {MOST_UNREAD_BYTES >> 30} GiB at once"))
            if page[:1] != b"\1":
                return None
            self._pages[name] = bytearray()
            topic, content = msgspec.msgpack.decode(pages, type=tuple[str, msgspec.Raw])
            if topic == STOP:
                reason = msgspec.msgpack.decode(content, type=str)
                return self.close(
                    InputError(f"{name} stopped: {''.join(filter(str.isprintable, reason[:400]))}")
                )
        except (InvalidTag, msgspec.MsgspecError, ValueError, RecursionError):
            return self.close(ProtocolError(f"a letter from {name} is damaged, or under another key"))
        with self._news:
            self._unread[name].append((topic, content))
            self._news.notify_all()
        return None

    def close(self, reason: Exception | None = None) -> None:
        with self._news:
            self._end = self._end or reason or Silent("the group is disbanded")
            self._news.notify_all()
