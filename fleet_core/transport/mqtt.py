"""Runs endpoints over MQTT 3.1.1 at QoS 1, any number of them on one thread.

One `selectors` loop drives paho's socket hooks: a thread for each client stalls at a few hundred.
"""

import contextlib
import logging
import selectors
import socket
import ssl
import time
from dataclasses import dataclass
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol.endpoint import Endpoint

TICK_S = 0.1
FIRST_RETRY_S = 0.5
LAST_RETRY_S = 30.0
PACKET_BYTES = 12  # MQTT's own, around a topic and payload: the publish's header and its acknowledgement

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    tls: ssl.SSLContext | None = None
    keepalive_s: int = 300


class Station:
    """One endpoint's connection. Devices publish to `FLEET/up/NAME` and hear `FLEET/down/NAME`."""

    def __init__(self, endpoint: Endpoint, broker: Broker, selector: selectors.BaseSelector) -> None:
        self.endpoint = endpoint
        self.bytes_sent = self.bytes_received = 0
        self.subscribed = False
        self._selector = selector
        self._inbox: list[MQTTMessage] = []
        self._retry_at, self._retry_s = 0.0, FIRST_RETRY_S
        fleet, name = endpoint.identity.fleet, endpoint.identity.name
        self._is_coordinator = name == COORDINATOR
        self._heard = f"{fleet}/up/+" if self._is_coordinator else f"{fleet}/down/{name}"

        client = self._client = Client(CallbackAPIVersion.VERSION2, client_id=f"{fleet}-{name}")
        client.max_inflight_messages = 0  # the links bound what is in flight
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.on_socket_open = self._opened
        client.on_socket_close = self._closed
        client.on_socket_register_write = lambda _, __, sock: self._watch(sock, selectors.EVENT_WRITE)
        client.on_socket_unregister_write = lambda _, __, sock: self._watch(sock, 0)
        client.on_connect = self._connected
        client.on_subscribe = self._subscribed
        client.on_message = lambda _, __, message: self._inbox.append(message)
        client.connect_async(broker.host, broker.port, broker.keepalive_s)

    def _opened(self, _client: Client, _userdata: None, sock: Any) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._selector.register(sock, selectors.EVENT_READ, self)

    def _closed(self, _client: Client, _userdata: None, sock: Any) -> None:
        self.subscribed = False
        self._selector.unregister(sock)

    def _watch(self, sock: Any, events: int) -> None:
        self._selector.modify(sock, selectors.EVENT_READ | events, self)

    def _connected(self, *_: object) -> None:
        self._client.subscribe(self._heard, qos=1)

    def _subscribed(self, *_: object) -> None:
        self.subscribed, self._retry_s = True, FIRST_RETRY_S
        self.endpoint.nudge()

    def serve(self, events: int, now: float) -> None:
        """Reads and writes what the socket allows."""
        if events & selectors.EVENT_READ:
            self._client.loop_read()
            while isinstance(sock := self._client.socket(), ssl.SSLSocket) and sock.pending():
                self._client.loop_read()  # decrypted bytes do not wake the selector
        if events & selectors.EVENT_WRITE:
            self._client.loop_write()
        inbox, self._inbox = self._inbox, []
        for message in inbox:
            self.bytes_received += PACKET_BYTES + len(message.topic) + len(message.payload)
            peer = message.topic.rpartition("/")[2] if self._is_coordinator else COORDINATOR
            self.endpoint.receive(peer, bytes(message.payload), now)

    def flush(self, now: float) -> None:
        identity = self.endpoint.identity
        for peer, frame in self.endpoint.poll(now):
            if self.subscribed:  # otherwise the link sends it again
                way = f"down/{peer}" if self._is_coordinator else f"up/{identity.name}"
                topic = f"{identity.fleet}/{way}"
                self.bytes_sent += PACKET_BYTES + len(topic) + len(frame)
                self._client.publish(topic, frame, qos=1)

    def keep_alive(self, now: float) -> None:
        if self._client.socket() is not None:
            self._client.loop_misc()
        elif now >= self._retry_at:
            self._retry_at, self._retry_s = now + self._retry_s, min(2 * self._retry_s, LAST_RETRY_S)
            try:
                self._client.reconnect()
            except OSError as error:
                log.info("cannot reach the broker: %s", error)

    def close(self) -> None:
        if self._client.socket() is not None:
            self._client.disconnect()
            self._client.loop_write()


class Switchboard:
    """The loop. Call `turn` again and again from one thread; any thread may `wake` it."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._stations: list[Station] = []
        self._tick_at = 0.0
        self._bell, self._rope = socket.socketpair()
        self._rope.setblocking(False)
        self._selector.register(self._bell, selectors.EVENT_READ)

    def attach(self, endpoint: Endpoint, broker: Broker) -> Station:
        self._stations.append(Station(endpoint, broker, self._selector))
        return self._stations[-1]

    def wake(self) -> None:
        with contextlib.suppress(OSError):  # already ringing, or closed
            self._rope.send(b"\0")

    def turn(self) -> None:
        ready = self._selector.select(max(self._tick_at - time.monotonic(), 0))
        now = time.monotonic()
        due = []
        for key, events in ready:
            if key.data is None:
                self._bell.recv(4096)
                due += self._stations
            else:
                key.data.serve(events, now)
                due.append(key.data)
        if now >= self._tick_at:
            self._tick_at = now + TICK_S
            due = self._stations
            for station in due:
                station.keep_alive(now)
        for station in due:
            station.flush(now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for station in self._stations:
            station.close()
        self._selector.close()
        self._bell.close()
        self._rope.close()
