"""The messages of lockstep groups. They travel on the same signed links as those of rounds."""

from typing import Annotated

import msgspec
from msgspec import Meta

from fleet_core.lockstep.settings import MOST_MEMBERS, MOST_SUM_BYTES, Bits, Names

MOST_TOPIC = 100
NO_GROUP = 0

Number = Annotated[int, Meta(ge=0, lt=2**53)]
Key = Annotated[bytes, Meta(min_length=32, max_length=32)]
Keys = Annotated[tuple[Key, ...], Meta(max_length=MOST_MEMBERS)]
Words = Annotated[bytes, Meta(max_length=MOST_SUM_BYTES)]


class GroupMessage(msgspec.Struct, frozen=True, array_like=True):
    job_id: Number


class Enlist(GroupMessage, frozen=True, tag=60):
    """The device wants a seat. Its X25519 key is fresh, and voids any seats that it held."""

    key: Key
    least: Number  # members, in the owner's policy
    bound_to: Names  # the only members that it will sit with, if it has sat before


class Seating(GroupMessage, frozen=True, tag=61):
    group: Number
    names: Names
    keys: Keys


class Sealed(GroupMessage, frozen=True, tag=62):
    """The group's key, from the first seat: encrypted for every seat on its way up, and for one on its way down."""

    group: Number
    copies: Keys


class Part(GroupMessage, frozen=True, tag=63):
    """One party's side of one exchange. `ask` numbers the device's own requests."""

    ask: Number
    group: Number
    topic: Annotated[str, Meta(max_length=MOST_TOPIC)]
    index: Number  # among the topic's exchanges
    with_hub: bool  # whether the first seat takes part
    bits: Bits | None  # of masked words to be added. None: open int64s, of which the least are wanted
    words: Words  # empty from a party that only listens
    listens: bool


class Total(GroupMessage, frozen=True, tag=64):
    """Every party has spoken. It is empty for one that does not listen."""

    ask: Number
    words: Words


class Silence(GroupMessage, frozen=True, tag=65):
    """The exchange will not happen. From a device: it has waited long enough."""

    ask: Number


class Disband(GroupMessage, frozen=True, tag=66):
    """A member has gone. The group is seated again, with new masks, when it is back.

    With `NO_GROUP`, the device should wait for no seat that it does not hold by now.
    """

    group: Number


class Letter(GroupMessage, frozen=True, tag=67):
    """From one seat to another, encrypted. `seat` is the recipient's on the way up, the sender's on the way down."""

    group: Number
    seat: Number
    sealed: Words


ToMember = Seating | Sealed | Total | Silence | Disband | Letter
ToRelay = Enlist | Sealed | Part | Silence | Letter
