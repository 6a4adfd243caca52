"""Carries each phone's MQTT from a WebSocket to the broker, under the phone's name and at a bounded pace.

A browser cannot show a client certificate, so the phone proves its key here, and the gateway shows one for it.
The broker then treats the phone like a board: same access list, same revocation, and no listener for strangers.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from starlette.websockets import WebSocket, WebSocketDisconnect

from coordinator.broker.process import speaking_as
from coordinator.home.authority import Authority
from coordinator.home.settings import CoordinatorSettings
from coordinator.phones import packets
from coordinator.phones.roll import Roll
from coordinator.service.allowance import Allowance
from coordinator.service.desk import Desk
from fleet_core.errors import ProtocolError
from fleet_core.transport.mqtt import client_id

GREETING_S = 10.0
PACKETS_PER_S, PACKET_BURST = 20, 200  # from one phone
BYTES_PER_PACKET = 2000  # a larger one counts as several
PAUSE_S = 0.1
READ_BYTES = 1 << 16


class Gateway:
    def __init__(self, settings: CoordinatorSettings, authority: Authority, roll: Roll, desk: Desk) -> None:
        self._settings, self._authority, self._roll, self._desk = settings, authority, roll, desk
        self._open: dict[str, asyncio.Event] = {}  # by phone, with what ends its connection
        self._each = Allowance(PACKETS_PER_S, PACKET_BURST)
        self._all = Allowance(settings.phones.packets_per_s, max(settings.phones.packets_per_s, PACKET_BURST))

    async def serve(self, socket: WebSocket) -> None:
        await socket.accept("mqtt" if "mqtt" in socket.scope["subprotocols"] else None)
        incoming = _packets(socket)
        with contextlib.suppress(ProtocolError, WebSocketDisconnect, OSError):
            async with asyncio.timeout(GREETING_S):
                greeting = await anext(incoming)
                name, proof = packets.credentials(greeting)
                admitted = await asyncio.wrap_future(self._desk.ask(lambda _: self._roll.admits(name, proof)))
            if not admitted:
                await socket.send_bytes(packets.NOT_AUTHORIZED)
            elif len(self._open) >= self._settings.phones.connections and name not in self._open:
                await socket.send_bytes(packets.UNAVAILABLE)
            else:
                await self._hold(name, greeting, incoming, socket)
        with contextlib.suppress(RuntimeError, WebSocketDisconnect):  # the phone has closed it already
            await socket.close()

    def close(self, name: str) -> None:
        if name in self._open:
            self._open[name].set()

    async def _hold(
        self, name: str, greeting: packets.Packet, incoming: AsyncIterator[packets.Packet], socket: WebSocket
    ) -> None:
        self.close(name)
        over = self._open[name] = asyncio.Event()
        try:
            await self._pace(name, PACKETS_PER_S)  # a handshake is worth many packets
            reader, writer = await self._dial(name)
            with contextlib.closing(writer):
                writer.write(packets.greeting_as(client_id(self._settings.fleet, name), greeting))
                ways = self._carry_up(name, incoming, writer), _carry_down(reader, socket), over.wait()
                tasks = [asyncio.ensure_future(way) for way in ways]
                try:
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    for task in tasks:
                        task.cancel()
                    await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            if self._open.get(name) is over:
                del self._open[name]
                self._desk.ask(lambda _: self._roll.disconnected(name))

    async def _dial(self, name: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        tls = speaking_as(name, self._authority)
        for node in self._settings.brokers_for(name):
            with contextlib.suppress(OSError):
                async with asyncio.timeout(GREETING_S):
                    return await asyncio.open_connection(*node, ssl=tls)
        raise ConnectionError("no broker answers")

    async def _carry_up(
        self, name: str, incoming: AsyncIterator[packets.Packet], writer: asyncio.StreamWriter
    ) -> None:
        async for packet in incoming:
            packets.screen(packet, self._settings.fleet, name)
            await self._pace(name, 1 + len(packet.whole) // BYTES_PER_PACKET)
            writer.write(packet.whole)
            await writer.drain()

    async def _pace(self, name: str, cost: int) -> None:
        """Phones wait, so that their frames never crowd the boards' out of the coordinator's queue."""
        for allowance, caller in ((self._each, name), (self._all, "")):
            while not allowance.take(caller, time.monotonic(), cost):
                await asyncio.sleep(PAUSE_S)


async def _packets(socket: WebSocket) -> AsyncIterator[packets.Packet]:
    splitter = packets.Splitter()
    while data := (await socket.receive()).get("bytes"):
        for packet in splitter.split(data):
            yield packet
    raise WebSocketDisconnect


async def _carry_down(reader: asyncio.StreamReader, socket: WebSocket) -> None:
    while data := await reader.read(READ_BYTES):
        await socket.send_bytes(data)
