"""Runs endpoints over MQTT 3.1.1 at QoS 1, any number of them on one thread.

One `selectors` loop drives paho's socket hooks: a thread for each client stalls at a few hundred.
"""

import contextlib
import logging
import selectors
import socket
import ssl
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol.crowds import allowance_s
from fleet_core.protocol.endpoint import Endpoint

TICK_S = 0.1
FIRST_RETRY_S = 0.5
LAST_RETRY_S = 30.0
BATCH = 128  # frames that the coordinator takes before it answers, and lets its API have a turn
PACKET_BYTES = 12  # MQTT's own, around a topic and payload: the publish's header and its acknowledgement

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    tls: ssl.SSLContext | None = None
    keepalive_s: int = 300
    # If there are any, these are tried in turn instead. The list may be changed while in use.
    nodes: list[tuple[str, int]] = field(default_factory=list, hash=False)


def topic_for(fleet: str, sender: str, recipient: str) -> str:
    return f"{fleet}/down/{recipient}" if sender == COORDINATOR else f"{fleet}/up/{sender}"


def client_id(fleet: str, name: str) -> str:
    return f"{fleet}-{name}"


def wire_bytes(topic: str, frame: bytes | bytearray) -> int:
    return PACKET_BYTES + len(topic) + len(frame)


def tick_s(endpoints: int) -> float:
    """Between looks at endpoints that have heard nothing. However many there are, those take 2% of a core."""
    return TICK_S + allowance_s(endpoints) / 20


def rest_s(endpoint: Endpoint) -> float:
    """A poll looks over the whole fleet, so a large fleet's frames are left to gather between polls."""
    return min(allowance_s(endpoint.peers) / 2000, TICK_S)


class Line(Protocol):
    """What a switchboard serves. It registers its own sockets, with itself as their data."""

    rest_s: float  # how long it would now rather be left alone
    behind: bool  # it wants another turn at once, whatever its sockets say

    def serve(self, events: int, now: float) -> None: ...

    def flush(self, now: float) -> None: ...

    def keep_alive(self, now: float) -> None: ...

    def close(self) -> None: ...


