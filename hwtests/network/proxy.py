"""A TCP proxy on loopback whose lines can be slowed, cut and mended. One thread serves them all."""

import asyncio
import contextlib
import ipaddress
import random
import socket
import threading
import time
from collections.abc import Coroutine
from typing import Any, Self, TypeVar

from hwtests.network.conditions import LOOPBACK, SEGMENT_BYTES, Conditions, Flow

READ_BYTES = 44 * SEGMENT_BYTES
BUFFERED_READS = 64  # beyond these the writer is held back, as by a full socket buffer
GRAIN_S = 0.002  # segments that arrive within this time are delivered together

Address = tuple[str, int]
T = TypeVar("T")

ANY_PORT = ("127.0.0.1", 0)


class Line:
    """The way from one device to one port. Its `conditions` may be changed at any time."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, target: Address, conditions: Conditions, seed: int
    ) -> None:
        self.conditions = conditions
        self.port = 0
        self.bytes_up = self.bytes_down = self.connections = 0
        self._loop, self._target, self._rng = loop, target, random.Random(seed)
        self._whole = asyncio.Event()
        self._whole.set()
        self._refusing = False
        self._open: set[asyncio.Task[Any]] = set()

    def cut(self, reset: bool = False) -> None:
        """Nothing passes, and neither end is told. With `reset`, connections break and new ones are refused."""

        async def cut() -> None:
            self._whole.clear()
            self._refusing = reset
            if reset:
                await self.hang_up()

        _finish(cut(), self._loop)

    def mend(self) -> None:
        """Connections that have lasted go on where they stopped."""

        async def mend() -> None:
            self._refusing = False
            self._whole.set()

        _finish(mend(), self._loop)

    async def hang_up(self) -> None:
        for task in self._open:
            task.cancel()
        await asyncio.gather(*self._open, return_exceptions=True)

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._refusing:
            writer.transport.abort()
            return
        task = asyncio.create_task(self._connect(reader, writer))
        self._open.add(task)
        task.add_done_callback(self._open.discard)
        task.add_done_callback(lambda _: writer.transport.abort() if task.cancelled() else writer.close())

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._whole.wait()
        await asyncio.sleep(self.conditions.round_trip_ms / 1000)  # TCP's handshake
        with contextlib.suppress(OSError, ExceptionGroup):  # either end has gone
            far_reader, far_writer = await asyncio.open_connection(*self._target)
            self.connections += 1
            with contextlib.closing(far_writer):
                async with asyncio.TaskGroup() as group:
                    for source, sink, up in ((reader, far_writer, True), (far_reader, writer, False)):
                        queue = asyncio.Queue[tuple[float, bytes]](BUFFERED_READS)
                        group.create_task(_take(source, queue))
                        group.create_task(self._carry(queue, sink, up))

    async def _carry(
        self, queue: asyncio.Queue[tuple[float, bytes]], sink: asyncio.StreamWriter, up: bool
    ) -> None:
        flow, mended_at = Flow(self._rng), 0.0
        while True:
            written_at, data = await queue.get()
            for start in range(0, max(len(data), 1), SEGMENT_BYTES):
                segment = data[start : start + SEGMENT_BYTES]
                behind = (len(data) - start - 1) // SEGMENT_BYTES + queue.qsize()
                arrives_at = flow.arrival(len(segment), behind, max(written_at, mended_at), self.conditions)
                if (wait_s := arrives_at - time.monotonic()) > GRAIN_S:
                    await asyncio.sleep(wait_s)
                if not self._whole.is_set():
                    await self._whole.wait()
                    mended_at = time.monotonic()
                if not segment:
                    sink.write_eof()
                    return
                self.bytes_up += len(segment) * up
                self.bytes_down += len(segment) * (not up)
                sink.write(segment)
                await sink.drain()


class Proxy:
    def __init__(self, seed: int = 0) -> None:
        self.lines: list[Line] = []
        self._seed = seed
        self._servers: list[asyncio.Server] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)

    def line(self, target: Address, conditions: Conditions = LOOPBACK, at: Address = ANY_PORT) -> Line:
        """What connects to `at` reaches `target`."""
        for host, _ in (at, target):
            if not ipaddress.ip_address(host).is_loopback:
                raise ValueError(f"{host} is not a loopback address")
        line = Line(self._loop, target, conditions, self._seed << 32 | len(self.lines))
        listener = socket.create_server(at)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        line.port = listener.getsockname()[1]
        self._servers.append(_finish(asyncio.start_server(line.accept, sock=listener), self._loop))
        self.lines.append(line)
        return line

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        async def close() -> None:
            for server, line in zip(self._servers, self.lines, strict=True):
                server.close()
                await line.hang_up()
            await asyncio.sleep(0)  # transports close their sockets a turn later

        _finish(close(), self._loop)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _take(source: asyncio.StreamReader, queue: asyncio.Queue[tuple[float, bytes]]) -> None:
    """Stamps what is written with its time. The end of the stream is an empty piece."""
    while True:
        data = await source.read(READ_BYTES)
        await queue.put((time.monotonic(), data))
        if not data:
            return


def _finish(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    return asyncio.run_coroutine_threadsafe(work, loop).result()
