"""Carries a large simulation's signed frames between its processes over pipes, in place of a broker.

The embedded broker and a client for each device would cost more than the devices' own work. The frames are the
same, and are counted as MQTT would have sent them.
"""

import selectors
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, ParamSpec, TypeVar

from fleet_core.protocol.endpoint import Endpoint
from fleet_core.transport.mqtt import Switchboard, rest_s, tick_s, topic_for, wire_bytes
from wayside.simulation.crew import FarLine

P = ParamSpec("P")
T = TypeVar("T")
Parcel = list[tuple[str, str, bytes]]  # frames, each after its sender and its recipient

PARCEL_FRAMES = 64  # few enough that both ends of a pipe have work at once
SLACK_S = 240.0  # a pipe loses nothing
STINT_S = 0.05  # of training, between looks at the pipes


class Trunk(Executor):
    """Any number of endpoints on a few pipes.

    It is also their executor. Training runs between frames on the loop's own thread, where it does not fight
    for the interpreter, and only the device whose work is done is polled.
    """

    def __init__(self, board: Switchboard, routes: Mapping[str, Connection]) -> None:
        """`routes` gives the pipe that leads to each recipient."""
        self.bytes_sent = self.bytes_received = 0
        self.rest_s, self.behind = 0.0, False
        self._board, self._routes = board, routes
        self._heard = set(routes.values())
        self._senders = {pipe: ThreadPoolExecutor(1) for pipe in self._heard}  # as a full pipe blocks
        self._endpoints: dict[str, Endpoint] = {}
        self._due: set[str] = set()
        self._chores: deque[tuple[str | None, Future[Any], Callable[[], Any]]] = deque()
        self._speaking: str | None = None  # the endpoint whose machine is running
        self._tick_at = 0.0
        for pipe in self._heard:
            board.selector.register(pipe, selectors.EVENT_READ, self)
        board.lines.append(self)

    def attach(self, endpoint: Endpoint) -> None:
        endpoint.relax(SLACK_S)
        self._endpoints[endpoint.identity.name] = endpoint
        self.rest_s = rest_s(endpoint)

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        self._chores.append((self._speaking, future, partial(work, *args, **kwargs)))
        return future

    def serve(self, events: int, now: float) -> None:
        until = now + STINT_S
        for pipe in list(self._heard):
            while parcel := self._read(pipe):
                for sender, recipient, frame in parcel:
                    self.bytes_received += self._cost(recipient, sender, recipient, frame)
                    self._speaking = recipient
                    self._endpoints[recipient].receive(sender, frame, now)
                    self._due.add(recipient)
                if time.monotonic() >= until:
                    break
        self._speaking = None

    def flush(self, now: float) -> None:
        self._poll(now)
        until = time.monotonic() + STINT_S
        while self._chores and time.monotonic() < until:
            owner, future, work = self._chores.popleft()
            carry_out(work, future)
            self._due.update([owner] if owner else self._endpoints)
        self._poll(time.monotonic())
        if self._chores:
            self._board.wake()

    def keep_alive(self, now: float) -> None:
        if now >= self._tick_at or len(self._endpoints) == 1:
            self._tick_at = now + tick_s(len(self._endpoints))
            self._due.update(self._endpoints)

    def close(self) -> None:
        for pipe, sender in self._senders.items():
            sender.submit(pipe.close)
            sender.shutdown(wait=False)

    def _read(self, pipe: Connection) -> Parcel:
        try:
            return pipe.recv() if pipe.poll() else []
        except (EOFError, ConnectionError):  # why it has gone is told on the process's own line
            self._heard.remove(pipe)
            self._board.selector.unregister(pipe)
            return []

    def _poll(self, now: float) -> None:
        outgoing: defaultdict[Connection, Parcel] = defaultdict(list)
        due, self._due = self._due, set()
        for name in sorted(due):
            self._speaking = name
            for recipient, frame in self._endpoints[name].poll(now):
                self.bytes_sent += self._cost(name, name, recipient, frame)
                outgoing[self._routes[recipient]].append((name, recipient, frame))
        self._speaking = None
        for pipe, frames in outgoing.items():
            for start in range(0, len(frames), PARCEL_FRAMES):
                self._senders[pipe].submit(pipe.send, frames[start : start + PARCEL_FRAMES])

    def _cost(self, own: str, sender: str, recipient: str, frame: bytes) -> int:
        return wire_bytes(topic_for(self._endpoints[own].identity.fleet, sender, recipient), frame)


def lay_pipe(line: Connection) -> Connection:
    """A new pipe to the process at the far end of `line`, which must call `take_pipe`."""
    if isinstance(line, FarLine):
        return line.pipe
    pipe, far_end = Pipe()
    with far_end:
        send_handle(line, far_end.fileno(), None)
    return pipe


def take_pipe(line: Connection) -> Connection:
    return line.pipe if isinstance(line, FarLine) else Connection(recv_handle(line))


def carry_out(work: Callable[[], T], future: Future[T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