class Station:
    """One endpoint's connection. Devices publish to `FLEET/up/NAME` and hear `FLEET/down/NAME`."""

    def __init__(self, endpoint: Endpoint, broker: Broker, selector: selectors.BaseSelector) -> None:
        self.endpoint = endpoint
        self.bytes_sent = self.bytes_received = 0
        self.subscribed = False
        self.rest_s, self.behind = 0.0, False
        self._selector, self._broker = selector, broker
        self._calls = 0  # the broker's nodes take turns
        self._inbox: deque[MQTTMessage] = deque()
        self._retry_at, self._retry_s = 0.0, FIRST_RETRY_S
        fleet, name = endpoint.identity.fleet, endpoint.identity.name
        self._is_coordinator = name == COORDINATOR
        self._heard = topic_for(fleet, "+" if self._is_coordinator else COORDINATOR, name)

        client = self._client = Client(CallbackAPIVersion.VERSION2, client_id=client_id(fleet, name))
        client.max_inflight_messages = 0  # the links bound what is in flight
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.on_socket_open = self._opened
        client.on_socket_close = self._closed
        client.on_socket_register_write = lambda *_: None  # `flush` writes, and watches for the rest
        client.on_connect = self._connected
        client.on_subscribe = self._subscribed
        client.on_message = lambda _, __, message: self._inbox.append(message)

    def _opened(self, _client: Client, _userdata: None, sock: Any) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._selector.register(sock, selectors.EVENT_READ, self)

    def _closed(self, _client: Client, _userdata: None, sock: Any) -> None:
        self.subscribed = False
        self._selector.unregister(sock)

    def _connected(self, *_: object) -> None:
        self._client.subscribe(self._heard, qos=1)

    def _subscribed(self, *_: object) -> None:
        self.subscribed, self._retry_s = True, FIRST_RETRY_S
        self.endpoint.nudge()

    def serve(self, events: int, now: float) -> None:
        """Takes a batch of frames. paho may read thousands at once, and the rest then wait for later turns."""
        more = bool(events & selectors.EVENT_READ) and not self._inbox
        while more:
            before = len(self._inbox)
            self._client.loop_read()
            while isinstance(sock := self._client.socket(), ssl.SSLSocket) and sock.pending():
                self._client.loop_read()  # decrypted bytes do not wake the selector
            more = self._is_coordinator and before < len(self._inbox) < BATCH
        inbox = [self._inbox.popleft() for _ in range(min(len(self._inbox), BATCH))]
        busy = len(inbox) == BATCH or events != selectors.EVENT_READ
        self.rest_s, self.behind = 0.0 if busy else rest_s(self.endpoint), bool(self._inbox)
        for message in inbox:
            topic = message.topic
            self.bytes_received += wire_bytes(topic, message.payload)
            peer = topic.rpartition("/")[2] if self._is_coordinator else COORDINATOR
            self.endpoint.receive(peer, bytes(message.payload), now)

    def flush(self, now: float) -> None:
        identity, client = self.endpoint.identity, self._client
        for peer, frame in self.endpoint.poll(now):
            if self.subscribed:  # otherwise the link sends it again
                topic = topic_for(identity.fleet, identity.name, peer)
                self.bytes_sent += wire_bytes(topic, frame)
                client.publish(topic, frame, qos=1)
        if client.want_write():
            client.loop_write()
            if sock := client.socket():
                events = selectors.EVENT_READ | selectors.EVENT_WRITE * client.want_write()
                self._selector.modify(sock, events, self)

    def keep_alive(self, now: float) -> None:
        if self._client.socket() is not None:
            self._client.loop_misc()
        elif now >= self._retry_at:
            self._call(now)

    def _call(self, now: float) -> None:
        broker = self._broker
        nodes = list(broker.nodes) or [(broker.host, broker.port)]
        host, port = nodes[self._calls % len(nodes)]
        self._calls += 1
        self._retry_at = now + self._retry_s / len(nodes)
        self._retry_s = min(2 ** (1 / len(nodes)) * self._retry_s, LAST_RETRY_S)  # doubled once all are tried
        try:
            self._client.connect(host, port, broker.keepalive_s)
        except OSError as error:
            log.info("cannot reach the broker at %s:%d: %s", host, port, error)

    def close(self) -> None:
        if self._client.socket() is not None:
            self._client.disconnect()
            self._client.loop_write()


class Switchboard:
    """The loop. Call `turn` again and again from one thread; any thread may `wake` it."""

    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.lines: list[Line] = []
        self._behind: list[Line] = []
        self._tick_at = self._rested_at = 0.0
        self._woken = threading.Event()  # cuts a rest short
        self._bell, self._rope = socket.socketpair()
        self._rope.setblocking(False)
        self.selector.register(self._bell, selectors.EVENT_READ)

    def attach(self, endpoint: Endpoint, broker: Broker) -> Station:
        station = Station(endpoint, broker, self.selector)
        self.lines.append(station)
        return station

    def wake(self) -> None:
        if not self._woken.is_set():
            self._woken.set()
        with contextlib.suppress(OSError):  # already ringing, or closed
            self._rope.send(b"\0")

    def turn(self) -> None:
        if (wait_s := self._rested_at - time.monotonic()) > 0:
            self._woken.wait(wait_s)
            self._woken.clear()
        ready = self.selector.select(0 if self._behind else max(self._tick_at - time.monotonic(), 0))
        served = dict.fromkeys(self._behind, 0) | {key.data: events for key, events in ready if key.data}
        for line, events in served.items():
            now = time.monotonic()
            line.serve(events, now)
            line.flush(now)
            self._rested_at = now + line.rest_s
        self._behind = [line for line in served if line.behind]
        now, rung = time.monotonic(), any(key.data is None for key, _ in ready)
        if rung:
            self._bell.recv(4096)
        if ticking := now >= self._tick_at:
            self._tick_at = now + tick_s(len(self.lines))
        if rung or ticking:
            for line in self.lines:
                if ticking:
                    line.keep_alive(now)
                line.flush(now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for line in self.lines:
            line.close()
        self.selector.close()
        self._bell.close()
        self._rope.close()
