"""A device's group as its work sees it: plain calls that return a sum, or raise Silent."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from edge_agent.lockstep.enlistment import Ask, Enlistment, Names
from edge_agent.lockstep.fibers import wait
from fleet_core.arrays import Floats
from fleet_core.artifact.staging import Kind
from fleet_core.errors import InputError
from fleet_core.lockstep.member import HUB, Member, Silent, from_words, grid_step, to_words
from fleet_core.lockstep.messages import MOST_TOPIC, Part
from fleet_core.lockstep.settings import MOST_SUM_BYTES, Bits

_NONCE_DIGITS = 16


@dataclass
class Usage:
    round_trips: int = 0
    bytes_up: int = 0  # of the values alone, without frames and signatures
    bytes_down: int = 0
    silences: int = 0
    clipped: int = 0  # values past their bound


@runtime_checkable
class UsesGroup(Protocol):
    """A learner, or a task's data, that exchanges sums."""

    def use_group(self, group: "Group") -> None: ...


class Group:
    def __init__(self, enlistment: Enlistment, names: Names = (), usage: Usage | None = None) -> None:
        self.enlistment, self.names, self.usage = enlistment, names, usage or Usage()
        self.patience_s = enlistment.settings.patience_s

    def each(self) -> list["Group"]:
        """For a device that `lockstep.groups` seats more than once."""
        own = [names for names in self.enlistment.settings.groups if self.enlistment.name in names]
        groups = [Group(self.enlistment, names, self.usage) for names in own]
        for group in groups:
            group.patience_s = self.patience_s
        return groups or [self]

    def meeting(self, topic: str, patience_s: float | None = None) -> "Meeting":
        """For sums on a topic that every member names alike. A topic serves once. It costs no round trip."""
        return Meeting(self, self._member(patience_s), topic, patience_s)

    def convene(
        self, topic: str, numbers: Sequence[int] = (), patience_s: float | None = None
    ) -> tuple["Meeting", list[int]]:
        """A meeting on a topic that may recur, and the least of the members' numbers in each place.

        That aligns them on times or records. The coordinator sees the numbers.
        """
        member = self._member(patience_s)
        words = np.array([secrets.randbits(62), *numbers], "<i8").tobytes()
        part = Part(self.enlistment.job_id, 0, member.group, _checked(topic), 0, True, None, words, True)
        nonce, *least = np.frombuffer(self.send(part, member, patience_s, len(words)), "<i8").tolist()
        return Meeting(self, member, f"{nonce % (1 << 62):0{_NONCE_DIGITS}x}", patience_s), least

    def send(self, part: Part, member: Member, patience_s: float | None, expected_bytes: int) -> bytes:
        self.usage.bytes_up += len(part.words)
        words: bytes = self._wait(Ask(part, member, patience_s or self.patience_s))
        if len(words) != expected_bytes:
            self.usage.silences += 1
            raise Silent("the members' arrays differ in size")
        self.usage.round_trips += 1
        self.usage.bytes_down += len(words)
        return words

    def _member(self, patience_s: float | None) -> Member:
        member: Member = self._wait(Ask(None, None, patience_s or self.patience_s, self.names))
        return member

    def _wait(self, ask: Ask) -> Any:
        try:
            return wait(self.enlistment.ask(ask))
        except Silent:
            self.usage.silences += 1
            raise


class Meeting:
    """Exchanges that every member makes in the same order. After one has failed, so will the rest."""

    def __init__(self, group: Group, member: Member, topic: str, patience_s: float | None) -> None:
        group.enlistment.claim(member, _checked(topic))
        self.size, self.seat, self.names = len(member.names), member.seat, member.names
        self.is_hub, self.is_member = member.seat == HUB, member.seat in member.senders
        self.seed = int.from_bytes(topic.encode())  # public, and the same on all members
        self._group, self._member, self._topic, self._patience_s = group, member, topic, patience_s
        self._counts = {False: 0, True: 0}  # of exchanges, by whether the hub is in them
        self._failed = False

    def total(self, values: Floats, bound: float, bits: Bits | None = None) -> Floats:
        """The sum of the members' arrays, each clipped to `bound`, in one round trip."""
        total = self.exchange("sum", values, values.shape, bound, bits)
        assert total is not None
        return total

    def exchange(
        self,
        kind: Kind,
        values: Floats | None,
        shape: tuple[int, ...],
        bound: float,
        bits: Bits | None = None,
    ) -> Floats | None:
        """The `Swap` of a staged pass."""
        member, enlistment = self._member, self._group.enlistment
        bits, count = bits or enlistment.settings.bits, math.prod(shape)
        if not 0 < count * bits // 8 <= MOST_SUM_BYTES:
            raise InputError(f"an exchange holds 1 byte to {MOST_SUM_BYTES >> 20} MiB. Change the batch size")
        if kind == "sum" and not (self.is_member and len(member.senders) >= enlistment.least):
            raise InputError(
                f"a sum among members needs {enlistment.least} of them, not counting a hub apart"
            )
        if self._failed:
            raise Silent("the meeting is over")
        step = grid_step(bound, bits, 1 if kind == "spread" else len(member.senders))
        with_hub = kind != "sum" or HUB in member.senders
        index, self._counts[with_hub] = self._counts[with_hub], self._counts[with_hub] + 1
        nonce = self._topic, index, with_hub

        words = np.zeros(count, f"<u{bits // 8}")
        if values is not None:
            words, clipped = to_words(values.reshape(shape), bound, step, bits)
            self._group.usage.clipped += clipped
        sends = {"sum": True, "gather": not self.is_hub, "spread": self.is_hub}[kind]
        listens = kind == "sum" or not sends
        if sends or kind == "gather":
            member.hide(kind, nonce, words)
        sent = words.tobytes() if sends else b""
        part = Part(enlistment.job_id, 0, member.group, self._topic, index, with_hub, bits, sent, listens)
        self._failed = True
        answer = self._group.send(part, member, self._patience_s, words.nbytes * listens)
        self._failed = False
        if not listens and kind == "gather":
            return None
        total = np.frombuffer(answer, words.dtype) if listens else words
        opened = member.reveal(kind, nonce, total + words if kind == "gather" else total)
        return from_words(opened, step).reshape(shape)


def _checked(topic: str) -> str:
    if len(topic) > MOST_TOPIC:
        raise ValueError(f"a topic has at most {MOST_TOPIC} characters")
    return topic
