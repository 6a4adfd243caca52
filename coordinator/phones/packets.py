"""The little of MQTT 3.1.1 that it takes to screen a phone's packets before the broker sees them."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass

from coordinator.broker.configuration import PACKET_ROOM_BYTES
from fleet_core.errors import ProtocolError
from fleet_core.protocol.endpoint import MAX_FRAME_BYTES

MOST_BYTES = MAX_FRAME_BYTES + PACKET_ROOM_BYTES
# First bytes. A publish has QoS 1 and may be a repeat, but is never retained.
CONNECT, PUBLISH, PUBLISH_AGAIN, PUBACK = 0x10, 0x32, 0x3A, 0x40
SUBSCRIBE, PINGREQ, DISCONNECT = 0x82, 0xC0, 0xE0
# Version 3.1.1, with a name and a password, a clean session and no will: the broker keeps nothing afterwards.
GREETING = b"\x00\x04MQTT\x04\xc2"
UNAVAILABLE, NOT_AUTHORIZED = b"\x20\x02\x00\x03", b"\x20\x02\x00\x05"


@dataclass(frozen=True)
class Packet:
    whole: bytes
    body: bytes


class Splitter:
    """A WebSocket message may hold several packets, or part of one."""

    def __init__(self) -> None:
        self._held = b""

    def split(self, data: bytes) -> Iterator[Packet]:
        self._held += data
        while (bounds := _bounds(self._held)) and bounds[1] <= len(self._held):
            whole, self._held = self._held[: bounds[1]], self._held[bounds[1] :]
            yield Packet(whole, whole[bounds[0] :])


def credentials(packet: Packet) -> tuple[str, bytes]:
    """The name and the proof in a connection's first packet, whose password is the proof in Base64."""
    if packet.whole[0] != CONNECT or not packet.body.startswith(GREETING):
        raise ProtocolError("not a clean MQTT 3.1.1 connection")
    _client_id, rest = _field(packet.body[len(GREETING) + 2 :])  # the gateway puts its own in its place
    name, rest = _field(rest)
    try:
        return name.decode("ascii"), base64.b64decode(_field(rest)[0])
    except ValueError:
        raise ProtocolError("malformed packet") from None


def greeting_as(client: str, greeting: Packet) -> bytes:
    """For the broker: without the name and password, which RabbitMQ would prefer to the certificate."""
    keepalive = greeting.body[len(GREETING) : len(GREETING) + 2]
    body = GREETING[:-1] + b"\x02" + keepalive + len(client).to_bytes(2) + client.encode()
    return bytes([CONNECT, len(body)]) + body


def screen(packet: Packet, fleet: str, name: str) -> None:
    """The broker's access list would stop the messages too, but only after it had stored a subscription."""
    kind, body = packet.whole[0], packet.body
    if kind in (PUBLISH, PUBLISH_AGAIN):
        allowed = _field(body)[0] == f"{fleet}/up/{name}".encode()
    elif kind == SUBSCRIBE:
        allowed = _field(body[2:]) == (f"{fleet}/down/{name}".encode(), b"\x01")
    else:
        allowed = kind in (PUBACK, PINGREQ, DISCONNECT) and len(body) <= 2
    if not allowed:
        raise ProtocolError("a packet that no phone sends")


def _bounds(data: bytes) -> tuple[int, int] | None:
    """Where the first packet's body starts and ends, once its length has arrived."""
    length = 0
    for at, byte in enumerate(data[1:5]):
        length |= (byte & 0x7F) << 7 * at
        if length > MOST_BYTES or at == 3:
            raise ProtocolError("oversized packet")
        if byte < 0x80:
            return at + 2, at + 2 + length
    return None


def _field(data: bytes) -> tuple[bytes, bytes]:
    end = 2 + int.from_bytes(data[:2])
    if end > len(data):
        raise ProtocolError("malformed packet")
    return data[2:end], data[end:]
