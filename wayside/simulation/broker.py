"""The embedded MQTT broker. Its access control is unsound, so it listens on loopback only."""

import asyncio
import contextlib
import logging
import socket
import threading
from collections.abc import Iterator
from functools import partial

from amqtt.broker import Broker as Amqtt

from fleet_core.transport.mqtt import Broker

CONFIG = {
    "listeners": {"default": {"type": "external"}},
    "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
}


@contextlib.contextmanager
def embedded_broker() -> Iterator[Broker]:
    """Serves from a thread of this process, so it cannot outlive it."""
    for name in ("amqtt", "transitions", "asyncio"):  # they log each client's leaving as an error
        logging.getLogger(name).setLevel(logging.CRITICAL)
    stop = threading.Event()
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=asyncio.run, args=[_serve(listener, stop)], daemon=True)
        address = Broker(*listener.getsockname())
        thread.start()
        try:
            yield address
        finally:
            stop.set()
            thread.join(timeout=2)


async def _serve(listener: socket.socket, stop: threading.Event) -> None:
    broker = Amqtt(CONFIG)
    await broker.start()
    server = await asyncio.start_server(
        partial(broker.stream_connected, listener_name="default"), sock=listener, backlog=4096
    )
    while not stop.is_set():
        await asyncio.sleep(0.05)
    server.close()
